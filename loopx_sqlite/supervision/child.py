"""The command's process. It is made early and waits, so that it is guarded before it can act."""

import fcntl
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

_CANNOT_RUN, _NOT_FOUND = 126, 127
_LIFELINE_DESCRIPTOR = 100  # Clear of the numbers that a script uses.


class Child:
    """The leader of a new process group. It forks, so no other thread may be running.

    It and its descendants inherit one end of a pipe, the lifeline. The caller keeps the other.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        signal_mask: Iterable[int],
        on_failure: Callable[[], object],
    ) -> None:
        gate, self._gate = os.pipe()
        lifeline, self._lifeline = os.pipe()

        def in_child() -> NoReturn:
            self.close()
            os.setpgid(0, 0)
            _inherit_lifeline(lifeline)
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
            with open(gate, "rb") as file:
                environment = os.environ | json.loads(file.readline())
            status = _execute(command, environment)
            on_failure()
            os._exit(status)

        self.pid = fork(in_child)
        os.close(gate)
        os.close(lifeline)
        with suppress(ProcessLookupError):
            os.setpgid(self.pid, self.pid)  # On both sides, so that neither can be too late.

    def start(self, environment: Mapping[str, str]) -> None:
        with suppress(BrokenPipeError):
            os.write(self._gate, json.dumps(environment).encode() + b"\n")

    def is_lifeline_held(self) -> bool:
        """If so, a descendant lives. The only sign of a detached one on systems but Linux."""
        try:
            os.write(self._lifeline, b"\0")
        except BrokenPipeError:
            return False
        return True

    def close(self) -> None:
        os.close(self._gate)
        os.close(self._lifeline)


def fork(work: Callable[[], object]) -> int:
    """Call `work` in a new process, which then exits with 0, or with 1 if `work` raised."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def _execute(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns, with the status that a shell would give, only if the command cannot start."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these; programs do not.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError | ValueError)
        reason = error.strerror if isinstance(error, OSError) else "It has no name"
        with suppress(OSError):
            os.write(2, os.fsencode(f"loopx-sqlite: cannot run {command[0]!r}: {reason}.\n"))
        return _NOT_FOUND if missing else _CANNOT_RUN


def _inherit_lifeline(lifeline: int) -> None:
    with suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_DUPFD, _LIFELINE_DESCRIPTOR)
        if sys.platform == "linux":  # Have the kernel kill the group when the other end closes.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
