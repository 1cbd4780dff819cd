"""Trying again: after a passing failure, after a lost response, and when something is free."""

import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event
from typing import TypeVar

from loopx_sqlite.contract.errors import Busy, Error, OutcomeUnknown, StoreUnavailable

RETRY_PAUSE_SECONDS = 0.1
TEMPORARY_ERRORS = (Busy, StoreUnavailable, OutcomeUnknown)

_PATIENCE_SECONDS = 10.0
_LONGEST_POLL_PAUSE_SECONDS = 0.25
_POLL_SHARE_OF_A_CORE = 0.05
_T = TypeVar("_T")


def retry(
    call: Callable[[], _T],
    *,
    seconds: float | None = None,
    goes_on: Callable[[Error], bool] = lambda trouble: True,
) -> _T:
    """Call again if the store is busy or unavailable or the outcome unknown.

    `seconds` count from the first failure. `goes_on` hears of each, and may end the retries.
    """
    seconds = _PATIENCE_SECONDS if seconds is None else seconds
    until, unknown = math.inf, None
    while True:
        try:
            return call()
        except TEMPORARY_ERRORS as trouble:
            until = min(until, time.monotonic() + seconds)
            if isinstance(trouble, OutcomeUnknown):
                unknown = trouble  # A later "nothing was written" is true only of the resend.
            if time.monotonic() >= until or not goes_on(unknown or trouble):
                raise (unknown or trouble) from trouble.__cause__
        time.sleep(RETRY_PAUSE_SECONDS)


def send_until_answered(send: Callable[[], _T]) -> _T:
    """Send a request, and after an unknown outcome resend it unchanged until it is known."""
    return retry(send, goes_on=lambda trouble: isinstance(trouble, OutcomeUnknown))


def poll(condition: Callable[[], bool], *, until: float, cancelled: Event) -> bool:
    """Wait for `condition`, or for `until` on the monotonic clock.

    False if it was cancelled first, or if there was no time left to begin with.
    """
    if time.monotonic() >= until:
        return False
    pause = RETRY_PAUSE_SECONDS
    # At random, so that those who wait do not all come back together.
    while not cancelled.wait(min(pause * random.uniform(0.5, 1), until - time.monotonic())):
        if time.monotonic() >= until:
            return True
        began = time.thread_time()
        with suppress(Busy, StoreUnavailable):
            if condition():
                return True
        affordable = (time.thread_time() - began) / _POLL_SHARE_OF_A_CORE  # On a very large Goal.
        pause = max(min(pause * 1.5, _LONGEST_POLL_PAUSE_SECONDS), affordable)
    return False
