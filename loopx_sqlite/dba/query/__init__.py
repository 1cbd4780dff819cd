"""Running the shipped SQL, and anyone's own, without changing the store."""
