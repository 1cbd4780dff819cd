"""Taking a store's files out of their place while other processes may have them open.

SQLite notices that its database has moved, and then leaves the files at the old name alone.
"""

import os
from contextlib import closing, suppress

import apsw

from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import Error
from loopx_sqlite.sqlite.connection import connect

_SUFFIXES = ("", "-wal", "-shm", "-journal")
_READER_WAIT_MILLISECONDS = 200


def empty_wal(path: str) -> None:
    """Make the database stand alone, unless damage or a reader's snapshot prevents it."""
    with suppress(Error, apsw.Error, OSError, UnicodeDecodeError), closing(connect(path)) as store:
        store.set_busy_timeout(_READER_WAIT_MILLISECONDS)
        store.pragma("wal_checkpoint", "truncate")


def set_aside(path: str, directory: str) -> None:
    """Link every file before unlinking any, so that a database is always beside its WAL."""
    present = [suffix for suffix in _SUFFIXES if os.path.lexists(path + suffix)]
    if not present:
        return
    kept = os.path.join(directory, os.path.basename(path))
    if _is_linked(path, kept):
        # From an interrupted attempt. A WAL that has since been checkpointed would do harm there.
        for suffix in _SUFFIXES[1:]:
            files.discard(kept + suffix)
    elif os.path.lexists(kept) and not _is_linked(path + present[0], kept + present[0]):
        set_aside(path, f"{directory}/later")  # Put there since, and no part of the one we kept.
        return
    files.make_directory(directory)
    for suffix in present:
        with suppress(FileExistsError, FileNotFoundError):  # A reader's close removes the WAL.
            os.link(path + suffix, kept + suffix, follow_symlinks=False)
    files.sync_directory(directory)
    for suffix in _SUFFIXES:
        files.discard(path + suffix)
    files.sync_directory(os.path.dirname(path))


def _is_linked(path: str, other: str) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.lstat(other))
    except FileNotFoundError:
        return False
