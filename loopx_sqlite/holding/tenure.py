"""`Tenure`: one holder's requests for one lease, from acquire to release."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from loopx_sqlite.client import Client
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.errors import Error, OutcomeUnknown, Refused
from loopx_sqlite.holding.deadline import MIN_TTL_SECONDS, Deadline
from loopx_sqlite.holding.retrying import retry, send_until_answered
from loopx_sqlite.leases import names
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.request import DEFAULT_TTL_SECONDS, MAX_TTL_SECONDS
from loopx_sqlite.results import Inspection, LeaseResult, TodoResult

COMPLETED, FAILED = "todo_completed", "todo_failed"
RELEASED, TRANSFERRED = "lease_released", "lease_transferred"
GIVEN_UP = {
    COMPLETED: "its Todo was completed",
    FAILED: "its Todo was failed",
    RELEASED: "it was released",
    TRANSFERRED: "it was transferred",
}
"""The ways in which a lease ends at the request of somebody who has its key."""
GIVEN_BACK = (RELEASED, TRANSFERRED)
"""Those of them that say nothing of how the work went."""
REVOKED, NOT_HELD = "lease_revoked", "lease_not_held"

_ENDINGS = {"release": RELEASED, "fail": FAILED, "revoke": REVOKED}
_T = TypeVar("_T")


class LeaseLost(Error):
    """A held lease has ended, or can no longer be counted on. The work under it has to stop."""

    kill_at: Deadline | None = None
    """For a revoked lease: halfway from the news to the time when others are let in."""
    may_wind_up = False
    """Nobody can follow the work: its Todo is done, and it had no write scopes."""


class Tenure:
    """One thread calls it at a time.

    `todo_id` is None if the grant is to name the Todo.
    `lease` and `expiry` are as last read from the Goal, never as a result reported them.
    """

    def __init__(
        self,
        goal: Client,
        todo_id: str | None,
        owner: str,
        key: str | None,
        ttl_seconds: int | None,
    ) -> None:
        self.goal, self.known_todo_id = goal, todo_id
        self.owner = names.agent(owner)
        self.key_is_new = key is None
        self.key = f"hold-{os.urandom(12).hex()}" if key is None else names.key(key)
        self.ttl_seconds = checked_ttl(ttl_seconds)
        self.todo_text: str | None = None
        """As the first read of the lease found it."""
        self.lease: Lease | None = None
        self.expiry: Deadline | None = None
        self.confirmed_at = Deadline.after(-math.inf)
        """When the last read that found the lease held began."""
        self.may_be_granted = False
        self._epoch: int | None = None
        self._epoch_floor = 0
        self._unanswered_renewal: int | None = None

    @property
    def todo_id(self) -> str:
        if self.known_todo_id is None:
            raise LeaseLost(NOT_HELD, "no Todo has been taken yet. Use the hold in a `with`.")
        return self.known_todo_id

    @property
    def is_granted(self) -> bool:
        return self._epoch is not None

    def as_holder(self, call: Callable[..., _T], **options: object) -> Callable[[], _T]:
        """A request with this owner and key. Calling it twice resends it."""
        return partial(call, owner=self.owner, idempotency_key=self.key, **options)

    def acquire(self, request: Callable[[], LeaseResult]) -> None:
        """Send `request`, to get a lease that no other execution is working under."""

        def send() -> LeaseResult:
            try:
                return request()
            except OutcomeUnknown:
                self.may_be_granted = True
                raise

        result = send_until_answered(send)
        self.known_todo_id = result.lease.todo_id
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

    def renew_if_due(self) -> None:
        """Read the lease, and renew it once a third of its TTL has gone."""
        lease, seconds_left = self.read()
        if self._unanswered_renewal is None:
            if seconds_left > self.ttl_seconds * 2 / 3:
                return
            self._unanswered_renewal = lease.version
        version = self._unanswered_renewal
        try:
            renew = partial(self.goal.renew, self.todo_id, ttl_seconds=self.ttl_seconds)
            self.as_holder(renew, expected_version=version)()
        except Refused:
            self._unanswered_renewal = None
            # The work has the key too, and may have renewed first.
            if self.read()[0].version == version:
                raise
        else:
            self._unanswered_renewal = None
            self.read()

    def read(self) -> tuple[Lease, float]:
        """The lease now and its seconds left, which also set `expiry`. Raises `LeaseLost`."""
        asked = Deadline.after(0)
        seen = self.goal.inspect(self.todo_id)
        lease = self._own_lease(seen)
        if lease is None or not seen.active:
            raise self._loss_shown_by(seen, asked)
        # The Goal read its clock after `asked`, so this is early if anything, whatever the skew.
        expiry = asked.shifted(seen.seconds_left)
        if self.lease and self.expiry and lease.expiry >= self.lease.expiry:
            known_seconds = self.expiry.seconds_left()
            if expiry.seconds_left() < known_seconds <= seen.seconds_left:
                expiry = self.expiry  # A slow answer is a vague one, and agrees with what we knew.
        self.lease, self.expiry, self._epoch_floor = lease, expiry, seen.epoch_floor
        self.confirmed_at, self.todo_text = asked, self.todo_text or seen.todo_text
        return lease, seen.seconds_left

    def release(self) -> None:
        """Give the lease up if it is still ours, even if it has expired."""
        retry(self._release_at_current_version)

    def finish(self, call: Callable[..., TodoResult]) -> TodoResult:
        """Complete or fail the Todo. Raises `LeaseLost`, not the refusal, if the lease is over."""
        self.read()
        try:
            return send_until_answered(self.as_holder(call, todo_id=self.todo_id))
        except Refused:
            self.read()
            raise

    def describe_loss(self, code: str, reason: str, cause: Exception | None = None) -> LeaseLost:
        if "\n" not in reason:  # Otherwise it ends with a command to paste.
            reason = reason.rstrip(".") + "."
        loss = LeaseLost(
            code,
            f"the lease on {self.todo_id} is no longer held: {reason}\n"
            "See where it stands:"
            + command("task-lease inspect", goal_id=self.goal.goal_id, todo_id=self.todo_id),
            todo_id=self.todo_id,
            lease_epoch=self._epoch,
            **{"cause_code": cause.code} if isinstance(cause, Error) else {},
        )
        loss.__cause__ = cause
        return loss

    def _release_at_current_version(self) -> None:
        """A renewal that got in first costs another try."""
        refused_at, refusal = None, None
        while lease := self._find_own_lease():
            if refusal and lease.version == refused_at:
                raise refusal
            release = partial(self.goal.release, lease.todo_id, expected_version=lease.version)
            try:
                send_until_answered(self.as_holder(release))
                return
            except Refused as error:
                refused_at, refusal = lease.version, error

    def _find_own_lease(self) -> Lease | None:
        if self.known_todo_id:
            return self._own_lease(self.goal.inspect(self.known_todo_id))
        # The answer that would have named the Todo never came.
        return next(filter(None, map(self._own_lease, self.goal.leases(active=True))), None)

    def _own_lease(self, seen: Inspection) -> Lease | None:
        lease = seen.lease
        return lease if lease and self._is_this_tenure(lease) and lease.status == "active" else None

    def _is_this_tenure(self, lease: Lease) -> bool:
        holder = (lease.owner, lease.idempotency_key)
        return holder == (self.owner, self.key) and self._epoch in (None, lease.lease_epoch)

    def _loss_shown_by(self, seen: Inspection, asked: Deadline) -> LeaseLost:
        lease = seen.lease
        if self.lease and seen.epoch_floor != self._epoch_floor:
            reason = "the Goal was restored, which ends every lease"
            return self.describe_loss("goal_restored", reason)
        if lease is None:
            return self.describe_loss("lease_not_active", "its record is gone")
        if lease.revocation and lease.owner == self.owner and lease.had_key(self.key):
            loss = self.describe_loss(REVOKED, lease.revoked().reason)
            loss.kill_at = asked.shifted(seen.seconds_left / 2)
            return loss
        if not self._is_this_tenure(lease):
            code = self._ending_in_history() or "lease_taken"
            successor = f"it went to {lease.owner}, at epoch {lease.lease_epoch}"
            reason = f"{GIVEN_UP[code]}, and {successor}" if code in GIVEN_UP else successor
            return self.describe_loss(code, reason)
        if seen.status == "released":
            code = COMPLETED if self.goal.show_todo(self.todo_id).status == "done" else RELEASED
            code = FAILED if code == RELEASED and self._ending_in_history() == FAILED else code
            loss = self.describe_loss(code, GIVEN_UP[code])
            loss.may_wind_up = code == COMPLETED and not lease.write_scopes
            return loss
        if seen.status == "expired":
            return self.describe_loss("lease_expired", f"it expired at {lease.expires_at}")
        return self.describe_loss(seen.status, seen.reason or seen.status)

    def _ending_in_history(self) -> str | None:
        with suppress(Error):  # An unpromoted Goal keeps no history.
            for event in self.goal.history(self.todo_id, limit=20):
                if event.action == "transfer" and event.lease_epoch == (self._epoch or 0) + 1:
                    return TRANSFERRED
                if event.action in _ENDINGS and event.lease_epoch == self._epoch:
                    return _ENDINGS[event.action]
        return None


def checked_ttl(seconds: int | None) -> int:
    if seconds is None:
        return DEFAULT_TTL_SECONDS
    return names.whole_number("invalid_ttl", "TTL", seconds, MIN_TTL_SECONDS, MAX_TTL_SECONDS)
