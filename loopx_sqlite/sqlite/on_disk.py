"""A store's files as they lie on disk: for seeing changes that were not made through SQLite."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import apsw

from loopx_sqlite.contract.errors import Busy
from loopx_sqlite.sqlite import in_use
from loopx_sqlite.sqlite.failures import obstacle

_PAGE_BYTES = 4096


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


@contextmanager
def unlocked_read(path: str, error: apsw.Error) -> Iterator[apsw.Connection]:
    """After `error`: a bare connection that needs no -wal or -shm file, or else `error` again.

    It is for a full disk or a read-only directory, while the file itself holds every commit.
    It can take no lock, so what it reads counts only if the file has not changed meanwhile.
    """
    before, cause = stamp(path), obstacle(path, error)
    if not cause or wal(path)[1]:
        raise error
    escaped = "".join(f"%{byte:02x}" for byte in os.fsencode(os.path.abspath(path)))
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with in_use.mutex:
        connection = apsw.Connection(f"file:{escaped}?immutable=1", flags)
    try:
        with closing(connection):
            yield connection
    finally:
        if stamp(path) != before:
            raise Busy(
                "provider_read_unavailable",
                f"{path} changed while it was read, which was without a lock because {cause}. "
                "Nothing was written. Try again.",
            )
