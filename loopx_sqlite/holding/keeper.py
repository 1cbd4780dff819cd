"""`Keeper`: gets a lease, renews it in the background, and releases it.

The keeper thread makes the requests, one after another, so a release never overtakes a renewal.
The watcher thread makes none, so no stalled request can delay news of a loss.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from threading import Event, Lock, RLock, Thread

from loopx_sqlite.contract import errors
from loopx_sqlite.contract.errors import Error, InvalidInput, Refused, StoreUnavailable
from loopx_sqlite.holding import deadline
from loopx_sqlite.holding.acquisition import Acquisition
from loopx_sqlite.holding.deadline import TICK_SECONDS, Deadline
from loopx_sqlite.holding.lookout import TRUST_SECONDS, Lookout
from loopx_sqlite.holding.retrying import RETRY_PAUSE_SECONDS, retry
from loopx_sqlite.holding.tenure import NOT_HELD, LeaseLost
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.results import TodoResult

NOT_RENEWED, UNCONFIRMED = "lease_not_renewed", "lease_unconfirmed"

_OUT_OF_TOUCH = {
    NOT_RENEWED: "it was not renewed in time",
    UNCONFIRMED: f"it could not be read for over {TRUST_SECONDS:g} s, so it may have been revoked",
}
_READ_EVERY_SECONDS = 1.0
_RELEASE_WAIT_SECONDS = 5.0
_STALLED_WAIT_SECONDS = 2.0
_LAST_CHANCE_TICKS = 20
"""Of an unconfirmed lease. Not in seconds, which also pass while the process cannot read at all."""
_FINAL_ERRORS = (Refused, errors.StoreDamaged, errors.StoreRolledBack, errors.StoreUnsupported)


class Keeper:
    """Used once. Any thread may call it; a forked child holds nothing.

    `trouble` is why the last request failed, while it is being retried or if it was the release.
    """

    def __init__(
        self,
        acquisition: Acquisition,
        margin_seconds: float | None,
        on_lost: Callable[[LeaseLost], object] | None,
        *,
        ride_out_outages: bool,
    ) -> None:
        deadline.checked_seconds("wait", acquisition.wait_seconds)
        self._acquisition = acquisition
        self.tenure = tenure = acquisition.tenure
        self.owner, self.idempotency_key = tenure.owner, tenure.key
        if margin_seconds is None:
            margin_seconds = 2 * deadline.stop_step_seconds(tenure.ttl_seconds)
        longest = deadline.longest_margin(tenure.ttl_seconds)
        self._margin_seconds = deadline.checked_seconds("margin", margin_seconds, longest)
        self._on_lost, self._rides_out_outages = on_lost, ride_out_outages
        self._on_change: Callable[[], object] = lambda: None
        self.trouble: Error | None = None
        self.released = False
        self._pid = os.getpid()
        self._state = RLock()  # Never held across a request.
        self._requests = Lock()
        self._asked_at = 0.0  # When the last request began.
        self._keeper: Thread | None = None
        self._lookout: Lookout | None = None  # Once the lease is held.
        self._failure: Exception | None = None  # Why it was not obtained.
        self._loss: LeaseLost | None = None
        self._held = False
        self._is_finishing_todo = False
        self._finished = False
        self._release_wanted = True
        self._closing, self._lost = Event(), Event()

    @property
    def todo_id(self) -> str:
        return self.tenure.todo_id

    @property
    def lease(self) -> Lease:
        """The record as last read. Its version steps with each renewal."""
        if self.tenure.lease is None:
            raise self._not_held("it has not been acquired yet. Use the hold in a `with`")
        return self.tenure.lease

    @property
    def epoch(self) -> int:
        """The fencing token: every later holder has a higher one."""
        return self.lease.lease_epoch

    @property
    def deadline(self) -> Deadline:
        """When the lease will count as lost, unless it is renewed first."""
        return (self.tenure.expiry or Deadline.after(0)).shifted(-self._margin_seconds)

    @property
    def lost(self) -> Event:
        """Set, for good, when the lease ends other than by this hold's own release or complete."""
        if self._is_inherited():
            self._lost = Event()  # The parent's may have been locked at the fork.
            self._lost.set()
        return self._lost

    @property
    def loss(self) -> LeaseLost | None:
        """Why the lease was lost, if it was. Reads the host's clocks and never the store."""
        if self._is_inherited():
            return self._not_held("it belongs to the process that this one was forked from")
        with self._state:
            if self._held and not self._closing.is_set() and self.deadline.has_passed():
                self._record_loss(self._out_of_touch(NOT_RENEWED))
            return self._loss

    @property
    def is_confirmed(self) -> bool:
        """Whether the lease was found held so lately that no revocation can have let others in."""
        if self._lookout is None:
            return False
        self._lookout.note_confirmation(self.tenure.confirmed_at)
        return self._lookout.is_confirmed()

    def check(self) -> None:
        """Raise `LeaseLost` unless the lease is held. Cheap, and waits only while unconfirmed."""
        self._require_held()
        while not self.is_confirmed:
            self._lost.wait(TICK_SECONDS)
            self._require_held()

    def refresh(self) -> None:
        """Read the lease now, renew it if that is due, and `check`."""
        self.try_to_refresh()
        self.check()

    def try_to_refresh(self) -> None:
        """`refresh` without the wait: afterwards the lease may be unconfirmed."""
        self._require_held()
        self._renew_if_due()
        self._require_held()

    def complete(self, *, evidence: str | None = None, no_followup: bool = False) -> TodoResult:
        """Close the Todo and release the lease in one commit, at whatever version it now has."""
        complete = partial(self.tenure.goal.complete_todo, current_version=True)
        return self._finish_todo(partial(complete, evidence=evidence, no_followup=no_followup))

    def fail(self, reason: str) -> TodoResult:
        """Record a failed attempt at the Todo and end the lease, in one commit."""
        return self._finish_todo(partial(self.tenure.goal.fail_todo, reason=reason))

    def start(self, on_change: Callable[[], object] = lambda: None) -> None:
        """For event loops, in place of `with`: begin to acquire, and return at once.

        `on_change` is called from other threads when there may be news, and must not block.
        """
        with self._state:
            self._require_unused()
            self._on_change = on_change
            keeper = Thread(target=self._run_keeper, name=f"keep {self.owner}", daemon=True)
            keeper.start()
            self._keeper = keeper

    def is_obtained(self) -> bool:
        """False while it is still being sought. Raises the reason if it was not obtained."""
        if self._failure:
            raise self._failure
        return self._held

    def close(self, *, release: bool = True) -> LeaseLost | None:
        """Stop renewing and release, waiting a few seconds at most. Returns the loss, if any."""
        if self._is_inherited():
            return None
        wait_seconds = self.begin_closing(release=release)
        if self._keeper:
            self._keeper.join(wait_seconds)
        return self._loss

    def begin_closing(self, *, release: bool = True) -> float:
        """`close` without the wait. Returns how long it is worth waiting for `is_closed`."""
        with self._state:
            loss = self.loss
            self._release_wanted &= release
            self._closing.set()
        stalled = not self._held or (loss and loss.code in _OUT_OF_TOUCH)
        return _STALLED_WAIT_SECONDS if stalled else _RELEASE_WAIT_SECONDS

    def is_closed(self) -> bool:
        return self._finished

    @contextmanager
    def between_requests(self) -> Iterator[None]:
        """For suspending the process, which would stall other writers if it held their lock."""
        idle = self._requests.acquire(timeout=_STALLED_WAIT_SECONDS)
        try:
            yield
        finally:
            if idle:
                self._requests.release()

    def _require_held(self) -> None:
        if loss := self.loss:
            raise loss.with_traceback(None)
        if not self._held or self._closing.is_set():
            raise self._not_held("this is outside the block that holds it")

    def _finish_todo(self, call: Callable[..., TodoResult]) -> TodoResult:
        self._require_held()
        with self._requesting():
            self._require_held()
            self._is_finishing_todo = True
            try:
                result = self.tenure.finish(call)
                self.released = True
                self._closing.set()
            except LeaseLost as loss:
                self._record_loss(loss)
                raise
            finally:
                self._is_finishing_todo = False
        return result

    def _run_keeper(self) -> None:
        try:
            self._obtain()
        except Exception as error:
            self._failure = error
        self._on_change()
        pause = min(_READ_EVERY_SECONDS, self.tenure.ttl_seconds / 15)
        while self._held and not self.loss:
            if self._closing.wait(RETRY_PAUSE_SECONDS if self.trouble else pause):
                break
            self._renew_if_due()
        self._closing.wait()  # Even a lease that counts as lost keeps others out while work stops.
        with self._requesting():
            if self.tenure.may_be_granted and self._release_wanted and not self.released:
                self._release_lease()
        self._finished = True
        self._on_change()

    def _obtain(self) -> None:
        until = time.monotonic() + min(self._acquisition.wait_seconds, 1e9)
        while not self.tenure.is_granted:
            try:
                self._ride_out_outage(lambda: self.tenure.acquire(self._acquisition.request()))
            except Error as error:
                if not self._acquisition.wait_for_turn(error, until=until, cancelled=self._closing):
                    raise
        self._ride_out_outage(lambda: retry(self.tenure.renew_if_due))
        if self.deadline.has_passed():
            raise self._out_of_touch(NOT_RENEWED)
        self._lookout = Lookout(copy(self.tenure))
        watch = partial(self._run_watcher, self._lookout)
        Thread(target=watch, name=f"watch {self.todo_id}", daemon=True).start()
        self._held = True

    def _ride_out_outage(self, request: Callable[[], None]) -> None:
        """For as long as this way of getting a lease allows, which may be not at all."""

        def attempt() -> None:
            with self._requesting():
                request()

        def report(trouble: Error) -> bool:
            self.trouble = trouble
            self._on_change()
            return not self._closing.is_set()

        try:
            retry(attempt, seconds=self._acquisition.outage_seconds(), goes_on=report)
        finally:
            self.trouble = None

    def _renew_if_due(self) -> None:
        with self._requesting():
            if self.loss or self._closing.is_set():
                return
            try:
                self.tenure.renew_if_due()
                self.trouble = None
            except LeaseLost as loss:
                self._record_end(loss)
            except _FINAL_ERRORS as error:
                self._record_end(self.tenure.describe_loss(error.code, error.message, error))
            except (Error, OSError) as error:
                self.trouble = _as_error(error)
            except Exception as error:  # Whatever it was, nothing is renewing the lease now.
                reason = f"renewing it raised {error!r}"
                self._record_loss(self.tenure.describe_loss(NOT_RENEWED, reason, error))
        self._on_change()

    def _release_lease(self) -> None:
        try:
            self.tenure.read()
        except LeaseLost as loss:
            if loss.code != NOT_HELD:
                self._record_end(loss)
        except (Error, OSError):
            pass  # The release reads it again, and reports what goes wrong.
        try:
            self.tenure.release()
            self.released, self.trouble = True, None
        except (Error, OSError) as error:
            self.trouble = _as_error(error)

    def _run_watcher(self, lookout: Lookout) -> None:
        ticks_unconfirmed = 0
        while not (self.loss or self._closing.is_set()):
            ticks_unconfirmed = 0 if self.is_confirmed else ticks_unconfirmed + 1
            lookout.look()
            loss = lookout.loss
            if ticks_unconfirmed > _LAST_CHANCE_TICKS and not self._rides_out_outages:
                loss = loss or self._out_of_touch(UNCONFIRMED)
            # The answer to a request of ours that ends the lease says more than either.
            if loss and not (self._is_finishing_todo or self._closing.is_set()):
                self._record_loss(loss)
            self._lost.wait(TICK_SECONDS)
        if self._loss and self._on_lost:
            self._on_lost(self._loss)

    def _record_end(self, loss: LeaseLost) -> None:
        # Running out while a release was held up is no loss: the work had ended in good time.
        expiry = self.tenure.expiry
        if not (self._closing.is_set() and expiry and expiry.has_passed()):
            self._record_loss(loss)

    def _record_loss(self, loss: LeaseLost) -> None:
        with self._state:
            if self._loss is None:
                self._loss = loss
                self._lost.set()
                self._on_change()

    def _out_of_touch(self, code: str) -> LeaseLost:
        if self.trouble:
            why = str(self.trouble)
        elif self._requests.locked():
            waited = time.monotonic() - self._asked_at
            why = f"the store is busy or out of reach, and has not answered for {waited:.1f} s"
        else:
            why = "this process was suspended or starved, or the clock jumped"
        return self.tenure.describe_loss(code, f"{_OUT_OF_TOUCH[code]}: {why}", self.trouble)

    def _not_held(self, reason: str) -> LeaseLost:
        todo = self.tenure.known_todo_id or "the next Todo"
        return LeaseLost(NOT_HELD, f"the lease on {todo} is not held: {reason}.")

    @contextmanager
    def _requesting(self) -> Iterator[None]:
        with self._requests:
            self._asked_at = time.monotonic()
            yield

    def _require_unused(self) -> None:
        if self._keeper or self._closing.is_set() or self._is_inherited():
            raise InvalidInput(
                "hold_already_used",
                "a hold is used once, by the process that made it. Nothing was written. "
                "Call `Goal.hold` again.",
            )

    def _is_inherited(self) -> bool:
        return os.getpid() != self._pid


def _as_error(error: Error | OSError) -> Error:
    return error if isinstance(error, Error) else StoreUnavailable("io_error", str(error))
