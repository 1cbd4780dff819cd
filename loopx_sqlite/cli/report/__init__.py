"""The HTML page of `db report`."""
