"""The two processes that stand between the supervisor and its command.

    supervisor -> standby -> guardian -> command

The guardian starts each command and sends it every signal. It knows the deadline, so it stops the
command on time though the supervisor is stalled, suspended or dead. The standby kills the command
if the guardian dies. Both adopt orphans and have no other children, so their descendants are
exactly the command's; the supervisor may have inherited children from whatever ran it.
"""

import ctypes
import mmap
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from loopx_sqlite.client import Client
from loopx_sqlite.holding.deadline import TICK_SECONDS, Deadline, earliest
from loopx_sqlite.holding.tenure import LeaseLost, Tenure
from loopx_sqlite.supervision import linux, processes
from loopx_sqlite.supervision.channel import Channel, Kind
from loopx_sqlite.supervision.child import Child, fork
from loopx_sqlite.supervision.lookout import Lookout
from loopx_sqlite.supervision.processes import ProcessGroup, ProcessTree, reap_children
from loopx_sqlite.supervision.signals import ENDING_SIGNALS, FORWARDED_SIGNALS, SignalQueue

_RELEASE_SECONDS = 10


class Job(NamedTuple):
    """What to run, and how to stop it."""

    command: Sequence[str]
    grace_seconds: float
    leave_detached: bool = False
    timeout_seconds: float | None = None
    completes: bool = False
    """Whether the way in which the command ends completes or fails the Todo."""

    @property
    def follows_descendants(self) -> bool:
        return processes.CAN_FOLLOW_DESCENDANTS and not self.leave_detached

    def processes(self, group: int | None, reap: Callable[[], bool]) -> ProcessGroup:
        return (ProcessTree if self.follows_descendants else ProcessGroup)(group, reap)

    def kill_time(self, deadline: Deadline | None) -> Deadline:
        """The grace runs from now or from the deadline, whichever is earlier."""
        late_seconds = max(-deadline.seconds_left(), 0) if deadline else 0
        return Deadline.after(self.grace_seconds - late_seconds)


def run_standby(goal: Client, job: Job, channel: Channel) -> None:
    """The whole life of the standby."""
    # Blocked and not ignored, so that the command can be given them back as they were.
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*ENDING_SIGNALS, *FORWARDED_SIGNALS])
    channel.never_block()
    current_group = ctypes.c_int.from_buffer(mmap.mmap(-1, ctypes.sizeof(ctypes.c_int)))
    if job.follows_descendants:
        linux.adopt_orphans()
    guardian = _Guardian(
        goal, job, channel=channel, signal_mask=signal_mask, current_group=current_group
    )
    pid = fork(guardian.serve)
    os.setsid()  # Only now: a command can use the terminal only if its parent shares its session.
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        os.kill(pid, signal.SIGCONT)
    if status != 0:
        channel.send(Kind.GUARDIAN_DIED)
        orphans = job.processes(current_group.value or None, reap_children)
        all_gone = orphans.wait_or_kill(lambda: True)
        channel.send(Kind.STOPPED, all_gone and (job.follows_descendants or job.leave_detached))


class _Guardian:
    """`current_group` is in memory that the standby shares, and is 0 between commands."""

    def __init__(
        self,
        goal: Client,
        job: Job,
        *,
        channel: Channel,
        signal_mask: set[int],
        current_group: ctypes.c_int,
    ) -> None:
        self._goal, self._job = goal, job
        self._channel = channel
        self._signal_mask = signal_mask
        self._current_group = current_group
        self._lookout: Lookout | None = None

    def serve(self) -> None:
        os.setpgid(0, 0)
        if self._job.follows_descendants:
            linux.adopt_orphans()
        signals = SignalQueue([signal.SIGCHLD])
        while True:
            match self._channel.receive(None):
                case (Kind.PREPARE, _):
                    self._guard_command(signals)
                case (Kind.DISMISS, _):
                    return
                case (Kind.CLOSED, _):
                    break
        if self._lookout:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_RELEASE_SECONDS)
            with closing(self._goal):
                self._lookout.tenure.release()

    def _guard_command(self, signals: SignalQueue) -> None:
        job, self._lookout = self._job, None
        report = partial(self._channel.send, Kind.CANNOT_RUN)
        with closing(Child(job.command, signal_mask=self._signal_mask, on_failure=report)) as child:
            self._current_group.value = child.pid
            self._channel.send(Kind.PREPARED, child.pid)
            running = job.processes(child.pid, lambda: self._reap(child))
            kill_at = self._obey_until_stop(child, running, signals)
            running.ask_to_end()
            all_gone = running.wait_or_kill(lambda: self._is_time_to_kill(kill_at))
            running.reap()
            if all_gone and not (job.follows_descendants or job.leave_detached):
                all_gone = not child.is_lifeline_held()
            self._current_group.value = 0
        if not all_gone:
            self._lookout = None  # So that the lease is never released.
        self._channel.send(Kind.STOPPED, all_gone)

    def _obey_until_stop(
        self, child: Child, running: ProcessGroup, signals: SignalQueue
    ) -> Deadline:
        """Returns the time to kill at, once the command has to be stopped."""
        deadline = None
        while True:
            wait_seconds = TICK_SECONDS if deadline else None
            order = self._channel.receive(wait_seconds, wake_on=signals.descriptor)
            signals.take()
            running.reap()
            match order:
                case (Kind.LEASE, lease):
                    self._lookout = Lookout(Tenure(self._goal, **lease))
                case (Kind.DEADLINE, instant):
                    deadline = Deadline(*instant)
                    if self._lookout:
                        self._lookout.postpone()
                case (Kind.START, environment):
                    child.start(environment)
                case (Kind.SIGNAL, number):
                    running.send_to_group(number)
                case (Kind.ASK_TO_END, number):
                    running.ask_to_end(number)
                case (Kind.STOP, instant):
                    return Deadline(*instant)
                case (Kind.CLOSED, _):
                    return self._job.kill_time(deadline)
                case None if deadline and (deadline.has_passed() or self._loss()):
                    self._channel.send(Kind.STOPPING)
                    return self._job.kill_time(deadline)

    def _loss(self) -> LeaseLost | None:
        return self._lookout.loss() if self._lookout else None

    def _is_time_to_kill(self, kill_at: Deadline) -> bool:
        loss = self._loss()
        return earliest(kill_at, loss.kill_at if loss else None).has_passed()

    def _reap(self, child: Child) -> bool:
        def report(pid: int, status: int) -> None:
            if pid == child.pid and os.WIFSTOPPED(status):
                self._channel.send(Kind.SUSPENDED, os.WSTOPSIG(status))
            elif pid == child.pid:
                self._channel.send(Kind.EXITED, os.waitstatus_to_exitcode(status))

        return reap_children(report)
