"""LoopX's JSON responses: their keys, and the reason codes that differ from action to action."""

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    Error,
    InvalidInput,
    Refused,
    StoreDamaged,
    StoreUnavailable,
)
from loopx_sqlite.goals import fence, selector
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.lease import SCHEMA_VERSION, Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Outcome
from loopx_sqlite.leases.request import Request


def no_commit_code(action: str) -> str:
    return {
        "read": "local_authority_snapshot_unavailable",
        "acquire": "canonical_lease_authority_unavailable",
    }.get(action, "canonical_lease_failed")


def bad_state_code(action: str) -> str:
    return {
        "read": "local_authority_snapshot_invalid",
        "acquire": "invalid_canonical_acquire_state",
    }.get(action, "invalid_canonical_lifecycle_state")


def for_a_read(error: Error) -> Error:
    """The same failure, under the code that LoopX gives it when it only reads the Goal."""
    if error.code == fence.INVALID:
        code = "legacy_writer_fence_read_failed"
    elif isinstance(error, StoreDamaged | StoreUnavailable) and error.code != selector.UNAVAILABLE:
        code = no_commit_code("read")
    else:
        return error
    return error.amended(code, provider_reason_code=error.code)


def heading(action: str, ok: bool = True) -> JsonObject:
    """How every `task-lease` response starts."""
    return {"ok": ok, "schema_version": SCHEMA_VERSION, "action": action}


def source(provider: str | None, was_read: bool = True) -> JsonObject:
    """Where an answer came from."""
    return {
        "source_authority": provider and f"{provider}_v0",
        "decision_read_from_provider": was_read,
        "legacy_fallback_used": False,
    }


def lease_row(
    todo_id: str, lease: Lease | None, state: str, seconds_left: float, obstacle: Obstacle | None
) -> JsonObject:
    row = {
        "todo_id": todo_id,
        "active": state == "active",
        "state": state,
        "seconds_left": int(seconds_left),
        "lease": lease.as_json() if lease else None,
    }
    if obstacle:
        details = dict(obstacle.details)
        if "resume_condition" in details:
            row["resume_condition"] = details.pop("resume_condition")
        row["executor_constraint"] = {"effective": False, "reason": obstacle.code, **details}
    return row


def inspection(facts: Facts, row: JsonObject, obstacle: Obstacle | None) -> JsonObject:
    policy: JsonObject = {"supported": True, "execution_authority_granted": False}
    if obstacle and obstacle.code == "handoff_mode_retired":
        policy |= {"supported": False, "reason_code": obstacle.code, "reason": obstacle.reason}
    # An unmet wait is shown even when it is not what stops a lease, or there is no lease.
    wait = facts.wait(row["todo_id"])
    return {
        **heading("inspect"),
        **row,
        **(wait.details if wait else {}),
        "execution_policy": policy,
        "goal_id": facts.goal_id,
        "handoff_mode": facts.mode,
        "lease_path": facts.lease_path(row["todo_id"]),
    }


def lease_change(request: Request, outcome: Outcome) -> JsonObject:
    status, result, is_acquire = outcome.status, outcome.result, request.action == "acquire"
    response = heading(request.action) | {"status": status} | result
    if outcome.entry:
        response |= _commit(outcome) | {"settlement": settlement(request, outcome.status)}
    if not is_acquire:
        response.pop("changed", None)
        response["historical"] = outcome.is_from_history
        return response | (_delivery(result["todo_changed"]) if request.transfer_claim else {})
    response["acquired"] = status == "applied"
    if not outcome.entry:
        return response | {"changed": status == "applied"}
    response["changed"] = result["changed"] and status != "replayed"
    return response | _current(outcome) | _delivery(result["changed"])


def revocation(outcome: Outcome) -> JsonObject:
    response = heading("revoke") | outcome.result | (_commit(outcome) if outcome.entry else {})
    return response | {"status": outcome.status, "historical": outcome.is_from_history}


def todo_change(outcome: Outcome) -> JsonObject:
    changed = bool(outcome.entry and outcome.entry.events)
    response: JsonObject = {"ok": True, "status": outcome.status}
    response |= _commit(outcome) | _delivery(changed)
    receipt = response["original_receipt"]
    if "result" in receipt:
        return response | {"goal_id": receipt["goal_id"]} | outcome.result
    added = {key: receipt[key] for key in ("goal_id", "todo_id", "todo")}
    return response | added | {"added": changed, "already_exists": not changed}


def earlier_grant(outcome: Outcome) -> JsonObject:
    """What the refusal of a resent acquire says of the grant that it once had."""
    return {"original_receipt": _commit(outcome)["original_receipt"]} | _current(outcome)


def lease_failure(action: str, error: Error) -> JsonObject:
    """What a `task-lease` refusal has beside its code, message and facts."""
    response = heading(action, ok=False)
    if isinstance(error, InvalidInput):
        return response
    response["status"] = error.status
    if action == "acquire":
        response |= {"reason_code": error.code, "reason": error.message}
        if error.status != "ambiguous":
            response["changed"] = False
        if isinstance(error, Refused):
            response["failure_stage"] = "validation"
    return response


def settlement(request: Request, status: str) -> JsonObject:
    effect_id = f"{request.goal_id}:{request.owner}:{request.todo_id}:{request.key}"
    steps, outcome = ["validation", "durable_writeback"], "committed"
    if request.action == "acquire" and status != "applied":
        outcome = "idempotent"
    elif status in ("replayed", "recovered"):
        steps, outcome = ["validation"], "replayed"
    return {
        "effect_id": effect_id,
        "receipts": [{"step": step, "status": outcome, "effect_id": effect_id} for step in steps],
    }


def _commit(outcome: Outcome) -> JsonObject:
    assert outcome.entry
    return {
        "idempotent": outcome.status != "applied",
        "original_receipt": outcome.entry.receipts[0],
        "operation_id": outcome.entry.operation_id,
        "provider_revision": outcome.entry.revision,
        "cursor": str(outcome.entry.cursor),
    } | source(outcome.provider)


def _current(outcome: Outcome) -> JsonObject:
    assert outcome.entry
    cursor, revision = outcome.current or (outcome.entry.cursor, outcome.entry.revision)
    return {"current_provider_revision": revision, "current_cursor": str(cursor)}


def _delivery(changed: bool) -> JsonObject:
    """We never rewrite LoopX's Markdown view of a Goal; it catches up at LoopX's next edit."""
    return {
        "projection_delivery": "pending" if changed else "not_required",
        "projection_source": "committed_authority_journal",
    }
