"""`todo add`, `import`, `update`, `cancel`, `reopen` and `prune`."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from loopx_sqlite.cli.base import (
    Command,
    execute_option,
    format_option,
    goal_id_option,
    respond,
    with_global_options,
)
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import page, todo_page
from loopx_sqlite.contract.advice import command
from loopx_sqlite.results import TodoResult

_Callback = TypeVar("_Callback", bound=Callable[..., Any])

_CLEARS = {"waits": "after", "write-scopes": "write_scopes", "task-repository": "task_repository"}
_todo_option = click.option("--todo-id", required=True, help="The Todo.")
_key_option = click.option(
    "--idempotency-key", help="Names this request, so that sending it again changes nothing."
)


def _work_options(callback: _Callback) -> _Callback:
    """What both `add` and `update` can say of a Todo."""
    options = [
        click.option("--priority", help="P0, the most urgent, to P4. A new Todo has P1."),
        click.option(
            "--after", multiple=True, metavar="TODO_ID", help="Wait for this Todo. Repeatable."
        ),
        click.option(
            "--resume-when",
            multiple=True,
            help="Wait until todo_done:TODO_ID or resume_at:TIME. Repeatable.",
        ),
        click.option(
            "--write-scope",
            "write_scopes",
            multiple=True,
            help="A path or glob, from the checkout's top, that `--next` reserves. Repeatable.",
        ),
        click.option("--task-repository", metavar="URL", help="The origin that its work is in."),
        click.option(
            "--max-attempts", type=int, help="Block it after this many failures. A new Todo has 3."
        ),
    ]
    for option in reversed(options):
        callback = option(callback)
    return callback


@click.command("add", cls=Command, commits=True)
@goal_id_option
@click.option("--text", required=True, help="The work. May start with a priority, [P0] to [P4].")
@click.option("--todo-id", help="todo_ and 3 to 64 letters, digits, _ or -.  [default: random]")
@_work_options
@click.option("--claimed-by", help="The only agent that may lease it.")
@click.option(
    "--excluded-agent",
    "excluded_agents",
    multiple=True,
    help="An agent that may not lease it. Repeatable.",
)
@_key_option
@format_option
def add_command(goal_id: str, **options: Any) -> None:
    """Add an open Todo, unless the same one is there already.

    \b
    Example:
      loopx-sqlite todo add --goal-id example-goal --text "Do the work" --todo-id todo_work
    """
    with open_goal(goal_id) as goal:
        _respond("add", goal.add_todo(**options))


@click.command("import", cls=Command, commits=True)
@goal_id_option
@click.argument("file")
@_key_option
@format_option
def import_command(goal_id: str, file: str, **options: Any) -> None:
    """Add every Todo of a file in one commit, or none.

    FILE, or - for standard input, has one JSON object on each line. Its keys are text, and any of
    todo_id, after, priority, write_scopes, task_repository, max_attempts, resume_when, claimed_by
    and excluded_agents. Importing a line again changes nothing.

    \b
    Example:
      loopx-sqlite todo import --goal-id example-goal backlog.jsonl
    """
    with open_goal(goal_id) as goal:
        result = goal.import_todos(sys.stdin.buffer if file == "-" else file, **options)
    facts = {
        "goal_id": goal.goal_id,
        "result": result.status,
        "added": result.added_count,
        "there already": len(result.todo_ids) - result.added_count,
    }
    respond(result.as_json() | {"command": "import"}, lambda: page("Import", facts.items()))


@click.command("update", cls=Command, commits=True)
@goal_id_option
@_todo_option
@click.option("--text", help="The work. May start with a priority, [P0] to [P4].")
@_work_options
@click.option(
    "--clear", type=click.Choice(list(_CLEARS)), multiple=True, help="What to take off. Repeatable."
)
@_key_option
@format_option
def update_command(goal_id: str, todo_id: str, clear: tuple[str, ...], **options: Any) -> None:
    """Change a Todo's text, priority, waits, write scopes, repository or most attempts.

    Waits that are given replace all that it had, and so do scopes. Only the text, the priority and
    the attempts can change while it is leased.

    \b
    Example:
      loopx-sqlite todo update --goal-id example-goal --todo-id todo_work --priority P0
    """
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if given.get("task_repository") == "":  # As from a variable that is not set.
        raise click.UsageError("--task-repository is empty. Use --clear task-repository for that.")
    for what in clear:
        given.setdefault(_CLEARS[what], "" if what == "task-repository" else ())
    with open_goal(goal_id) as goal:
        _respond("update", goal.update_todo(todo_id, **given))


@click.command("cancel", cls=Command, commits=True)
@goal_id_option
@_todo_option
@click.option("--reason", help="Why, for the record.")
@_key_option
@format_option
def cancel_command(goal_id: str, todo_id: str, **options: Any) -> None:
    """Give a Todo up. Those that wait for it do not start.

    \b
    Example:
      loopx-sqlite todo cancel --goal-id example-goal --todo-id todo_work --reason "Not needed"
    """
    with open_goal(goal_id) as goal:
        _respond("cancel", goal.cancel_todo(todo_id, **options))


@click.command("reopen", cls=Command, commits=True)
@goal_id_option
@_todo_option
@_key_option
@format_option
def reopen_command(goal_id: str, todo_id: str, **options: Any) -> None:
    """Open a blocked or cancelled Todo, and count its attempts from nothing again.

    \b
    Example:
      loopx-sqlite todo reopen --goal-id example-goal --todo-id todo_work
    """
    with open_goal(goal_id) as goal:
        _respond("reopen", goal.reopen_todo(todo_id, **options))


@click.command("prune", cls=Command, commits=True)
@goal_id_option
@click.option(
    "--keep-finished",
    type=int,
    help="How many of the newest to keep.  [default: the Goal's own setting, else 50]",
)
@execute_option
@format_option
def prune_command(goal_id: str, keep_finished: int | None, execute: bool) -> None:
    """Take the older finished Todos out of the state, which makes every call quicker.

    They stay in the history: `todo show`, `inspect` and `history` still answer for them, but LoopX
    no longer lists them. One that an unfinished Todo or a gate refers to is kept.

    \b
    Example:
      loopx-sqlite todo prune --goal-id example-goal --keep-finished 50 --execute
    """
    with open_goal(goal_id) as goal:
        done = goal.prune_todos(keep_finished, execute=execute)
    note = ""
    if done["status"] == "planned":
        note = "This is the plan, and nothing was written. Add --execute to carry it out."
    elif not done["prunes_by_itself"]:
        setting = command(
            "goal configure", goal_id=goal.goal_id, keep_finished=done["keep_finished"]
        )
        note = f"To have this done from now on:{with_global_options(setting)}"
    payload = {"ok": True, "command": "prune", "executed": done["status"] == "pruned", **done}
    respond(payload, lambda: page("Prune", done.items(), note))


def _respond(name: str, result: TodoResult) -> None:
    payload = result.as_json() | {"command": name}
    respond(payload, lambda: todo_page(payload))
