"""Calls of one function, shared between the caller and a thread that lives while there is work.

Built on `_thread`, because `threading` and `queue` cost a command most of what it would gain.
"""

import _thread
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

_MOST_WAITING = 2  # Enough to keep the thread busy. Each holds its arguments in memory.
_IDLE_SECONDS = 0.002


class SecondCore:
    """For one caller at a time. It makes whatever call the thread has not, so it never needs it."""

    def __init__(self, function: Callable[..., str]) -> None:
        self._function = function
        self._tickets = count(1)
        self._calls: dict[int, _Call] = {}
        self._waiting: deque[_Call] = deque()
        self._no_news = _thread.allocate_lock()
        self._has_thread = False
        self._more_may_come = False

    def offer(self, arguments: tuple[Any, ...]) -> int | None:
        """A ticket for the call's result, or None if the thread has enough to do."""
        if len(self._waiting) >= _MOST_WAITING:
            return None
        ticket = next(self._tickets)
        call = self._calls[ticket] = _Call(self._function, arguments)
        self._waiting.append(call)
        self._tell_thread(more_may_come=True)
        if not self._has_thread:
            self._has_thread = True
            with suppress(RuntimeError):  # The process may start no more threads.
                _thread.start_new_thread(self._work, ())
        return ticket

    def result(self, ticket: int) -> str:
        """Once for each ticket. It also lets the thread end, so that a fork will not find it."""
        call = self._calls.pop(ticket)
        self._tell_thread(more_may_come=False)
        while call.unfinished.locked() and self._run_one():
            pass
        with call.unfinished:
            if isinstance(call.outcome, Exception):
                raise call.outcome
            return call.outcome

    def _tell_thread(self, *, more_may_come: bool) -> None:
        self._more_may_come = more_may_come
        if self._no_news.locked():
            self._no_news.release()

    def _work(self) -> None:
        while self._run_one() or (
            self._more_may_come and self._no_news.acquire(timeout=_IDLE_SECONDS)
        ):
            pass
        self._has_thread = False

    def _run_one(self) -> bool:
        try:
            call = self._waiting.popleft()
        except IndexError:
            return False
        call.run()
        return True


class _Call:
    __slots__ = ("_arguments", "_function", "outcome", "unfinished")
    outcome: str | Exception

    def __init__(self, function: Callable[..., str], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments
        self.unfinished = _thread.allocate_lock()
        self.unfinished.acquire()

    def run(self) -> None:
        try:
            self.outcome = self._function(*self._arguments)
        except Exception as error:
            self.outcome = error
        self._arguments = ()
        self.unfinished.release()
