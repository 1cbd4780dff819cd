"""The ways in which a hold gets its lease, and what each of them waits for."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Event

from loopx_sqlite.contract.errors import Busy, Error, Refused, StoreUnavailable
from loopx_sqlite.goals.registry import Path
from loopx_sqlite.holding.retrying import poll
from loopx_sqlite.holding.tenure import Tenure
from loopx_sqlite.leases.backlog import Backlog
from loopx_sqlite.leases.picking import NO_TODO_READY
from loopx_sqlite.results import LeaseResult

_DRAIN_OUTAGE_SECONDS = 60.0


@dataclass
class Acquisition(ABC):
    tenure: Tenure
    wait_seconds: float

    @abstractmethod
    def request(self) -> Callable[[], LeaseResult]:
        """One attempt. Calling it twice resends the same request."""

    def outage_seconds(self) -> float:
        """For how long an attempt is resent while the store is out of reach."""
        return 0

    def wait_for_turn(self, refusal: Error, *, until: float, cancelled: Event) -> bool:
        """Wait, by reading alone, until another attempt may succeed. False to give up."""
        if refusal.code == "todo_lease_conflict":
            in_the_way = [self.tenure.todo_id]
        elif refusal.code == "write_scope_conflict":
            in_the_way = [other["todo_id"] for other in refusal.facts["conflicts"]]
        elif isinstance(refusal, Busy):
            in_the_way = []
        else:
            return False

        def is_free() -> bool:
            return not any(self.tenure.goal.inspect(each).keeps_others_out for each in in_the_way)

        return poll(is_free, until=until, cancelled=cancelled)


@dataclass
class AcquireTodo(Acquisition):
    """A new lease on the Todo that the tenure names, with its own scopes if none are given."""

    write_scopes: Sequence[str]
    write_worktree: Path | None

    def request(self) -> Callable[[], LeaseResult]:
        tenure, scopes = self.tenure, self.write_scopes
        with suppress(Refused):  # The request will be refused too, in words that fit it.
            scopes = scopes or tenure.goal.show_todo(tenure.todo_id).write_scopes
        acquire = partial(tenure.goal.acquire, tenure.todo_id, ttl_seconds=tenure.ttl_seconds)
        return tenure.as_holder(acquire, write_scopes=scopes, write_worktree=self.write_worktree)


@dataclass
class AdoptLease(Acquisition):
    """The owner's live lease, by a transfer: that spends `old_key`, so only one hold can adopt."""

    old_key: str

    def request(self) -> Callable[[], LeaseResult]:
        tenure = self.tenure
        lease = tenure.goal.inspect(tenure.todo_id).lease
        return partial(
            tenure.goal.transfer,
            tenure.todo_id,
            owner=tenure.owner,
            idempotency_key=self.old_key,
            expected_version=lease.version if lease else 0,
            new_owner=tenure.owner,
            new_idempotency_key=tenure.key,
            ttl_seconds=tenure.ttl_seconds,
        )


@dataclass
class AcquireNext(Acquisition):
    """A lease on whichever Todo is next.

    With `drain`, it waits for as long as other holders may free something. `wait_seconds` is then
    only how far off a timed wait may be.
    """

    write_worktree: Path | None
    drain: bool

    def request(self) -> Callable[[], LeaseResult]:
        acquire = partial(self.tenure.goal.acquire_next, ttl_seconds=self.tenure.ttl_seconds)
        return self.tenure.as_holder(acquire, write_worktree=self.write_worktree)

    def outage_seconds(self) -> float:
        return max(_DRAIN_OUTAGE_SECONDS, self.wait_seconds) if self.drain else 0

    def wait_for_turn(self, refusal: Error, *, until: float, cancelled: Event) -> bool:
        if refusal.code != NO_TODO_READY and not isinstance(refusal, Busy):
            return False
        tenure = self.tenure
        backlog = partial(tenure.goal.backlog, tenure.owner, write_worktree=self.write_worktree)
        if not self.drain:
            return poll(lambda: backlog().ready > 0, until=until, cancelled=cancelled)

        def is_finished(left: Backlog) -> bool:
            seconds_to_due = None if left.next_due is None else left.next_due - time.time()
            due_in_time = seconds_to_due is not None and time.monotonic() + seconds_to_due <= until
            return not (left.ready or left.will_change or due_in_time)

        def has_news() -> bool:
            left = backlog()
            return left.ready > 0 or is_finished(left)

        with suppress(Busy, StoreUnavailable):
            if refusal.code == NO_TODO_READY and is_finished(backlog()):
                return False
        return poll(has_news, until=math.inf, cancelled=cancelled)
