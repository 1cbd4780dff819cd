"""What one process can know of another, and descriptors that a forked child does not inherit."""

import os
import sys
from contextlib import suppress
from functools import cache
from threading import RLock

_unshared: set[int] = set()
_forking = RLock()


@cache
def boot_id() -> str:
    """Tells this run of the kernel from any other. Empty where the system does not say."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read(8).decode()
    return ""


@cache
def pid_namespace() -> str:
    """Two processes mean the same by a pid only if this is equal."""
    if sys.platform != "linux":
        return "host"
    try:
        return f"{boot_id()}{os.stat('/proc/self/ns/pid').st_ino:x}"
    except OSError:
        return os.urandom(8).hex()


def exists(pid: int) -> bool:
    """Whether our own pid namespace has such a process."""
    if pid <= 0:
        return False
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return not _has_exited(pid)


def _has_exited(pid: int) -> bool:
    """A killed process answers signals until its parent reaps it. Only Linux tells us so."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            status = file.read()
    except OSError:
        return False
    # The first thread of a process shows as a zombie while its other threads still run.
    return b"\nState:\tZ" in status and b"\nThreads:\t1\n" in status


def open_unshared(path: str, flags: int) -> int:
    """A descriptor that is closed in a forked child, which would keep its lock alive after us."""
    with _forking:
        descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600)
        _unshared.add(descriptor)
    return descriptor


def close_unshared(descriptor: int) -> None:
    with _forking:
        if descriptor in _unshared:
            _unshared.remove(descriptor)
            os.close(descriptor)


def _in_child() -> None:
    while _unshared:
        os.close(_unshared.pop())
    pid_namespace.cache_clear()
    _forking.release()


os.register_at_fork(
    before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_in_child
)
