"""A stored lease record, read as typed values."""

import math
from collections.abc import Iterable, Sequence

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.advice import restore_command
from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable
from loopx_sqlite.leases import names, times
from loopx_sqlite.leases.obstacle import Obstacle

SCHEMA_VERSION = "task_lease_v0"


class Lease:
    """Raises `corrupt_lease` rather than guess at a counter or an expiry.

    `version` is what the next change must expect. `lease_epoch` rises with each new holder, which
    makes it the fencing token. `expires_at` is the stored text and `expiry` the same in epoch
    seconds. An expired lease still has the `status` "active".
    """

    __slots__ = (
        "expires_at",
        "expiry",
        "idempotency_key",
        "lease_epoch",
        "owner",
        "record",
        "status",
        "todo_id",
        "version",
    )

    def __init__(self, record: JsonObject) -> None:
        self.record = record
        """Shared with the Goal's state, so never change it; `as_json` gives a copy."""
        self.todo_id = str(record.get("todo_id"))
        self.owner = names.agent_or_none(record.get("owner")) or ""
        self.idempotency_key = names.trimmed(record.get("idempotency_key"))
        self.status = names.trimmed(record.get("status"))
        self.version = self._counter("version", 0)
        self.lease_epoch = self._counter("lease_epoch", 1)
        self.expires_at = names.trimmed(record.get("expires_at"))
        expiry = times.parse(self.expires_at)
        if expiry is None and self.status == "active":
            raise self._corrupt("expires_at")
        self.expiry = expiry or 0.0

    @property
    def write_scopes(self) -> list[str]:
        scopes = self.record.get("write_scopes") or []
        if not is_scope_list(scopes):
            raise self._corrupt("write_scopes")
        return list(scopes)

    @property
    def acquired(self) -> float:
        """When it was granted, in epoch seconds."""
        return times.parse(self.record.get("acquired_at")) or 0.0

    @property
    def ended(self) -> float:
        """When it was released; or else when it expires, or did."""
        if self.status == "active":
            return self.expiry
        return times.parse(self.record.get("updated_at")) or 0.0

    @property
    def revocation(self) -> JsonObject | None:
        """If it was revoked: the `reason`, `revoked_at`, and the `idempotency_key` that it had."""
        found = self.record.get("revocation")
        return found if isinstance(found, dict) else None

    def revoked(self) -> Obstacle:
        """Why a revoked lease cannot be used."""
        reason = (self.revocation or {}).get("reason")
        return Obstacle(
            "lease_revoked", "the lease was revoked" + (f" ({reason})" if reason else "")
        )

    @property
    def execution_key(self) -> object:
        """The key that its holder was given, which a revocation takes out of `idempotency_key`."""
        return self.revocation.get("idempotency_key") if self.revocation else self.idempotency_key

    def had_key(self, key: str | None) -> bool:
        return key in (self.idempotency_key, self.execution_key)

    def is_live(self, now: float) -> bool:
        return self.status == "active" and self.expiry > now

    def as_json(self) -> JsonObject:
        copy: JsonObject = canonical.decode(canonical.encode(self.record))
        return copy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lease) and self.record == other.record

    def __repr__(self) -> str:
        return (
            f"<Lease on {self.todo_id} by {self.owner}: {self.status}, version {self.version}, "
            f"epoch {self.lease_epoch}, expires {self.expires_at}>"
        )

    def _counter(self, field: str, least: int) -> int:
        value = self.record.get(field)
        if value is None:
            return least
        if (count := parse_counter(value)) is None or count < least:
            raise self._corrupt(field)
        return count

    def _corrupt(self, field: str) -> GoalUnavailable:
        return GoalUnavailable(
            "corrupt_lease",
            f"the lease on {self.todo_id} has the {field} {self.record.get(field)!r:.80}, so "
            "nobody can tell whether it is held. Nothing was written. Mend the record, or "
            "on a promoted Goal end every lease:"
            + restore_command(str(self.record.get("goal_id", "GOAL"))),
            todo_id=self.todo_id,
        )


def is_scope_list(value: object) -> bool:
    return isinstance(value, list) and {str}.issuperset(map(type, value))


def parse_counter(value: object) -> int | None:
    """A stored version or epoch, which may be written in digits. None if it is not one."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) <= 16:
        value = int(value)
    return value if type(value) is int and 0 <= value <= MAX_SAFE_INTEGER else None


def highest_epoch(stored: Iterable[object]) -> int:
    """For a floor. One Todo that has all but run out must not use up the others' epochs."""
    epochs = filter(None, map(parse_counter, stored))
    return max((epoch for epoch in epochs if epoch < MAX_SAFE_INTEGER // 2), default=0)


def new_record(
    goal_id: str,
    todo_id: str,
    *,
    owner: str,
    key: str,
    version: int,
    epoch: int,
    now: float,
    ttl_seconds: int = 0,
    write_scopes: Sequence[str] = (),
) -> JsonObject:
    """A lease that starts now."""
    return {
        "schema_version": SCHEMA_VERSION,
        "goal_id": goal_id,
        "todo_id": todo_id,
        "owner": owner,
        "idempotency_key": key,
        "write_scopes": list(write_scopes),
        **({"acquire_ttl_seconds": ttl_seconds} if ttl_seconds else {}),
        "version": version,
        "lease_epoch": epoch,
        "acquired_at": times.stamp(now),
        **term(now, ttl_seconds),
        "status": "active",
    }


def term(now: float, ttl_seconds: float) -> JsonObject:
    """The times of a lease that starts, or starts again, now."""
    return {"updated_at": times.stamp(now), "expires_at": times.stamp(now + ttl_seconds)}


def released(record: JsonObject, now: float) -> JsonObject:
    stamp = times.stamp(now)
    return record | {"status": "released", "released_at": stamp, "updated_at": stamp}


def revoked(lease: Lease, reason: str | None, now: float, until: float) -> JsonObject:
    """It keeps others out until `until`. Its key and version change, so that LoopX refuses them."""
    revocation = lease.revocation or {
        "idempotency_key": lease.idempotency_key,
        "reason": reason,
        "revoked_at": times.stamp(now),
    }
    record = lease.record | {
        "idempotency_key": f"revoked:{lease.lease_epoch}",
        "version": min(lease.version + 1, MAX_SAFE_INTEGER),
        "lease_epoch": lease.lease_epoch,
        "revocation": revocation,
    }
    if until <= now:
        return released(record, now)
    return record | {"updated_at": times.stamp(now), "expires_at": times.stamp(math.ceil(until))}
