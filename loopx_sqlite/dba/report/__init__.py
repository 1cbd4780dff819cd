"""What `db report` finds out about a store."""
