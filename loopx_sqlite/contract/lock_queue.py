"""The order in which waiters get a lock. It excludes nobody, so losing it costs only fairness.

Each waiter sleeps on a named pipe of its own, in one directory, where the names sort in order of
arrival. Whoever unlocks writes to the first. A pipe with no reader belongs to a dead waiter, and
one that has not been touched lately to a stopped one; either loses its place.
"""

import errno
import os
import select
import time
from bisect import bisect_left
from contextlib import suppress

from loopx_sqlite.contract import files, processes
from loopx_sqlite.contract.access import Access

# Nobody wakes the first waiter when the holder dies or is LoopX, so it looks for itself.
_FIRST_PAUSE_SECONDS = 0.005
_PAUSE_SECONDS = 0.1
_STOPPED_SECONDS = 0.5
_TICKET_DIGITS = 16
_JOIN_ATTEMPTS = 3


def waiters(directory: str) -> list[str]:
    if not os.access(directory, os.F_OK):  # The usual case, and cheaper than an exception.
        return []
    try:
        names = os.listdir(directory)
    except OSError:
        return []
    return sorted(name for name in names if name[:_TICKET_DIGITS].isdecimal())


def wake_first(directory: str) -> None:
    for name in waiters(directory):
        path = f"{directory}/{name}"
        with suppress(OSError):
            if _touched_at(path) is not None:
                # Being a reader too, we get no SIGPIPE if the waiter dies just now.
                pipe = processes.open_unshared(path, os.O_RDWR | os.O_NONBLOCK)
                try:
                    os.write(pipe, b".")
                finally:
                    processes.close_unshared(pipe)
                return


class Place:
    """One waiter's place in the queue. Always `leave` it."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._name = ""
        self._pipe: int | None = None
        self._is_first = False

    def is_first(self) -> bool:
        """Joins at the back if it has no place, or has lost it."""
        try:
            names = waiters(self._directory)
            if self._pipe is None or self._name not in names:
                self._join(names)
            ahead = names[: bisect_left(names, self._name)]
            self._is_first = not any(map(self._keeps_place, reversed(ahead)))
        except OSError:  # On a full disk, say. The lock can still be had, in no order.
            self.leave()
            self._is_first = True
        return self._is_first

    def wait(self, longest_seconds: float) -> None:
        seconds = min(longest_seconds, _FIRST_PAUSE_SECONDS if self._is_first else _PAUSE_SECONDS)
        if self._pipe is None:
            time.sleep(seconds)
            return
        poll = select.poll()
        poll.register(self._pipe, select.POLLIN)
        with suppress(OSError):
            if poll.poll(seconds * 1000):
                os.read(self._pipe, 4096)
            else:
                os.utime(self._pipe)

    def leave(self) -> None:
        name, pipe, self._name, self._pipe = self._name, self._pipe, "", None
        if name:
            with suppress(OSError):
                files.discard(f"{self._directory}/{name}")
                os.rmdir(self._directory)  # Unless others are waiting.
        if pipe is not None:
            processes.close_unshared(pipe)

    def _join(self, names: list[str]) -> None:
        self.leave()
        ticket = int(names[-1][:_TICKET_DIGITS]) + 1 if names else 1
        self._name = f"{ticket:0{_TICKET_DIGITS}}-{os.urandom(4).hex()}"
        path = f"{self._directory}/{self._name}"
        for _ in range(_JOIN_ATTEMPTS):
            # The last waiter may remove the directory, and anyone a pipe that has no reader yet.
            with suppress(FileNotFoundError):
                files.make_directory(self._directory, sync=False)
                access = Access.for_new_file(self._directory)
                os.mkfifo(path, 0o600)
                self._pipe = processes.open_unshared(path, os.O_RDWR | os.O_NONBLOCK)
                if not access.is_for_us_alone:
                    access.give_to(self._pipe)
                return

    def _keeps_place(self, name: str) -> bool:
        path = f"{self._directory}/{name}"
        if self._pipe is None or (touched_at := _touched_at(path)) is None:
            return False
        # Our own pipe was touched just now, by the same clock, which may have stepped either way.
        if abs(os.fstat(self._pipe).st_mtime - touched_at) > _STOPPED_SECONDS:
            files.discard(path)
            return False
        return True


def _touched_at(path: str) -> float | None:
    """When a waiter's pipe was last used. One that nobody could wake is removed."""
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.EACCES, errno.ENOENT):
            raise
        files.discard(path)
        return None
    try:
        return os.fstat(pipe).st_mtime
    finally:
        os.close(pipe)
