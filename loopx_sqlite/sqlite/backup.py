"""Copying a store, page for page, while it is in use and whether or not it is sound."""

import os
from collections.abc import Callable
from contextlib import closing

import apsw

from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged, StoreUnavailable
from loopx_sqlite.sqlite.connection import BUSY_SECONDS, translate

_SIDE_FILES = ("-journal", "-wal", "-shm")
_JOURNAL_MODE_OFFSET = 18  # Two bytes of the header: 1 for a rollback journal, 2 for WAL.


def copy_store(source: str, destination: str, check: Callable[[str], None] | None = None) -> None:
    """Put one snapshot of `source`, WAL included, in the new file `destination`.

    The copy is private, on disk, and needs no file beside it. It appears whole or not at all, and
    only if `check`, which gets its temporary name, does not raise. Writers do not wait. Damage is
    copied as it is; only a file that SQLite does not take for a database raises `StoreDamaged`.
    """
    for path in (destination, f"{destination}-wal", f"{destination}-journal"):
        if os.path.lexists(path):  # SQLite would play another database's log into the copy.
            raise _taken(path)
    files.make_directory(os.path.dirname(destination) or ".")
    files.sweep(destination)
    staged = files.stage(destination, sync=False)
    try:
        _copy_pages(source, staged)
        _make_standalone(staged)
        if check:
            check(staged)
        files.publish(staged, destination)
    except FileExistsError:
        raise _taken(destination) from None
    finally:
        discard_database(staged)


def open_damaged(path: str) -> apsw.Connection:
    """A bare connection that tolerates a short file and a garbled schema. Raises APSW's errors."""
    if os.stat(path).st_size == 0:
        # SQLite would take it for a new database, and delete the WAL beside it.
        raise StoreDamaged(path, [Fault(None, "file_empty", "database")])
    connection = apsw.Connection(os.path.abspath(path), apsw.SQLITE_OPEN_READWRITE)
    connection.set_busy_timeout(BUSY_SECONDS * 1000)
    connection.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1)
    return connection


def discard_database(path: str) -> None:
    for suffix in ("", *_SIDE_FILES):
        files.discard(path + suffix)


def _copy_pages(source: str, staged: str) -> None:
    try:
        with (
            closing(open_damaged(source)) as original,
            closing(apsw.Connection(os.path.abspath(staged))) as copy,
        ):
            copy.pragma("journal_mode", "off")  # A failed copy is thrown away,
            copy.pragma("synchronous", "off")  # and a finished one is synced once.
            with copy.backup("main", original, "main") as backup:
                backup.step()  # All at once: in steps, each commit would start it again.
    except (apsw.FullError, apsw.IOError) as error:
        raise StoreUnavailable(
            "backup_failed",
            f"cannot copy {source} into {os.path.dirname(staged) or '.'}: {error}. "
            "No copy was left. Check the free space there, then try again.",
        ) from error
    except apsw.Error as error:
        raise translate(error, source) from error


def _make_standalone(staged: str) -> None:
    """Leave WAL mode, so that reading the copy creates nothing. The pragma needs a sound schema."""
    with open(staged, "r+b", buffering=0) as file:
        file.seek(_JOURNAL_MODE_OFFSET)
        file.write(b"\1\1")
        os.fsync(file.fileno())


def _taken(path: str) -> InvalidInput:
    return InvalidInput(
        "backup_exists",
        f"{path} exists already, and a backup never overwrites. Nothing was written. "
        "Choose another name.",
    )
