"""LoopX task leases and their compare-and-swap store, in Python and SQL."""
