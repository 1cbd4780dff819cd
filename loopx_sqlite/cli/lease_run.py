"""`task-lease run`. Standard output is the command's, so everything of ours goes to stderr."""

import json
import os
import select
import signal
import sys
from contextlib import closing, suppress
from io import StringIO
from threading import Thread
from typing import Any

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
from loopx_sqlite.goals.registry import RUNTIME_ROOT_VARIABLE
from loopx_sqlite.holding import deadline
from loopx_sqlite.holding.tenure import checked_ttl
from loopx_sqlite.leases.request import DEFAULT_TTL_SECONDS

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
        usage = isinstance(error, InvalidInput)
        raise click.exceptions.Exit(_USAGE_STATUS if usage else os.EX_TEMPFAIL)


@click.command("run", cls=_RunCommand, context_settings={"allow_interspersed_args": False})
@goal_id_option
@click.option("--todo-id", required=True, help="The Todo.")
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
    help="Wait this long for a Todo or scope that is held; inf for ever.",
)
@click.option(
    "--write-scope",
    "write_scopes",
    multiple=True,
    help="A relative path or glob to reserve. Repeatable.",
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
    todo_id: str,
    ttl_seconds: int,
    grace_seconds: float | None,
    leave_detached: bool,
    command: tuple[str, ...],
    **options: Any,
) -> None:
    """Run a command while holding a Todo's lease.

    The lease is renewed while the command runs and released when it ends. If it cannot be kept,
    the command and its descendants are stopped before it expires. Exits as the command does, or
    with 75 if the lease was not obtained or was lost.

    The command gets LOOPX_GOAL_ID, LOOPX_TODO_ID, LOOPX_LEASE_OWNER, LOOPX_LEASE_KEY,
    LOOPX_LEASE_EPOCH (its fencing token), LOOPX_REGISTRY and LOOPX_SQLITE_RUNTIME_ROOT.

    \b
    Example:
      loopx-sqlite task-lease run --goal-id example-goal --todo-id todo_work \\
        --owner agent-a --wait 60 -- make test
    """
    from loopx_sqlite.supervision.guardian import Job
    from loopx_sqlite.supervision.supervisor import Supervisor

    grace_seconds, margin_seconds = _stop_times(checked_ttl(ttl_seconds), grace_seconds)
    goal = open_goal(goal_id)
    hold = goal.hold(todo_id, ttl_seconds=ttl_seconds, margin_seconds=margin_seconds, **options)
    registry = goal.registry()
    environment = {
        "LOOPX_REGISTRY": registry.path,
        RUNTIME_ROOT_VARIABLE: registry.runtime_root if registry.given_root else "",
        "LOOPX_GOAL_ID": goal.goal_id,
        "LOOPX_TODO_ID": hold.todo_id,
        "LOOPX_LEASE_OWNER": hold.owner,
        "LOOPX_LEASE_KEY": hold.idempotency_key,
    }
    job = Job(command, grace_seconds=grace_seconds, leave_detached=leave_detached)
    try:
        with closing(Supervisor(goal, job, warn=_warn)) as supervisor:
            status, from_keyboard = supervisor.run(hold, environment)
    finally:
        # Closing waits for a stalled request, and the exit must not.
        closer = Thread(target=goal.close, daemon=True)
        closer.start()
        closer.join(_CLOSE_SECONDS)
    if -status in _REPEATED_SIGNALS:
        signal.signal(-status, signal.SIG_DFL)
        os.kill(0 if from_keyboard else os.getpid(), -status)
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
