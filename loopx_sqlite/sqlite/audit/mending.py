"""Mending a store. The mends go into a copy; once that passes, it replaces the store's pages.

The replacement is one transaction of SQLite's backup API, so the file keeps its inode and its WAL,
and a crash leaves either the old store or the new.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import apsw

from loopx_sqlite.contract import files
from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import Busy, Error, Fault, OutcomeUnknown, StoreDamaged
from loopx_sqlite.sqlite.audit.findings import REBUILD_INDEX, Mend
from loopx_sqlite.sqlite.audit.raw_store import READ_ERRORS, CommitRow, RawStore, StateRow
from loopx_sqlite.sqlite.audit.survey import survey
from loopx_sqlite.sqlite.backup import copy_store, discard_database, open_damaged
from loopx_sqlite.sqlite.connection import Transaction, configure, translate

Judge = Callable[[str], list[Fault]]
"""The faults that make a mended copy unfit to become the store."""


class Mender:
    """Holds the store's write lock inside `with`, so that what was examined is what is mended."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._lock: Transaction | None = None

    def __enter__(self) -> "Mender":
        # A file too damaged to lock has no writers. The audit will say what is wrong with it.
        with suppress(StoreDamaged), _translated(self._path):
            lock = Transaction(open_damaged(self._path), self._path)
            try:
                lock.connection.pragma("fullfsync", True)
                lock.rows("transaction/begin_write")
            except BaseException:
                lock.connection.close(True)
                raise
            self._lock = lock
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock:
            with suppress(apsw.Error):
                self._lock.connection.close(True)

    def mend(self, mends: Sequence[Mend], judge: Judge, keep_as: str, is_whole: bool) -> None:
        """Apply `mends`, all or none. The store as it was is kept in the new file `keep_as`.

        `is_whole` says that they mend every fault, so that a new file would lose nothing.
        """
        if self._lock is None:
            raise _failed(self._path, [Fault(None, "file_corrupt", "database")])
        work = files.temporary_name(f"{self._path}.repair")
        files.sweep(f"{self._path}.repair")
        try:
            with _translated(self._path):
                # Only if the pages themselves are at fault is the file laid out anew.
                faults = self._attempt(copy_store, work, mends, judge)
                if faults and (not is_whole or self._attempt(_salvage, work, mends, judge)):
                    raise _failed(self._path, faults)
                copy_store(self._path, keep_as)
                self._install(self._lock, work, keep_as)
        finally:
            discard_database(work)

    def _attempt(
        self, copy: Callable[[str, str], None], work: str, mends: Sequence[Mend], judge: Judge
    ) -> list[Fault]:
        discard_database(work)
        try:
            copy(self._path, work)
            with _writing(work) as tx:
                # The index first: a row cannot be replaced while its entry is wrong.
                if REBUILD_INDEX in mends:
                    tx.rows("repair/rebuild_index")
                for mend in mends:
                    if mend.query and mend != REBUILD_INDEX:
                        tx.rows(f"repair/{mend.query}", **mend.parameters)
        except (*READ_ERRORS, apsw.ConstraintError):
            return [Fault(None, "file_corrupt", "database")]
        return judge(work)

    def _install(self, lock: Transaction, work: str, kept: str) -> None:
        store = lock.connection
        with closing(apsw.Connection(work, apsw.SQLITE_OPEN_READONLY)) as mended:
            is_shared = os.path.exists(f"{self._path}-shm")
            with closing(open_damaged(self._path)) as watcher:
                version = watcher.pragma("data_version")
                # The backup API takes the write lock for itself, so there is an instant without.
                lock.rows("transaction/rollback")
                with store.backup("main", mended, "main") as backup:
                    backup.step(0)
                    if is_shared and watcher.pragma("data_version") != version:
                        raise Busy(
                            "store_changed",
                            f"another writer committed to {self._path} during the repair. The "
                            "store was not changed. Use --goal-id, which makes writers wait.",
                        )
                    try:
                        backup.step()
                    except apsw.Error as error:
                        raise OutcomeUnknown(
                            "commit_outcome_unknown",
                            f"the repair of {self._path} may or may not have reached the disk "
                            f"({error}). The store as it was is in {kept}. Run `db verify`.",
                        ) from error
        with suppress(apsw.Error):  # The WAL now holds every page. Readers may delay this.
            store.pragma("wal_checkpoint", "passive")


def _salvage(source: str, work: str) -> None:
    """Write every row that can be read, and that the schema accepts, into a new file."""
    files.publish(files.stage(work, sync=False), work)
    with closing(RawStore(source)) as store:
        shape = survey(store, None, None, None)
        with _writing(work, store.pragma("page_size")) as tx:
            tx.rows("schema", goal_id=shape.goal_id or "", identity=shape.identity or "")

            def put(query: str, **cells: object) -> None:
                with suppress(apsw.ConstraintError):
                    tx.rows(f"repair/{query}", **cells)

            for cursor in range(1, shape.newest + 1):
                if isinstance(row := store.commit(cursor), CommitRow):
                    put("put_commit", cursor=cursor, **row.cells())
                if cursor % WINDOW == 1 and isinstance(state := store.checkpoint(cursor), StateRow):
                    put("put_checkpoint", **state._asdict())
            if shape.head:
                put("put_head", **shape.head._asdict())


@contextmanager
def _writing(work: str, page_size: int | None = None) -> Iterator[Transaction]:
    with closing(apsw.Connection(work, apsw.SQLITE_OPEN_READWRITE)) as connection:
        if page_size:  # A store in WAL mode can take only pages of its own size.
            connection.pragma("page_size", page_size)
        configure(connection)
        connection.pragma("foreign_keys", False)  # The head may come back before its commit.
        connection.pragma("synchronous", "off")  # Nothing depends on this copy after a crash.
        with connection:
            yield Transaction(connection, work)


@contextmanager
def _translated(path: str) -> Iterator[None]:
    try:
        yield
    except apsw.Error as error:
        raise translate(error, path, write=True) from error


def _failed(path: str, faults: list[Fault]) -> Error:
    return Error(
        "repair_failed",
        f"a mended copy of {path} still failed its audit: {faults[0]}. Nothing was written. "
        "Use `loopx-sqlite db restore`.",
        faults=[fault.as_json() for fault in faults[:10]],
    )
