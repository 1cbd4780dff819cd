"""What the calls on a `Goal` return. `as_json` is what the command line prints."""

from copy import deepcopy
from typing import NamedTuple

from loopx_sqlite import responses
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable
from loopx_sqlite.leases import members, waits
from loopx_sqlite.leases.backlog import Standing
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Outcome
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.retention import Retention
from loopx_sqlite.leases.todo import Todo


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
    def todo(self) -> JsonObject | None:
        """A copy of the record of the Todo that `acquire_next` picked. Otherwise None."""
        record = self._outcome.result.get("todo")
        return deepcopy(record)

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


class ImportResult(Result):
    @property
    def todo_ids(self) -> list[str]:
        """Of every line, in order, whether its Todo is new or was there already."""
        return list(self._outcome.result["todo_ids"])

    @property
    def added_count(self) -> int:
        """How many Todos this call added."""
        return 0 if self.status == "replayed" else int(self._outcome.result["added_count"])

    def as_json(self) -> JsonObject:
        response = super().as_json() | {"added_count": self.added_count}
        del response["original_receipt"]  # It would list every id again.
        return response


class TodoView:
    """One Todo, and whether it can be worked on.

    `status` is the stored one. `state` is `ready`, `held`, `waiting`, `blocked`, `done`,
    `cancelled`, `deferred`, or `unavailable` if it is another agent's or needs LoopX.
    """

    def __init__(self, facts: Facts, todo: Todo, state: Standing, is_pruned: bool = False) -> None:
        self.todo_id, self.text, self.status = todo.todo_id, todo.text, todo.status
        self.state = state
        self.priority, self.claimed_by = todo.priority, todo.claimed_by
        self.write_scopes = todo.write_scopes
        self.after = list(filter(None, map(waits.target, todo.waits)))
        """The ids of the Todos that it depends on."""
        self.waits_for = [] if todo.is_finished else facts.unmet_waits(todo)
        self.attempts, self.max_attempts = todo.attempts, todo.max_attempts
        self.is_pruned = is_pruned
        lease = facts.lease(todo.todo_id) if state not in ("ready", "done") else None
        self.holder = lease.owner if lease and lease.is_live(facts.now) else None
        self._todo = todo

    @property
    def record(self) -> JsonObject:
        return deepcopy(self._todo.record)

    @property
    def failures(self) -> list[JsonObject]:
        """The last ten, oldest first. Each has `owner`, `lease_epoch`, `at` and `reason`."""
        return deepcopy(self._todo.failures)

    def as_row(self) -> JsonObject:
        """Its record, and what a list needs beside that."""
        extra = {"waits_for": self.waits_for, "attempts": self.attempts, "holder": self.holder}
        return self._todo.record | {"state": self.state} | {k: v for k, v in extra.items() if v}

    def as_json(self) -> JsonObject:
        names = ("todo_id", "state", "holder", "after", "waits_for", "attempts", "max_attempts")
        found = {name: getattr(self, name) for name in names}
        return found | {"failures": self.failures, "pruned": self.is_pruned, "todo": self.record}

    def __repr__(self) -> str:
        return f"<TodoView of {self.todo_id}: {self.state}>"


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
            ran_out = lease.status == "active" or "ran_out" in lease.record
            self.status = "expired" if ran_out and not lease.revocation else "released"

    @classmethod
    def listed(cls, reading: Reading, todo_id: str) -> "Inspection":
        """A corrupt record is shown as such, so that it does not hide the others."""
        try:
            lease = reading.facts.lease(todo_id)
        except GoalUnavailable as error:
            return cls(reading, todo_id, None, Obstacle(error.code, error.message))
        return cls(reading, todo_id, lease, reading.facts.constraint(lease))

    @property
    def active(self) -> bool:
        """Whether the lease's owner may work on the Todo now."""
        return self.status == "active"

    @property
    def todo_text(self) -> str | None:
        todo = self._facts.any_todo(self.todo_id)
        return todo.text if todo else None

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
        retention = Retention.of(self._facts.member(members.RETENTION))
        return retention.last_restore_floor(self._facts.epoch_floor())

    def as_row(self) -> JsonObject:
        """What differs between the leases of one Goal."""
        return responses.lease_row(
            self.todo_id, self.lease, self.status, self.seconds_left, self._obstacle
        )

    def as_json(self) -> JsonObject:
        response = responses.inspection(self._facts, self.as_row(), self._obstacle)
        return response | self._reading.source()

    def __repr__(self) -> str:
        return f"<Inspection of {self.todo_id}: {self.status}, {self.lease!r}>"
