"""Taking a lease from its holder without its key."""

import math

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from loopx_sqlite.leases import names
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.lease import revoked
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.request import MAX_TTL_SECONDS

DEFAULT_DELAY_SECONDS = 15
"""Long enough for `run` to stop its command, even if it is cut off from the store."""


class Revocation(Operation):
    """The epoch names one holder, so a resend can never touch a later one.

    Another revocation of that holder can shorten the delay, and changes nothing else.
    """

    action = "revoke"
    receipt_schema = "loopx_sqlite_lease_revoke_receipt_v1"

    def __init__(
        self, goal_id: str, todo_id: str, *, epoch: int, reason: str | None, delay_seconds: int
    ) -> None:
        self.todo_id = names.todo_id(todo_id)
        self._epoch = names.whole_number("invalid_epoch", "epoch", epoch, 1, MAX_SAFE_INTEGER)
        self._reason = None if reason is None else names.line("invalid_reason", "reason", reason)
        self._delay_seconds = names.whole_number(
            "invalid_delay", "delay in seconds", delay_seconds, 0, MAX_TTL_SECONDS
        )
        self.request_digest = canonical.digest(
            [goal_id, self.todo_id, epoch, self._reason, delay_seconds]
        )
        self.operation_id = f"lease-revoke:{self.request_digest}"

    def decide(self, facts: Facts) -> Decision:
        lease = facts.last_lease(self.todo_id)
        if lease is None or lease.lease_epoch != self._epoch:
            found = f"it is at epoch {lease.lease_epoch}" if lease else "it has no lease"
            obstacle = Obstacle(
                "lease_epoch_mismatch",
                f"{found}, and this request is for epoch {self._epoch}",
                actual_epoch=lease.lease_epoch if lease else None,
            )
            raise facts.refusal("revoke the lease on", self.todo_id, obstacle)
        on_record = lease.revocation.get("reason") if lease.revocation else self._reason
        result: JsonObject = {"handoff_mode": facts.mode, "revoked": True, "reason": on_record}
        # Nothing is working under a lease that has expired, and its scopes may have a new holder.
        is_delayed = self._delay_seconds and lease.is_live(facts.now)
        until = math.ceil(facts.now + self._delay_seconds) if is_delayed else facts.now
        is_no_sooner = lease.revocation and lease.expiry <= until
        if is_no_sooner or lease.status != "active":
            unchanged = {"changed": False, "revoked": bool(lease.revocation), "lease": lease.record}
            return Decision(result | unchanged)
        reason = self._reason and names.shortened(self._reason)
        record = revoked(lease, reason, facts.now, until)
        return Decision(result | {"changed": True, "lease": record}, [record])
