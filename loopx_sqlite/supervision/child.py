"""The command's process. It is made early and waits, so that it is guarded before it can act."""

import fcntl
import json
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress


class Child:
    """The leader of a new process group. Make it before any thread starts, because it forks.

    `returncode` is negative if a signal ended it.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self.returncode: int | None = None
        gate, self._gate = os.pipe()
        lifeline, self._lifeline = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            status = 126
            try:
                os.close(self._gate)
                os.close(self._lifeline)
                status = _become(command, gate, lifeline)
            finally:
                os._exit(status)
        os.close(gate)
        os.close(lifeline)
        with suppress(ProcessLookupError):
            os.setpgid(self.pid, self.pid)  # On both sides, so that neither can be too late.

    def start(self, environment: Mapping[str, str]) -> None:
        with suppress(BrokenPipeError):
            os.write(self._gate, json.dumps(environment).encode() + b"\n")

    def poll(self) -> int | None:
        """Collect `returncode`. Returns the signal that has stopped the process, if one has."""
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)
            if pid and os.WIFSTOPPED(status):
                return os.WSTOPSIG(status)
            if pid:
                self.returncode = os.waitstatus_to_exitcode(status)
        return None

    def close(self) -> None:
        os.close(self._gate)
        os.close(self._lifeline)


def _become(command: Sequence[str], gate: int, lifeline: int) -> int:
    """Returns, with the status that a shell would give, only if the command cannot start."""
    os.setpgid(0, 0)
    _die_when_cut(lifeline)
    with open(gate, "rb") as file:
        environment = os.environ | json.loads(file.readline())
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these; programs do not.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError | ValueError)
        reason = error.strerror if isinstance(error, OSError) else "It has no name"
        print(f"loopx-sqlite: cannot run {command[0]!r}: {reason}.", file=sys.stderr, flush=True)
        return 127 if missing else 126


def _die_when_cut(lifeline: int) -> None:
    """Have Linux kill the group once the supervisor and the guardian are both gone.

    They hold the pipe's other end, and its closing raises the signal that we choose.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
            fcntl.fcntl(lifeline, fcntl.F_DUPFD, 100)  # Inherited, clear of a script's own numbers.
