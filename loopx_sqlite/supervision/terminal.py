"""Lending the controlling terminal to a command's process group, as a shell does."""

import os
from contextlib import suppress


class Terminal:
    """Does nothing if there is no terminal. SIGTTOU must be ignored or blocked meanwhile."""

    def __init__(self, group: int, *, lender: int, only_on_request: bool) -> None:
        self._group, self._lender = group, lender
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        # In a pipeline a neighbour, such as a pager, may need it: there the command has to ask.
        self.is_wanted = os.isatty(0) and os.isatty(1) and not only_on_request

    def exists(self) -> bool:
        return self._descriptor is not None

    def is_lent(self) -> bool:
        return self._foreground() == self._group

    def lend(self) -> None:
        """If it is wanted, and ours to lend."""
        if self.is_wanted:
            self._pass(self._lender, self._group)

    def take_back(self) -> None:
        self._pass(self._group, self._lender)

    def close(self) -> None:
        self.take_back()
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _foreground(self) -> int | None:
        with suppress(OSError):  # It may have hung up.
            return None if self._descriptor is None else os.tcgetpgrp(self._descriptor)
        return None

    def _pass(self, holder: int, recipient: int) -> None:
        if self._descriptor is not None and self._foreground() == holder:
            with suppress(OSError):
                os.tcsetpgrp(self._descriptor, recipient)
