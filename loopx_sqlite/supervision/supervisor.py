"""Runs commands, each under a `Hold`. While a command runs, this thread never reads a store."""

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from loopx_sqlite.client import Client
from loopx_sqlite.contract.errors import Error
from loopx_sqlite.holding.deadline import TICK_SECONDS, Deadline, earliest
from loopx_sqlite.holding.hold import Hold
from loopx_sqlite.holding.keeper import NOT_RENEWED
from loopx_sqlite.holding.lookout import TRUST_SECONDS
from loopx_sqlite.holding.retrying import retry
from loopx_sqlite.holding.tenure import GIVEN_BACK, GIVEN_UP, LeaseLost
from loopx_sqlite.supervision.channel import Kind
from loopx_sqlite.supervision.command import GuardedCommand, Guardian, guardian_lost
from loopx_sqlite.supervision.environment import lease_environment
from loopx_sqlite.supervision.guardian import Job
from loopx_sqlite.supervision.outcome import Outcome
from loopx_sqlite.supervision.signals import ENDING_SIGNALS, FORWARDED_SIGNALS, SignalQueue
from loopx_sqlite.supervision.terminal import Terminal

_WIND_UP_SECONDS = 1.0
_IDLE_SECONDS = 1.0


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

    def run(self, hold: Hold) -> Outcome:
        """Run the job once. Raises an `Error` if the lease was not obtained or was lost.

        The hold's margin must be longer than the job's grace.
        """
        command = GuardedCommand(self.guardian)
        # A command that has the terminal alone hears of Ctrl-C, and may then exit with any status.
        terminal = Terminal(command.group, lender=os.getpgrp(), only_on_request=self.job.completes)
        with closing(terminal):
            return _Run(self, hold=hold, command=command, terminal=terminal).run()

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
        self._timeout_at = math.inf
        self._timed_out = False
        self._paused_at: float | None = None
        self._kill_at: Deadline | None = None
        self._wind_up_ends: Deadline | None = None
        self._asked_to_suspend = False
        self._warned_of: str | None = None

    def run(self) -> Outcome:
        try:
            outcome = self._work()
        except BaseException as error:
            loss = self._release(self._stop())
            if loss and isinstance(error, LeaseLost):
                raise loss from None  # The guardian may have seen it before the hold did.
            raise
        all_gone = self._stop()
        try:
            if all_gone and self._job.completes and outcome.is_verdict:
                self._record(outcome)
        finally:
            loss = self._release(all_gone)
        if loss and loss.code not in GIVEN_UP:
            raise loss
        if loss and loss.code in GIVEN_BACK and self._job.completes:
            self._warn(
                f"{self._hold.todo_id} was neither completed nor failed, because its lease had "
                f"ended: {GIVEN_UP[loss.code]}."
            )
        return outcome

    def _work(self) -> Outcome:
        """Until the command's first process ends. Raises the reason if it has to be stopped."""
        hold, command = self._hold, self._command
        if interruption := self._wait_for_lease():
            return Outcome(-interruption, ran=False, interrupted_by=interruption)
        environment = lease_environment(hold)
        self._tell_guardian_of_deadline()
        if reason := self._reason_to_stop():
            raise reason
        if command.returncode is not None:  # Killed while it waited to start.
            return Outcome(command.returncode, ran=False)
        self._terminal.lend()
        self._started = True
        command.tell(Kind.START, environment)
        returncode = self._wait_for_exit()
        had_terminal = self._terminal.is_lent() and not self._kill_at
        from_keyboard = had_terminal and returncode in (-signal.SIGINT, 128 + signal.SIGINT)
        return Outcome(
            returncode,
            ran=not command.could_not_run,
            timeout_seconds=self._job.timeout_seconds if self._timed_out else None,
            interrupted_by=signal.SIGINT if from_keyboard else self._signals.first_ending,
            from_keyboard=from_keyboard,
        )

    def _wait_for_lease(self) -> int | None:
        """Returns the signal that ended the wait, if one did."""
        # A key that was given to us may name a lease that we never take up.
        if self._hold.tenure.key_is_new:
            self._tell_guardian_of_lease()
        self._hold.start(self._signals.wake)
        while True:
            if obtained := self._hold.is_obtained():
                self._tell_guardian_of_lease()
            else:
                self._report_trouble(self._hold.trouble)
            for number in self._wait_for_news(0 if obtained else _IDLE_SECONDS):
                if number in ENDING_SIGNALS:
                    return number
                if number == signal.SIGTSTP:
                    self._suspend(os.getpid())
            if obtained:
                return None
            if self._command.guardian_died:
                raise guardian_lost()

    def _wait_for_exit(self) -> int:
        command = self._command
        self._timeout_at = time.monotonic() + (self._job.timeout_seconds or math.inf)
        while command.returncode is None:
            if reason := self._reason_to_stop():
                raise reason
            if self._kill_at and self._kill_at.has_passed():
                self._stop()  # Its true status: it may have ended with the news still on its way.
                return -signal.SIGKILL if command.returncode is None else command.returncode
            self._follow_pause()
            timeout_at = math.inf if command.is_paused else self._timeout_at
            if not self._kill_at and time.monotonic() >= timeout_at:
                self._timed_out = True
                self._ask_to_end(signal.SIGTERM)
            self._tell_guardian_of_deadline()
            self._report_trouble(self._hold.trouble)
            hurried = self._kill_at or self._wind_up_ends or timeout_at < time.monotonic() + 1
            for number in self._wait_for_news(TICK_SECONDS if hurried else _IDLE_SECONDS):
                self._on_signal(number)
            if number_that_suspended := command.suspended_by:
                command.suspended_by = None
                self._on_command_suspended(number_that_suspended)
        if command.stopped_by_guardian:
            raise self._overdue()
        return command.returncode

    def _wait_for_news(self, seconds: float) -> bytes:
        """From the guardian, the hold or a signal. Returns the signals."""
        self._command.listen(seconds, wake_on=self._signals.descriptor)
        return self._signals.take()

    def _tell_guardian_of_lease(self) -> None:
        tenure = self._hold.tenure
        lease = {"todo_id": tenure.known_todo_id, "owner": tenure.owner, "key": tenure.key}
        self._command.tell(Kind.LEASE, lease)

    def _tell_guardian_of_deadline(self) -> None:
        self._command.tell(Kind.DEADLINE, (self._hold.deadline, self._hold.tenure.confirmed_at))

    def _follow_pause(self) -> None:
        todo_id = self._hold.todo_id
        if self._command.is_paused and self._paused_at is None:
            self._paused_at = time.monotonic()
            self._warn(
                f"the command is paused: the lease on {todo_id} could not be read for "
                f"{TRUST_SECONDS:g} s, so it may have been revoked."
            )
        elif not self._command.is_paused and self._paused_at is not None:
            self._timeout_at += time.monotonic() - self._paused_at
            self._paused_at = None
            self._warn(f"the command goes on: the lease on {todo_id} is still held.")

    def _reason_to_stop(self) -> Error | None:
        hold, loss = self._hold, self._hold.loss
        if self._command.stopped_by_guardian or hold.deadline.has_passed():
            return self._overdue()
        if self._command.guardian_died:
            return guardian_lost()
        if loss is None or loss.code not in GIVEN_UP:
            return loss
        # The command may have done that itself, and be on its way out.
        if self._wind_up_ends is None:
            self._wind_up_ends = Deadline.after(math.inf if loss.may_wind_up else _WIND_UP_SECONDS)
        return loss if self._wind_up_ends.has_passed() else None

    def _overdue(self) -> Error:
        hold = self._hold
        return hold.loss or hold.tenure.describe_loss(NOT_RENEWED, "it was renewed too late")

    def _stop(self) -> bool:
        """End the command's processes. True if they are known to be gone."""
        hold, loss = self._hold, self._hold.loss
        kill_at = self._kill_at or Deadline.after(self._job.grace_seconds if self._started else 0)
        latest = self._job.kill_time(hold.deadline)
        all_gone = self._command.stop(earliest(kill_at, latest, loss.kill_at if loss else None))
        self._terminal.take_back()
        return all_gone or not self._started

    def _record(self, outcome: Outcome) -> None:
        """Tries for as long as the lease lasts: to give up sooner would throw the work away."""
        reason = outcome.failure
        request = partial(self._hold.fail, reason) if reason else self._hold.complete

        def goes_on(trouble: Error) -> bool:
            self._report_trouble(trouble)
            return not self._signals.interruption()

        with suppress(LeaseLost):  # As when the command completed the Todo. Closing reports it.
            retry(request, seconds=math.inf, goes_on=goes_on)

    def _release(self, all_gone: bool) -> LeaseLost | None:
        """Returns the loss, if there was one."""
        hold = self._hold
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
            todo = hold.tenure.known_todo_id or "the next Todo"
            self._warn(f"the lease on {todo} is left to expire, unreleased: {why}")
        return loss

    def _report_trouble(self, trouble: Error | None) -> None:
        if trouble and trouble.code != self._warned_of:
            aim = f"keep the lease on {self._hold.todo_id}" if self._started else "take a Todo"
            self._warn(f"trying again to {aim}: {trouble}")
        self._warned_of = trouble.code if trouble else None

    def _ask_to_end(self, number: int) -> None:
        self._command.tell(Kind.ASK_TO_END, number)
        self._kill_at = self._kill_at or Deadline.after(self._job.grace_seconds)

    def _on_signal(self, number: int) -> None:
        if number in ENDING_SIGNALS:
            self._ask_to_end(number)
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
