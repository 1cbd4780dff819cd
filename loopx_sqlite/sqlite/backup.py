"""Copying a store, page for page, while it is in use and whether or not it is sound."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import apsw

from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged
from loopx_sqlite.contract.maintenance import backup_failed, discard_store, new_copy
from loopx_sqlite.sqlite import on_disk
from loopx_sqlite.sqlite.failures import BUSY_SECONDS, obstacle, translated
from loopx_sqlite.sqlite.paths import SIDE_FILES

_JOURNAL_MODE_OFFSET = 18  # Two bytes of the header: 1 for a rollback journal, 2 for WAL.


def copy_store(source: str, destination: str) -> None:
    """Put one snapshot of `source`, WAL included, in the new file `destination`.

    The copy is private, on disk, and needs no file beside it. It appears whole or not at all.
    Writers do not wait. Damage is copied as it is; only a file that SQLite does not take for a
    database raises `StoreDamaged`.
    """
    with new_copy(destination, SIDE_FILES) as staged:
        copy_pages(source, staged)


def first_bytes(path: str) -> bytes:
    """Read through SQLite: closing a plain handle would drop this process's locks on the file."""
    try:
        with (
            translated(path),
            closing(apsw.Connection(path, apsw.SQLITE_OPEN_READONLY, "unix")) as db,
        ):
            return db.read("main", 0, 0, 64)[1]
    except UnicodeEncodeError:
        raise InvalidInput(
            "invalid_path", f"the path {path!a} is not UTF-8. Nothing was written. Rename it."
        ) from None


def open_damaged(path: str) -> apsw.Connection:
    """A bare connection that tolerates a short file and a garbled schema. Raises APSW's errors."""
    if os.stat(path).st_size == 0:
        # SQLite would take it for a new database, and delete the WAL beside it.
        raise StoreDamaged(path, [Fault(None, "file_empty", "database")])
    connection = apsw.Connection(os.path.abspath(path), apsw.SQLITE_OPEN_READWRITE)
    connection.set_busy_timeout(BUSY_SECONDS * 1000)
    connection.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1)
    return connection


@contextmanager
def reading_damaged(path: str) -> Iterator[apsw.Connection]:
    """`open_damaged`, for reading only. It serves a full disk and a read-only directory too."""
    with ExitStack() as stack:
        connection = stack.enter_context(closing(open_damaged(path)))
        if on_disk.wal(path)[1]:  # What it holds stays there, and the file is left as it was found.
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        try:
            with suppress(apsw.CorruptError, apsw.NotADBError, apsw.SQLError, UnicodeDecodeError):
                connection.pragma("user_version")  # The first read makes the -shm file.
        except (apsw.IOError, apsw.CantOpenError, apsw.ReadOnlyError, apsw.FullError) as error:
            connection.close()
            connection = stack.enter_context(on_disk.unlocked_read(path, error))
            connection.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1)
        yield connection


def discard_database(path: str) -> None:
    discard_store(path, SIDE_FILES)


def copy_pages(source: str, staged: str) -> None:
    with translated(source), reading_damaged(source) as original:
        try:
            with closing(apsw.Connection(os.path.abspath(staged))) as copy:
                copy.pragma("journal_mode", "off")  # A failed copy is thrown away,
                copy.pragma("synchronous", "off")  # and a finished one is synced once.
                with copy.backup("main", original, "main") as backup:
                    backup.step()  # All at once: in steps, each commit would start it again.
        except (apsw.FullError, apsw.IOError) as error:
            raise backup_failed(source, staged, obstacle(staged, error) or error) from error
    # Leave WAL mode, so that reading the copy creates nothing. The pragma needs a sound schema.
    with open(staged, "r+b", buffering=0) as file:
        file.seek(_JOURNAL_MODE_OFFSET)
        file.write(b"\1\1")
