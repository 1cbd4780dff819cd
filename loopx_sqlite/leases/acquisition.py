"""Who may take a lease. Pure functions of `Facts`, with the checks in LoopX's order."""

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import gates, scopes
from loopx_sqlite.leases.checks import exhausted, require, revoked_from, stale_version
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.failures import has_failed_under
from loopx_sqlite.leases.lease import Lease, new_record, released, revoked
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.workspace import is_same_repository


def decide(facts: Facts, request: Request) -> Decision:
    todo_id = request.todo_id
    others = [lease for lease in facts.unreleased_leases() if lease.todo_id != todo_id]
    current, todo = facts.lease(todo_id), facts.todo(todo_id)
    require(
        facts,
        request,
        facts.mode_obstacle("soft_claim")
        or facts.ineligibility(request.owner, todo)
        or facts.mode_obstacle("legacy")
        or stale_version(current, request.expected_version),
    )
    result: JsonObject = {"changed": False, "handoff_mode": facts.mode}
    # Whatever has become of its holder, who may still be at work.
    if current and current.is_live(facts.now):
        require(facts, request, facts.divergence(current) or _not_the_same(current, request))
        require(facts, request, facts.supersession(current))
        require(facts, request, _gate(facts, todo_id) or facts.wait(todo_id))
        return Decision(result | {"lease": current.record})
    if current and (
        current.had_key(request.key) or has_failed_under(facts, todo_id, request.owner, request.key)
    ):
        require(facts, request, spent_key(request))

    version, epoch = (current.version, current.lease_epoch) if current else (0, 0)
    epoch = max(epoch, facts.epoch_floor())  # This id may have been lost, or pruned, before.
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
        if not is_same_repository(workspace["repository"], repository):
            reason = f"the worktree is of {workspace['repository']}, not the Todo's repository"
            require(facts, request, Obstacle("lease_workspace_repository_mismatch", reason))
    if request.write_scopes:
        live = [lease for lease in others if lease.is_live(facts.now)]
        conflict, advisories = scopes.collisions(record, live)
        require(facts, request, conflict)
        if advisories:
            result["integration_overlap_advisories"] = advisories
    require(facts, request, exhausted(version, epoch))
    require(facts, request, _gate(facts, todo_id, request.owner) or facts.wait(todo_id))
    result |= {"changed": True, "lease": record}
    if ended := _overtaken(facts, others, record, current):
        result["leases_ended"] = ended
    return Decision(result, [*ended, record])


def _overtaken(
    facts: Facts, others: list[Lease], granted: JsonObject, replaced: Lease | None
) -> list[JsonObject]:
    """The end of each lease that a clock stepping back could otherwise revive beside this grant."""
    ended = []
    for lease in others:
        if not lease.is_live(facts.now) and scopes.collisions(granted, [lease])[0]:
            ended.append(released(lease.record, facts.now) | {"ran_out": True})
        # The record that this grant replaces is all that shows that such a lease is void.
        elif replaced and not lease.revocation and facts.is_superseded_by(lease, replaced):
            reason = f"its write scopes were granted for {replaced.todo_id}"
            ended.append(revoked(lease, reason, facts.now, max(lease.expiry, facts.now)))
    return ended


def still_held(facts: Facts, granted: Lease) -> Lease:
    """The current record of an earlier grant. An acquire that succeeds always means "held now"."""
    todo_id = granted.todo_id
    request = Request("acquire", facts.goal_id, todo_id, granted.owner, granted.idempotency_key)
    require(facts, request, facts.mode_obstacle("legacy", "soft_claim"))
    require(facts, request, facts.ineligibility(request.owner, facts.todo(todo_id)))
    lease = facts.lease(todo_id)
    if lease and lease.revocation and lease.lease_epoch == granted.lease_epoch:
        require(facts, request, lease.revoked())
    held = (
        lease is not None
        and lease.is_live(facts.now)
        and (lease.owner, lease.idempotency_key) == (request.owner, request.key)
        and lease.lease_epoch == granted.lease_epoch
        and lease.version >= granted.version
    )
    require(facts, request, None if held else spent_key(request))
    assert lease is not None
    require(facts, request, facts.supersession(lease))
    if lease.record.get("write_workspace") != granted.record.get("write_workspace"):
        reason = "the lease is now for another worktree"
        require(facts, request, Obstacle("lease_workspace_divergence", reason))
    require(facts, request, facts.divergence(lease) or _gate(facts, todo_id) or facts.wait(todo_id))
    return lease


def _not_the_same(lease: Lease, request: Request) -> Obstacle | None:
    if spent := revoked_from(lease, request.key):
        return spent
    if lease.revocation:
        reason = f"its lease was revoked, and {lease.owner} has until {lease.expires_at} to stop"
        return Obstacle("todo_lease_conflict", reason)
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


def spent_key(request: Request) -> Obstacle:
    reason = f"the lease that had the key {request.key} is over, and a new one needs a new key"
    return Obstacle("idempotency_key_reuse", reason)


def _gate(facts: Facts, todo_id: str, new_worker: str | None = None) -> Obstacle | None:
    objective = gates.objective(facts, new_worker) if new_worker else None
    return objective or gates.acceptance(facts, todo_id)
