"""What only Linux offers: adopting orphans, listing processes, and signalling one by a handle."""

import ctypes
import os
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
_SYS_PIDFD_SEND_SIGNAL = 424  # Many builds of Python lack `signal.pidfd_send_signal`.
_libc = ctypes.CDLL(None, use_errno=True)


class Process(NamedTuple):
    """A process as /proc showed it. `pid` and `start_ticks` together name it for good."""

    pid: int
    parent: int
    group: int
    start_ticks: int
    is_zombie: bool


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent exits, so that none gets away."""
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "this system cannot keep track of descendants")


def all_processes() -> list[Process]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # It has gone.
            found.append(_read_process(f"/proc/{name}/stat"))
    return found


def descendants() -> list[Process]:
    """Of this process, parents first."""
    children = defaultdict(list)
    for process in all_processes():
        children[process.parent].append(process)
    # Not `getpid`, because /proc may count in another pid namespace than ours.
    family = [_read_process("/proc/self/stat")]
    for parent in family:
        # An older process is the child of an earlier one that had the same pid.
        family += [c for c in children.pop(parent.pid, ()) if c.start_ticks >= parent.start_ticks]
    return family[1:]


def send_signal(process: Process, number: int) -> None:
    """Does nothing if the process has gone, even if another one has its pid by now."""
    with suppress(OSError):
        handle = os.open(f"/proc/{process.pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            if _read_process("stat", directory=handle).start_ticks == process.start_ticks:
                _libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_SEND_SIGNAL, handle, number, 0, 0)))
        finally:
            os.close(handle)


def _read_process(path: str, *, directory: int | None = None) -> Process:
    with open(os.open(path, os.O_RDONLY, dir_fd=directory), "rb", buffering=0) as file:
        text = file.read()
    fields = text.rpartition(b")")[2].split()  # The name before it may hold any character.
    state, threads = fields[0], int(fields[17])
    return Process(
        pid=int(text.partition(b" ")[0]),
        parent=int(fields[1]),
        group=int(fields[2]),
        start_ticks=int(fields[19]),
        is_zombie=state in (b"Z", b"X") and threads <= 1,
    )
