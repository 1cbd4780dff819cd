"""One execution's requests for one lease, from acquire to release. One thread calls at a time."""

import os
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from threading import Event
from typing import TypeVar

from loopx_sqlite.client import Client
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.errors import Busy, Error, OutcomeUnknown, Refused, StoreUnavailable
from loopx_sqlite.goals.registry import Path
from loopx_sqlite.holding.deadline import MIN_TTL_SECONDS, Deadline
from loopx_sqlite.leases import names
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.request import Request
from loopx_sqlite.results import Inspection, LeaseResult, TodoResult

COMPLETED, RELEASED, TRANSFERRED = "todo_completed", "lease_released", "lease_transferred"
GIVEN_UP = {
    COMPLETED: "its Todo was completed",
    RELEASED: "it was released",
    TRANSFERRED: "it was transferred",
}
"""The ways in which a lease ends at the request of somebody who has its key."""
RETRY_PAUSE_SECONDS = 0.1

_PATIENCE_SECONDS = 10.0
_LONGEST_WAIT_PAUSE_SECONDS = 0.5
_PASSING = (Busy, StoreUnavailable, OutcomeUnknown)
_T = TypeVar("_T")


class LeaseLost(Error):
    """A held lease has ended, or can no longer be counted on. The work under it has to stop."""


class Tenure:
    """`lease` and `expiry` are as last read from the Goal, never as a result reported them."""

    def __init__(
        self,
        goal: Client,
        todo_id: str,
        owner: str,
        key: str | None,
        ttl_seconds: int | None,
        write_scopes: Sequence[str],
        write_worktree: Path | None,
        adopt: str | None,
    ) -> None:
        self.key_is_new = key is None
        key = f"hold-{os.urandom(12).hex()}" if key is None else key
        request = Request(
            "acquire",
            goal.goal_id,
            todo_id,
            owner,
            key,
            None,
            ttl_seconds,
            write_scopes=write_scopes,
        )
        self.goal = goal
        self.todo_id, self.owner, self.key = request.todo_id, request.owner, request.key
        self.ttl_seconds = request.ttl_seconds or 0
        if self.ttl_seconds < MIN_TTL_SECONDS:
            rule = f"at least {MIN_TTL_SECONDS} seconds: a shorter lease cannot be renewed in time"
            raise names.invalid("invalid_ttl", "TTL", ttl_seconds, rule)
        if adopt is not None and (request.write_scopes or write_worktree):
            rule = "no write scope or worktree with it: an adopted lease keeps its own"
            raise names.invalid("invalid_adoption", "adoption of the key", adopt, rule)
        self._write_scopes, self._write_worktree = request.write_scopes, write_worktree
        self._adopted_key = None if adopt is None else names.key(adopt)
        self.lease: Lease | None = None
        self.expiry: Deadline | None = None
        self.may_be_granted = False
        self._epoch: int | None = None
        self._epoch_floor = 0
        self._unsettled_renewal: int | None = None

    @property
    def was_granted(self) -> bool:
        return self._epoch is not None

    def acquire(self) -> None:
        """Get a lease that no other execution is working under."""
        request = self._first_request()

        def send() -> LeaseResult:
            try:
                return request()
            except OutcomeUnknown:
                self.may_be_granted = True
                raise

        result = _settled(send)
        # Unless it was we who sent it before, a request that changes nothing is somebody else's.
        if result.status in ("replayed", "no_change") and not self.may_be_granted:
            raise Refused(
                "idempotency_key_reuse",
                f"the key {self.key} holds {self.todo_id} already, and work may be running under "
                "it. That lease was left as it is. Leave the key out to get a new one; or, to "
                "take that lease over, give the key as `--adopt` (in Python, `adopt`).",
                todo_id=self.todo_id,
            )
        self._epoch, self.may_be_granted = result.lease.lease_epoch, True

    def await_turn(self, refusal: Error, until: float, cancelled: Event) -> bool:
        """Wait, by reading alone, for what `refusal` met to pass. False if that is of no use."""
        if refusal.code == "todo_lease_conflict":
            in_the_way = [self.todo_id]
        elif refusal.code == "write_scope_conflict":
            in_the_way = [other["todo_id"] for other in refusal.facts["conflicts"]]
        elif isinstance(refusal, Busy):
            in_the_way = []
        else:
            return False
        if time.monotonic() >= until:
            return False
        pause = RETRY_PAUSE_SECONDS
        # At random, so that those who wait do not all come back together.
        while not cancelled.wait(min(pause * random.uniform(0.5, 1), until - time.monotonic())):
            if time.monotonic() >= until:
                return True
            with suppress(Busy, StoreUnavailable):
                if not any(self.goal.inspect(todo_id).active for todo_id in in_the_way):
                    return True
            pause = min(pause * 1.5, _LONGEST_WAIT_PAUSE_SECONDS)
        return False

    def keep(self) -> None:
        """Read the lease, and renew it once a third of its TTL has gone."""
        lease, seconds_left = self.look()
        if self._unsettled_renewal is None:
            if seconds_left > self.ttl_seconds * 2 / 3:
                return
            self._unsettled_renewal = lease.version
        version = self._unsettled_renewal
        try:
            self.goal.renew(
                self.todo_id,
                owner=self.owner,
                idempotency_key=self.key,
                expected_version=version,
                ttl_seconds=self.ttl_seconds,
            )
        except Refused:
            self._unsettled_renewal = None
            # The work has the key too, and may have renewed first.
            if self.look()[0].version == version:
                raise
        else:
            self._unsettled_renewal = None
            self.look()

    def look(self) -> tuple[Lease, float]:
        """The lease now and its seconds left, which also set `expiry`. Raises `LeaseLost`."""
        asked = Deadline.after(0)
        seen = self.goal.inspect(self.todo_id)
        lease = self._ours(seen)
        if lease is None or not seen.active:
            raise self._ending(seen)
        # The Goal read its clock after `asked`, so this is early if anything, whatever the skew.
        expiry = asked.shifted(seen.seconds_left)
        if self.lease and self.expiry and lease.expiry >= self.lease.expiry:
            known_seconds = self.expiry.seconds_left()
            if expiry.seconds_left() < known_seconds <= seen.seconds_left:
                expiry = self.expiry  # A slow answer is a vague one, and agrees with what we knew.
        self.lease, self.expiry, self._epoch_floor = lease, expiry, seen.epoch_floor
        return lease, seen.seconds_left

    def release(self) -> None:
        """Give the lease up if it is still ours, even if it has expired."""

        def send(version: int) -> None:
            self.goal.release(
                self.todo_id, owner=self.owner, idempotency_key=self.key, expected_version=version
            )

        persist(lambda: self._at_current_version(send))

    def complete(self, evidence: str | None, no_followup: bool) -> TodoResult:
        self.look()
        result = self._at_current_version(
            lambda version: self.goal.complete_todo(
                self.todo_id,
                owner=self.owner,
                idempotency_key=self.key,
                expected_version=version,
                evidence=evidence,
                no_followup=no_followup,
            )
        )
        if result is None:
            raise self._ending(self.goal.inspect(self.todo_id))
        return result

    def lost(self, code: str, reason: str) -> LeaseLost:
        if "\n" not in reason:  # Otherwise it ends with a command to paste.
            reason = reason.rstrip(".") + "."
        return LeaseLost(
            code,
            f"the lease on {self.todo_id} is no longer held: {reason}\n"
            "See where it stands:"
            + command("task-lease inspect", goal_id=self.goal.goal_id, todo_id=self.todo_id),
            todo_id=self.todo_id,
            lease_epoch=self._epoch,
        )

    def _first_request(self) -> Callable[[], LeaseResult]:
        if self._adopted_key is None:
            return partial(
                self.goal.acquire,
                self.todo_id,
                owner=self.owner,
                idempotency_key=self.key,
                ttl_seconds=self.ttl_seconds,
                write_scopes=self._write_scopes,
                write_worktree=self._write_worktree,
            )
        # A transfer spends the old key, so that only one of those who know it can adopt it.
        lease = self.goal.inspect(self.todo_id).lease
        return partial(
            self.goal.transfer,
            self.todo_id,
            owner=self.owner,
            idempotency_key=self._adopted_key,
            expected_version=lease.version if lease else 0,
            new_owner=self.owner,
            new_idempotency_key=self.key,
            ttl_seconds=self.ttl_seconds,
        )

    def _at_current_version(self, send: Callable[[int], _T]) -> _T | None:
        """None if the lease is no longer ours. A renewal that got in first costs another try."""
        refused_at, refusal = None, None
        while lease := self._ours(self.goal.inspect(self.todo_id)):
            if refusal and lease.version == refused_at:
                raise refusal
            try:
                return _settled(partial(send, lease.version))
            except Refused as error:
                refused_at, refusal = lease.version, error
        return None

    def _ours(self, seen: Inspection) -> Lease | None:
        lease = seen.lease
        return lease if lease and self._is_this_tenure(lease) and lease.status == "active" else None

    def _is_this_tenure(self, lease: Lease) -> bool:
        holder = (lease.owner, lease.idempotency_key)
        return holder == (self.owner, self.key) and self._epoch in (None, lease.lease_epoch)

    def _ending(self, seen: Inspection) -> LeaseLost:
        lease = seen.lease
        if self.lease and seen.epoch_floor != self._epoch_floor:
            return self.lost("goal_restored", "the Goal was restored, which ends every lease")
        if lease is None:
            return self.lost("lease_not_active", "its record is gone")
        if not self._is_this_tenure(lease):
            code = self._how_it_passed_on()
            heir = f"it went to {lease.owner}, at epoch {lease.lease_epoch}"
            return self.lost(code, f"{GIVEN_UP[code]}, and {heir}" if code in GIVEN_UP else heir)
        if seen.status == "released":
            todo = next((t for t in self.goal.todos() if t["todo_id"] == self.todo_id), {})
            code = COMPLETED if todo.get("status") == "done" else RELEASED
            return self.lost(code, GIVEN_UP[code])
        if seen.status == "expired":
            return self.lost("lease_expired", f"it expired at {lease.expires_at}")
        return self.lost(seen.status, seen.reason or seen.status)

    def _how_it_passed_on(self) -> str:
        with suppress(Error):  # An unpromoted Goal keeps no history.
            for event in self.goal.history(self.todo_id, limit=20):
                if event.action == "release" and event.lease_epoch == self._epoch:
                    return RELEASED
                if event.action == "transfer" and event.lease_epoch == (self._epoch or 0) + 1:
                    return TRANSFERRED
        return "lease_taken"


def persist(call: Callable[[], _T]) -> _T:
    """Call again, for a while, if the store is busy or unavailable or the outcome unknown."""
    until = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return call()
        except _PASSING:
            if time.monotonic() >= until:
                raise
        time.sleep(RETRY_PAUSE_SECONDS)


def _settled(send: Callable[[], _T]) -> _T:
    """Send a frozen request, and after an unknown outcome resend it until there is an answer."""
    try:
        return send()
    except OutcomeUnknown as unknown:
        try:
            return persist(send)
        except _PASSING as error:  # Its "nothing was written" is true only of the resend.
            raise unknown from error
