"""A Goal that has no store yet: its Markdown, its lease files, and its promotion."""
