"""Damage and fault injection, for testing stores."""
