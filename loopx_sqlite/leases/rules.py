"""Who may renew, transfer or release a lease, and what it becomes. Pure functions of `Facts`.

Checks run in LoopX's order, because the order decides which reason code a request gets.
"""

from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from loopx_sqlite.goals import times
from loopx_sqlite.leases.facts import Decision, Facts, Obstacle
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.request import Request


def decide(facts: Facts, request: Request) -> Decision:
    """Admit any lease request, or raise `Refused`."""
    if request.action == "acquire":
        from loopx_sqlite.leases import acquisition

        return acquisition.decide(facts, request)
    lease = facts.lease(request.todo_id)
    if request.action == "release":
        return _release(facts, request, lease)
    if request.action == "renew":
        return _renew(facts, request, lease)
    return _transfer(facts, request, lease)


def require(facts: Facts, request: Request, obstacle: Obstacle | None, agent: str = "") -> None:
    """Refuse the request if there is an obstacle."""
    if obstacle:
        action, agent = f"{request.action} the lease on", agent or request.owner
        raise facts.refusal(action, request.todo_id, obstacle, agent, request.expected_version)


def stale_version(lease: Lease | None, expected: int | None) -> Obstacle | None:
    actual = lease.version if lease else 0
    if expected in (None, actual):
        return None
    return Obstacle("version_mismatch", f"it is at version {actual}, not the expected {expected}")


def other_holder(lease: Lease | None, owner: str, key: str | None) -> Obstacle | None:
    if lease is None or (lease.owner, lease.idempotency_key) == (owner, key):
        return None
    whose = f"{owner} under another key" if lease.owner == owner else lease.owner
    return Obstacle("lease_cas_mismatch", f"the lease belongs to {whose}")


def inactive(lease: Lease | None, now: float) -> Obstacle | None:
    if lease is None:
        return Obstacle("lease_not_active", "the Todo has never been leased")
    if lease.is_live(now):
        return None
    ended = f"expired at {lease.expires_at}" if lease.status == "active" else "was released"
    return Obstacle("lease_not_active", f"the lease {ended}")


def exhausted(*counters: int) -> Obstacle | None:
    if max(counters) < MAX_SAFE_INTEGER:
        return None
    return Obstacle("lease_generation_exhausted", "its version or epoch can go no higher")


def term(facts: Facts, request: Request) -> JsonObject:
    """The times of a lease that starts, or starts again, now."""
    expiry = facts.now + (request.ttl_seconds or 0)
    return {"updated_at": times.stamp(facts.now), "expires_at": times.stamp(expiry)}


def _renew(facts: Facts, request: Request, current: Lease | None) -> Decision:
    require(facts, request, facts.mode_obstacle("soft_claim"))
    lease = _held(facts, request, current, request.owner, facts.todo(request.todo_id))
    require(facts, request, exhausted(lease.version) or facts.wait(request.todo_id))
    record = _stepped(facts, request, lease, lease.lease_epoch)
    result = {"changed": True, "handoff_mode": facts.mode, "lease": record, "renewed": True}
    return Decision(result, record)


def _transfer(facts: Facts, request: Request, current: Lease | None) -> Decision:
    todo, moved, claim = facts.todo(request.todo_id), None, {}
    heir = request.new_owner or ""
    if request.transfer_claim:
        from loopx_sqlite.leases import claims

        moved = claims.move(facts, request, heir)
        claim = {
            "transfer_claim": True,
            "todo_id": request.todo_id,
            "claimed_by": heir,
            "todo_changed": moved is not None,
        }
    require(facts, request, facts.mode_obstacle("soft_claim"))
    if request.owner not in facts.agents:
        reason = f"{request.owner} is not one of the Goal's agents"
        require(facts, request, Obstacle("owner_not_registered", reason))
    lease = _held(facts, request, current, heir, moved or todo)
    if request.new_key == request.key:
        reason = "the new holder needs a key of its own"
        require(facts, request, Obstacle("idempotency_key_reuse", reason))
    require(facts, request, exhausted(lease.version, lease.lease_epoch))
    require(facts, request, facts.wait(request.todo_id))
    record = _stepped(facts, request, lease, lease.lease_epoch + 1)
    record |= {"owner": heir, "idempotency_key": request.new_key}
    result = {"changed": True, "handoff_mode": facts.mode, "lease": record, "transferred": True}
    return Decision(result | claim, record, moved)


def _release(facts: Facts, request: Request, lease: Lease | None) -> Decision:
    require(facts, request, stale_version(lease, request.expected_version))
    require(facts, request, other_holder(lease, request.owner, request.key))
    result: JsonObject = {"changed": False, "handoff_mode": facts.mode, "released": True}
    if lease is None:
        return Decision(result | {"released": False, "missing": True})
    if lease.status == "released":
        return Decision(result | {"lease": lease.record})
    now = times.stamp(facts.now)
    record = lease.record | {
        "lease_epoch": lease.lease_epoch,
        "status": "released",
        "released_at": now,
        "updated_at": now,
    }
    return Decision(result | {"changed": True, "lease": record}, record)


def _held(
    facts: Facts, request: Request, lease: Lease | None, worker: str, todo: JsonObject | None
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
    return lease


def _stepped(facts: Facts, request: Request, lease: Lease, epoch: int) -> JsonObject:
    counters = {"version": lease.version + 1, "lease_epoch": epoch}
    return lease.record | counters | term(facts, request)
