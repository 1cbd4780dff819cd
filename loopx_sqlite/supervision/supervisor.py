"""Runs one command under a `Hold`. It takes over the process's signals, and never reads a store."""

import math
import os
import select
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from loopx_sqlite.contract.errors import Error
from loopx_sqlite.holding.deadline import TICK_SECONDS, Deadline
from loopx_sqlite.holding.hold import NOT_RENEWED, Hold
from loopx_sqlite.holding.tenure import COMPLETED, GIVEN_UP
from loopx_sqlite.supervision import process_group
from loopx_sqlite.supervision.child import Child
from loopx_sqlite.supervision.guardian import ENDING_SIGNALS, Guardian, kill_time
from loopx_sqlite.supervision.terminal import Terminal

_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_LAST_ACT_SECONDS = 1.0
_IDLE_SECONDS = 1.0


class Outcome(NamedTuple):
    returncode: int
    """Negative if a signal ended the command, or came before it could start."""
    from_keyboard: bool = False
    """Ctrl-C ended the command while it had the terminal, so our own group has not heard of it."""


def supervise(
    hold: Hold,
    command: Sequence[str],
    environment: Mapping[str, str],
    grace_seconds: float,
    warn: Callable[[str], object],
) -> Outcome:
    """Raises an `Error` if the lease was not obtained or was lost. Call it with no other thread.

    The hold's margin must be longer than `grace_seconds`.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def release_for_the_dead(was_obtained: bool) -> None:
        # A key that was given to us may name a lease that we never took up.
        if was_obtained or hold.tenure.key_is_new:
            with closing(hold.tenure.goal):
                hold.tenure.release()

    with ExitStack() as stack:
        child = stack.enter_context(closing(Child(command)))
        guardian = Guardian(child.pid, grace_seconds, release_for_the_dead)
        stack.callback(guardian.dismiss)
        terminal = stack.enter_context(closing(Terminal(child.pid)))
        return _Supervisor(hold, child, guardian, terminal, grace_seconds, warn).run(environment)


class _Inbox:
    """Signals as a queue, which other threads can wake. One that was ignored stays ignored."""

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in (*ENDING_SIGNALS, *_PASSED_ON, signal.SIGTSTP, signal.SIGCHLD):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGCONT, lambda *_: None)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._writer, b"\0")

    def take(self, wait_seconds: float) -> bytes:
        ready = select.select([self._reader], [], [], wait_seconds)[0]
        return os.read(self._reader, 4096) if ready else b""


class _Supervisor:
    def __init__(
        self,
        hold: Hold,
        child: Child,
        guardian: Guardian,
        terminal: Terminal,
        grace_seconds: float,
        warn: Callable[[str], object],
    ) -> None:
        self._hold = hold
        self._child = child
        self._guardian = guardian
        self._terminal = terminal
        self._grace_seconds = grace_seconds
        self._warn = warn
        self._inbox = _Inbox()
        self._kill_at: Deadline | None = None
        self._last_act_ends: Deadline | None = None
        self._asked_to_suspend = False
        self._warned_of: str | None = None

    def run(self, environment: Mapping[str, str]) -> Outcome:
        hold, child = self._hold, self._child
        stopped_for, started = None, False
        try:
            hold.start(self._inbox.wake)
            if interruption := self._await_lease():
                return Outcome(-interruption)
            self._guardian.guard_until(hold.deadline)
            if not (stopped_for := self._reason_to_stop()):
                self._terminal.lend()
                started = True
                child.start({**environment, "LOOPX_LEASE_EPOCH": str(hold.epoch)})
                stopped_for = self._await_command()
            from_keyboard = self._terminal.is_lent() and not self._kill_at
        finally:
            loss = self._finish(started)
        if stopped_for:
            raise stopped_for
        if loss and loss.code not in GIVEN_UP:
            raise loss
        assert child.returncode is not None
        return Outcome(child.returncode, from_keyboard and child.returncode == -signal.SIGINT)

    def _await_lease(self) -> int | None:
        """Returns the signal that ended the wait, if one did."""
        while True:
            obtained = self._hold.is_obtained()
            for number in self._inbox.take(0 if obtained else _IDLE_SECONDS):
                if number in ENDING_SIGNALS:
                    return number
                if number == signal.SIGTSTP:
                    self._suspend(os.getpid())
            if obtained:
                return None

    def _await_command(self) -> Error | None:
        """Until the leader ends. Returns the reason if it has to be, or was, stopped."""
        child, guarded_until = self._child, None
        while True:
            if stop_signal := child.poll():
                self._on_command_stopped(stop_signal)
            if child.returncode is not None:
                return self._overdue() if self._guardian.has_fired() else None
            if reason := self._reason_to_stop():
                return reason
            if self._kill_at and self._kill_at.has_passed():
                return None
            if (deadline := self._hold.deadline) != guarded_until:
                self._guardian.guard_until(guarded_until := deadline)
            self._report_trouble()
            hurried = self._kill_at or self._last_act_ends
            for number in self._inbox.take(TICK_SECONDS if hurried else _IDLE_SECONDS):
                self._on_signal(number)

    def _reason_to_stop(self) -> Error | None:
        hold, loss = self._hold, self._hold.loss
        if self._guardian.has_fired() or hold.deadline.has_passed():
            return self._overdue()
        if not self._guardian.is_alive():
            return hold.tenure.describe_loss(
                "guardian_lost", "the process that guards the command died"
            )
        if loss is None or loss.code not in GIVEN_UP:
            return loss
        # The command may have done that itself, and be on its way out.
        if self._last_act_ends is None:
            nobody_follows = loss.code == COMPLETED and not hold.lease.write_scopes
            seconds = math.inf if nobody_follows else _LAST_ACT_SECONDS
            self._last_act_ends = Deadline.after(seconds)
        return loss if self._last_act_ends.has_passed() else None

    def _overdue(self) -> Error:
        return self._hold.loss or self._hold.tenure.describe_loss(
            NOT_RENEWED, "it was renewed too late"
        )

    def _finish(self, started: bool) -> Error | None:
        """End the whole group, and only then release. Returns the loss, if there was one."""
        hold, group = self._hold, self._child.pid
        kill_at = self._kill_at or Deadline.after(self._grace_seconds if started else 0)
        latest = kill_time(hold.deadline, self._grace_seconds)
        kill_at = min(kill_at, latest, key=Deadline.seconds_left)
        self._guardian.stop()
        ended = process_group.see_out(group, kill_at, self._child.poll)
        self._child.poll()
        self._terminal.take_back()
        loss = hold.close(release=ended)
        if not ended:
            return Error(
                "command_not_stopped",
                f"process group {group} outlived SIGKILL, so the lease on {hold.todo_id} was not "
                "released. End that group before the lease expires.",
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
        group = self._child.pid
        if number in ENDING_SIGNALS:
            process_group.ask_to_end(group, number)
            self._kill_at = self._kill_at or Deadline.after(self._grace_seconds)
        elif number == signal.SIGCONT:
            self._resume()
        elif number in (*_PASSED_ON, signal.SIGTSTP):
            self._asked_to_suspend |= number == signal.SIGTSTP
            process_group.send(group, number)

    def _on_command_stopped(self, number: int) -> None:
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
            process_group.send(self._child.pid, signal.SIGCONT)
