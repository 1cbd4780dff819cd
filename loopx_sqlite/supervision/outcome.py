"""How a command ended, and what that means for its Todo."""

import signal
from typing import NamedTuple

TIMEOUT_STATUS = 124
"""As from `timeout`."""


class Outcome(NamedTuple):
    returncode: int
    """Negative if a signal ended the command, or came before it could start."""
    ran: bool = True
    """False if the program never started, which is no fault of the Todo's."""
    timeout_seconds: float | None = None
    """The time limit, if the command was stopped for passing it."""
    interrupted_by: int | None = None
    """The signal by which an operator asked for the work to stop."""
    from_keyboard: bool = False
    """Ctrl-C ended the command while it had the terminal, so our own group has not heard of it."""

    @property
    def failure(self) -> str | None:
        """Why the work failed, in words. None if it succeeded."""
        if self.timeout_seconds is not None:
            return f"the command timed out after {self.timeout_seconds:g} s"
        if self.returncode < 0:
            number = -self.returncode
            return f"the command was ended by signal {number} ({signal.strsignal(number)})"
        return f"the command exited with status {self.returncode}" if self.returncode else None

    @property
    def is_verdict(self) -> bool:
        """Whether it says anything about the Todo. After an interrupt, even a 0 does not."""
        return self.ran and not self.interrupted_by
