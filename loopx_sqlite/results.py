"""What the calls on a `Goal` return. `as_json` is what the command line prints."""

from typing import NamedTuple

from loopx_sqlite import responses
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Outcome
from loopx_sqlite.leases.request import Request


class Result:
    """A request that succeeded. `status` is one of:

    applied    this call committed the change
    no_change  there was nothing to change
    replayed   an earlier call committed it; this is that call's result
    recovered  the commit gave no clear answer, but its receipt was found
    """

    def __init__(self, outcome: Outcome, request: Request | None = None) -> None:
        self.status = outcome.status
        self.cursor = outcome.entry.cursor if outcome.entry else None
        """Of the commit that holds the receipt. None on an unpromoted Goal."""
        self._outcome = outcome
        self._request = request

    def as_json(self) -> JsonObject:
        if self._request:
            return responses.lease_change(self._request, self._outcome)
        return responses.todo_change(self._outcome)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.status} at cursor {self.cursor}>"


class LeaseResult(Result):
    """Of acquire, renew or transfer."""

    @property
    def lease(self) -> Lease:
        return Lease(self._outcome.result["lease"])

    @property
    def is_history(self) -> bool:
        """If so, `lease` is as it was then and grants nothing now: see `Goal.inspect`."""
        return self._outcome.is_from_history and not self._outcome.current


class ReleaseResult(Result):
    @property
    def lease(self) -> Lease | None:
        """None if the Todo was never leased."""
        record = self._outcome.result.get("lease")
        return Lease(record) if record else None


class RevokeResult(ReleaseResult):
    def as_json(self) -> JsonObject:
        return responses.revocation(self._outcome)


class TodoResult(ReleaseResult):
    """Of a change to a Todo. `lease` is the one that the change released."""

    @property
    def todo_id(self) -> str:
        return str(self._outcome.result["todo_id"])


class Reading(NamedTuple):
    """A Goal at one instant, and the store that it was read from, if it has one."""

    facts: Facts
    provider: str | None = None
    revision: str | None = None

    def source(self) -> JsonObject:
        if self.provider is None:
            return {}
        return {"provider_revision": self.revision} | responses.source(self.provider)


class Inspection:
    """Where one Todo's lease stands at `now`.

    `status` is `active`, `none`, `released`, `expired`, or the reason code of what stops a live
    lease from being used. `lease` is None if there is none, or if a listing found it corrupt.
    """

    def __init__(
        self, reading: Reading, todo_id: str, lease: Lease | None, obstacle: Obstacle | None
    ) -> None:
        self.todo_id = todo_id
        self.lease = lease
        self._reading = reading
        self._facts = facts = reading.facts
        self.now = facts.now
        self._obstacle = obstacle
        if lease is None or lease.is_live(facts.now):
            self.status = obstacle.code if obstacle else "active" if lease else "none"
        else:
            ran_out = lease.status == "active" or "lost_to" in lease.record
            self.status = "expired" if ran_out and not lease.revocation else "released"

    @property
    def active(self) -> bool:
        """Whether the lease's owner may work on the Todo now."""
        return self.status == "active"

    @property
    def keeps_others_out(self) -> bool:
        """True of every live lease, even one that its owner can no longer use."""
        return bool(self.lease and self.lease.is_live(self.now))

    @property
    def reason(self) -> str | None:
        """What stops the lease from being used, in words."""
        return self._obstacle.reason if self._obstacle else None

    @property
    def seconds_left(self) -> float:
        return self.lease.expiry - self.now if self.lease and self.lease.is_live(self.now) else 0

    @property
    def epoch_floor(self) -> int:
        """What the Goal's last restore lifted its epochs to. 0 if it has had none."""
        floor = self._facts.member("lease_epoch_floor")
        return floor if type(floor) is int else 0

    def as_row(self) -> JsonObject:
        """What differs between the leases of one Goal."""
        row = {
            "todo_id": self.todo_id,
            "active": self.active,
            "state": self.status,
            "seconds_left": int(self.seconds_left),
            "lease": self.lease.as_json() if self.lease else None,
        }
        if obstacle := self._obstacle:
            details = dict(obstacle.details)
            if "resume_condition" in details:
                row["resume_condition"] = details.pop("resume_condition")
            row["executor_constraint"] = {"effective": False, "reason": obstacle.code, **details}
        return row

    def as_json(self) -> JsonObject:
        policy: JsonObject = {"supported": True, "execution_authority_granted": False}
        if self._obstacle and self._obstacle.code == "handoff_mode_retired":
            policy |= {"supported": False, "reason_code": "handoff_mode_retired"}
            policy["reason"] = self.reason
        facts = self._facts
        # An unmet wait is shown even when it is not what stops a lease, or there is no lease.
        wait = facts.wait(self.todo_id)
        return {
            **responses.heading("inspect"),
            **self.as_row(),
            **(wait.details if wait else {}),
            "execution_policy": policy,
            "goal_id": facts.goal_id,
            "handoff_mode": facts.mode,
            "lease_path": facts.lease_path(self.todo_id),
            **self._reading.source(),
        }

    def __repr__(self) -> str:
        return f"<Inspection of {self.todo_id}: {self.status}, {self.lease!r}>"
