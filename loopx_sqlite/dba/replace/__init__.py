"""Replacing a Goal's store with another: moves and restores."""
