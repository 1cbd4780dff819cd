"""When a lease ends, in this host's terms, and how long before that work has to stop."""

import math
import time
from typing import NamedTuple, Self

from loopx_sqlite.leases import names

MIN_TTL_SECONDS = 3
"""An expiry is rounded down to a whole second, so a shorter lease leaves no time to renew it."""
TICK_SECONDS = 0.1
"""No timer counts the time that a host spends asleep, so waits for a deadline are this short."""


class Deadline(NamedTuple):
    """One instant on both of the host's clocks. It has come as soon as either says so.

    The monotonic clock stands still while the host sleeps, and the wall clock can be set back.
    """

    monotonic: float
    wall: float

    @classmethod
    def after(cls, seconds: float) -> Self:
        return cls(time.monotonic() + seconds, time.time() + seconds)

    def shifted(self, seconds: float) -> "Deadline":
        return Deadline(self.monotonic + seconds, self.wall + seconds)

    def seconds_left(self) -> float:
        return min(self.monotonic - time.monotonic(), self.wall - time.time())

    def has_passed(self) -> bool:
        return self.seconds_left() <= 0


def earliest(first: Deadline, *others: Deadline | None) -> Deadline:
    return min([first, *filter(None, others)], key=Deadline.seconds_left)


def latest(*instants: Deadline) -> Deadline:
    return max(instants, key=Deadline.seconds_left)


def stop_step_seconds(ttl_seconds: int) -> float:
    """The usual time for each step of a stop: from TERM to KILL, and from KILL to the expiry."""
    return min(ttl_seconds / 6, 5.0)


def longest_margin(ttl_seconds: int) -> float:
    """Of a lease's three thirds, one passes quietly, one is for renewing and one for stopping."""
    return ttl_seconds / 3


def checked_seconds(what: str, seconds: float, most: float = math.inf) -> float:
    if type(seconds) not in (int, float) or not 0 <= seconds <= most:
        limit = "or more" if most == math.inf else f"to {most:g}, or a longer TTL"
        raise names.invalid(f"invalid_{what}", what, seconds, f"seconds from 0 {limit}")
    return seconds
