"""The commit that ends a restore: it releases every lease, and lifts every epoch.

Nobody knows which epochs the lost commits issued. But a Todo changes hands less often than once a
millisecond, so none of them has caught up with the clock's count of milliseconds.
"""

from operator import itemgetter

from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.leases import names, times
from loopx_sqlite.leases.lease import new_record, parse_counter, released
from loopx_sqlite.leases.members import EPOCH_FLOOR
from loopx_sqlite.leases.state import State

_NOBODY = "restore"


def active_todos(*states: State) -> list[str]:
    leases = (item for state in states for item in state.leases.items())
    return sorted({todo for todo, lease in leases if lease.get("status") != "released"})


def closing_commit(
    state: State, replaced: Projection | None, now: float, operation_id: str, origin: JsonObject
) -> Commit:
    """`replaced` is the state that is being given up, whose epochs count if the clock is behind."""
    floor = 1 + max(int(now * 1000), _highest(state.projection), _highest(replaced))
    leases = [_released(state, todo_id, floor, now, operation_id) for todo_id in state.todos]
    projection = state.projection.edited(
        [
            {"op": "set", "path": ["leases"], "value": sorted(leases, key=itemgetter("todo_id"))},
            {"op": "set", "path": [EPOCH_FLOOR], "value": floor},
        ]
    )
    ended = active_todos(state)
    record = {"operation_id": operation_id, "goal_id": state.goal_id, EPOCH_FLOOR: floor, **origin}
    event = {
        "schema_version": "loopx_sqlite_restore_event_v1",
        "targets": [f"lease:{todo_id}" for todo_id in ended],
    }
    receipt = {"schema_version": "loopx_sqlite_restore_receipt_v1", "leases_ended": ended}
    return Commit(
        expected_revision=None,
        operation_id=operation_id,
        projection=projection,
        events=[record | event],
        receipts=[record | receipt],
    )


def _released(state: State, todo_id: str, floor: int, now: float, key: str) -> JsonObject:
    blank = new_record(state.goal_id, todo_id, owner=_NOBODY, key=key, version=0, epoch=0, now=now)
    lease = blank | state.leases.get(todo_id, {})
    if lease.get("status") != "released":
        lease = released(lease, now)
    # A restore is also the way out of a record that the lease rules call corrupt.
    scopes = lease["write_scopes"]
    if not (isinstance(scopes, list) and all(isinstance(scope, str) for scope in scopes)):
        lease["write_scopes"] = []
    if times.parse(lease["expires_at"]) is None:
        lease["expires_at"] = times.stamp(now)
    if names.agent_or_none(lease["owner"]) is None:
        lease["owner"] = _NOBODY
    version, epoch = (parse_counter(lease[name]) or 0 for name in ("version", "lease_epoch"))
    return lease | {"version": version, "lease_epoch": max(floor, epoch)}


def _highest(projection: Projection | None) -> int:
    if projection is None:
        return 0
    leases = projection.member("leases")
    records = leases if isinstance(leases, list) else []
    epochs = [lease.get("lease_epoch") for lease in records if isinstance(lease, dict)]
    # One Todo that has all but run out of epochs must not use up those of the others.
    counters = filter(None, map(parse_counter, [projection.member(EPOCH_FLOOR), *epochs]))
    return max((epoch for epoch in counters if epoch < MAX_SAFE_INTEGER // 2), default=0)
