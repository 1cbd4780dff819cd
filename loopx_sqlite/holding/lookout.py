"""`Lookout`: knows how old the last news of a lease is, and reads it if nobody else has lately.

A revocation lets others in after its delay, whether or not the holder has heard of it. So news
that a lease is held is good for only a part of that delay, however far off the expiry is.
"""

import math
from contextlib import suppress
from threading import Thread

from loopx_sqlite.contract.errors import Error
from loopx_sqlite.holding.deadline import Deadline, latest
from loopx_sqlite.holding.tenure import COMPLETED, REVOKED, LeaseLost, Tenure

TRUST_SECONDS = 8.0
"""For how long a reading confirms the lease. The rest of a default delay is time to stop in."""
_READ_AFTER_SECONDS = 3.0
_RETRY_SECONDS = 0.5


class Lookout:
    """No method waits: it reads in a thread of its own, so it needs a `tenure` of its own too.

    `loss` is what it found, if the lease had ended.
    """

    def __init__(self, tenure: Tenure, *, closes_goal: bool = False) -> None:
        self.tenure = tenure
        self.loss: LeaseLost | None = None
        self._closes_goal = closes_goal
        self._reader: Thread | None = None
        self._reported_at = self._loss_read_at = self._retry_at = Deadline.after(-math.inf)

    def note_confirmation(self, confirmed_at: Deadline) -> None:
        """Take in the `confirmed_at` of the usual reader."""
        self._reported_at = confirmed_at

    def is_confirmed(self) -> bool:
        return not self._confirmed_at().shifted(TRUST_SECONDS).has_passed()

    def could_miss_revocation(self) -> bool:
        """Even a lease that is lost may go on keeping others out, until it is revoked."""
        return self._is_older_than(TRUST_SECONDS)

    def look(self) -> None:
        """Start a read if one is due. Call it several times a second."""
        is_reading = self._reader and self._reader.is_alive()
        is_due = self._is_older_than(_READ_AFTER_SECONDS) and self._retry_at.has_passed()
        if is_due and not is_reading:
            self._retry_at = Deadline.after(_RETRY_SECONDS)
            self._reader = Thread(target=self._read, daemon=True)
            self._reader.start()

    def _confirmed_at(self) -> Deadline:
        return latest(self._reported_at, self.tenure.confirmed_at)

    def _is_older_than(self, seconds: float) -> bool:
        if self.loss and self.loss.code in (COMPLETED, REVOKED):  # No news can follow these.
            return False
        return latest(self._confirmed_at(), self._loss_read_at).shifted(seconds).has_passed()

    def _read(self) -> None:
        asked = Deadline.after(0)
        with suppress(Error, OSError):
            try:
                self.tenure.read()
            except LeaseLost as loss:
                self.loss, self._loss_read_at = loss, asked
            finally:
                if self._closes_goal:
                    self.tenure.goal.close()
