"""The checks and terms that several lease actions share."""

from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.request import Request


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


def revoked_from(lease: Lease | None, key: str | None) -> Obstacle | None:
    return lease.revoked() if lease and lease.revocation and lease.had_key(key) else None
