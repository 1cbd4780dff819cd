"""`todo list` and `todo show`."""

from typing import Any

import click

from loopx_sqlite.cli.base import (
    Command,
    format_option,
    goal_id_option,
    respond,
    with_global_options,
)
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import joined, page
from loopx_sqlite.cli.table import table
from loopx_sqlite.client.todos import STATUSES
from loopx_sqlite.contract.advice import command
from loopx_sqlite.results import TodoView

_WAITS_SHOWN = 3


@click.command("list", cls=Command)
@goal_id_option
@click.option("--ready", is_flag=True, help="Only those that can be taken now, next first.")
@click.option("--status", type=click.Choice(STATUSES, case_sensitive=False), help="Only these.")
@click.option("--owner", help="Judge what is ready for this agent.  [default: for any]")
@click.option("--limit", type=click.IntRange(1, 2**32), help="The most Todos to list.")
@click.option("--archived", is_flag=True, help="Include archived Todos.")
@format_option
def list_command(goal_id: str, limit: int | None, **options: Any) -> None:
    """List a Goal's Todos, and whether each is ready, held, waiting or blocked.

    \b
    Example:
      loopx-sqlite todo list --goal-id example-goal --ready --limit 10
    """
    with open_goal(goal_id) as goal:
        found = goal.list_todos(limit=limit and limit + 1, **options)
    todos, has_more = found[:limit], len(found[:limit]) < len(found)
    payload = {
        "ok": True,
        "command": "list",
        "goal_id": goal.goal_id,
        "todo_count": len(todos),
        "has_more": has_more,
        "todos": [todo.as_row() for todo in todos],
    }

    def text() -> str:
        headings = ("TODO", "STATUS", "STATE", "CLAIMED BY", "WAITS FOR", "TEXT")
        more = "\n\nThere are more. Raise --limit to see them." if has_more else ""
        return table(headings, map(_row, todos)) + more if todos else "No Todos."

    respond(payload, text)


@click.command("show", cls=Command)
@goal_id_option
@click.option("--todo-id", required=True, help="The Todo.")
@format_option
def show_command(goal_id: str, todo_id: str) -> None:
    """Show one Todo, with its waits and its failed attempts, even if it has been pruned.

    \b
    Example:
      loopx-sqlite todo show --goal-id example-goal --todo-id todo_work
    """
    with open_goal(goal_id) as goal:
        todo = goal.show_todo(todo_id)
    payload = {"ok": True, "command": "show", "goal_id": goal.goal_id, **todo.as_json()}
    respond(payload, lambda: _page(goal.goal_id, todo))


def _row(todo: TodoView) -> tuple[object, ...]:
    waits = joined([wait.partition(":")[2] or wait for wait in todo.waits_for[:_WAITS_SHOWN]])
    if unseen := todo.waits_for[_WAITS_SHOWN:]:
        waits += f" and {len(unseen)} more"
    state = f"held by {todo.holder}" if todo.holder and todo.state == "held" else todo.state
    return todo.todo_id, todo.status, state, todo.claimed_by, waits or None, todo.text


def _page(goal_id: str, todo: TodoView) -> str:
    record = todo.record
    facts = {
        "todo_id": todo.todo_id,
        "text": todo.text,
        "status": todo.status,
        "state": todo.state,
        "holder": todo.holder,
        "after": joined(todo.after),
        "waits_for": joined(todo.waits_for),
        "write_scopes": joined(todo.write_scopes),
        **{key: record.get(key) for key in ("task_repository", "claimed_by", "reason")},
        **{key: record.get(key) for key in ("completed_at", "evidence")},
        "failed attempts": f"{todo.attempts} of {todo.max_attempts}",
        "pruned": todo.is_pruned,
    }
    parts = [page("Todo", [(name, value) for name, value in facts.items() if value])]
    if todo.failures:
        fields = ("at", "owner", "lease_epoch", "reason")
        rows = ([failure.get(field) for field in fields] for failure in todo.failures)
        parts.append(table(("FAILED AT", "OWNER", "EPOCH", "REASON"), rows))
    if todo.status == "blocked" and todo.state == "blocked":
        reopen = command("todo reopen", goal_id=goal_id, todo_id=todo.todo_id)
        parts.append(f"To have it tried again:{with_global_options(reopen)}")
    return "\n\n".join(parts)
