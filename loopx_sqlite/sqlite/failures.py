"""What an error from SQLite or the file system means for the caller."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import apsw

from loopx_sqlite.contract.errors import Busy, Error, Fault, StoreDamaged, StoreUnavailable

BUSY_SECONDS = 5
# Not a lock, a lack of memory or an I/O error, which may pass. SQLite calls a bad sector corrupt.
DAMAGE = (apsw.CorruptError, apsw.SQLError, apsw.TooBigError, UnicodeDecodeError)

# SQLite needs 32 KiB for the -shm file, and a small commit about as much again.
_NEARLY_FULL_BYTES = 256 << 10
_DAMAGE_BY_ERROR: dict[type[Exception], str] = {
    apsw.CorruptError: "file_corrupt",
    apsw.NotADBError: "not_a_database",
    apsw.FormatError: "file_corrupt",
    apsw.SQLError: "schema_mismatch",
    apsw.ConstraintError: "constraint_violated",
    apsw.MismatchError: "schema_mismatch",
    apsw.TooBigError: "file_corrupt",
    UnicodeDecodeError: "invalid_text",
}


def translate(error: Exception, path: str, *, write: bool = False) -> Error:
    """For an error that came before any COMMIT, so that nothing was written."""
    code = "provider_transaction_failed" if write else "provider_read_unavailable"
    if is_cut_short(error):
        return StoreDamaged(path, [Fault(None, "file_corrupt", "database: it was cut short")])
    if name := _DAMAGE_BY_ERROR.get(type(error)):
        return StoreDamaged(path, [Fault(None, name, f"database: {str(error)[:200]}")])
    if isinstance(error, apsw.BusyError | apsw.LockedError):
        return Busy(
            code,
            f"another connection kept {path} locked for the whole wait of {BUSY_SECONDS} s. "
            "Nothing was written. Try again.",
        )
    if isinstance(error, apsw.NoMemError):
        return StoreUnavailable(
            code,
            f"SQLite ran out of memory on {path}. Nothing was written. "
            "Give the process more (see `ulimit -v`), then try again.",
        )
    if cause := obstacle(path, error):
        return StoreUnavailable(
            code,
            f"cannot {'write' if write else 'read'} {path}: {cause}, and SQLite must write its "
            "-wal and -shm files there. Nothing was written. Mend that, leaving those files as "
            "they are, then try again.",
        )
    if isinstance(error, apsw.ProtocolError) or getattr(error, "extendedresult", None) in (
        apsw.SQLITE_IOERR_SHMOPEN,
        apsw.SQLITE_IOERR_SHMMAP,
        apsw.SQLITE_IOERR_SHMLOCK,
    ):
        return no_wal(path, str(error), code)
    return StoreUnavailable(
        code,
        f"cannot {'write' if write else 'read'} {path}: {error}. Nothing was written. "
        "Check the permissions and free space of the file and its directory, then try again.",
    )


@contextmanager
def translated(path: str, *, write: bool = False) -> Iterator[None]:
    try:
        yield
    except apsw.Error as error:
        raise translate(error, path, write=write) from error


def is_cut_short(error: BaseException) -> bool:
    """SQLite reports a large value whose last page is cut short as an I/O error."""
    return getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_SHORT_READ


def no_wal(path: str, reason: str, code: str = "provider_transaction_failed") -> StoreUnavailable:
    return StoreUnavailable(
        code,
        f"WAL mode does not work for {path} ({reason}). It needs shared memory and file locks, "
        "which network drives, some bind mounts and Windows drives under WSL2 lack. "
        "Nothing was written. Put the runtime root on a local file system.",
    )


def obstacle(path: str, error: BaseException) -> str | None:
    """If `error` came of a full disk or a read-only place: a clause that says so."""
    directory = os.path.dirname(os.path.realpath(path))
    full = f"the disk that holds {directory} is full, or too nearly so"
    if isinstance(error, apsw.FullError) or getattr(error, "errno", None) in (
        errno.ENOSPC,
        errno.EDQUOT,
    ):
        return full
    if not isinstance(error, apsw.IOError | apsw.CantOpenError | apsw.ReadOnlyError):
        return None
    if not os.access(path, os.R_OK):
        return None
    if not os.access(directory, os.W_OK):
        return f"its directory {directory} is read-only for this user"
    with suppress(OSError):
        disk = os.statvfs(directory)
        lacks_inodes = disk.f_files and not disk.f_favail
        lacks_bytes = disk.f_blocks and disk.f_bavail * disk.f_frsize < _NEARLY_FULL_BYTES
        if lacks_bytes or lacks_inodes:
            return full
    return None
