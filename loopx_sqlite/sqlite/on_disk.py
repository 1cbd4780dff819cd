"""A store's files as they lie on disk: for seeing changes that were not made through SQLite."""

import os
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager

import apsw

from loopx_sqlite.contract.errors import Busy
from loopx_sqlite.sqlite import in_use
from loopx_sqlite.sqlite.failures import obstacle

_PAGE_BYTES = 4096
_WAL_HEADER = struct.Struct(">8xI4x8s8x")  # Of its fields, the page size and the salt.
_FRAME_HEADER_BYTES, _FRAME_SALT_OFFSET = 24, 8


def stamp(path: str) -> tuple[int, int, int]:
    """The file's inode, time of last change and size."""
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns, status.st_size


def first_page(connection: apsw.Connection) -> bytes:
    """The header and the schema, which a connection reads only once; less the header's counters."""
    _, page = connection.read("main", 0, 0, _PAGE_BYTES)
    return page[:24] + page[40:92] + page[100:]


def wal(path: str) -> tuple[int, int]:
    """Its inode and size, or zeros."""
    try:
        status = os.stat(f"{path}-wal")
    except FileNotFoundError:
        return 0, 0
    return status.st_ino, status.st_size


def has_unread_frames(connection: apsw.Connection) -> bool:
    """Whether the WAL goes on past what SQLite has read of it, as it does after a damaged byte."""
    _, read, _ = connection.pragma("wal_checkpoint", "noop")
    if read <= 0:
        return True
    with open(connection.filename_wal, "rb") as file:  # SQLite keeps no lock on this one.
        page_bytes, salt = _WAL_HEADER.unpack(file.read(_WAL_HEADER.size).ljust(_WAL_HEADER.size))
        # Frames that are left from before the WAL last started again have another salt.
        starts = (
            _WAL_HEADER.size + n * (_FRAME_HEADER_BYTES + page_bytes) for n in (read, read + 1)
        )
        return any(os.pread(file.fileno(), 8, at + _FRAME_SALT_OFFSET) == salt for at in starts)


@contextmanager
def unlocked_read(path: str, error: apsw.Error) -> Iterator[apsw.Connection]:
    """After `error` on a full disk or in a read-only directory, `read_at_rest`. Else `error`."""
    if not obstacle(path, error) or wal(os.path.realpath(path))[1]:
        raise error
    with read_at_rest(path) as connection:
        yield connection


@contextmanager
def read_at_rest(path: str) -> Iterator[apsw.Connection]:
    """A bare connection that makes no -wal or -shm file, for a file that holds every commit.

    It takes no lock, so it raises `Busy` if a WAL or journal is in use, or the file changes.
    """
    if os.path.islink(path) or not os.path.isabs(path):
        path = os.path.realpath(path)  # SQLite keeps its other files beside this one, not a link.
    before = stamp(path)
    if wal(path)[1] or os.path.lexists(f"{path}-journal"):
        raise _in_use(path)
    escaped = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with in_use.mutex:
        connection = apsw.Connection(f"file://{escaped}?immutable=1", flags)
    try:
        with closing(connection):
            yield connection
    finally:
        if stamp(path) != before:
            raise _in_use(path)


def _in_use(path: str) -> Busy:
    return Busy(
        "provider_read_unavailable",
        f"{path} changed while it was read without a lock, which a full disk or a read-only "
        "directory does not allow. Nothing was written. Try again.",
    )
