"""Tools that examine, copy and mend a store, below the lease rules."""
