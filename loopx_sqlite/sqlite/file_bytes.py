"""Reading and writing the bytes of a database's file.

Closing a plain descriptor on a database drops every lock that this process holds on it. So the
file is opened through SQLite's own VFS, which keeps a descriptor until those locks are gone.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from loopx_sqlite.contract import files

_WRITE_BYTES = 65536  # The most that the VFS writes at once.
_COPY_BYTES = 1 << 20


def read(path: str, offset: int = 0, length: int | None = None) -> bytes:
    with _opened(path, apsw.SQLITE_OPEN_READONLY) as file:
        rest = max(file.xFileSize() - offset, 0)
        length = rest if length is None else min(length, rest)
        return bytes(file.xRead(length, offset)) if length else b""


def write(path: str, offset: int, data: bytes, *, sync: bool = False) -> None:
    with _opened(path, apsw.SQLITE_OPEN_READWRITE) as file:
        for at in range(0, len(data), _WRITE_BYTES):
            file.xWrite(data[at : at + _WRITE_BYTES], offset + at)
        if sync:
            file.xSync(apsw.SQLITE_SYNC_FULL)


def copy(source: str, destination: str) -> None:
    """Into a private file, and the WAL beside it. Only sound if nobody can write meanwhile."""
    for suffix in ("", "-wal"):
        if os.path.exists(source + suffix):
            descriptor = os.open(destination + suffix, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                for offset in range(0, os.path.getsize(source + suffix), _COPY_BYTES):
                    files.write_all(descriptor, read(source + suffix, offset, _COPY_BYTES))
            finally:
                os.close(descriptor)


@contextmanager
def _opened(path: str, mode: int) -> Iterator[apsw.VFSFile]:
    file = apsw.VFSFile("unix", os.path.abspath(path), [mode | apsw.SQLITE_OPEN_MAIN_DB, 0])
    try:
        yield file
    finally:
        file.xClose()
