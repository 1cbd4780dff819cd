"""Proved commits and states by cursor."""

from loopx_sqlite import providers
from loopx_sqlite.contract.errors import InvalidInput, StoreDamaged
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Entry, Store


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
    return providers.maintenance(store.provider).entry_at(store, cursor)


def state_at(store: Store, cursor: int) -> Projection:
    """Cursor 0 is the empty state before the first commit."""
    if not cursor:
        return EMPTY
    _require_cursor(store, cursor)
    return providers.maintenance(store.provider).state_at(store, cursor)


def targets(entry: Entry) -> list[str]:
    """What the commit's events say that it changed, such as `lease:todo_work`."""
    lists = (event.get("targets") for event in entry.events)
    return [str(target) for each in lists if isinstance(each, list) for target in each]


def _require_cursor(store: Store, cursor: int) -> None:
    try:
        last = newest(store)
    except StoreDamaged:
        if cursor < 1:
            raise
        return  # The commit's own window may prove all the same.
    if not 1 <= cursor <= last:
        extent = f"the commits run from 1 to {last}" if last else "the store is empty"
        raise InvalidInput(
            "cursor_out_of_range",
            f"there is no commit at cursor {cursor}: {extent}. `loopx-sqlite db log` lists them.",
        )
