"""`todo complete` and `todo fail`. Inside `task-lease run`, both default to its lease."""

import os
from typing import Any

import click

from loopx_sqlite.cli.base import GOAL_ID_VARIABLE, Command, format_option, goal_id_option, respond
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import todo_page
from loopx_sqlite.leases import names

_VARIABLES = {
    "todo_id": "LOOPX_TODO_ID",
    "owner": "LOOPX_LEASE_OWNER",
    "idempotency_key": "LOOPX_LEASE_KEY",
}
_todo_option = click.option("--todo-id", help="The Todo.  [default: that of `run`]")
_owner_option = click.option(
    "--owner", "--agent-id", help="The agent that holds its lease.  [default: that of `run`]"
)
_key_option = click.option(
    "--idempotency-key",
    "--task-lease-idempotency-key",
    help="The lease's key.  [default: that of `run`]",
)
_version_option = click.option(
    "--expected-version", "--task-lease-expected-version", type=int, help="The lease's version."
)


@click.command("complete", cls=Command, commits=True)
@goal_id_option
@_todo_option
@_owner_option
@_key_option
@_version_option
@click.option("--evidence", help="What shows that the work is done.")
@click.option("--no-follow-up", "no_followup", is_flag=True, help="No further work follows.")
@format_option
def complete_command(goal_id: str, **options: Any) -> None:
    """Close a Todo and release its lease, in one commit.

    Inside `task-lease run` it needs no option.

    \b
    Example:
      loopx-sqlite todo complete --goal-id example-goal --todo-id todo_work \\
        --owner agent-a --idempotency-key execution-a --expected-version 2
    """
    running = _lease_of_run(goal_id, options)
    options |= running
    _require(options, "todo_id", "owner")
    with open_goal(goal_id) as goal:
        payload = goal.complete_todo(**options, current_version=bool(running)).as_json()
    respond(payload, lambda: todo_page(payload))


@click.command("fail", cls=Command, commits=True)
@goal_id_option
@_todo_option
@_owner_option
@_key_option
@_version_option
@click.option("--reason", required=True, help="What went wrong.")
@format_option
def fail_command(goal_id: str, **options: Any) -> None:
    """End a lease, and record that its attempt failed.

    A Todo that has used up its attempts is blocked until `todo reopen`. Inside `task-lease run` it
    needs only --reason.

    \b
    Example:
      loopx-sqlite todo fail --goal-id example-goal --todo-id todo_work \\
        --owner agent-a --idempotency-key execution-a --reason "The tests time out"
    """
    options |= _lease_of_run(goal_id, options)
    _require(options, *_VARIABLES)
    with open_goal(goal_id) as goal:
        payload = goal.fail_todo(**options).as_json()
    respond(payload, lambda: todo_page(payload))


def _lease_of_run(goal_id: str, given: dict[str, Any]) -> dict[str, str]:
    """The lease of the `run` that this is inside, unless an option names something else."""
    running = {name: os.environ.get(variable, "") for name, variable in _VARIABLES.items()}
    if not all(running.values()) or os.environ.get(GOAL_ID_VARIABLE) != names.goal_id(goal_id):
        return {}
    spell = {"todo_id": names.todo_id, "owner": names.agent, "idempotency_key": names.key}
    is_same = (given[name] is None or spell[name](given[name]) == running[name] for name in running)
    return running if all(is_same) else {}


def _require(options: dict[str, Any], *wanted: str) -> None:
    for name in wanted:
        if options[name] is None:
            raise click.UsageError(f"Missing option '--{name.replace('_', '-')}'.")
