"""The two processes that stand between the supervisor and its command.

    supervisor -> standby -> guardian -> command

The guardian starts each command and sends it every signal. It knows the deadline, so it stops the
command on time though the supervisor is stalled, suspended or dead; and it pauses the command while
the lease is unconfirmed. The standby kills the command if the guardian dies. Both adopt orphans and
have no other children, so their descendants are exactly the command's; the supervisor may have
inherited children from whatever ran it.
"""

import ctypes
import math
import mmap
import os
import signal
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from loopx_sqlite.client import Client
from loopx_sqlite.holding.deadline import TICK_SECONDS, Deadline, earliest
from loopx_sqlite.holding.lookout import Lookout
from loopx_sqlite.holding.tenure import Tenure
from loopx_sqlite.supervision import linux, processes
from loopx_sqlite.supervision.channel import Channel, Kind
from loopx_sqlite.supervision.child import Child, fork
from loopx_sqlite.supervision.processes import Processes
from loopx_sqlite.supervision.signals import ENDING_SIGNALS, FORWARDED_SIGNALS, SignalQueue
from loopx_sqlite.supervision.terminal import Terminal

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

    def kill_time(self, deadline: Deadline) -> Deadline:
        """The grace runs from now or from the deadline, whichever is earlier."""
        late_seconds = max(-deadline.seconds_left(), 0)
        return Deadline.after(self.grace_seconds - late_seconds)


def run_standby(goal: Client, job: Job, channel: Channel) -> None:
    """The whole life of the standby."""
    # Blocked and not ignored, so that the command can be given them back as they were.
    blocked = [*ENDING_SIGNALS, *FORWARDED_SIGNALS, signal.SIGTTOU]
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    channel.never_block()
    current_group = ctypes.c_int.from_buffer(mmap.mmap(-1, ctypes.sizeof(ctypes.c_int)))
    if job.follows_descendants:
        linux.adopt_orphans()
    pid = fork(lambda: _run_guardian(goal, job, channel, signal_mask, current_group))
    os.setsid()  # Only now: a command can use the terminal only if its parent shares its session.
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        os.kill(pid, signal.SIGCONT)
    if status != 0:
        channel.send(Kind.GUARDIAN_DIED)
        orphans = Processes(current_group.value, follows_descendants=job.follows_descendants)
        all_gone = orphans.wait_or_kill(lambda: True)
        channel.send(Kind.STOPPED, all_gone and (job.follows_descendants or job.leave_detached))


def _run_guardian(
    goal: Client, job: Job, channel: Channel, signal_mask: set[int], current_group: ctypes.c_int
) -> None:
    """`current_group` is in memory that the standby shares, and is 0 between commands."""
    supervisor_group = os.getpgrp()
    os.setpgid(0, 0)
    if job.follows_descendants:
        linux.adopt_orphans()
    signals = SignalQueue([signal.SIGCHLD])
    to_release: Tenure | None = None
    report = partial(channel.send, Kind.CANNOT_RUN)
    while (kind := channel.receive(None)[0]) is not Kind.CLOSED:
        if kind is Kind.DISMISS:
            return
        if kind is Kind.PREPARE:
            child = Child(job.command, signal_mask=signal_mask, on_failure=report)
            terminal = Terminal(child.pid, lender=supervisor_group, only_on_request=True)
            with closing(child), closing(terminal):
                current_group.value = child.pid
                channel.send(Kind.PREPARED, child.pid)
                guard = _Guard(goal, job, channel=channel, child=child, terminal=terminal)
                all_gone = guard.stop(guard.obey_until_stop(signals))
                current_group.value = 0
            to_release = guard.tenure if all_gone else None
            channel.send(Kind.STOPPED, all_gone)
    if to_release:  # The supervisor has died.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_RELEASE_SECONDS)
        with closing(goal):
            to_release.release()


class _Guard:
    """The guardian's work on one command."""

    def __init__(
        self, goal: Client, job: Job, *, channel: Channel, child: Child, terminal: Terminal
    ) -> None:
        self._goal, self._job = goal, job
        self._channel, self._child, self._terminal = channel, child, terminal
        self._processes = Processes(
            child.pid, follows_descendants=job.follows_descendants, on_status=self._report_status
        )
        self.tenure: Tenure | None = None
        self._lookout: Lookout | None = None  # Once the lease is held.
        self._deadline = Deadline.after(math.inf)
        self._environment: dict[str, str] | None = None  # From the order to start until the start.
        self._is_paused = False  # By us, while the lease is unconfirmed.
        self._is_suspended = False  # By Ctrl-Z or anybody else. The end of a pause leaves that.

    def obey_until_stop(self, signals: SignalQueue) -> Deadline:
        """Returns the time to kill at, once the command has to be stopped."""
        while True:
            wait_seconds = TICK_SECONDS if self._lookout else None
            order = self._channel.receive(wait_seconds, wake_on=signals.descriptor)
            signals.take()
            self._processes.reap()
            if self._lookout:
                self._pause_or_continue(self._lookout)
            match order:
                case (Kind.LEASE, lease):
                    self.tenure = Tenure(self._goal, ttl_seconds=None, **lease)
                case (Kind.DEADLINE, (deadline, confirmed_at)) if self.tenure:
                    # The next command is forked, and no connection may cross a fork.
                    self._lookout = self._lookout or Lookout(self.tenure, closes_goal=True)
                    self._lookout.note_confirmation(Deadline(*confirmed_at))
                    self._deadline = Deadline(*deadline)
                case (Kind.START, environment):
                    self._environment = environment
                case (Kind.SIGNAL, signal.SIGCONT):
                    self._resume()
                case (Kind.SIGNAL, signal.SIGTSTP) if self._is_paused:  # It would never see it.
                    self._is_suspended = True
                    self._channel.send(Kind.SUSPENDED, signal.SIGTSTP)
                case (Kind.SIGNAL, number):
                    self._processes.send_to_group(number)
                case (Kind.ASK_TO_END, number):
                    self._ask_to_end(number)
                case (Kind.STOP, instant):
                    return Deadline(*instant)
                case (Kind.CLOSED, _):
                    return self._job.kill_time(self._deadline)
            # A later deadline may be among the orders that are still to be read.
            if self._has_found_loss() or (order[0] is Kind.NOTHING and self._deadline.has_passed()):
                self._channel.send(Kind.STOPPING)
                return self._job.kill_time(self._deadline)
            if self._environment and not self._is_paused:
                self._child.start(self._environment)
                self._environment = None

    def stop(self, kill_at: Deadline) -> bool:
        """End the command's processes. True if they are known to be gone."""
        self._ask_to_end(signal.SIGTERM)
        all_gone = self._processes.wait_or_kill(lambda: self._is_time_to_kill(kill_at))
        self._processes.reap()
        if all_gone and not (self._job.follows_descendants or self._job.leave_detached):
            return not self._child.is_lifeline_held()
        return all_gone

    def _pause_or_continue(self, lookout: Lookout) -> None:
        lookout.look()
        was_paused = self._is_paused
        if was_paused and lookout.is_confirmed():  # The lease itself, and not just any answer.
            self._terminal.lend()  # First: a shell that finds itself in the background exits.
            self._processes.send_to_detached(signal.SIGCONT)
            if not self._is_suspended:
                self._processes.send_to_group(signal.SIGCONT)
            self._is_paused = False  # Only now, or our own stop could pass for a suspension.
        elif was_paused or lookout.could_miss_revocation():
            self._is_paused = True
            # Again each time: one may have been forking, or been continued.
            self._processes.send_to_all(signal.SIGSTOP)
            self._terminal.is_wanted |= self._terminal.is_lent()
            self._terminal.take_back()  # A paused command would not act on Ctrl-C or Ctrl-Z.
        if self._is_paused != was_paused:
            self._channel.send(Kind.PAUSED, self._is_paused)

    def _resume(self) -> None:
        self._is_suspended = False
        if not self._is_paused:
            self._processes.send_to_group(signal.SIGCONT)

    def _ask_to_end(self, number: int) -> None:
        self._processes.send_to_all(number)
        self._is_suspended = False
        if not self._is_paused:
            self._processes.send_to_all(signal.SIGCONT)  # A stopped process would never see it.

    def _has_found_loss(self) -> bool:
        loss = self._lookout.loss if self._lookout else None
        return bool(loss and (self._is_paused or not loss.may_wind_up))

    def _is_time_to_kill(self, kill_at: Deadline) -> bool:
        lookout = self._lookout
        if self._is_paused or lookout is None:  # With none, it never started.
            return True
        lookout.look()
        kill_at = earliest(kill_at, lookout.loss.kill_at if lookout.loss else None)
        return kill_at.has_passed() or lookout.could_miss_revocation()

    def _report_status(self, pid: int, status: int) -> None:
        if pid != self._child.pid:
            return
        if os.WIFCONTINUED(status):
            self._is_suspended = False
        elif not os.WIFSTOPPED(status):
            self._channel.send(Kind.EXITED, os.waitstatus_to_exitcode(status))
        elif not (self._is_paused and os.WSTOPSIG(status) == signal.SIGSTOP):
            self._is_suspended = True
            self._channel.send(Kind.SUSPENDED, os.WSTOPSIG(status))
