"""Examining, copying and replacing a SQLite store."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import apsw

from loopx_sqlite.contract.canonical import JsonObject, decode
from loopx_sqlite.contract.errors import Error, Fault, StoreUnavailable
from loopx_sqlite.contract.evidence import FaultQuery, Mismatch
from loopx_sqlite.contract.maintenance import LAST_CURSOR, LocalMaintenance, Owner, Proved, StateAt
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.provider import Address
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Entry, Progress
from loopx_sqlite.contract.verdict import Expectation, Verdict
from loopx_sqlite.sqlite import backup, on_disk, proofs, salvage
from loopx_sqlite.sqlite.audit import evidence
from loopx_sqlite.sqlite.audit.examination import integrity_complaints
from loopx_sqlite.sqlite.audit.verdict import verify_file
from loopx_sqlite.sqlite.connection import Database, Transaction, connect
from loopx_sqlite.sqlite.paths import SIDE_FILES
from loopx_sqlite.sqlite.provider import PROVIDER
from loopx_sqlite.sqlite.store import SqliteStore

_READER_WAIT_MILLISECONDS = 200


class SqliteMaintenance(LocalMaintenance[SqliteStore]):
    provider, side_files = PROVIDER, SIDE_FILES
    copy = staticmethod(backup.copy_pages)
    complaints = staticmethod(integrity_complaints)

    def verify(
        self, store: SqliteStore, expected: Expectation, progress: Progress | None
    ) -> Verdict:
        return verify_file(store.path, expected, progress)

    def mismatches(self, store: SqliteStore, faults: list[Fault]) -> dict[Fault, list[Mismatch]]:
        return evidence.mismatches(store.path, faults)

    def queries_that_show(
        self, store: SqliteStore, faults: list[Fault], expected: Expectation
    ) -> dict[Fault, FaultQuery]:
        return evidence.queries_that_show(store.path, faults, expected)

    def salvage_without_head(self, store: SqliteStore, owner: Owner) -> StateAt | None:
        return salvage.newest_state(store.path, owner.identities)

    def provable_commits(
        self, store: SqliteStore, owner: Owner, first: int = 1, last: int = LAST_CURSOR
    ) -> Generator[Proved, None, None]:
        return salvage.provable_commits(store.path, first, last, owner.identities)

    def entry_at(self, store: SqliteStore, cursor: int) -> Entry:
        # Not `log`, which proves the head and looks for gaps, in any window.
        with _snapshot(store) as tx:
            identity, _ = proofs.prove_identity(tx, store.goal_id, None)
            proofs.prove_window(tx, cursor)
            _, name, events, receipts = tx.first("read_commits", start=cursor, cursor=cursor)
        return Entry(cursor, f"{identity}:{cursor}", name, decode(events), decode(receipts))

    def state_at(self, store: SqliteStore, cursor: int) -> Projection:
        # Not `scan`, which proves the next commit too: the last sound state is the one in demand.
        with _snapshot(store) as tx:
            return Projection(proofs.prove_states(tx, cursor, cursor)[0])

    def measure(self, store: SqliteStore) -> JsonObject:
        """Pages, the WAL, and the share of each table and index."""
        wal_bytes = self.wal_bytes(store.path)
        with _snapshot(store) as tx:
            header, tables = (_objects(tx, f"examine/measure_{n}") for n in ("file", "tables"))
        return {"sqlite": {**header[0], "wal_bytes": wal_bytes, "tables": tables}}

    def wal_bytes(self, path: str) -> int:
        return on_disk.wal(path)[1]

    def replicator(self, address: Address) -> str | None:
        directory, name = os.path.split(path := PROVIDER.path(address))
        # Its directory may be set elsewhere, and its table may be lost with the store.
        is_followed = os.path.isdir(f"{directory}/.{name}-litestream")
        with suppress(Error, OSError, apsw.Error), backup.reading_damaged(path) as connection:
            is_followed = is_followed or connection.table_exists("main", "_litestream_seq")
        return "Litestream" if is_followed else None

    def database(self, store: SqliteStore) -> str:
        return store.path

    def close_staged(self, store: SqliteStore) -> None:
        store.close()
        if os.path.exists(f"{store.path}-wal"):
            raise StoreUnavailable(
                "provider_write_unavailable",
                f"the copy {store.path} could not be written out in full. The Goal is as it "
                "was. Check the free space there, then try again.",
            )

    def set_aside(self, path: str, directory: str) -> None:
        """A process that has it open notices the move, and leaves the old name's files alone."""
        # Empty the WAL into the database, unless damage or a reader's snapshot prevents it.
        with suppress(Error, apsw.Error, OSError, UnicodeDecodeError), closing(connect(path)) as db:
            db.set_busy_timeout(_READER_WAIT_MILLISECONDS)
            db.pragma("wal_checkpoint", "truncate")
        super().set_aside(path, directory)


MAINTENANCE = SqliteMaintenance()


@contextmanager
def _snapshot(store: SqliteStore) -> Iterator[Transaction]:
    with closing(Database(store.path)) as database, database.transaction() as tx:
        yield tx


def _objects(tx: Transaction, query: str) -> list[dict[str, Any]]:
    rows = tx.connection.execute(SQLITE[query])
    names = [name for name, _ in rows.get_description()]
    return [dict(zip(names, row, strict=True)) for row in rows]
