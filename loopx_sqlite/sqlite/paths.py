"""The names of a store's files. Using them does not load SQLite."""

import os
from hashlib import sha256

SIDE_FILES = ("-wal", "-shm", "-journal")


def store_path(directory: str, goal_id: str) -> str:
    return os.path.join(directory, f"authority-{sha256(goal_id.encode()).hexdigest()}.sqlite")
