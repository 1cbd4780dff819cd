"""Damage to the bytes of a store's file."""

import os
from contextlib import closing, suppress

import apsw

from loopx_sqlite.contract.damage import Path, cannot_damage, require_file
from loopx_sqlite.contract.errors import Busy
from loopx_sqlite.sqlite import file_bytes
from loopx_sqlite.sqlite.failures import BUSY_SECONDS


def read(path: Path, offset: int = 0, length: int | None = None) -> bytes:
    require_file(path)
    return file_bytes.read(os.fspath(path), offset, length)


def overwrite(path: Path, offset: int, data: bytes) -> None:
    """Put `data` at `offset` in the file, after moving any WAL into it."""
    _prepare(path, offset)
    file_bytes.write(os.fspath(path), offset, data)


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
