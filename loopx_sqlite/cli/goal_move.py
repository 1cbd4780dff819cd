"""`goal move`."""

import click

from loopx_sqlite import providers
from loopx_sqlite.cli.base import Command, execute_option, format_option, goal_id_option
from loopx_sqlite.cli.db.outcome import respond_with
from loopx_sqlite.cli.db.progress import progress_line
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.provider_choice import GoalProviderChoice
from loopx_sqlite.dba.replace.move import move


@click.command("move", cls=Command)
@goal_id_option
@click.option(
    "--to",
    "provider",
    type=GoalProviderChoice(providers.goal_names()),
    required=True,
    help="The new provider.",
)
@click.option("--tenant-id", help="Whose Goal it is to be on PostgreSQL.  [default: default]")
@execute_option
@format_option
def move_command(goal_id: str, provider: str, tenant_id: str | None, execute: bool) -> None:
    """Move a Goal to another provider, with its whole history and its live leases.

    Agents go on working while it is copied, and the old store is kept. If it is cut short, run
    it again. PostgreSQL is reached through $LOOPX_POSTGRES_DSN.

    \b
    Example:
      loopx-sqlite goal move --goal-id example-goal --to postgresql --execute
    """
    with open_goal(goal_id) as goal, progress_line("commits") as progress:
        done = move(goal, provider, tenant_id=tenant_id, execute=execute, progress=progress)
    notes = []
    if done["status"] != "unchanged":
        if "from_provider" in done:
            notes.append(providers.get(done["from_provider"]).note_on_moving_away)
        notes.append(providers.get(provider).note_on_moving_here)
    respond_with("Move", done, *notes)
