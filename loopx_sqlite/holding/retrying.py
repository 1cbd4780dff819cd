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


def retry(call: Callable[[], _T]) -> _T:
    """Call again, for a while, if the store is busy or unavailable or the outcome unknown."""
    return retry_for(_PATIENCE_SECONDS, call, cancelled=Event())


def retry_for(
    seconds: float,
    call: Callable[[], _T],
    *,
    cancelled: Event,
    on_trouble: Callable[[Error], object] = lambda trouble: None,
) -> _T:
    """`retry`, until `seconds` after the first failure or until it is cancelled."""
    until, unknown = math.inf, None
    while True:
        try:
            return call()
        except TEMPORARY_ERRORS as trouble:
            until = min(until, time.monotonic() + seconds)
            if isinstance(trouble, OutcomeUnknown):
                unknown = trouble  # A later "nothing was written" is true only of the resend.
            if time.monotonic() < until:
                on_trouble(trouble)
            if time.monotonic() >= until or cancelled.wait(RETRY_PAUSE_SECONDS):
                raise (unknown or trouble) from trouble.__cause__


def send_until_answered(send: Callable[[], _T]) -> _T:
    """Send a request, and after an unknown outcome resend it unchanged until it is known."""
    try:
        return send()
    except OutcomeUnknown as unknown:
        try:
            return retry(send)
        except TEMPORARY_ERRORS as error:  # Its "nothing was written" is true only of the resend.
            raise unknown from error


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
