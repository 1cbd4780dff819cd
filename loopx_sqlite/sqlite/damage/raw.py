"""The bytes of a store's file.

Closing a plain descriptor on a database drops every lock that this process holds on it. So the
file is opened through SQLite's own VFS, which keeps a descriptor until those locks are gone.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import apsw

from loopx_sqlite.contract.damage import Path, cannot_damage, require_file
from loopx_sqlite.contract.errors import Busy
from loopx_sqlite.sqlite.connection import BUSY_SECONDS


def read(path: Path, offset: int = 0, length: int | None = None) -> bytes:
    with _opened(path, apsw.SQLITE_OPEN_READONLY) as file:
        rest = max(file.xFileSize() - offset, 0)
        length = rest if length is None else min(length, rest)
        return bytes(file.xRead(length, offset)) if length else b""


def overwrite(path: Path, offset: int, data: bytes) -> None:
    """Put `data` at `offset` in the file, after moving any WAL into it."""
    _prepare(path, offset)
    with _opened(path, apsw.SQLITE_OPEN_READWRITE) as file:
        for at in range(0, len(data), 65536):  # The most that the VFS writes at once.
            file.xWrite(data[at : at + 65536], offset + at)


def flip_byte(path: Path, offset: int, mask: int = 0xFF) -> None:
    """Invert the bits of `mask` in one byte of the file."""
    _prepare(path, offset)
    if not (byte := read(path, offset, 1)):
        raise cannot_damage(path, f"it has no byte at offset {offset}")
    overwrite(path, offset, bytes([byte[0] ^ mask]))


def truncate(path: Path, size: int) -> None:
    """Cut the file to `size` bytes, after moving any WAL into it."""
    _prepare(path, size)
    os.truncate(path, size)


def shorten(path: Path, share: float) -> None:
    checkpoint(path)
    truncate(path, int(os.path.getsize(path) * share))


def checkpoint(path: Path) -> None:
    """Empty the WAL into the file, whose pages it would otherwise hide."""
    wal = f"{os.fspath(path)}-wal"
    if os.path.exists(wal) and os.path.getsize(wal):
        with closing(connect(path)) as connection, suppress(apsw.NotADBError, apsw.CorruptError):
            if connection.pragma("wal_checkpoint", "truncate")[0]:
                raise Busy(
                    "provider_transaction_failed",
                    f"a transaction is open on {path}. No damage was done. End it and try again.",
                )


def connect(path: Path) -> apsw.Connection:
    """A connection without the store's safeguards."""
    require_file(path)
    connection = apsw.Connection(os.path.abspath(path), apsw.SQLITE_OPEN_READWRITE)
    connection.set_busy_timeout(BUSY_SECONDS * 1000)
    return connection


def _prepare(path: Path, offset: int) -> None:
    require_file(path)
    if offset < 0:
        raise cannot_damage(path, f"it has no byte at offset {offset}")
    checkpoint(path)


@contextmanager
def _opened(path: Path, mode: int) -> Iterator[apsw.VFSFile]:
    require_file(path)
    file = apsw.VFSFile("unix", os.path.abspath(path), [mode | apsw.SQLITE_OPEN_MAIN_DB, 0])
    try:
        yield file
    finally:
        file.xClose()
