"""The SQLite provider. Python orders the steps; the files in `sql/sqlite` give the verdicts."""
