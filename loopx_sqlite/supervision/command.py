"""The supervisor's view of its guardian, and of each command that the guardian runs for it."""

import os
import signal
import time
from collections.abc import Callable

from loopx_sqlite.client import Client
from loopx_sqlite.contract.errors import Error
from loopx_sqlite.holding.deadline import TICK_SECONDS, Deadline
from loopx_sqlite.supervision.channel import Channel, Kind
from loopx_sqlite.supervision.child import fork
from loopx_sqlite.supervision.guardian import Job, run_standby
from loopx_sqlite.supervision.processes import KILL_WAIT_SECONDS

_ANSWER_SECONDS = 30.0


class Guardian:
    """Starts the standby and the guardian. It forks, so no other thread may be running."""

    def __init__(self, goal: Client, job: Job) -> None:
        self.channel, far_end = Channel.pair()

        def in_standby() -> None:
            self.channel.close()
            run_standby(goal, job, far_end)

        self._standby = fork(in_standby)
        far_end.close()

    def resume(self) -> None:
        """In case both were suspended. The standby resumes the guardian."""
        os.kill(self._standby, signal.SIGCONT)

    def close(self) -> None:
        self.channel.send(Kind.DISMISS)
        self.channel.close()
        self.resume()
        os.waitpid(self._standby, 0)


class GuardedCommand:
    """A process that waits to become the command. Its attributes are as of the last `listen`.

    `returncode` is negative if a signal ended it. `all_gone` is None until it has been stopped.
    """

    def __init__(self, guardian: Guardian) -> None:
        self._guardian = guardian
        self.tell = guardian.channel.send
        self.group = 0
        self.returncode: int | None = None
        self.suspended_by: int | None = None
        self.is_paused = False
        self.could_not_run = False
        self.stopped_by_guardian = False
        self.guardian_died = False
        self.all_gone: bool | None = None
        self.tell(Kind.PREPARE)
        self._listen_until(lambda: bool(self.group) or self.guardian_died, Deadline.after(0))
        if not self.group:
            raise guardian_lost()

    def listen(self, wait_seconds: float = 0, *, wake_on: int | None = None) -> None:
        """Take in what the guardian has reported, waiting for the first report if there is none."""
        self._guardian.resume()
        while True:
            match self._guardian.channel.receive(wait_seconds, wake_on=wake_on):
                case (Kind.NOTHING, _):
                    return
                case (Kind.PREPARED, group):
                    self.group = group
                case (Kind.CANNOT_RUN, _):
                    self.could_not_run = True
                case (Kind.SUSPENDED, number):
                    self.suspended_by = number
                case (Kind.PAUSED, is_paused):
                    self.is_paused = is_paused
                case (Kind.EXITED, returncode):
                    self.returncode = returncode
                case (Kind.STOPPING, _):
                    self.stopped_by_guardian = True
                case (Kind.GUARDIAN_DIED, _):
                    self.guardian_died = True
                case (Kind.STOPPED, all_gone):
                    self.all_gone = all_gone
                case (Kind.CLOSED, _):
                    self.guardian_died, self.all_gone = True, bool(self.all_gone)
                    return
            wait_seconds = 0

    def stop(self, kill_at: Deadline) -> bool:
        """End its processes, killing them at `kill_at`. True if they are known to be gone."""
        self.tell(Kind.STOP, kill_at)
        self._listen_until(lambda: self.all_gone is not None, kill_at.shifted(KILL_WAIT_SECONDS))
        return bool(self.all_gone)

    def _listen_until(self, condition: Callable[[], bool], due: Deadline) -> None:
        # Not a `Deadline`: while the host sleeps, the guardian has no chance to answer.
        give_up_at = time.monotonic() + max(due.seconds_left(), 0) + _ANSWER_SECONDS
        while not condition() and time.monotonic() < give_up_at:
            self.listen(TICK_SECONDS)


def guardian_lost() -> Error:
    reason = "the process that guards the command died, so no command is left running. Run again."
    return Error("guardian_lost", reason)
