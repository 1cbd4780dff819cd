"""How large a store is, and what its newest state holds."""

import os
from collections import Counter

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import GoalUnavailable
from loopx_sqlite.contract.projection import EMPTY
from loopx_sqlite.dba.target import Target
from loopx_sqlite.leases.lease import Lease


def stats(target: Target) -> JsonObject:
    store = target.store
    head = store.head()
    commits, state = (head.cursor, head.projection) if head else (0, EMPTY)
    now = store.now()
    found = {
        "goal_id": target.goal.goal_id if target.goal else store.goal_id,
        "provider": store.provider,
        "store_identity": store.identity(),
        "provider_revision": head.revision if head else None,
        "commits": commits,
        "windows": -(-commits // WINDOW),
        "state_bytes": len(state.text),
        "member_bytes": {key: len(state.member_text(key)) for key in state.value()},
        "todos": Counter(str(todo.get("status")) for todo in records(state.member("todos"))),
        "leases": Counter(_standing(lease, now) for lease in records(state.member("leases"))),
    }
    if target.path:
        found |= {"path": target.path, "file_bytes": os.path.getsize(target.path)}
    return found | target.maintenance.measure(store)


def records(member: object) -> list[JsonObject]:
    """A bare store may hold any state, so `todos` and `leases` need not be lists of objects."""
    return [item for item in member if isinstance(item, dict)] if isinstance(member, list) else []


def _standing(record: JsonObject, now: float) -> str:
    try:
        lease = Lease(record)
    except GoalUnavailable:
        return "corrupt"
    return "live" if lease.is_live(now) else "expired" if lease.status == "active" else lease.status
