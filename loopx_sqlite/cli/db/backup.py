"""`db backup` and `db restore`."""

from collections.abc import Iterator
from typing import Any

import click

from loopx_sqlite.cli.base import (
    Command,
    execute_option,
    format_option,
    goal_id_option,
    with_global_options,
)
from loopx_sqlite.cli.db.outcome import respond_with
from loopx_sqlite.cli.db.progress import progress_line
from loopx_sqlite.cli.db.target import open_target, target_options
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.dba.backup import back_up
from loopx_sqlite.dba.replace.losses import UNKNOWN
from loopx_sqlite.dba.replace.restore import restore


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
@click.option("--cursor", type=int, help="Go back to this commit, and drop the later ones.")
@click.option("--salvage", is_flag=True, help="Take what still proves in a damaged backup.")
@click.option("--head-only", is_flag=True, help="Take the newest provable state, and no history.")
@click.option("--tenant-id", help="The tenant of a PostgreSQL Goal whose selector is lost.")
@execute_option
@format_option
def restore_command(goal_id: str, **options: Any) -> None:
    """Replace a Goal's store with a copy in which every lease is over.

    The plan counts the commits and the Todos that will be lost. Epochs are lifted past any that
    lost commits issued, and the replaced store is kept. If it is cut short, run it again.

    \b
    Example:
      loopx-sqlite db restore --goal-id example-goal --from backup.sqlite
    """
    with open_goal(goal_id) as goal, progress_line("commits") as progress:
        done = restore(goal, progress=progress, **options)
    respond_with("Restore", done, *_restore_notes(done))


def _restore_notes(done: JsonObject) -> Iterator[str]:
    if done["status"] == "planned" and done["repair_may_lose_less"]:
        verify = with_global_options(command("db verify", goal_id=done["goal_id"]))
        yield f"A repair may lose less, and keeps the live leases. See first:{verify}"
    if done["status"] == "planned" and done["store_rolled_back"]:
        yield "Putting the newest copy of the store back, with its -wal file, would lose nothing."
    if lost := done.get("commits_lost"):
        count = "An unknown number of" if lost == UNKNOWN else f"{lost:,}"
        yield (
            f"{count} acknowledged commit{'s' * (lost != 1)} {'is' if lost == 1 else 'are'} lost. "
            "Such a request no longer replays, and acts as new if it is sent again."
        )
    if done.get("todos_lost") == UNKNOWN:
        yield "Lost commits that cannot be read may have added, changed or completed Todos."
    if done.get("pruned_todos_lost"):
        yield "Pruned Todos go with the commits that pruned them, and their ids become free."
    if done.get("todos_without_lease_record"):
        yield (
            "The state has no room for a lease record for every Todo. If LoopX is the first to "
            "lease one that has none, it may issue an epoch again."
        )
    if done["status"] in ("restored", "resumed"):
        yield "Every lease is over. Agents acquire again, with new keys."
