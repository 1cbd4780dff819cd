"""Calls of one function, shared between the caller and a thread that lives while there is work."""

import _thread
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")

_MOST_WAITING = 2  # Enough to keep the thread busy. Each holds its arguments in memory.
_IDLE_SECONDS = 0.002


class SecondCore(Generic[_T]):
    """For one caller at a time. It makes whatever call the thread has not, so it never needs it."""

    def __init__(self, function: Callable[..., _T]) -> None:
        self._function = function
        self._tickets = count(1)
        self._calls: dict[int, _Call] = {}
        self._waiting: SimpleQueue[_Call] = SimpleQueue()
        self._has_thread = False

    def offer(self, arguments: tuple[Any, ...]) -> int | None:
        """A ticket for the call's result, or None if the thread has enough to do."""
        if self._waiting.qsize() >= _MOST_WAITING:
            return None
        ticket = next(self._tickets)
        call = self._calls[ticket] = _Call(self._function, arguments)
        self._waiting.put(call)
        if not self._has_thread:
            self._has_thread = True
            with suppress(RuntimeError):  # The process may start no more threads.
                # Not threading.Thread, whose start waits for the thread and so costs the gain.
                _thread.start_new_thread(self._work, ())
        return ticket

    def result(self, ticket: int) -> _T:
        call = self._calls.pop(ticket)
        with suppress(Empty):
            while call.unfinished.locked():
                self._waiting.get_nowait().run()
        with call.unfinished:
            if isinstance(call.outcome, Exception):
                raise call.outcome
            result: _T = call.outcome
            return result

    def _work(self) -> None:
        with suppress(Empty):
            while True:
                self._waiting.get(timeout=_IDLE_SECONDS).run()
        self._has_thread = False


class _Call:
    __slots__ = ("_arguments", "_function", "outcome", "unfinished")
    outcome: Any

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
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
