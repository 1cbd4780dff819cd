"""Who may renew, transfer or release a lease, and what it becomes. Pure functions of `Facts`.

Checks run in LoopX's order, because the order decides which reason code a request gets.
"""

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import acquisition, claims
from loopx_sqlite.leases.checks import (
    exhausted,
    inactive,
    other_holder,
    require,
    revoked_from,
    stale_version,
)
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.failures import has_failed_under
from loopx_sqlite.leases.lease import Lease, released, term
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.todo import Todo


class LeaseChange(Operation):
    """An acquire, a renewal, a transfer or a release, under the ids that LoopX gives it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.action, self.todo_id = request.action, request.todo_id
        self.takes_room = request.action == "acquire"
        identity, self.request_digest = request.digests()
        self.operation_id = f"lease-{request.action}:{identity}"
        self.receipt_schema = f"loopx_canonical_task_lease_{request.action}_receipt_v0"

    def decide(self, facts: Facts) -> Decision:
        request = self.request
        if request.action == "acquire":
            return acquisition.decide(facts, request)
        lease = facts.last_lease(request.todo_id)
        require(facts, request, revoked_from(lease, request.key))
        if request.action == "release":
            return _release(facts, request, lease)
        if request.action == "renew":
            return _renew(facts, request, lease)
        return _transfer(facts, request, lease)

    def answers(self, receipt: JsonObject) -> bool:
        request, result = self.request, receipt.get("result")
        if not isinstance(result, dict) or not isinstance(result.get("changed"), bool):
            return False
        action, expected, record = request.action, request.expected_version, result.get("lease")
        if not isinstance(record, dict):
            return action == "release" and expected == 0 and result.get("missing") is True
        lease = Lease(record)
        holder = (request.new_owner or request.owner, request.new_key or request.key)
        return (
            (lease.todo_id, lease.owner, lease.idempotency_key) == (request.todo_id, *holder)
            and lease.status == ("released" if action == "release" else "active")
            and (action == "acquire" or lease.version == (expected or 0) + (action != "release"))
            and (not request.transfer_claim or isinstance(result.get("todo_changed"), bool))
        )


def _renew(facts: Facts, request: Request, current: Lease | None) -> Decision:
    require(facts, request, facts.mode_obstacle("soft_claim"))
    lease = _held(facts, request, current, request.owner, facts.todo(request.todo_id))
    require(facts, request, exhausted(lease.version) or facts.wait(request.todo_id))
    record = _stepped(facts, request, lease, lease.lease_epoch)
    result = {"changed": True, "handoff_mode": facts.mode, "lease": record, "renewed": True}
    return Decision(result, [record])


def _transfer(facts: Facts, request: Request, current: Lease | None) -> Decision:
    todo, moved, claim = facts.todo(request.todo_id), None, {}
    heir, new_key = request.new_owner or "", request.new_key or ""
    if request.transfer_claim:
        moved = claims.move(facts, request, heir)
        claim = {
            "transfer_claim": True,
            "todo_id": request.todo_id,
            "claimed_by": heir,
            "todo_changed": moved is not None,
        }
    require(facts, request, facts.mode_obstacle("soft_claim"))
    require(facts, request, claims.unregistered_owner(facts, request.owner))
    lease = _held(facts, request, current, heir, moved or todo)
    if new_key == request.key or has_failed_under(facts, request.todo_id, heir, new_key):
        reason = "the new holder needs a new key of its own"
        require(facts, request, Obstacle("idempotency_key_reuse", reason))
    require(facts, request, exhausted(lease.version, lease.lease_epoch))
    require(facts, request, facts.wait(request.todo_id))
    record = _stepped(facts, request, lease, lease.lease_epoch + 1)
    record |= {"owner": heir, "idempotency_key": new_key}
    result = {"changed": True, "handoff_mode": facts.mode, "lease": record, "transferred": True}
    return Decision(result | claim, [record], [moved] if moved else [])


def _release(facts: Facts, request: Request, lease: Lease | None) -> Decision:
    require(facts, request, stale_version(lease, request.expected_version))
    require(facts, request, other_holder(lease, request.owner, request.key))
    result: JsonObject = {"changed": False, "handoff_mode": facts.mode, "released": True}
    if lease is None:
        return Decision(result | {"released": False, "missing": True})
    if lease.status == "released":
        return Decision(result | {"lease": lease.record})
    record = released(lease.record, facts.now) | {"lease_epoch": lease.lease_epoch}
    return Decision(result | {"changed": True, "lease": record}, [record])


def _held(
    facts: Facts, request: Request, lease: Lease | None, worker: str, todo: Todo | None
) -> Lease:
    """The live lease that the request proves it holds, and that `worker` may go on with."""
    obstacle = (
        facts.ineligibility(worker, todo)
        or facts.divergence(lease)
        or stale_version(lease, request.expected_version)
        or facts.mode_obstacle("legacy")
        or inactive(lease, facts.now)
        or other_holder(lease, request.owner, request.key)
    )
    require(facts, request, obstacle, worker)
    assert lease is not None
    require(facts, request, facts.supersession(lease))
    return lease


def _stepped(facts: Facts, request: Request, lease: Lease, epoch: int) -> JsonObject:
    counters = {"version": lease.version + 1, "lease_epoch": epoch}
    return lease.record | counters | term(facts.now, request.ttl_seconds or 0)
