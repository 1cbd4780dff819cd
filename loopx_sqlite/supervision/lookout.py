"""How the guardian hears that a lease has ended early while the supervisor is suspended or dead."""

import time
from contextlib import closing, suppress
from threading import Thread

from loopx_sqlite.contract.errors import Error
from loopx_sqlite.holding.tenure import COMPLETED, LeaseLost, Tenure

_SILENCE_SECONDS = 2.0


class Lookout:
    """Reads the lease whenever the supervisor has been silent for a while."""

    def __init__(self, tenure: Tenure) -> None:
        self.tenure = tenure
        self._loss: LeaseLost | None = None
        self._reader: Thread | None = None
        self.postpone()

    def postpone(self) -> None:
        self._read_at = time.monotonic() + _SILENCE_SECONDS

    def loss(self) -> LeaseLost | None:
        """Never waits: the read is in a thread, so that a stalled store cannot delay a stop."""
        is_reading = self._reader and self._reader.is_alive()
        if time.monotonic() >= self._read_at and not (is_reading or self._loss):
            self.postpone()
            self._reader = Thread(target=self._read, daemon=True)
            self._reader.start()
        return self._loss

    def _read(self) -> None:
        with suppress(Error, OSError), closing(self.tenure.goal):
            try:
                self.tenure.read()
            except LeaseLost as loss:
                self._loss = None if loss.code == COMPLETED else loss
