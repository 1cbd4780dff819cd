"""The File provider: the store contract on one JSON document, in plain Python."""
