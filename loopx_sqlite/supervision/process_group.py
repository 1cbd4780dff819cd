"""Signalling a process group, and seeing it out."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from loopx_sqlite.holding.deadline import Deadline

_PAUSE_SECONDS = 0.02
_DYING_SECONDS = 5.0


def send(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def ask_to_end(group: int, number: int = signal.SIGTERM) -> None:
    send(group, number)
    send(group, signal.SIGCONT)  # A stopped process would never see it.


def see_out(group: int, kill_at: Deadline, reap: Callable[[], object] = lambda: None) -> bool:
    """Wait for the group to end, and kill it at `kill_at`. False if something outlives that."""
    _await_end(group, kill_at, reap)
    # Even if it seems to have ended: a member that forks and exits can slip past one look.
    send(group, signal.SIGKILL)
    return _await_end(group, Deadline.after(_DYING_SECONDS), reap)


def _await_end(group: int, until: Deadline, reap: Callable[[], object]) -> bool:
    while True:
        reap()
        if not _is_running(group):
            return True
        if until.has_passed():
            return False
        time.sleep(_PAUSE_SECONDS)


def _is_running(group: int) -> bool:
    """Zombies do not count: in a container, nothing may ever reap them."""
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # Another user's process; or on macOS, only zombies.
        if sys.platform != "linux":
            return False
    if not os.path.exists("/proc/self/stat"):
        return True
    return any(_runs_in(name, group) for name in os.listdir("/proc") if name.isdigit())


def _runs_in(pid: str, group: int) -> bool:
    try:
        if os.getpgid(int(pid)) != group:
            return False
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        state, threads = fields[0], int(fields[17])
    except (OSError, IndexError):
        return False
    return state not in (b"Z", b"X") or threads > 1
