"""Attempts that failed, and blocking a Todo that keeps failing."""

import os
from collections.abc import Sequence

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import checks, names, times
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.lease import Lease, released
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.request import check_version
from loopx_sqlite.leases.todo import Todo

TAKEN_BY_NEXT = "taken_by_next"
"""Marks a lease that counts as a failed attempt if it runs out."""
BLOCKED_NOTE = "`loopx-sqlite todo reopen` lets it be tried again."

_FAILURES_KEPT = 10


class Failure(Operation):
    """Ends a lease, expired or not, and records why its work failed."""

    action = "todo"
    receipt_schema = "loopx_sqlite_todo_fail_receipt_v1"

    def __init__(
        self,
        goal_id: str,
        todo_id: str,
        *,
        owner: str,
        key: str,
        reason: str,
        expected_version: int | None,
    ) -> None:
        self._todo_id, self._owner = names.todo_id(todo_id), names.agent(owner)
        self._key = names.key(key)
        self._reason = names.line("invalid_reason", "reason", reason)
        if expected_version is not None:
            check_version(expected_version, "fail")
        self._expected_version = expected_version
        identity = [goal_id, self._todo_id, self._owner, self._key, expected_version]
        self.operation_id = _operation_id(identity)
        self.request_digest = canonical.digest([identity, self._reason])

    def decide(self, facts: Facts) -> Decision:
        todo, lease = facts.any_todo(self._todo_id), facts.lease(self._todo_id)
        obstacle = (
            (None if todo else Obstacle("todo_not_found", "the Goal has no such Todo"))
            or checks.revoked_from(lease, self._key)
            or checks.other_holder(lease, self._owner, self._key)
            or checks.stale_version(lease, self._expected_version)
            or (None if lease and lease.status == "active" else checks.inactive(lease, facts.now))
        )
        if obstacle:
            raise facts.refusal("fail", self._todo_id, obstacle, expected=self._expected_version)
        assert todo
        assert lease
        failed, ended = _failed(todo, lease, self._reason, facts.now), _ended(lease, facts.now)
        result = {
            "command": "fail",
            "todo_id": self._todo_id,
            "changed": True,
            "reason": self._reason,
            "attempts": failed.attempts,
            "max_attempts": failed.max_attempts,
            "todo_status": failed.status,
            "lease": ended.record,
        }
        return Decision(result, [ended.record], [failed])


class Lapses(Operation):
    """Records, as failed attempts, the leases taken by `--next` that have run out."""

    action = "todo"
    receipt_schema = "loopx_sqlite_lease_expire_receipt_v1"

    def __init__(self) -> None:
        self.operation_id = f"lease-expire:{os.urandom(16).hex()}"
        self.request_digest = canonical.digest(self.operation_id)

    def decide(self, facts: Facts) -> Decision:
        leases, todos = [], []
        for todo, lease in lapsed(facts):
            todos.append(
                _failed(todo, lease, f"its lease ran out at {lease.expires_at}", facts.now)
            )
            leases.append(_ended(lease, facts.now).record | {"ran_out": True})
        return Decision({"changed": bool(leases), "leases_ended": leases}, leases, todos)


def lapsed(facts: Facts) -> list[tuple[Todo, Lease]]:
    """The open Todos whose last lease, taken by `--next`, ran out and is not yet on record."""
    marked = [key for key, lease in facts.leases.items() if TAKEN_BY_NEXT in lease]
    found = []
    for todo_id in [key for key in marked if facts.todos[key]["status"] == "open"]:
        todo, lease = facts.todo(todo_id), Lease(facts.leases[todo_id])
        ran_out = not lease.is_live(facts.now) and lease.ended >= lease.expiry
        if todo and ran_out and not lease.revocation:
            found.append((todo, lease))
    return found


def has_failed_under(facts: Facts, todo_id: str, owner: str, key: str) -> bool:
    """Such a key must not hold the Todo again: its next failure would be taken for a resend."""
    has_failed = "failures" in facts.details.get(todo_id, ())
    identity = [facts.goal_id, todo_id, owner, key, None]
    return has_failed and facts.has_committed(_operation_id(identity))


def _operation_id(identity: Sequence[object]) -> str:
    return f"todo-fail:{canonical.digest(identity)}"


def unmarked(record: JsonObject) -> JsonObject:
    """The lease, no longer to be counted when it has run out."""
    return {key: value for key, value in record.items() if key != TAKEN_BY_NEXT}


def _ended(lease: Lease, now: float) -> Lease:
    record = released(lease.record, now) if lease.status == "active" else lease.record
    return Lease(unmarked(record))


def _failed(todo: Todo, lease: Lease, reason: str, now: float) -> Todo:
    stamp, reason = times.stamp(now), names.shortened(reason)
    failure = {
        "owner": lease.owner,
        "lease_epoch": lease.lease_epoch,
        "at": stamp,
        "reason": reason,
    }
    failures = [*todo.failures, failure][-_FAILURES_KEPT:]
    todo = todo.with_details(attempts=todo.attempts + 1, failures=failures)
    if not todo.is_open or todo.attempts < todo.max_attempts:
        return todo
    return todo.with_fields(
        status="blocked",
        reason=f"Attempt {todo.attempts} of {todo.max_attempts} failed: {reason}",
        note=todo.record.get("note") or BLOCKED_NOTE,
        updated_at=stamp,
    )
