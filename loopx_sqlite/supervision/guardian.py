"""A process in a session of its own that stops a command's group when its supervisor cannot.

It knows the deadline and needs nothing more from anybody, so it acts on time though the
supervisor is stalled, suspended or dead.
"""

import os
import select
import signal
import struct
from collections.abc import Callable
from contextlib import suppress

from loopx_sqlite.holding.deadline import TICK_SECONDS, Deadline
from loopx_sqlite.supervision import process_group

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

_ORDER = struct.Struct("cdd")  # Short enough for a pipe to carry whole.
_DEADLINE, _STOP = b"d", b"s"
_READY, _FIRED = b"r", b"f"
_TIDY_SECONDS = 10


class Guardian:
    """The supervisor's end. Make it before any thread starts, because it forks.

    If the supervisor dies, the guardian ends the group and then calls `tidy`, telling it whether
    a deadline had been set.
    """

    def __init__(self, group: int, grace_seconds: float, tidy: Callable[[bool], object]) -> None:
        self._group = group
        self._grace_seconds = grace_seconds
        orders, self._orders = os.pipe()
        self._reports, reports = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(self._orders)
                os.close(self._reports)
                self._serve(orders, reports, tidy)
            finally:
                os._exit(0)
        os.close(orders)
        os.close(reports)
        self._alive = os.read(self._reports, 1) == _READY
        self._fired = False
        os.set_blocking(self._orders, False)
        os.set_blocking(self._reports, False)

    def guard_until(self, deadline: Deadline) -> None:
        self._order(_DEADLINE, deadline)

    def stop(self) -> None:
        """Have the group asked to end. The guardian does it, so that it is asked only once."""
        self._order(_STOP, Deadline.after(0))
        if not (self.is_alive() or self._fired):
            process_group.ask_to_end(self._group)

    def has_fired(self) -> bool:
        """Whether the deadline came first. This is true before the group is signalled."""
        self._listen()
        return self._fired

    def is_alive(self) -> bool:
        self._listen()
        return self._alive

    def dismiss(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._orders)
        os.close(self._reports)

    def _order(self, kind: bytes, deadline: Deadline) -> None:
        with suppress(BrokenPipeError, BlockingIOError):
            os.write(self._orders, _ORDER.pack(kind, *deadline))

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            while os.read(self._reports, 1):
                self._fired = True
            self._alive = False

    def _serve(self, orders: int, reports: int, tidy: Callable[[bool], object]) -> None:
        for number in ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        os.setsid()
        _report(reports, _READY)
        deadline = _await_reason_to_stop(orders, reports)
        process_group.ask_to_end(self._group)
        ended = process_group.see_out(self._group, kill_time(deadline, self._grace_seconds))
        while os.read(orders, 4096):  # A supervisor that lives dismisses us before this ends.
            pass
        if ended:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_TIDY_SECONDS)
            tidy(deadline is not None)


def kill_time(deadline: Deadline | None, grace_seconds: float) -> Deadline:
    """The grace runs from now or from the deadline, whichever is earlier."""
    late_seconds = max(-deadline.seconds_left(), 0) if deadline else 0
    return Deadline.after(grace_seconds - late_seconds)


def _await_reason_to_stop(orders: int, reports: int) -> Deadline | None:
    deadline = None
    while True:
        if select.select([orders], [], [], TICK_SECONDS if deadline else None)[0]:
            order = os.read(orders, _ORDER.size)
            if not order.startswith(_DEADLINE):
                return deadline
            deadline = Deadline(*_ORDER.unpack(order)[1:])
        elif deadline and deadline.has_passed():
            _report(reports, _FIRED)
            return deadline


def _report(reports: int, what: bytes) -> None:
    with suppress(BrokenPipeError):
        os.write(reports, what)
