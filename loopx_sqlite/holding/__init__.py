"""Keeping a lease alive while work runs."""
