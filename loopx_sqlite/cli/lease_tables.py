"""`task-lease list` and `history`."""

import click

from loopx_sqlite import responses
from loopx_sqlite.cli.base import Command, format_option, goal_id_option, respond
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import duration, joined
from loopx_sqlite.cli.table import table
from loopx_sqlite.leases import names
from loopx_sqlite.results import Inspection

_todo_option = click.option("--todo-id", help="Only this Todo.")


@click.command("list", cls=Command)
@goal_id_option
@_todo_option
@format_option
def list_command(goal_id: str, todo_id: str | None) -> None:
    """List leases: who holds each, for how long, and why one cannot be used.

    \b
    Example:
      loopx-sqlite task-lease list --goal-id example-goal
    """
    only = None if todo_id is None else names.todo_id(todo_id)
    with open_goal(goal_id) as goal:
        found = [entry for entry in goal.leases() if only in (None, entry.todo_id)]
    headings = ("TODO", "OWNER", "VERSION", "EPOCH", "LEFT", "STATE", "SCOPES")
    respond(
        _payload("list", goal.goal_id) | {"leases": [entry.as_row() for entry in found]},
        lambda: table(headings, map(_row, found)) if found else "No leases.",
    )


@click.command("history", cls=Command)
@goal_id_option
@_todo_option
@click.option(
    "--limit",
    default=50,
    show_default=True,
    help="Stop after the commit that makes this many changes.",
)
@click.option("--before", type=int, metavar="CURSOR", help="Show changes older than this commit.")
@format_option
def history_command(goal_id: str, todo_id: str | None, limit: int, before: int | None) -> None:
    """Show what happened to leases, newest first, from proved commits.

    \b
    Example:
      loopx-sqlite task-lease history --goal-id example-goal --todo-id todo_work
    """
    with open_goal(goal_id) as goal:
        events = goal.history(todo_id, limit=limit, before=before)
    older = events[-1].cursor if len(events) >= limit else None

    def text() -> str:
        headings = ("CURSOR", "AT", "ACTION", "TODO", "OWNER", "VERSION", "EPOCH", "EXPIRES")
        rows = (
            (
                *(event.cursor, event.at, event.action + ("" if event.changed else " (no change)")),
                *(event.todo_id, event.owner, event.version, event.lease_epoch, event.expires_at),
            )
            for event in events
        )
        more = f"\n\nFor older changes, add --before {older}." if older else ""
        return table(headings, rows) + more if events else "No lease history."

    page = {"events": [event.as_json() for event in events], "next_before": older and str(older)}
    respond(_payload("history", goal.goal_id) | page, text)


def _payload(action: str, goal_id: str) -> dict[str, object]:
    return responses.heading(action) | {"goal_id": goal_id}


def _row(entry: Inspection) -> tuple[object, ...]:
    lease = entry.lease
    if lease is None:
        return entry.todo_id, None, None, None, None, entry.status, None
    left = duration(entry.seconds_left) if entry.seconds_left else None
    scopes = joined(lease.record.get("write_scopes")) or None
    return entry.todo_id, lease.owner, lease.version, lease.lease_epoch, left, entry.status, scopes
