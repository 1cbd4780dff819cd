"""What happened to a Goal's leases, read from the receipts of its commits."""

from collections.abc import Iterator
from typing import NamedTuple

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.store import Entry, Store
from loopx_sqlite.leases import names

_PAGE_COMMITS = 200


class LeaseEvent(NamedTuple):
    """One commit that touched a lease, with the lease as it then stood."""

    cursor: int
    action: str
    todo_id: str
    changed: bool
    at: str | None
    owner: str | None
    version: int | None
    lease_epoch: int | None
    expires_at: str | None
    operation_id: str

    def as_json(self) -> JsonObject:
        return self._asdict() | {"cursor": str(self.cursor)}


def events(store: Store, todo_id: str | None, limit: int, before: int | None) -> list[LeaseEvent]:
    """The newest `limit` events below the cursor `before`, newest first.

    A commit is never cut short, since the next page starts below it. So there may be more.
    """
    for what, number in (("limit", limit), ("cursor", 1 if before is None else before)):
        if type(number) is not int or not 0 < number < 2**53:
            raise names.invalid("invalid_scan_request", what, number, "a whole number from 1")
    # With its closing quote, todo_100 does not drag in the windows of todo_1000 and the like.
    mentions = f'{todo_id}"' if todo_id else "lease"
    found: list[LeaseEvent] = []
    for entry in _entries(store, mentions, before, min(limit, _PAGE_COMMITS)):
        found += [event for event in events_of(entry) if todo_id in (None, event.todo_id)]
        if len(found) >= limit:
            break
    return found


def _entries(store: Store, mentions: str, before: int | None, size: int) -> Iterator[Entry]:
    while page := store.log(before, size, mentions):
        yield from page
        if len(page) < size:
            return
        before, size = page[-1].cursor, _PAGE_COMMITS


def events_of(entry: Entry) -> Iterator[LeaseEvent]:
    receipt = entry.receipts[0] if entry.receipts else {}
    result = _object(receipt.get("result")) or receipt
    lease = _object(result.get("lease")) or _object(
        _object(result.get("terminal_decision")).get("next_lease")
    )
    kind = entry.operation_id.partition(":")[0]
    changed = [
        target.removeprefix("lease:")
        for event in entry.events
        if isinstance(targets := event.get("targets"), list)
        for target in map(str, targets)
        if target.startswith("lease:")
    ]
    unchanged = [str(lease["todo_id"])] if kind.startswith("lease-") and "todo_id" in lease else []
    for todo_id in changed or unchanged:
        yield LeaseEvent(
            entry.cursor,
            str(receipt.get("command") or kind.removeprefix("lease-").removeprefix("todo-")),
            todo_id,
            bool(changed),
            (lease.get("updated_at") or result.get("completed_at")) if changed else None,
            lease.get("owner"),
            lease.get("version"),
            lease.get("lease_epoch"),
            lease.get("expires_at") if lease.get("status") == "active" else None,
            entry.operation_id,
        )


def _object(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}
