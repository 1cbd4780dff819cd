"""What happened to a Goal's leases, read from the receipts of its commits."""

from collections.abc import Iterator
from typing import NamedTuple

from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Entry, Store, scan_out_of_range
from loopx_sqlite.leases import names
from loopx_sqlite.leases.lease import Lease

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
    _check("limit", limit, 1)
    _check("cursor", 1 if before is None else before, 1)
    # With its closing quote, todo_100 does not drag in the windows of todo_1000 and the like.
    mentions = f'{todo_id}"' if todo_id else "lease"
    found: list[LeaseEvent] = []
    for entry in _newest_first(store, mentions, before, min(limit, _PAGE_COMMITS)):
        found += _events_for(store, entry, todo_id)
        if len(found) >= limit:
            break
    return found


def events_after(store: Store, todo_id: str | None, limit: int, after: int) -> list[LeaseEvent]:
    """The first `limit` events past the cursor `after`, oldest first, to the end of a commit."""
    _check("limit", limit, 1)
    follower, found = Follower(store, todo_id, after), list[LeaseEvent]()
    while len(found) < limit and (page := follower.next_page(store)) is not None:
        found += page
    return [
        event for event in found if len(found) <= limit or event.cursor <= found[limit - 1].cursor
    ]


class Follower:
    """Reads a history forwards, across moves to another store, which keep every cursor."""

    def __init__(self, store: Store, todo_id: str | None, after: int | None) -> None:
        newest = _newest(store)
        self._todo_id = todo_id
        self._cursor = newest if after is None else after
        _check("cursor", self._cursor, 0)
        if self._cursor > newest:
            raise scan_out_of_range(self._cursor, newest)
        self._last = [entry.operation_id for entry in store.log(self._cursor + 1, 1)]

    def next_page(self, store: Store) -> list[LeaseEvent] | None:
        """The events of the next few commits, or None if there is no new commit."""
        last = min(self._cursor + _PAGE_COMMITS, _newest(store))
        if last == self._cursor:
            return None
        # With the last one that was read, to see that this is still the same history.
        count = max(last - self._cursor, 0) + len(self._last)
        entries = store.log(last + 1, count)[::-1]
        if [entry.operation_id for entry in entries[: len(self._last)]] != self._last:
            raise Refused(
                "goal_restored",
                f"the Goal was restored, and its commit at cursor {self._cursor} is gone. "
                "Read its history afresh, without --after.",
            )
        new = entries[len(self._last) :]
        found = [event for entry in new for event in _events_for(store, entry, self._todo_id)]
        self._cursor, self._last = last, [new[-1].operation_id]
        return found


def grant_cursor(store: Store, lease: Lease) -> int | None:
    """Where the lease was acquired, if a receipt says so."""
    for entry in _newest_first(store, f'{lease.todo_id}"', None, 1):
        found = _object(_result(entry).get("lease"))
        if entry.events and found.get("todo_id") == lease.todo_id:
            if found.get("acquired_at") != lease.record.get("acquired_at"):
                return None
            if entry.operation_id.startswith("lease-acquire"):
                return entry.cursor
    return None


def events_of(entry: Entry, state: Projection = EMPTY) -> Iterator[LeaseEvent]:
    """`state` is the one after the commit. It supplies the leases that the receipt leaves out."""
    receipt, result = entry.receipts[0] if entry.receipts else {}, _result(entry)
    kind = entry.operation_id.partition(":")[0]
    action = str(receipt.get("command") or kind.removeprefix("lease-").removeprefix("todo-"))
    if action == "reopen":  # It may tidy the record of a lease that ended long before.
        return
    own = _object(result.get("lease")) or _object(
        _object(result.get("terminal_decision")).get("next_lease")
    )
    ended = {lease["todo_id"]: lease for lease in result.get("leases_ended", ()) if _object(lease)}
    stored = {lease["todo_id"]: lease for lease in state.member("leases", ())}
    changed = [
        target.removeprefix("lease:")
        for event in entry.events
        if isinstance(targets := event.get("targets"), list)
        for target in map(str, targets)
        if target.startswith("lease:")
    ]
    unchanged = [str(own["todo_id"])] if kind.startswith("lease-") and "todo_id" in own else []
    for todo_id in sorted(changed or unchanged, key=lambda todo_id: todo_id not in ended):
        lease, what = own or stored.get(todo_id, {}), action
        if todo_id in ended:
            lease, what = ended[todo_id], "revoke" if "revocation" in ended[todo_id] else "expire"
        elif action == "update" and lease.get("status") == "released":  # LoopX blocked the Todo.
            what = "release"
        yield LeaseEvent(
            cursor=entry.cursor,
            action=what,
            todo_id=todo_id,
            changed=bool(changed),
            at=(lease.get("updated_at") or result.get("completed_at")) if changed else None,
            owner=lease.get("owner"),
            version=lease.get("version"),
            lease_epoch=lease.get("lease_epoch"),
            expires_at=lease.get("expires_at") if lease.get("status") == "active" else None,
            operation_id=entry.operation_id,
        )


def _events_for(store: Store, entry: Entry, todo_id: str | None) -> list[LeaseEvent]:
    found = [event for event in events_of(entry) if todo_id in (None, event.todo_id)]
    if all(event.owner for event in found):
        return found
    state = store.scan(entry.cursor - 1, 1).transactions[0][1]
    return [event for event in events_of(entry, state) if todo_id in (None, event.todo_id)]


def _newest_first(store: Store, mentions: str, before: int | None, size: int) -> Iterator[Entry]:
    while page := store.log(before, size, mentions):
        yield from page
        if len(page) < size:
            return
        before, size = page[-1].cursor, _PAGE_COMMITS


def _newest(store: Store) -> int:
    head = store.head()
    return head.cursor if head else 0


def _check(what: str, number: int, least: int) -> None:
    names.whole_number("invalid_scan_request", what, number, least, MAX_SAFE_INTEGER)


def _result(entry: Entry) -> JsonObject:
    receipt = entry.receipts[0] if entry.receipts else {}
    return _object(receipt.get("result")) or receipt


def _object(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}
