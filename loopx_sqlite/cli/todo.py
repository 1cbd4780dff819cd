"""`todo add`, `list` and `complete`."""

from typing import Any

import click

from loopx_sqlite.cli.base import Command, format_option, goal_id_option, respond
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import page
from loopx_sqlite.cli.table import table
from loopx_sqlite.results import TodoResult


@click.command("add", cls=Command, commits=True)
@goal_id_option
@click.option("--text", required=True, help="The work. May start with a priority, [P0] to [P4].")
@click.option("--todo-id", help="todo_ and 3 to 64 letters, digits, _ or -.  [default: random]")
@click.option("--claimed-by", help="The only agent that may lease it.")
@click.option(
    "--excluded-agent",
    "excluded_agents",
    multiple=True,
    help="An agent that may not lease it. Repeatable.",
)
@click.option("--resume-when", help="Hold it back until todo_done:TODO_ID or resume_at:TIME.")
@format_option
def add_command(goal_id: str, **options: Any) -> None:
    """Add an open Todo, unless the same one is there already.

    \b
    Example:
      loopx-sqlite todo add --goal-id example-goal --text "Do the work" --todo-id todo_work
    """
    with open_goal(goal_id) as goal:
        _respond("add", goal.add_todo(**options))


@click.command("list", cls=Command)
@goal_id_option
@click.option("--archived", is_flag=True, help="Include archived Todos.")
@format_option
def list_command(goal_id: str, archived: bool) -> None:
    """List a Goal's Todos.

    \b
    Example:
      loopx-sqlite todo list --goal-id example-goal
    """
    with open_goal(goal_id) as goal:
        todos = [t for t in goal.todos() if archived or t.get("archive_state") != "archive"]
    headings = ("TODO", "STATUS", "CLAIMED BY", "WAITS FOR", "TEXT")
    fields = ("todo_id", "status", "claimed_by", "resume_when", "text")
    payload = {"ok": True, "command": "list", "goal_id": goal.goal_id, "todo_count": len(todos)}
    rows = ([todo.get(field) for field in fields] for todo in todos)
    respond(payload | {"todos": todos}, lambda: table(headings, rows) if todos else "No Todos.")


@click.command("complete", cls=Command, commits=True)
@goal_id_option
@click.option("--todo-id", required=True, help="The Todo.")
@click.option("--owner", "--agent-id", required=True, help="The agent that holds its lease.")
@click.option("--idempotency-key", "--task-lease-idempotency-key", help="The lease's key.")
@click.option(
    "--expected-version", "--task-lease-expected-version", type=int, help="The lease's version."
)
@click.option("--evidence", help="What shows that the work is done.")
@click.option("--no-follow-up", "no_followup", is_flag=True, help="No further work follows.")
@format_option
def complete_command(goal_id: str, **options: Any) -> None:
    """Close a Todo and release its lease, in one commit.

    \b
    Example:
      loopx-sqlite todo complete --goal-id example-goal --todo-id todo_work \\
        --owner agent-a --idempotency-key execution-a --expected-version 2
    """
    with open_goal(goal_id) as goal:
        _respond("complete", goal.complete_todo(**options))


def _respond(command: str, result: TodoResult) -> None:
    payload = result.as_json() | {"command": command}
    facts = [("ok", True), ("command", command), ("result", result.status)]
    facts += [("goal_id", payload["goal_id"]), ("todo_id", result.todo_id)]
    note = ""
    if result.status == "replayed":
        note = f"This is history: the original result of this request, from cursor {result.cursor}."
    respond(payload, lambda: page("Todo", facts, note))
