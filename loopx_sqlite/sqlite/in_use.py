"""Keeping a store's "in use" locks where a second copy of SQLite in this process can see them.

SQLite marks a WAL database as in use with two read locks, one on the file and one on its `-shm`.
They are POSIX locks, which belong to the process: Python's `sqlite3` module does not see ours,
and drops them when it closes the file. Believing itself alone, it then empties the `-shm` that we
have mapped, and deletes the WAL.

So on Linux we take both locks again, as locks of an open file description, which everybody sees
and nobody else can drop. Behind them our own SQLite never finds itself the first connection or
the last, so the duties of those two are done here.
"""

import fcntl
import os
import struct
import sys
import time
from _thread import RLock
from contextlib import suppress

import apsw

from loopx_sqlite.contract import files

# The first byte and the length of each lock, from SQLite's os_unix.c. We lock one byte of the
# database's range, so that a lock on the rest can only be another connection's.
_DATABASE_RANGE = 0x40000002, 510
_OUR_BYTE = 0x40000002, 1
_OTHER_BYTES = 0x40000003, 509
_SHM_BYTE = 128, 1
_FLOCK = struct.Struct("hhqqi4x")

_SHM_HEADER_BYTES = 136
_MAGIC = b"SQLite format 3\0"
_WAL_FLAG_OFFSET = 19
_PAUSE_SECONDS = 0.001


class _SharedFile:
    """This process's one descriptor for a file. It is unlocked when its last user leaves."""

    def __init__(self, descriptor: int, database: str) -> None:
        self.descriptor = descriptor
        self.database = database
        self.users = 1
        self.is_locked = False

    def try_lock(self, kind: int, byte_range: tuple[int, int]) -> bool:
        request = _FLOCK.pack(kind, os.SEEK_SET, *byte_range, 0)
        try:
            if sys.platform == "linux":
                fcntl.fcntl(self.descriptor, fcntl.F_OFD_SETLK, request)
        except (BlockingIOError, PermissionError):
            return False
        self.is_locked = kind != fcntl.F_UNLCK
        return True

    def lock_in_the_way(self, query: int, byte_range: tuple[int, int]) -> int:
        """The kind of one that would refuse a write lock, or `F_UNLCK`."""
        request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, *byte_range, 0)
        kind: int = _FLOCK.unpack(fcntl.fcntl(self.descriptor, query, request))[0]
        return kind

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            self.try_lock(fcntl.F_UNLCK, (0, 0))

    def is_at(self, path: str) -> bool:
        return os.path.samestat(os.fstat(self.descriptor), os.stat(path))


mutex = RLock()
"""Hold it to open any connection, so that no descriptor is closed under a new one."""
_files: dict[tuple[int, int], _SharedFile] = {}


class InUse:
    """The locks for one connection. Take them before it opens, and release them after it closes."""

    def __init__(self, path: str, wait_seconds: float) -> None:
        self._path = os.path.realpath(path)  # SQLite puts the -shm beside the file, not a link.
        self._database: _SharedFile | None = None
        self._shm: _SharedFile | None = None
        if sys.platform != "linux":
            return
        deadline = time.monotonic() + wait_seconds
        try:
            while not self._try_to_take():  # Another connection is the first, or the last.
                if time.monotonic() >= deadline:
                    raise apsw.BusyError("database is locked")
                time.sleep(_PAUSE_SECONDS)
        except OSError:  # SQLite needs the same files next, and can make do with reading them.
            self.release()
        except BaseException:
            self.release()
            raise

    def must_checkpoint(self) -> bool:
        """Whether the connection is the last one open, and SQLite does not know it."""
        if self._database is None or self._database.users > 1:
            return False
        found = self._database.lock_in_the_way(fcntl.F_GETLK, _OTHER_BYTES)
        return found == fcntl.F_UNLCK and self._database.is_at(self._path)

    def release(self) -> None:
        with mutex:
            database, shm, self._database, self._shm = self._database, self._shm, None, None
            if database and shm and database.users == 1:
                with suppress(OSError):
                    self._remove_empty_wal(database)
            for file in filter(None, (shm, database)):
                file.leave()
            _close_unused()

    def _try_to_take(self) -> bool:
        with mutex:
            if self._database is None:
                self._database = _join(self._path, self._path)
            header = os.pread(self._database.descriptor, _WAL_FLAG_OFFSET + 1, 0)
            if not (header.startswith(_MAGIC) and header[_WAL_FLAG_OFFSET:] == b"\x02"):
                self.release()  # Outside WAL mode, the lock would keep every writer out.
                return True
            if not self._database.try_lock(fcntl.F_RDLCK, _OUR_BYTE):
                return False
            if self._shm is None:
                self._shm = _join(f"{self._path}-shm", self._path, os.O_CREAT | os.O_NOFOLLOW)
            if not self._shm.is_locked:
                # Only a read lock shows that the first connection lived to do its duty.
                found = self._shm.lock_in_the_way(fcntl.F_OFD_GETLK, _SHM_BYTE)
                if found != fcntl.F_RDLCK:
                    if not self._shm.try_lock(fcntl.F_WRLCK, _SHM_BYTE):
                        return False
                    _invalidate(self._shm)
            return self._shm.try_lock(fcntl.F_RDLCK, _SHM_BYTE)

    def _remove_empty_wal(self, database: _SharedFile) -> None:
        """The last connection's duty. While any other is open, the write lock is refused."""
        wal = f"{self._path}-wal"
        if (
            database.try_lock(fcntl.F_WRLCK, _DATABASE_RANGE)
            and database.is_at(self._path)
            and not (os.path.exists(wal) and os.path.getsize(wal))
        ):
            files.discard(f"{self._path}-shm")
            files.discard(wal)


def shm_inode(path: str) -> int:
    """That of the WAL's index, or zero."""
    try:
        return os.stat(f"{path}-shm").st_ino
    except FileNotFoundError:
        return 0


def _invalidate(shm: _SharedFile) -> None:
    """The first connection's duty: have SQLite rebuild, from the WAL, a -shm that a crash left."""
    if os.fstat(shm.descriptor).st_size:
        os.pwrite(shm.descriptor, bytes(_SHM_HEADER_BYTES), 0)


def _join(path: str, database: str, flags: int = 0) -> _SharedFile:
    """Become a user of this process's descriptor for the file."""
    with suppress(FileNotFoundError, KeyError):
        status = os.stat(path)
        file = _files[status.st_dev, status.st_ino]
        file.users += 1
        return file
    # SQLite gives an empty -shm the database's exact mode and owner when it opens it.
    descriptor = os.open(path, os.O_RDWR | flags, os.stat(database).st_mode & 0o777)
    status = os.fstat(descriptor)
    file = _files[status.st_dev, status.st_ino] = _SharedFile(descriptor, database)
    return file


def _close_unused() -> None:
    """Closing a descriptor drops the POSIX locks of every connection to its file, so it waits."""
    for key, file in list(_files.items()):
        if key in _files and not file.users and not _has_connection(file.database):
            del _files[key]
            os.close(file.descriptor)


def _has_connection(path: str) -> bool:
    """Whether APSW has this database open, or may have."""
    for connection in apsw.connections():
        try:
            if connection.filename == path:
                return True
        except apsw.ThreadingViolationError:
            return True
        except apsw.ConnectionClosedError:
            continue
    return False


def _forget_after_fork() -> None:
    """A child shares its parent's descriptions, and so could unlock them."""
    while _files:
        os.close(_files.popitem()[1].descriptor)
    mutex.release()


os.register_at_fork(
    before=mutex.acquire, after_in_parent=mutex.release, after_in_child=_forget_after_fork
)
