"""`db backup` and `db restore`."""

import click

from loopx_sqlite.cli.base import Command, execute_option, format_option, goal_id_option
from loopx_sqlite.cli.db.outcome import respond_with
from loopx_sqlite.cli.db.progress import progress_line
from loopx_sqlite.cli.db.target import open_target, target_options
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.dba.backup import back_up
from loopx_sqlite.dba.replace.restore import restore

_HEAD_ONLY = (
    "Only the newest state that can be proved is taken, without the history, so requests from "
    "before the restore no longer replay."
)


@click.command("backup", cls=Command)
@target_options
@click.option("--to", "destination", required=True, metavar="FILE", help="The new file.")
@format_option
def backup_command(goal_id: str | None, path: str | None, destination: str) -> None:
    """Copy a store into one new file, and prove the copy's whole history.

    Writers do not wait. Never overwrites, and leaves no file if the store is damaged.

    \b
    Example:
      loopx-sqlite db backup --goal-id example-goal --to backup.sqlite
    """
    with open_target(goal_id, path) as target, progress_line("commits") as progress:
        done = back_up(target, destination, progress)
    respond_with("Backup", done)


@click.command("restore", cls=Command)
@goal_id_option
@click.option(
    "--from",
    "source",
    required=True,
    metavar="FILE|current|empty",
    help="A backup; what is left of the Goal's own store; or nothing, to start with no Todos.",
)
@click.option("--head-only", is_flag=True, help="Take the newest provable state, and no history.")
@click.option("--tenant-id", help="The tenant of a PostgreSQL Goal whose selector is lost.")
@execute_option
@format_option
def restore_command(
    goal_id: str, source: str, head_only: bool, tenant_id: str | None, execute: bool
) -> None:
    """Replace a Goal's store with a copy in which every lease is over.

    Epochs are lifted past any that lost commits issued, and the replaced store is kept. If it is
    cut short, run it again.

    \b
    Example:
      loopx-sqlite db restore --goal-id example-goal --from backup.sqlite --execute
    """
    with open_goal(goal_id) as goal, progress_line("commits") as progress:
        done = restore(
            goal,
            source,
            head_only=head_only,
            tenant_id=tenant_id,
            execute=execute,
            progress=progress,
        )
    notes = [_HEAD_ONLY] if done.get("history_kept") is False and done["source_cursor"] else []
    if done["status"] in ("restored", "resumed"):
        notes.append("Every lease is over. Agents acquire again, with new keys.")
    respond_with("Restore", done, *notes)
