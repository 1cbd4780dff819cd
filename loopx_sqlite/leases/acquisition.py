"""Who may take a lease. Pure functions of `Facts`, with the checks in LoopX's order."""

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import gates, scopes
from loopx_sqlite.leases.checks import exhausted, require, stale_version
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.lease import Lease, new_record
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.request import Request


def decide(facts: Facts, request: Request) -> Decision:
    todo_id = request.todo_id
    # One unreadable lease might be holding any scope, so it blocks them all.
    leases = {other: Lease(record) for other, record in facts.leases.items()}
    current, todo = leases.pop(todo_id, None), facts.todo(todo_id)
    require(
        facts,
        request,
        facts.mode_obstacle("soft_claim")
        or facts.ineligibility(request.owner, todo)
        or facts.mode_obstacle("legacy")
        or stale_version(current, request.expected_version),
    )
    result: JsonObject = {"changed": False, "handoff_mode": facts.mode}
    if current and facts.is_effective(current):
        require(facts, request, facts.divergence(current) or _not_the_same(current, request))
        require(facts, request, _gate(facts, todo_id) or facts.wait(todo_id))
        return Decision(result | {"lease": current.record})
    if current and current.idempotency_key == request.key:
        require(facts, request, _spent_key(request))

    version, epoch = (current.version, current.lease_epoch) if current else (0, 0)
    if type(floor := facts.member("lease_epoch_floor")) is int:
        epoch = max(epoch, floor)  # Set by a restore: this Todo's id may have been in lost commits.
    record = new_record(
        facts.goal_id,
        todo_id,
        owner=request.owner,
        key=request.key,
        version=version + 1,
        epoch=epoch + 1,
        now=facts.now,
        ttl_seconds=request.ttl_seconds or 0,
        write_scopes=request.write_scopes,
    )
    if repository := facts.repository(todo_id):
        record["write_repository"] = repository
    if workspace := request.write_workspace:
        record["write_workspace"] = workspace
        if workspace["repository"].lower() != str(repository).lower():
            reason = f"the worktree is of {workspace['repository']}, not the Todo's repository"
            require(facts, request, Obstacle("lease_workspace_repository_mismatch", reason))
    if request.write_scopes:
        conflict, advisories = scopes.collisions(
            record, filter(facts.is_effective, leases.values())
        )
        require(facts, request, conflict)
        if advisories:
            result["integration_overlap_advisories"] = advisories
    require(facts, request, exhausted(version, epoch))
    require(facts, request, _gate(facts, todo_id, request.owner) or facts.wait(todo_id))
    return Decision(result | {"changed": True, "lease": record}, [record])


def still_held(facts: Facts, granted: Lease) -> Lease:
    """The current record of an earlier grant. An acquire that succeeds always means "held now"."""
    todo_id = granted.todo_id
    request = Request("acquire", facts.goal_id, todo_id, granted.owner, granted.idempotency_key)
    require(facts, request, facts.mode_obstacle("legacy", "soft_claim"))
    require(facts, request, facts.ineligibility(request.owner, facts.todo(todo_id)))
    lease = facts.lease(todo_id)
    held = (
        lease is not None
        and lease.is_live(facts.now)
        and (lease.owner, lease.idempotency_key) == (request.owner, request.key)
        and lease.lease_epoch == granted.lease_epoch
        and lease.version >= granted.version
    )
    require(facts, request, None if held else _spent_key(request))
    assert lease is not None
    if lease.record.get("write_workspace") != granted.record.get("write_workspace"):
        reason = "the lease is now for another worktree"
        require(facts, request, Obstacle("lease_workspace_divergence", reason))
    require(facts, request, facts.divergence(lease) or _gate(facts, todo_id) or facts.wait(todo_id))
    return lease


def _not_the_same(lease: Lease, request: Request) -> Obstacle | None:
    if (lease.owner, lease.idempotency_key) != (request.owner, request.key):
        under = " under another key" if lease.owner == request.owner else ""
        reason = f"{lease.owner} holds it{under} until {lease.expires_at}"
        return Obstacle("todo_lease_conflict", reason)
    if (
        set(lease.write_scopes) != set(request.write_scopes)
        or lease.record.get("acquire_ttl_seconds") not in (None, request.ttl_seconds)
        or lease.record.get("write_workspace") != request.write_workspace
    ):
        return Obstacle("idempotency_key_reuse", "this key holds it with other scopes or TTL")
    return None


def _spent_key(request: Request) -> Obstacle:
    reason = f"the lease that had the key {request.key} is over, and a new one needs a new key"
    return Obstacle("idempotency_key_reuse", reason)


def _gate(facts: Facts, todo_id: str, new_worker: str | None = None) -> Obstacle | None:
    objective = gates.objective(facts, new_worker) if new_worker else None
    return objective or gates.acceptance(facts, todo_id)
