"""Keeping a store's -wal and -shm files open to the group that shares it."""

import os
import stat
from contextlib import suppress

from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import Error


def share_side_files(path: str) -> None:
    """Call before connecting, and again after, since the last connection to close removes them.

    SQLite gives them the database's mode, but their maker's own group unless the directory is
    set-group-id. No descriptor of either is opened here, which would drop SQLite's locks.
    """
    with suppress(OSError, Error):  # SQLite says so itself, if it cannot use them.
        database = os.stat(path)
        if database.st_mode & stat.S_IWGRP and database.st_gid != os.getegid():
            for side_file in f"{path}-wal", f"{path}-shm":
                if not os.path.lexists(side_file):
                    files.create(side_file, like=path)
                elif os.lstat(side_file).st_gid != database.st_gid:
                    os.chown(side_file, -1, database.st_gid, follow_symlinks=False)
