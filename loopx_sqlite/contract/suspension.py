"""Ctrl-Z waits until this process holds no lock, since every other writer would wait with it.

Blocking the signal would not do: any other thread would take it, and stop them all. So it gets a
handler, unless the program has its own or ignores it. Only the main thread can install one.
"""

import os
import signal
import threading
from contextlib import suppress

# How long a thread stays away from a lock, so that the main thread can stop the process.
_YIELD_SECONDS = 1


class _State:
    def __init__(self) -> None:
        self.guard = threading.RLock()  # The handler may interrupt a thread that holds it.
        self.holders: list[int] = []  # A thread's id, once for each lock that it holds.
        self.is_wanted = False
        self.is_over = threading.Event()


_state = _State()


def install() -> None:
    if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
        with suppress(ValueError):  # This is not the main thread.
            signal.signal(signal.SIGTSTP, _on_suspend)


def postpone() -> int:
    """Call before taking a lock. Give the result to `allow` after releasing it."""
    state, thread = _state, threading.get_ident()
    if state.is_wanted and thread not in state.holders:
        state.is_over.wait(_YIELD_SECONDS)
    with state.guard:
        state.holders.append(thread)
    return thread


def allow(thread: int) -> None:
    state = _state
    with state.guard:
        state.holders.remove(thread)
        is_due = state.is_wanted and not state.holders
    if is_due:
        signal.pthread_kill(threading.main_thread().ident or thread, signal.SIGTSTP)


def _on_suspend(*_: object) -> None:
    state = _state
    with state.guard:
        if state.holders:
            state.is_over.clear()
            state.is_wanted = True
            if signal.getsignal(signal.SIGCONT) == signal.SIG_DFL:
                signal.signal(signal.SIGCONT, _call_off)  # Else nobody would continue us again.
            return
        previous = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        try:
            signal.raise_signal(signal.SIGTSTP)
        finally:
            signal.signal(signal.SIGTSTP, previous)
            _call_off()


def _call_off(*_: object) -> None:
    if signal.getsignal(signal.SIGCONT) is _call_off:
        signal.signal(signal.SIGCONT, signal.SIG_DFL)
    if _state.is_wanted:
        _state.is_wanted = False
        _state.is_over.set()


def _in_child() -> None:
    global _state
    _state = _State()


os.register_at_fork(after_in_child=_in_child)
