"""Mending a store. The mends go into a copy; once that passes, it replaces the store's pages.

Writers go on until then, and what they committed meanwhile is carried over. The replacement is one
transaction of SQLite's backup API, so the file keeps its inode and its WAL, and a crash leaves
either the old store or the new.
"""

import os
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import apsw

from loopx_sqlite.contract import files
from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import (
    Busy,
    Error,
    Fault,
    OutcomeUnknown,
    StoreDamaged,
    StoreUnsupported,
)
from loopx_sqlite.contract.store import Store
from loopx_sqlite.sqlite.audit import first_page
from loopx_sqlite.sqlite.audit.findings import REBUILD_INDEX, Mend
from loopx_sqlite.sqlite.audit.raw_store import READ_ERRORS, RawStore, StateRow
from loopx_sqlite.sqlite.audit.survey import survey
from loopx_sqlite.sqlite.backup import copy_store, discard_database, open_damaged
from loopx_sqlite.sqlite.connection import Transaction, configure
from loopx_sqlite.sqlite.failures import translated
from loopx_sqlite.sqlite.store import SqliteStore

Judge = Callable[[str], list[Fault]]
"""The faults that make a mended copy unfit to become the store."""


class MendedCopy:
    """Make it before the audit that finds the mends, then `prepare`, `install` and `close`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._litestream_tables = _litestream_tables(path)
        self._work = files.temporary_name(f"{path}.repair")
        self._examined = _version(path)

    def close(self) -> None:
        discard_database(self._work)

    def install_first_page(self, page: bytes, keep_as: str) -> None:
        """In place, as no copy can be made without it. Any other fault needs a new audit."""
        with translated(self._path, write=True):
            first_page.install(self._path, page, keep_as)
        self._examined = _version(self._path)
        self._litestream_tables |= _litestream_tables(self._path)

    def prepare(self, mends: Sequence[Mend], judge: Judge, is_whole: bool) -> None:
        """`is_whole` says that the mends cover every fault, so that a new file loses nothing."""
        files.sweep(f"{self._path}.repair")
        with translated(self._path, write=True):
            # Only if the mends fail in the store's own pages is the file laid out anew.
            faults = self._attempt(mends, judge, anew=False)
            if faults and (not is_whole or self._attempt(mends, judge, anew=True)):
                raise Error(
                    "repair_failed",
                    f"a mended copy of {self._path} still failed its audit: {faults[0]}. "
                    "Nothing was written. Use `loopx-sqlite db restore`.",
                    faults=[fault.as_json() for fault in faults[:10]],
                )

    def install(self, keep_as: str, finish: Callable[[Store], object] | None = None) -> None:
        """Replace the store, all or not at all. As it was, it is kept in the new file `keep_as`.

        `finish` may add to the copy once that has caught up, and no writer can come between.
        """
        with translated(self._path, write=True), _write_lock(self._path) as lock:
            if _version(self._path) != self._examined:
                self._catch_up()
            copy_store(self._path, keep_as)
            try:
                if finish:
                    with SqliteStore(self._work, None) as copy:
                        finish(copy)
                self._replace_pages(lock, keep_as)
            except Busy:
                discard_database(keep_as)
                raise

    def _attempt(self, mends: Sequence[Mend], judge: Judge, anew: bool) -> list[Fault]:
        discard_database(self._work)
        try:
            if anew:
                _lay_out_anew(self._path, self._work, mends)
            else:
                copy_store(self._path, self._work)
            with _writing(self._work) as tx:
                # The index first: a row cannot be replaced while its entry is wrong.
                if REBUILD_INDEX in mends:
                    tx.rows("repair/rebuild_index")
                for mend in mends:
                    if mend.query and mend != REBUILD_INDEX:
                        tx.rows(f"repair/{mend.query}", **mend.parameters)
                present = dict(tx.rows("repair/list_litestream_tables"))
                for name in self._litestream_tables.keys() - present.keys():
                    with suppress(apsw.SQLError):  # The definition itself may be the damage.
                        tx.connection.execute(self._litestream_tables[name])
        except (*READ_ERRORS, apsw.ConstraintError):
            return [Fault(None, "file_corrupt", "database")]
        return judge(self._work)

    def _catch_up(self) -> None:
        """Add the commits that the store has gained to the copy, and prove them there."""
        try:
            with (
                SqliteStore(self._work, None) as copy,
                SqliteStore(self._path, None, identity=copy.identity()) as live,
            ):
                last, newest = copy.head(), live.head()
                if not (last and newest and live.fingerprint(last.cursor) == last.fingerprint):
                    raise _changed(self._path)
                gained = range(last.cursor + 1, newest.cursor + 1)
                state = newest.projection
                head = StateRow(newest.cursor, state.text, state.digest.encode(), "")
                with closing(RawStore(self._path)) as store, _writing(self._work) as tx:
                    _copy_rows(store, tx, gained, head)
                copy.log(limit=len(gained) + 1)
        except (StoreDamaged, StoreUnsupported) as error:
            raise _changed(self._path) from error

    def _replace_pages(self, lock: Transaction, kept: str) -> None:
        store = lock.connection
        with closing(apsw.Connection(self._work, apsw.SQLITE_OPEN_READWRITE)) as mended:
            is_shared = os.path.exists(f"{self._path}-shm")
            with closing(open_damaged(self._path)) as watcher:
                version = watcher.pragma("data_version")
                # The backup API takes the write lock for itself, so there is an instant without.
                lock.rows("transaction/rollback")
                with store.backup("main", mended, "main") as backup:
                    backup.step(0)
                    if is_shared and watcher.pragma("data_version") != version:
                        raise _changed(self._path)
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


@contextmanager
def _write_lock(path: str) -> Iterator[Transaction]:
    lock = Transaction(open_damaged(path), path)
    try:
        lock.connection.pragma("fullfsync", True)
        lock.rows("transaction/begin_write")
        yield lock
    finally:
        with suppress(apsw.Error):  # Closing checkpoints. If that fails, the WAL has the pages.
            lock.connection.close(True)


def _litestream_tables(path: str) -> dict[str, str]:
    with suppress(StoreDamaged), closing(RawStore(path)) as store:
        return dict(store.readable("repair/list_litestream_tables"))
    return {}


def _version(path: str) -> object:
    """Something that any commit changes, and so does another store in this one's place."""
    with suppress(StoreDamaged), closing(RawStore(path)) as store, store.snapshot():
        return store.rows("audit/read_metadata"), store.rows("audit/read_heads")
    return None


def _lay_out_anew(source: str, work: str, mends: Sequence[Mend]) -> None:
    """A new file, with every row that can be read and that the schema accepts."""
    # A damaged operation id can equal another commit's, and would then displace that one.
    replaced = {mend.parameters["cursor"] for mend in mends if mend.query == "put_commit"}
    files.publish(files.stage(work, sync=False), work)
    with closing(RawStore(source)) as store:
        found = survey(store)
        with _writing(work, store.pragma("page_size")) as tx:
            tx.rows("schema", goal_id=found.goal_id or "", identity=found.identity or "")
            _copy_rows(store, tx, range(1, found.newest + 1), found.head, replaced)


def _copy_rows(
    store: RawStore,
    tx: Transaction,
    cursors: range,
    head: StateRow | None,
    skipped: Container[int] = (),
) -> None:
    def put(query: str, **cells: object) -> None:
        with suppress(apsw.ConstraintError):
            tx.rows(f"repair/{query}", **cells)

    for cursor in cursors:
        if cursor not in skipped and (row := store.commit(cursor)):
            put("put_commit", cursor=cursor, **row.cells())
        if cursor % WINDOW == 1 and (state := store.checkpoint(cursor)):
            put("put_checkpoint", **state._asdict())
    if head:
        put("put_head", **head._asdict())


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


def _changed(path: str) -> Busy:
    return Busy(
        "store_changed",
        f"{path} was changed during the repair, in a way that cannot be carried over. "
        "Nothing was written. Try again; with --goal-id, writers wait for the replacement.",
    )
