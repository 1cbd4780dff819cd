"""Proved commits and states by cursor."""

from contextlib import closing

from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Entry, Store
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.connection import Database
from loopx_sqlite.sqlite.store import SqliteStore


def newest(store: Store) -> int:
    head = store.head()
    return head.cursor if head else 0


def cursor_of(store: Store, operation_id: str) -> int:
    if entry := store.receipt(operation_id):
        return entry.cursor
    raise InvalidInput(
        "operation_not_found",
        f"no commit has the operation id {operation_id[:200]!r}. "
        "`loopx-sqlite db log --format json` prints whole ids.",
    )


def commit_at(store: Store, cursor: int) -> Entry:
    _require_cursor(store, cursor)
    return store.log(before=cursor + 1, limit=1)[0]


def state_at(store: Store, cursor: int) -> Projection:
    """Cursor 0 is the empty state before the first commit."""
    if not cursor:
        return EMPTY
    _require_cursor(store, cursor)
    if isinstance(store, SqliteStore):
        # Not `scan`, which proves the next commit too: the last sound state is the one in demand.
        with closing(Database(store.path)) as database, database.transaction() as tx:
            return Projection(proofs.prove_states(tx, cursor, cursor)[0])
    return store.scan(cursor - 1, 1).transactions[0][1]


def targets(entry: Entry) -> list[str]:
    """What the commit's events say that it changed, such as `lease:todo_work`."""
    lists = (event.get("targets") for event in entry.events)
    return [str(target) for each in lists if isinstance(each, list) for target in each]


def _require_cursor(store: Store, cursor: int) -> None:
    last = newest(store)
    if not 1 <= cursor <= last:
        extent = f"the commits run from 1 to {last}" if last else "the store is empty"
        raise InvalidInput(
            "cursor_out_of_range",
            f"there is no commit at cursor {cursor}: {extent}. `loopx-sqlite db log` lists them.",
        )
