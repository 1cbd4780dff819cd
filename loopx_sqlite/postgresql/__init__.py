"""The PostgreSQL provider, installed with the `postgresql` extra."""
