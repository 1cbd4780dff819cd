"""Runs commands, each under a `Hold`. While a command runs, this thread never reads a store."""

import math
import os
import signal
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

from loopx_sqlite.client import Client
from loopx_sqlite.contract.errors import Error
from loopx_sqlite.holding.deadline import TICK_SECONDS, Deadline, earliest
from loopx_sqlite.holding.hold import Hold
from loopx_sqlite.holding.keeper import NOT_RENEWED
from loopx_sqlite.holding.tenure import COMPLETED, GIVEN_UP
from loopx_sqlite.supervision.channel import Kind
from loopx_sqlite.supervision.command import GUARDIAN_LOST, GuardedCommand, Guardian
from loopx_sqlite.supervision.guardian import Job
from loopx_sqlite.supervision.signals import ENDING_SIGNALS, FORWARDED_SIGNALS, SignalQueue
from loopx_sqlite.supervision.terminal import Terminal

_WIND_UP_SECONDS = 1.0
_IDLE_SECONDS = 1.0


class Outcome(NamedTuple):
    returncode: int
    """Negative if a signal ended the command, or came before it could start."""
    from_keyboard: bool = False
    """Ctrl-C ended the command while it had the terminal, so our own group has not heard of it."""


class Supervisor:
    """Takes over the process's signals, for good. Make it before any thread starts."""

    def __init__(self, goal: Client, job: Job, *, warn: Callable[[str], object]) -> None:
        self.job, self.warn = job, warn
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.guardian = Guardian(goal, job)
        # A signal that was ignored, as under `nohup`, stays ignored.
        wanted = (*ENDING_SIGNALS, *FORWARDED_SIGNALS)
        heeded = [number for number in wanted if signal.getsignal(number) is not signal.SIG_IGN]
        self.signals = SignalQueue([*heeded, signal.SIGCONT])
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)

    def run(self, hold: Hold, environment: Mapping[str, str]) -> Outcome:
        """Run the job once. Raises an `Error` if the lease was not obtained or was lost.

        The hold's margin must be longer than the job's grace.
        """
        command = GuardedCommand(self.guardian)
        with closing(Terminal(command.group)) as terminal:
            return _Run(self, hold=hold, command=command, terminal=terminal).run(environment)

    def close(self) -> None:
        self.guardian.close()


class _Run:
    """One command under one lease."""

    def __init__(
        self, supervisor: Supervisor, *, hold: Hold, command: GuardedCommand, terminal: Terminal
    ) -> None:
        self._job, self._signals, self._warn = supervisor.job, supervisor.signals, supervisor.warn
        self._hold = hold
        self._command = command
        self._terminal = terminal
        self._started = False
        self._kill_at: Deadline | None = None
        self._wind_up_ends: Deadline | None = None
        self._asked_to_suspend = False
        self._warned_of: str | None = None

    def run(self, environment: Mapping[str, str]) -> Outcome:
        hold, command = self._hold, self._command
        try:
            if interruption := self._wait_for_lease():
                return Outcome(-interruption)
            command.tell(Kind.DEADLINE, hold.deadline)
            if not (stopped_for := self._reason_to_stop()):
                self._terminal.lend()
                self._started = True
                command.tell(Kind.START, {**environment, "LOOPX_LEASE_EPOCH": str(hold.epoch)})
                stopped_for = self._wait_for_exit()
            from_keyboard = self._terminal.is_lent() and not self._kill_at
        finally:
            loss = self._stop_and_release()
        if stopped_for:
            raise loss or stopped_for  # The guardian may have seen it before the hold did.
        if loss and loss.code not in GIVEN_UP:
            raise loss
        if command.returncode is None:
            raise self._guardian_lost()
        return Outcome(command.returncode, from_keyboard and command.returncode == -signal.SIGINT)

    def _wait_for_lease(self) -> int | None:
        """Returns the signal that ended the wait, if one did."""
        # A key that was given to us may name a lease that we never take up.
        if self._hold.tenure.key_is_new:
            self._tell_guardian_of_lease()
        self._hold.start(self._signals.wake)
        while True:
            if obtained := self._hold.is_obtained():
                self._tell_guardian_of_lease()
            for number in self._wait_for_news(0 if obtained else _IDLE_SECONDS):
                if number in ENDING_SIGNALS:
                    return number
                if number == signal.SIGTSTP:
                    self._suspend(os.getpid())
            if obtained:
                return None
            if self._command.guardian_died:
                raise self._guardian_lost()

    def _wait_for_exit(self) -> Error | None:
        """Until the command's first process ends. Returns the reason if it has to be stopped."""
        command = self._command
        while command.returncode is None:
            if reason := self._reason_to_stop():
                return reason
            if self._kill_at and self._kill_at.has_passed():
                return None
            command.tell(Kind.DEADLINE, self._hold.deadline)
            self._report_trouble()
            hurried = self._kill_at or self._wind_up_ends
            for number in self._wait_for_news(TICK_SECONDS if hurried else _IDLE_SECONDS):
                self._on_signal(number)
            if number_that_suspended := command.suspended_by:
                command.suspended_by = None
                self._on_command_suspended(number_that_suspended)
        return self._overdue() if command.stopped_by_guardian else None

    def _wait_for_news(self, seconds: float) -> bytes:
        """From the guardian, the hold or a signal. Returns the signals."""
        self._command.listen(seconds, wake_on=self._signals.descriptor)
        return self._signals.take()

    def _tell_guardian_of_lease(self) -> None:
        tenure = self._hold.tenure
        lease = {"todo_id": tenure.todo_id, "owner": tenure.owner, "key": tenure.key}
        self._command.tell(Kind.LEASE, lease)

    def _reason_to_stop(self) -> Error | None:
        hold, loss = self._hold, self._hold.loss
        if self._command.stopped_by_guardian or hold.deadline.has_passed():
            return self._overdue()
        if self._command.guardian_died:
            return self._guardian_lost()
        if loss is None or loss.code not in GIVEN_UP:
            return loss
        # The command may have done that itself, and be on its way out.
        if self._wind_up_ends is None:
            nobody_follows = loss.code == COMPLETED and not hold.lease.write_scopes
            self._wind_up_ends = Deadline.after(math.inf if nobody_follows else _WIND_UP_SECONDS)
        return loss if self._wind_up_ends.has_passed() else None

    def _overdue(self) -> Error:
        hold = self._hold
        return hold.loss or hold.tenure.describe_loss(NOT_RENEWED, "it was renewed too late")

    def _guardian_lost(self) -> Error:
        reason = "the process that guards the command died"
        return self._hold.tenure.describe_loss(GUARDIAN_LOST, reason)

    def _stop_and_release(self) -> Error | None:
        """End the command's processes, and only then release. Returns the loss, if any."""
        hold, loss = self._hold, self._hold.loss
        kill_at = self._kill_at or Deadline.after(self._job.grace_seconds if self._started else 0)
        kill_at = earliest(
            kill_at, self._job.kill_time(hold.deadline), loss.kill_at if loss else None
        )
        all_gone = self._command.stop(kill_at) or not self._started
        self._terminal.take_back()
        loss = hold.close(release=all_gone)
        if not all_gone:
            raise Error(
                "command_not_stopped",
                f"a process that the command (group {self._command.group}) started may still be "
                f"running, so the lease on {hold.todo_id} was not released. End that process "
                "before the lease expires.",
            )
        if hold.tenure.may_be_granted and not hold.released and not loss:
            why = hold.trouble or "the store is busy or out of reach."
            self._warn(f"the lease on {hold.todo_id} is left to expire, unreleased: {why}")
        return loss

    def _report_trouble(self) -> None:
        trouble = self._hold.trouble
        if trouble and trouble.code != self._warned_of:
            self._warn(f"still holding {self._hold.todo_id}, and trying again: {trouble}")
        self._warned_of = trouble.code if trouble else None

    def _on_signal(self, number: int) -> None:
        if number in ENDING_SIGNALS:
            self._command.tell(Kind.ASK_TO_END, number)
            self._kill_at = self._kill_at or Deadline.after(self._job.grace_seconds)
        elif number == signal.SIGCONT:
            self._resume()
        elif number in FORWARDED_SIGNALS:
            self._asked_to_suspend |= number == signal.SIGTSTP
            self._command.tell(Kind.SIGNAL, number)

    def _on_command_suspended(self, number: int) -> None:
        terminal = self._terminal
        if number in (signal.SIGTTIN, signal.SIGTTOU) and terminal.exists():
            terminal.is_wanted = True
            terminal.lend()
            if terminal.is_lent():
                self._resume()
            else:
                self._suspend(0, signal.SIGTTIN)
        elif terminal.is_lent() or self._asked_to_suspend:
            # The shell waits for our whole group, which Ctrl-Z missed if the terminal was lent.
            target = 0 if terminal.is_lent() else os.getpid()
            self._asked_to_suspend = False
            terminal.take_back()
            self._suspend(target)
            self._resume()

    def _suspend(self, target: int, number: int = signal.SIGTSTP) -> None:
        """Returns once we are continued, or at once if there is no shell to do that."""
        with self._hold.between_requests():
            handler = signal.signal(number, signal.SIG_DFL)
            os.kill(target, number)
            signal.signal(number, handler)

    def _resume(self) -> None:
        if not self._reason_to_stop():
            self._terminal.lend()
            self._command.tell(Kind.SIGNAL, signal.SIGCONT)
