"""The commit that ends a restore: it releases every lease, and lifts every epoch.

Nobody knows which epochs the lost commits issued. But a Todo changes hands less often than once a
millisecond, so none of them has caught up with the clock's count of milliseconds.
"""

from collections.abc import Sequence
from operator import itemgetter

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import MAX_COMMIT_BYTES, Commit
from loopx_sqlite.dba.stats import records
from loopx_sqlite.leases import names, room, times
from loopx_sqlite.leases.failures import TAKEN_BY_NEXT
from loopx_sqlite.leases.lease import (
    highest_epoch,
    is_scope_list,
    new_record,
    parse_counter,
    released,
)
from loopx_sqlite.leases.members import EPOCH_FLOOR
from loopx_sqlite.leases.state import State

_NOBODY = "restore"
_COMFORTABLE_BYTES = MAX_COMMIT_BYTES * 3 // 4
_WORKING_BYTES = 256 << 10  # Enough for a hundred leases.
# LoopX refuses a record without an owner and a key.
_BRIEF_FIELDS = ("todo_id", "status", "owner", "idempotency_key", "version", "lease_epoch")
_SHORT_KEY = "restore:none"


def active_todos(*states: State) -> list[str]:
    leases = (item for state in states for item in state.leases.items())
    return sorted({todo for todo, lease in leases if lease.get("status") != "released"})


def next_state(state: State, others: Sequence[Projection], now: float, key: str) -> Projection:
    """`others` are the states being given up, whose epochs count if the clock is behind."""
    floor = 1 + max(int(now * 1000), *map(_highest, (state.projection, *others)))
    given_up = (lease for other in others for lease in records(other.member("leases")))
    leased = {*state.leases, *(str(lease.get("todo_id")) for lease in given_up)}
    ended = {todo_id: _released(state, todo_id, floor, now, key) for todo_id in state.todos}
    leases = sorted(_that_fit(state, ended, leased), key=itemgetter("todo_id"))
    return state.projection.edited(
        [
            {"op": "set", "path": ["leases"], "value": leases},
            {"op": "set", "path": [EPOCH_FLOOR], "value": floor},
        ]
    )


def closing_commit(state: State, after: Projection, key: str, origin: JsonObject) -> Commit:
    ended, floor = active_todos(state), after.member(EPOCH_FLOOR)
    record = {"operation_id": key, "goal_id": state.goal_id, EPOCH_FLOOR: floor, **origin}
    event = {
        "schema_version": "loopx_sqlite_restore_event_v1",
        "targets": [f"lease:{todo_id}" for todo_id in ended],
    }
    receipt = {"schema_version": "loopx_sqlite_restore_receipt_v1", "leases_ended": ended}
    return Commit(
        expected_revision=None,
        operation_id=key,
        projection=after,
        events=[record | event],
        receipts=[record | receipt],
        any_size=True,  # A state at the very limit has no room for this receipt.
    )


def _that_fit(state: State, ended: dict[str, JsonObject], leased: set[str]) -> list[JsonObject]:
    """As many of the records as the state has room for, shortened if they do not all fit.

    LoopX ignores the epoch floor, so only a Todo's own record keeps it from reusing an epoch.
    """
    old_bytes = len(state.projection.member_text("leases"))
    rest = len(state.projection.text) - old_bytes
    if rest + sum(map(_bytes, ended.values())) <= _COMFORTABLE_BYTES:
        return list(ended.values())
    spare = min(
        max(_COMFORTABLE_BYTES - rest, old_bytes + _WORKING_BYTES),
        MAX_COMMIT_BYTES - room.needed(rest + _WORKING_BYTES, {}),
    )
    fitting = []
    for todo_id in sorted(ended, key=lambda key: (key not in leased, state.todos[key]["done"])):
        brief = {name: ended[todo_id][name] for name in _BRIEF_FIELDS}
        if revocation := ended[todo_id].get("revocation"):
            brief["revocation"] = revocation  # It names the key that is spent.
        if todo_id not in state.leases:
            brief["idempotency_key"] = _SHORT_KEY
        if (spare := spare - _bytes(brief)) >= 0:
            fitting.append(brief)
    return fitting


def _bytes(record: JsonObject) -> int:
    return len(canonical.encode(record)) + 1


def _released(state: State, todo_id: str, floor: int, now: float, key: str) -> JsonObject:
    blank = new_record(state.goal_id, todo_id, owner=_NOBODY, key=key, version=0, epoch=0, now=now)
    lease = blank | state.leases.get(todo_id, {})
    if lease.get("status") != "released":
        lease = released(lease, now)
        lease.pop(TAKEN_BY_NEXT, None)  # It may have been renewed since, so it has not failed.
    # A restore is also the way out of a record that the lease rules call corrupt.
    if not is_scope_list(lease["write_scopes"]):
        lease["write_scopes"] = []
    if times.parse(lease["expires_at"]) is None:
        lease["expires_at"] = times.stamp(now)
    if names.agent_or_none(lease["owner"]) is None:
        lease["owner"] = _NOBODY
    version, epoch = (parse_counter(lease[name]) or 0 for name in ("version", "lease_epoch"))
    return lease | {"version": version, "lease_epoch": max(floor, epoch)}


def _highest(projection: Projection) -> int:
    epochs = [lease.get("lease_epoch") for lease in records(projection.member("leases"))]
    return highest_epoch([projection.member(EPOCH_FLOOR), *epochs])
