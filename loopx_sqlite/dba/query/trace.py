"""A real commit and a real replay on a copy of a store, with every SQL file that they run."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import apsw

from loopx_sqlite.contract.errors import Error
from loopx_sqlite.contract.projection import EMPTY
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite.backup import copy_store
from loopx_sqlite.sqlite.connection import Database
from loopx_sqlite.sqlite.store import SqliteStore

_BEGINS = {"transaction/begin_read": "read", "transaction/begin_write": "write"}
_ENDS = {"transaction/commit", "transaction/rollback"}


@dataclass
class Statement:
    name: str
    values: dict[str, Any]
    transaction: str | None
    """Such as `write 1`, counted from the start of the call."""
    rows: list[Any] = field(default_factory=list)
    milliseconds: float = 0


@dataclass
class Trace:
    calls: dict[str, list[Statement]] = field(default_factory=dict)
    """What `commit` ran, and then `replay`."""
    cursor: int | None = None
    refusal: Error | None = None
    """What stopped the last call, if anything did."""
    copy: str = ""


def trace(path: str) -> Trace:
    """Each call opens the copy afresh, as a command would. The store itself is only read."""
    with tempfile.TemporaryDirectory(prefix="loopx-sqlite-trace-") as directory:
        found = Trace(copy=os.path.join(os.path.realpath(directory), "copy.sqlite"))
        copy_store(path, found.copy)
        try:
            with closing(Database(found.copy)) as database, database.transaction(write=True):
                pass  # This puts the copy in WAL mode, as the store is.
            with _recording(found, "commit") as store:
                request = _commit_a_change(store)
                readback = store.receipt(request.operation_id)
                found.cursor = readback.cursor if readback else None
            with _recording(found, "replay") as store:
                store.commit(request)
        except Error as refusal:
            found.refusal = refusal
    return found


def _commit_a_change(store: SqliteStore) -> Commit:
    operation_id = f"trace-{uuid4().hex[:8]}"
    with store.writing():
        head = store.head()
        change = {"op": "set", "path": ["traced"], "value": operation_id}
        request = Commit(
            expected_revision=head.revision if head else None,
            operation_id=operation_id,
            projection=(head.projection if head else EMPTY).edited([change]),
            receipts=[{"traced": True}],
        )
        store.commit(request)
    return request


@contextmanager
def _recording(found: Trace, call: str) -> Iterator[SqliteStore]:
    ran = found.calls[call] = []

    class RecordingCursor(apsw.Cursor):
        def execute(self, statements: str, bindings: Any = None, **options: Any) -> apsw.Cursor:
            name = next((name for name, text in SQLITE.items() if text == statements), "")
            self._statement = Statement(name, dict(bindings or {}), _transaction_of(name, ran))
            if name:  # Not a pragma.
                ran.append(self._statement)
            self._started = time.perf_counter()
            return super().execute(statements, bindings, **options)

        def fetchall(self) -> list[Any]:
            self._statement.rows = super().fetchall()
            self._statement.milliseconds = (time.perf_counter() - self._started) * 1000
            return self._statement.rows

    def record(connection: apsw.Connection) -> None:
        if connection.filename == found.copy:
            connection.cursor_factory = RecordingCursor

    apsw.connection_hooks.append(record)
    try:
        with SqliteStore(found.copy, None) as store:
            yield store
    finally:
        apsw.connection_hooks.remove(record)


def _transaction_of(name: str, earlier: list[Statement]) -> str | None:
    if name in _BEGINS:
        return f"{_BEGINS[name]} {1 + sum(statement.name in _BEGINS for statement in earlier)}"
    return earlier[-1].transaction if earlier and earlier[-1].name not in _ENDS else None
