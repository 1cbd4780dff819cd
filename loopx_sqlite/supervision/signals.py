"""The signals that `run` deals with, and a queue for reading them in an event loop."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
FORWARDED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH, signal.SIGTSTP)


class SignalQueue:
    """Takes over the signals `numbers`. `descriptor` is readable while any is waiting."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self.first_ending: int | None = None
        self.descriptor, self._writer = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(self._writer, False)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)

    def wake(self) -> None:
        """For other threads: queue the signal 0, which means nothing."""
        with suppress(BlockingIOError):
            os.write(self._writer, b"\0")

    def interruption(self) -> int | None:
        """The first signal that has asked `run` to end, if any has. Others are dropped."""
        self.take()
        return self.first_ending

    def take(self) -> bytes:
        """The signals that have come since last time. The first that asks for an end is kept."""
        numbers = b""
        with suppress(BlockingIOError):
            numbers = os.read(self.descriptor, 4096)
        endings = (number for number in numbers if number in ENDING_SIGNALS)
        self.first_ending = self.first_ending or next(endings, None)
        return numbers
