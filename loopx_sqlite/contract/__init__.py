"""What every provider shares: the store protocol, its errors, and the stored formats."""
