"""`task-lease run`. Standard output is the command's, so everything of ours goes to stderr."""

import json
import os
import select
import signal
import sys
from contextlib import closing, suppress
from functools import partial
from io import StringIO
from threading import Thread
from typing import Any, NoReturn

import click

from loopx_sqlite.cli.base import (
    Command,
    failure,
    failure_text,
    format_option,
    goal_id_option,
    printable,
    settings,
    with_global_options,
)
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.contract.errors import Error, InvalidInput
from loopx_sqlite.holding import deadline
from loopx_sqlite.holding.hold import Hold
from loopx_sqlite.holding.tenure import checked_ttl
from loopx_sqlite.leases import names
from loopx_sqlite.leases.request import DEFAULT_TTL_SECONDS
from loopx_sqlite.supervision.drain import NotDrained, drain_todos
from loopx_sqlite.supervision.guardian import Job
from loopx_sqlite.supervision.outcome import TIMEOUT_STATUS, Outcome
from loopx_sqlite.supervision.supervisor import Supervisor

_USAGE_STATUS = 2
_CLOSE_SECONDS = 1.0
# Shells and service managers treat a death by one of these differently from any exit status.
_REPEATED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _RunCommand(Command):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        finally:  # Both are flushed on the way out, and one that was closed must not fail that.
            sys.stdout, sys.stderr = sys.stdout or StringIO(), sys.stderr or StringIO()

    def refuse(self, error: Error) -> None:
        if settings().output_format == "json":
            _say(json.dumps(failure(error), separators=(",", ":")))
        else:
            _say(f"loopx-sqlite: {failure_text(error)}")
        if isinstance(error, NotDrained):
            raise click.exceptions.Exit(1)
        usage = isinstance(error, InvalidInput)
        raise click.exceptions.Exit(_USAGE_STATUS if usage else os.EX_TEMPFAIL)


@click.command("run", cls=_RunCommand, context_settings={"allow_interspersed_args": False})
@goal_id_option
@click.option("--todo-id", help="The Todo.")
@click.option("--next", "take_next", is_flag=True, help="Take the most urgent Todo that is ready.")
@click.option(
    "--drain",
    is_flag=True,
    help="With --next and --complete: run once for each Todo, until none is left.",
)
@click.option(
    "--complete",
    is_flag=True,
    help="Complete the Todo if the command exits 0, and otherwise record a failure.",
)
@click.option(
    "--timeout",
    "timeout_seconds",
    type=float,
    metavar="SECONDS",
    help="Stop a command that runs for longer than this.",
)
@click.option("--owner", required=True, help="The agent that does the work.")
@click.option("--idempotency-key", help="Names this one execution.  [default: a new key]")
@click.option("--adopt", metavar="KEY", help="Take over the owner's live lease that has this key.")
@click.option(
    "--ttl-seconds",
    type=int,
    default=DEFAULT_TTL_SECONDS,
    show_default=True,
    help="How long each renewal lasts: 3 to 86400.",
)
@click.option(
    "--wait",
    "wait_seconds",
    type=float,
    default=0.0,
    metavar="SECONDS",
    help="Wait this long for the Todo or its scopes, or for a next Todo; inf for ever.",
)
@click.option(
    "--write-scope",
    "write_scopes",
    multiple=True,
    help="A relative path or glob to reserve. Repeatable.  [default: the Todo's own]",
)
@click.option(
    "--write-worktree", metavar="PATH", help="Reserve the scopes only in this linked Git worktree."
)
@click.option(
    "--grace-seconds",
    type=float,
    help="The time between TERM and KILL.  [default: 5, or a sixth of a shorter TTL]",
)
@click.option(
    "--leave-detached",
    is_flag=True,
    help="Stop only the command's process group, so that a daemon that it starts lives on.",
)
@format_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run_command(
    goal_id: str,
    *,
    todo_id: str | None,
    drain: bool,
    complete: bool,
    timeout_seconds: float | None,
    adopt: str | None,
    write_scopes: tuple[str, ...],
    ttl_seconds: int,
    grace_seconds: float | None,
    leave_detached: bool,
    command: tuple[str, ...],
    **options: Any,
) -> None:
    """Run a command while holding a Todo's lease.

    The lease is renewed while the command runs and released when it ends. If it cannot be kept,
    the command and its descendants are stopped before it expires. While the store is out of reach
    they are paused. Exits as the command does; with 124 after --timeout; or with 75 if the lease
    was not obtained or was lost. With --drain, exits 0 if no Todo is left, and 1 if some are
    blocked or waiting.

    The command gets LOOPX_GOAL_ID, LOOPX_TODO_ID, LOOPX_TODO_TEXT, LOOPX_LEASE_OWNER,
    LOOPX_LEASE_KEY, LOOPX_LEASE_EPOCH (its fencing token), LOOPX_REGISTRY and
    LOOPX_SQLITE_RUNTIME_ROOT.

    \b
    Examples:
      loopx-sqlite task-lease run --goal-id example-goal --owner agent-a \\
        --todo-id todo_work --wait 60 -- make test
      loopx-sqlite task-lease run --goal-id example-goal --owner agent-a \\
        --next --drain --complete --timeout 1800 -- ./work
    """
    _check_combination(click.get_current_context().params)
    del options["take_next"]  # It is the same as having no --todo-id.
    grace_seconds, margin_seconds = _stop_times(checked_ttl(ttl_seconds), grace_seconds)
    job = Job(
        command,
        grace_seconds=grace_seconds,
        leave_detached=leave_detached,
        timeout_seconds=timeout_seconds,
        completes=complete,
    )
    goal = open_goal(goal_id)
    options |= {"ttl_seconds": ttl_seconds, "margin_seconds": margin_seconds}
    options["ride_out_outages"] = True  # The guardian pauses the command.

    def new_hold() -> Hold:
        if todo_id is None:
            return goal.hold_next(drain=drain, **options)
        return goal.hold(todo_id, adopt=adopt, write_scopes=write_scopes, **options)

    hold = new_hold()  # Bad input is refused before any process is made.
    try:
        if complete and not goal.authority.is_promoted():  # Found now, not after the work.
            raise goal.authority.not_promoted()
        with closing(Supervisor(goal, job, warn=_warn)) as supervisor:
            if drain:
                left = partial(goal.backlog, hold.owner, write_worktree=options["write_worktree"])
                outcome = drain_todos(supervisor, hold_next=new_hold, backlog=left)
            else:
                outcome = supervisor.run(hold)
    finally:
        # Closing waits for a stalled request, and the exit must not.
        closer = Thread(target=goal.close, daemon=True)
        closer.start()
        closer.join(_CLOSE_SECONDS)
    _exit_as(outcome, job)


def _check_combination(given: dict[str, Any]) -> None:
    take_next, drain, timeout = given["take_next"], given["drain"], given["timeout_seconds"]
    rules = {
        "give either --todo-id or --next": take_next == (given["todo_id"] is not None),
        "--drain needs --next and --complete": drain and not (take_next and given["complete"]),
        "--drain makes a key for each Todo, so leave --idempotency-key out": (
            drain and given["idempotency_key"] is not None
        ),
        "--adopt needs --todo-id": take_next and given["adopt"] is not None,
        "--next reserves the Todo's own scopes, so leave --write-scope out": (
            take_next and given["write_scopes"]
        ),
    }
    for rule, is_broken in rules.items():
        if is_broken:
            raise InvalidInput("invalid_options", f"{rule}. Nothing was written.")
    if timeout is not None and not timeout > 0:
        raise names.invalid("invalid_timeout", "timeout", timeout, "more than 0 seconds")


def _exit_as(outcome: Outcome, job: Job) -> NoReturn:
    status = outcome.returncode
    if job.completes and outcome.interrupted_by:  # A 0 would say that the Todo is done.
        status = -outcome.interrupted_by
    elif outcome.timeout_seconds is not None:
        _warn(f"{outcome.failure}.")
        status = TIMEOUT_STATUS
    if -status in _REPEATED_SIGNALS:
        signal.signal(-status, signal.SIG_DFL)
        os.kill(0 if outcome.from_keyboard else os.getpid(), -status)
    raise click.exceptions.Exit(status if status >= 0 else 128 - status)


def _stop_times(ttl_seconds: int, grace_seconds: float | None) -> tuple[float, float]:
    """The grace, and how long before the expiry it begins."""
    spare, longest = deadline.stop_step_seconds(ttl_seconds), deadline.longest_margin(ttl_seconds)
    if grace_seconds is None:
        grace_seconds = spare
    else:
        deadline.checked_seconds("grace", grace_seconds, longest - spare)
    return grace_seconds, min(grace_seconds + spare, longest)


def _warn(text: str) -> None:
    text = with_global_options(text)
    # A warning is not worth stalling the supervisor for, behind a full pipe.
    if sys.stderr and select.select([], [sys.stderr], [], 0)[1]:
        if settings().output_format == "json":
            _say(json.dumps({"warning": text}, separators=(",", ":")))
        else:
            _say("loopx-sqlite: " + "\n".join(map(printable, text.split("\n"))))


def _say(text: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            sys.stderr.buffer.write(text.encode("utf-8", "backslashreplace") + b"\n")
            sys.stderr.buffer.flush()
