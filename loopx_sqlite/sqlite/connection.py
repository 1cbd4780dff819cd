"""Connections to a store: how they open, and how their transactions run."""

import atexit
import os
import time
import weakref
from _thread import RLock
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from errno import ENOENT
from typing import Any, TypeVar

import apsw

from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import (
    Error,
    Fault,
    OutcomeUnknown,
    StoreDamaged,
    StoreUnavailable,
    StoreUnsupported,
)
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.sqlite import in_use, on_disk
from loopx_sqlite.sqlite.failures import BUSY_SECONDS, no_wal, obstacle, translate
from loopx_sqlite.sqlite.hashing import sha256
from loopx_sqlite.sqlite.sharing import share_side_files

FORMAT_VERSION = 2

_T = TypeVar("_T")

# Before 3.51.3 two writers could lose data in WAL mode; the walk needs json_array_insert.
_OLDEST_SQLITE = (3, 53, 0)
# Cached statements would otherwise fill the pool of quick memory that running ones need.
_KEPT = apsw.SQLITE_PREPARE_PERSISTENT


def connect(path: str, *, read_only: bool = False, vfs: str | None = None) -> apsw.Connection:
    """Open an existing file, with `sha256` and the store's settings. Raises APSW's errors."""
    if tuple(map(int, apsw.sqlite_lib_version().split("."))) < _OLDEST_SQLITE:
        raise StoreUnavailable(
            "provider_read_unavailable",
            f"APSW is linked to SQLite {apsw.sqlite_lib_version()}, and 3.53 or later is needed. "
            "Install APSW's own wheel: pip install --upgrade --only-binary apsw apsw",
        )
    if os.stat(path).st_size == 0:
        # SQLite would take it for a new database, and delete the WAL beside it.
        raise StoreDamaged(path, [Fault(None, "file_empty", "database")])
    flags = apsw.SQLITE_OPEN_READONLY if read_only else apsw.SQLITE_OPEN_READWRITE
    share_side_files(path)
    with in_use.mutex:
        connection = apsw.Connection(os.path.abspath(path), flags, vfs)
    try:
        # SQLite passes over a damaged WAL, and would delete it with the commits that it holds.
        has_wal = on_disk.wal(connection.filename)[1] > 0
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal)
        configure(connection)
    except BaseException as error:
        # The file itself opened, so this is about its WAL, and the system gave no other reason.
        lacks_wal = isinstance(error, apsw.CantOpenError) and connection.system_errno in (0, ENOENT)
        connection.close(True)
        if lacks_wal and not obstacle(path, error):
            raise no_wal(path, str(error), "provider_read_unavailable") from error
        raise
    share_side_files(path)
    return connection


def configure(connection: apsw.Connection) -> None:
    connection.set_busy_timeout(BUSY_SECONDS * 1000)
    # A store has no triggers or views, so one that was planted must not run. TEMP ones still do.
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_VIEW, 0)
    # Otherwise SQLite plans a query again, for 2 ms, whenever a parameter is bound to 0 or 1.
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
    connection.create_scalar_function("sha256", sha256, -1, deterministic=True)
    connection.execute(SQLITE["connect"], prepare_flags=_KEPT).fetchall()


class Transaction:
    """Runs the SQL files by name, inside a transaction that `Database` began."""

    def __init__(self, connection: apsw.Connection, path: str) -> None:
        self.connection = connection
        self.path = path
        self.passed: set[str] = set()
        """The checks that have been run since it began, so that its calls need not repeat them."""
        self._pages = object()  # Stands for what the connection has cached.
        self._wal_is_synced = False

    def rows(self, name: str, /, **parameters: Any) -> list[Any]:
        return self.connection.execute(SQLITE[name], parameters, prepare_flags=_KEPT).fetchall()

    def first(self, name: str, /, **parameters: Any) -> Any:
        rows = self.connection.execute(SQLITE[name], parameters, prepare_flags=_KEPT).fetchall()
        return rows[0] if rows else None

    def faults(self, name: str, /, **parameters: Any) -> list[Fault]:
        return [Fault(*row[:3]) for row in self.rows(name, **parameters)]

    def version(self) -> object:
        """Equal to an earlier one only if nobody else has written to the file in between."""
        return self._pages, self.first("read_version")

    def forget_pages(self) -> None:
        self.connection.release_memory()
        self._pages = object()

    def commit(self) -> None:
        try:
            self.rows("transaction/commit")
        except (apsw.Error, OSError) as error:
            raise self._outcome_unknown(error) from error

    def end(self) -> None:
        """Roll back, unless it has ended."""
        if self.connection.in_transaction:
            self.rows("transaction/rollback")

    def sync_recovered_commits(self) -> None:
        """Run before vouching for a commit that another connection made.

        A writer killed just before its sync leaves a commit that recovery shows, but that a power
        cut could still take. Recovery needs the file to itself, so once a connection is enough.
        """
        path = self.connection.filename
        if not self._wal_is_synced and on_disk.wal(path)[1]:
            try:
                files.sync(f"{path}-wal")  # Safe to open: SQLite keeps no lock on this file.
            except OSError as error:
                raise self._outcome_unknown(error) from error
        self._wal_is_synced = True

    def _outcome_unknown(self, error: Exception) -> OutcomeUnknown:
        cause = obstacle(self.path, error)
        return OutcomeUnknown(
            "commit_outcome_unknown",
            f"the commit to {self.path} may or may not have reached the disk ({cause or error}). "
            f"{'Mend that, then resend' if cause else 'Resend'} the same request: it cannot apply "
            "twice.",
            **({"obstacle": cause} if cause else {}),
        )


class Database:
    """One lazily opened connection that threads take turns on, and that never crosses a fork.

    `admit` raises unless the file is the caller's; it runs before the journal mode is changed.
    """

    def __init__(
        self,
        path: str,
        vfs: str | None = None,
        admit: Callable[[Transaction], object] | None = None,
    ) -> None:
        self.path = path
        self._real_path = path  # Past any link, which is where SQLite keeps the WAL.
        self._vfs = vfs
        self._admit = admit or require_format
        self._turn = RLock()
        self._open: Transaction | None = None
        self._in_use: in_use.InUse | None = None
        self._stamp = (0, 0, 0)
        self._wal_inode = self._wal_bytes = self._shm_inode = 0
        self._first_page = b""
        self._in_wal_mode = False
        self._is_writing = False
        self._is_unused = True
        with _registering:
            _databases[id(self)] = self

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Put this thread's transactions, up to its first with `write`, into one that writes.

        The first of them begins it. Other threads wait for their turn until the scope ends.
        """
        with self._turn:
            self._is_writing = True
            try:
                yield
            finally:
                self._is_writing = False
                if self._open:
                    try:
                        self._open.end()
                    except (apsw.Error, OSError):
                        self.close()  # That ends it too, and nothing was to be kept.

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        """One snapshot, or with `write` the write lock. Only `Transaction.commit` keeps changes.

        Raises `FileNotFoundError` if there is no store.
        """
        with self._turn:
            stays_open = self._is_writing and not write
            write = write or self._is_writing
            try:
                try:
                    tx = self._begin(write=write, stays_open=stays_open)
                except apsw.Error as error:
                    if write:
                        raise
                    self.close()
                    with on_disk.unlocked_read(self.path, error) as connection:
                        configure(connection)
                        yield Transaction(connection, self.path)
                    return
                try:
                    yield tx
                finally:
                    if not stays_open:
                        self._is_writing = False
                        if write and not tx.connection.in_transaction:
                            self._note_own_checkpoint()
                        tx.end()
                    self._wal_inode = self._wal_inode or on_disk.wal(self._real_path)[0]
                    self._shm_inode = self._shm_inode or in_use.shm_inode(self._real_path)
            except StoreUnsupported:
                self.close(checkpoint=False)
                raise
            except (FileNotFoundError, OutcomeUnknown):
                self.close()
                raise
            except (apsw.Error, OSError, UnicodeDecodeError) as error:
                # Missing tables may mean that it is somebody else's database.
                self.close(checkpoint=not isinstance(error, apsw.SQLError))
                raise translate(error, self.path, write=write) from error

    def first_read(self, step: Callable[[Transaction], _T]) -> _T | None:
        """`step`'s answer if this is the first call, nobody has the store open, and it succeeds.

        Making and removing the -wal and -shm files would take as long as the read itself.
        """
        with self._turn:
            is_first, self._is_unused = self._is_unused and not self._is_writing, False
            if is_first and self._vfs is None and not os.path.lexists(f"{self.path}-wal"):
                # Whatever goes wrong, an ordinary transaction will meet again and explain.
                with (
                    suppress(Error, apsw.Error, OSError, UnicodeError),
                    on_disk.read_at_rest(self.path) as connection,
                ):
                    configure(connection)
                    return step(Transaction(connection, self.path))
            return None

    def close(self, *, checkpoint: bool = True) -> None:
        """Without `checkpoint`, a WAL that holds commits is left as it is, and so is the file."""
        with self._turn:
            tx, locks, self._open, self._in_use = self._open, self._in_use, None, None
            if tx:
                # If the checkpoint fails, the commits are still safe in the WAL.
                with suppress(apsw.Error, OSError):
                    self._leave_wal(tx.connection, locks, checkpoint=checkpoint)
                with suppress(apsw.Error, OSError):
                    tx.connection.close(True)
            if locks:
                locks.release()

    def __del__(self) -> None:
        self.close()

    def _leave_wal(
        self, connection: apsw.Connection, locks: in_use.InUse | None, *, checkpoint: bool
    ) -> None:
        inode, size = on_disk.wal(self._real_path)
        is_ours = self._wal_inode in (0, inode)
        # An index that was deleted lacks what others have committed since.
        can_empty = checkpoint and is_ours and not self._has_lost_shm()
        keeps = size > 0 and (not can_empty or on_disk.has_unread_frames(connection))
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keeps)
        if keeps:
            return
        if not is_ours and on_disk.stamp(self.path)[0] == self._stamp[0]:
            # The WAL was deleted, and our descriptor is the only way to its commits.
            connection.pragma("wal_checkpoint", "passive")
        elif size and locks and locks.must_checkpoint():
            connection.set_busy_timeout(0)  # Whoever has just arrived will do it instead.
            connection.pragma("wal_checkpoint", "truncate")

    def _begin(self, *, write: bool, stays_open: bool) -> Transaction:
        tx = self._open
        # The files are looked at again before a commit, as the caller may have taken its time.
        if self._is_writing and tx and tx.connection.in_transaction:
            if stays_open or self._files_are_unchanged():
                return tx
            tx.end()
        tx = self._connected()
        if write:
            self._use_wal(tx)
        tx.passed.clear()
        tx.rows("transaction/begin_write" if write else "transaction/begin_read")
        return tx

    def _connected(self) -> Transaction:
        # SQLite notices only what is done through SQLite. From cached pages, or into a WAL that
        # was deleted or emptied, it would go on to acknowledge commits that nobody else could read.
        # By an index that was deleted, it would write over those of others.
        if self._open and (self._files_are_unchanged() or self._forget_pages(self._open)):
            return self._open
        self.close()
        self._is_unused = False
        self._stamp, self._in_wal_mode = on_disk.stamp(self.path), False
        self._wal_inode = self._wal_bytes = self._shm_inode = 0
        self._close_others_that_lost_shm()
        share_side_files(self.path)
        self._in_use = in_use.InUse(self.path, BUSY_SECONDS)
        try:
            self._open = Transaction(connect(self.path, vfs=self._vfs), self.path)
            self._real_path = self._open.connection.filename
            self._first_page = on_disk.first_page(self._open.connection)
            self._wal_bytes = on_disk.wal(self._real_path)[1]
        except BaseException:
            self.close()
            raise
        return self._open

    def _files_are_unchanged(self) -> bool:
        wal_inode, wal_bytes = on_disk.wal(self._real_path)
        self._wal_bytes = max(self._wal_bytes, wal_bytes)
        return (
            on_disk.stamp(self.path) == self._stamp
            and self._wal_inode in (0, wal_inode)
            and self._wal_bytes == wal_bytes
            and not self._has_lost_shm()
        )

    def _has_lost_shm(self) -> bool:
        return self._shm_inode not in (0, in_use.shm_inode(self._real_path))

    def _close_others_that_lost_shm(self) -> None:
        """SQLite would give a new connection the deleted index that they still have mapped."""
        for reference in _databases.valuerefs():
            other = reference()
            if (
                other
                and other._open
                and other._stamp[0] == self._stamp[0]
                and other._has_lost_shm()
            ):
                if not other._turn.acquire(timeout=BUSY_SECONDS):
                    raise apsw.BusyError("database is locked")
                try:
                    other.close()
                finally:
                    other._turn.release()

    def _forget_pages(self, tx: Transaction) -> bool:
        """After another process's checkpoint, read every page afresh, but keep the statements.

        False if the change was one that no checkpoint makes, and the file must be opened again.
        """
        stamp = inode, _, size = on_disk.stamp(self.path)
        wal_inode, wal_bytes = on_disk.wal(self._real_path)
        if (
            inode != self._stamp[0]
            or size < self._stamp[2]
            or self._wal_inode != wal_inode
            or not self._wal_inode
            or self._has_lost_shm()
            or on_disk.first_page(tx.connection) != self._first_page
        ):
            return False
        tx.forget_pages()
        self._stamp, self._wal_bytes = stamp, wal_bytes
        return True

    def _note_own_checkpoint(self) -> None:
        with suppress(OSError):
            self._stamp = self._stamp[0], *on_disk.stamp(self.path)[1:]
            self._wal_bytes = on_disk.wal(self._real_path)[1]

    def _use_wal(self, tx: Transaction) -> None:
        if not self._in_wal_mode:
            if tx.connection.pragma("journal_mode") != "wal":
                self._admit(tx)
                enable_wal(tx.connection, self.path)
                self._stamp = (0, 0, 0)  # The next call opens it again, with the locks of WAL mode.
            self._in_wal_mode = True


def require_format(tx: Transaction) -> None:
    version = tx.first("read_format")[0]
    if version != FORMAT_VERSION:
        if version > FORMAT_VERSION:
            advice = "Upgrade loopx-sqlite if a newer release wrote it"
        elif version == 1:
            advice = "LoopX's `authority-archive upgrade` converts a version 1 store"
        else:
            advice = "Check the path; if it is right, run `loopx-sqlite db verify`"
        raise StoreUnsupported(
            f"{tx.path} is not a version {FORMAT_VERSION} store: its user_version is {version}. "
            f"Nothing was written. {advice}."
        )


def enable_wal(connection: apsw.Connection, path: str) -> None:
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            mode = connection.pragma("journal_mode", "wal")
            break
        except apsw.BusyError:  # This pragma ignores the busy timeout.
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.005)
    if mode != "wal":
        raise no_wal(path, f"SQLite stayed in {mode} mode")


# A child that inherited an open connection would believe it held its parent's file locks, even on
# connections of its own. So each is closed before a fork, and opens again when next used.
_databases: "weakref.WeakValueDictionary[int, Database]" = weakref.WeakValueDictionary()
_registering = RLock()
_paused: list[Database] = []


def _before_fork() -> None:
    _registering.acquire()
    for database in list(_databases.values()):
        database._turn.acquire()
        _paused.append(database)
        database.close()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._turn.release()
    _registering.release()


@atexit.register
def _close_idle() -> None:
    """While the modules that closing needs are still whole. A busy one is a daemon thread's."""
    for database in list(_databases.values()):
        if database._turn.acquire(blocking=False):
            database.close()
            database._turn.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
