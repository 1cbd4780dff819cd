"""Tools for developing this project. They are not installed with it."""
