"""Whole stores: building, copying, rolling back and taking a snapshot."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

import apsw

from file_provider.journal import Journal
from file_provider.store import FileStore
from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite.backup import copy_store
from loopx_sqlite.sqlite.connection import translate
from loopx_sqlite.sqlite.store import SqliteStore
from loopx_sqlite.testing import raw, rows
from loopx_sqlite.testing.raw import Path

GOAL_ID = "example-goal"


def history(count: int) -> list[Commit]:
    """Commits `op-1` to `op-<count>`, whose deltas set, remove and splice. Bases are None."""
    return [
        Commit(
            expected_revision=None,
            operation_id=f"op-{n}",
            projection={
                "count": n,
                "recent": list(range(max(n - 2, 1), n + 1)),
                "turn": {"odd" if n % 2 else "even": n},
                "unchanged": "é" * 20,
            },
            events=[{"kind": "counted", "to": n}],
            receipts=[{"result": n}],
        )
        for n in range(1, count + 1)
    ]


def build(path: Path, commits: int | Iterable[Commit], goal_id: str = GOAL_ID) -> str:
    """Make a store of these commits, or of `history(commits)`. A `.json` path is a File store."""
    kind = FileStore if os.fspath(path).endswith(".json") else SqliteStore
    with closing(kind(path, goal_id)) as store:
        store.fill(history(commits) if isinstance(commits, int) else commits)
    return os.fspath(path)


def open_store(path: Path, goal_id: str | None = GOAL_ID) -> SqliteStore | FileStore:
    """The store in an existing file. Without `goal_id` it is any Goal's, and File is read-only."""
    return (FileStore if raw.is_document(path) else SqliteStore)(path, goal_id, existing_only=True)


def copy(source: Path, destination: Path) -> str:
    """Copy a store, in use or not, to a new path. Damage is copied too.

    A File store's `store-identity` goes with it, unless the destination's directory has one.
    """
    source, destination = os.fspath(source), os.path.abspath(destination)
    is_document = raw.is_document(source)
    if any(os.path.lexists(destination + suffix) for suffix in ("", "-wal")):
        raise InvalidInput(
            "destination_exists",
            f"{destination} or its WAL exists. Nothing was written. Give a new path.",
        )
    try:
        os.makedirs(os.path.dirname(destination), 0o700, exist_ok=True)
        if is_document:
            _create(destination, raw.read(source))
            old, new = (
                os.path.join(os.path.dirname(path), "store-identity")
                for path in (source, destination)
            )
            if os.path.exists(old) and not os.path.exists(new):
                _create(new, raw.read(old))
        else:
            _back_up(source, destination)
    except (apsw.Error, OSError) as error:
        raise translate(error, source) from error
    return destination


def snapshot(path: Path) -> dict[str, Any]:
    """What is durably stored, to compare with `==`: `{"table.column": [(row, type, bytes)]}`.

    For a File store, or where SQLite cannot read the rows, it holds the file's bytes instead.
    """
    if raw.is_document(path) or not os.path.getsize(path):
        return {"file": raw.read(path)}
    queries = {
        f"{table}.{column}": rows.template(path, "read_column", table, column)
        for table, columns in rows.COLUMNS.items()
        for column in columns
    } | {"index": SQLITE["testing/read_index"]}
    found: dict[str, Any] = {}
    with closing(raw.connect(path)) as connection:
        connection.execute(SQLITE["transaction/begin_read"])
        for name, sql in queries.items():
            try:
                found[name] = connection.execute(sql).fetchall()
            except (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, UnicodeDecodeError):
                found[name] = None
    return found | {"file": raw.read(path)} if None in found.values() else found


def roll_back(path: Path, cursor: int) -> None:
    """Leave a sound store as it was at `cursor`, as an older copy would. At 0 it is empty."""
    with closing(open_store(path, None)) as store:
        head = store.head()
        if head is None or not 0 <= cursor < head.cursor:
            raise raw.cannot_damage(path, f"cursor {cursor} is not before its head")
        if isinstance(store, FileStore):
            _roll_back_document(store, cursor)
            return
        state = store.scan(cursor - 1, 1).transactions[0][1].text if cursor else None
    with rows.unguarded(path) as connection:
        parameters = {"cursor": cursor, "projection": state}
        connection.execute(SQLITE["testing/roll_back"], parameters).fetchall()


def _roll_back_document(store: FileStore, cursor: int) -> None:
    if not cursor:
        os.unlink(store.path)
        return
    earlier = Journal.empty(store.path, store.goal_id or "", store.identity() or "").appended(
        Commit(
            expected_revision=None,
            operation_id=entry.operation_id,
            projection=projection,
            events=entry.events,
            receipts=entry.receipts,
        )
        for entry, projection in store.scan(0, cursor).transactions
    )
    files.replace(store.path, earlier.text)


def _back_up(source: str, destination: str) -> None:
    copy_store(source, destination)
    # A backup stands alone, but this copy is to behave as the store does.
    with closing(raw.connect(destination)) as connection, suppress(apsw.CorruptError):
        connection.pragma("synchronous", "off")
        connection.pragma("journal_mode", "wal")


def _create(path: str, data: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
