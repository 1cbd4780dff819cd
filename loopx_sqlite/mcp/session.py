"""The lease that a connected agent holds, from one tool call to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock, Timer

from loopx_sqlite.contract.errors import Refused, StoreUnavailable
from loopx_sqlite.holding.hold import Hold
from loopx_sqlite.holding.keeper import UNCONFIRMED
from loopx_sqlite.holding.tenure import LeaseLost


class Session:
    """Holds one Todo at a time. Use its other methods inside `call`."""

    def __init__(self, *, idle_seconds: float | None) -> None:
        self.hold: Hold | None = None
        self._idle_seconds = idle_seconds
        self._idle_timer: Timer | None = None
        self._unreported_loss: LeaseLost | None = None
        self._is_closed = False
        self._lock = RLock()

    @contextmanager
    def call(self) -> Iterator[None]:
        """One tool call at a time. Raises `LeaseLost`, once, if a lease was lost since the last."""
        with self._lock:
            if self._is_closed:
                raise Refused("session_closed", "the server is shutting down.")
            try:
                if loss := self._unreported_loss:
                    self._unreported_loss = None
                    raise loss
                if self.hold:
                    self.hold.try_to_refresh()
                self.require_confirmed()
                yield
            except LeaseLost:
                self.let_go()
                raise
            finally:
                self._restart_idle_timer()

    def require_confirmed(self) -> None:
        if self.hold and not self.hold.is_confirmed:
            raise StoreUnavailable(
                UNCONFIRMED,
                f"the store is out of reach, so another agent may have {self.hold.todo_id} by now. "
                "Pause work on it. Call take_todo with its id in a while, and go on only if that "
                "says that you hold it.",
            )

    def take(self, hold: Hold) -> None:
        self.hold = hold.__enter__()

    def held(self, todo_id: str | None) -> Hold:
        """The hold that a call means. `todo_id` guards against finishing the wrong Todo."""
        if self.hold is None:
            raise Refused("no_todo_held", "you hold no Todo. Call take_todo first.")
        if todo_id not in (None, self.hold.todo_id):
            reason = f"you hold {self.hold.todo_id}, not that Todo. Nothing was written."
            raise Refused("other_todo_held", reason)
        return self.hold

    def let_go(self) -> LeaseLost | None:
        """Release the lease, if it is still held. Returns the loss, if there was one."""
        hold, self.hold = self.hold, None
        return hold.close() if hold else None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.let_go()

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = None
        if self.hold and self._idle_seconds:
            timer = self._idle_timer = Timer(self._idle_seconds, lambda: self._on_idle(timer))
            timer.daemon = True
            timer.start()

    def _on_idle(self, timer: Timer) -> None:
        with self._lock:
            if timer is self._idle_timer and self.hold:  # No call got in first.
                reason = f"it was released after {self._idle_seconds:g} s without a tool call"
                idle = self.hold.tenure.describe_loss("idle_timeout", reason)
                self._unreported_loss = self.let_go() or idle
