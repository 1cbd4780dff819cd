"""`task-lease list` and `history`."""

import json
from collections.abc import Iterator

import click

from loopx_sqlite import responses
from loopx_sqlite.cli.base import (
    Command,
    echo,
    format_option,
    goal_id_option,
    printable,
    respond,
    settings,
)
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import duration, joined
from loopx_sqlite.cli.table import table
from loopx_sqlite.leases import names
from loopx_sqlite.promoted.history import LeaseEvent
from loopx_sqlite.results import Inspection

_todo_option = click.option("--todo-id", help="Only this Todo.")


@click.command("list", cls=Command)
@goal_id_option
@_todo_option
@click.option("--active", is_flag=True, help="Only those that keep others out now.")
@click.option("--path", help="Only those that reserve this file, named from the checkout's top.")
@format_option
def list_command(goal_id: str, todo_id: str | None, active: bool, path: str | None) -> None:
    """List leases: who holds each, for how long, and why one cannot be used.

    \b
    Example:
      loopx-sqlite task-lease list --goal-id example-goal --path src/main.py
    """
    only = None if todo_id is None else names.todo_id(todo_id)
    with open_goal(goal_id) as goal:
        leases = goal.leases(active=active, path=path)
    found = [entry for entry in leases if only in (None, entry.todo_id)]
    headings = ("TODO", "OWNER", "VERSION", "EPOCH", "LEFT", "STATE", "SCOPES", "TEXT")
    rows = [entry.as_row() | {"text": entry.todo_text} for entry in found]
    respond(
        _payload("list", goal.goal_id) | {"leases": rows},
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
@click.option("--after", type=int, metavar="CURSOR", help="Show newer ones, oldest first.")
@click.option("--follow", is_flag=True, help="Print each change as it comes, on a line of its own.")
@format_option
def history_command(
    goal_id: str,
    todo_id: str | None,
    limit: int,
    before: int | None,
    after: int | None,
    follow: bool,
) -> None:
    """Show what happened to leases, newest first, from proved commits.

    --follow starts with the next change, or with the first past --after, and goes on until it is
    interrupted. With --format json, each line is one object.

    \b
    Example:
      loopx-sqlite task-lease history --goal-id example-goal --todo-id todo_work
    """
    if before is not None and (follow or after is not None):
        raise click.UsageError("--before does not go with --after or --follow.")
    with open_goal(goal_id) as goal:
        if follow:
            _stream(goal.follow(todo_id, after=after))
        events = goal.history(todo_id, limit=limit, before=before, after=after)
    rest = events[-1].cursor if len(events) >= limit else None
    way, kind = ("before", "older") if after is None else ("after", "newer")

    def text() -> str:
        headings = ("CURSOR", "AT", "ACTION", "TODO", "OWNER", "VERSION", "EPOCH", "EXPIRES")
        more = f"\n\nFor {kind} changes, add --{way} {rest}." if rest else ""
        return table(headings, map(_event_row, events)) + more if events else "No lease history."

    page = {"events": [event.as_json() for event in events], f"next_{way}": rest and str(rest)}
    respond(_payload("history", goal.goal_id) | page, text)


def _stream(events: Iterator[LeaseEvent]) -> None:
    for event in events:
        if settings().output_format == "json":
            echo(json.dumps(event.as_json(), separators=(",", ":")))
        else:
            echo("  ".join("-" if cell is None else printable(cell) for cell in _event_row(event)))


def _event_row(event: LeaseEvent) -> tuple[object, ...]:
    action = event.action + ("" if event.changed else " (no change)")
    lease = event.owner, event.version, event.lease_epoch, event.expires_at
    return event.cursor, event.at, action, event.todo_id, *lease


def _payload(action: str, goal_id: str) -> dict[str, object]:
    return responses.heading(action) | {"goal_id": goal_id}


def _row(entry: Inspection) -> tuple[object, ...]:
    lease = entry.lease
    if lease is None:
        return entry.todo_id, None, None, None, None, entry.status, None, entry.todo_text
    left = duration(entry.seconds_left) if entry.seconds_left else None
    scopes = joined(lease.record.get("write_scopes")) or None
    holder = lease.owner, lease.version, lease.lease_epoch
    return entry.todo_id, *holder, left, entry.status, scopes, entry.todo_text
