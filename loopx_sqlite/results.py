"""What the calls on a `Goal` return. `as_json` is what the command line prints."""

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle

SCHEMA_VERSION = "task_lease_v0"


class Result:
    """A request that succeeded. `status` is one of:

    applied    this call committed the change
    no_change  there was nothing to change
    replayed   an earlier call committed it; this is that call's result
    recovered  the commit gave no clear answer, but its receipt was found
    """

    __slots__ = ("_fields", "status")

    def __init__(self, status: str, fields: JsonObject) -> None:
        self.status = status
        self._fields = fields

    @property
    def cursor(self) -> int | None:
        """Of the commit that holds the receipt. None on an unpromoted Goal."""
        return int(self._fields["cursor"]) if "cursor" in self._fields else None

    def as_json(self) -> JsonObject:
        return {"ok": True, "status": self.status, **self._fields}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.status} at cursor {self.cursor}>"


class LeaseResult(Result):
    """Of acquire, renew or transfer."""

    __slots__ = ()

    @property
    def lease(self) -> Lease:
        return Lease(self._fields["lease"])

    @property
    def is_history(self) -> bool:
        """If so, `lease` is as it was then and grants nothing now: see `Goal.inspect`."""
        return bool(self._fields.get("historical"))


class ReleaseResult(Result):
    __slots__ = ()

    @property
    def lease(self) -> Lease | None:
        """None if the Todo was never leased."""
        return Lease(self._fields["lease"]) if self._fields.get("lease") else None


class TodoResult(ReleaseResult):
    """Of adding or completing a Todo. `lease` is the one that completing it released."""

    __slots__ = ()

    @property
    def todo_id(self) -> str:
        return str(self._fields["todo_id"])


class Inspection:
    """Where one Todo's lease stands at `now`.

    `status` is `active`, `none`, `released`, `expired`, or the reason code of what stops a live
    lease from being used. `lease` is None if there is none, or if a listing found it corrupt.
    """

    __slots__ = ("_facts", "_fields", "_obstacle", "lease", "now", "status", "todo_id")

    def __init__(
        self,
        facts: Facts,
        todo_id: str,
        lease: Lease | None,
        obstacle: Obstacle | None,
        source: JsonObject,
    ) -> None:
        self.todo_id = todo_id
        self.lease = lease
        self.now = facts.now
        self._facts = facts
        self._obstacle = obstacle
        self._fields = {"goal_id": facts.goal_id, "handoff_mode": facts.mode, **source}
        self._fields["lease_path"] = facts.lease_path(todo_id)
        if lease is None or lease.is_live(facts.now):
            self.status = obstacle.code if obstacle else "active" if lease else "none"
        else:
            self.status = "expired" if lease.status == "active" else "released"

    @property
    def active(self) -> bool:
        """Whether the lease's owner may work on the Todo now."""
        return self.status == "active"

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
        head = {"ok": True, "schema_version": SCHEMA_VERSION, "action": "inspect"}
        # An unmet wait is shown even when it is not what stops a lease, or there is no lease.
        wait = self._facts.wait(self.todo_id)
        rest = {"execution_policy": policy, **(wait.details if wait else {})}
        return head | self.as_row() | rest | self._fields

    def __repr__(self) -> str:
        return f"<Inspection of {self.todo_id}: {self.status}, {self.lease!r}>"
