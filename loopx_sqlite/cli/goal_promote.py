"""`goal promote`."""

import click

from loopx_sqlite import providers
from loopx_sqlite.cli.base import Command, execute_option, format_option, goal_id_option, respond
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.provider_choice import GoalProviderChoice
from loopx_sqlite.cli.render import joined, page
from loopx_sqlite.contract.canonical import JsonObject

_NOTES = {
    "planned": "Nothing was written. Add --execute to promote the Goal.",
    "unfinished": "An earlier promotion was cut short. Add --execute to finish it.",
    "promoted": "The store is now the only authority. The Markdown and lease files are kept.",
    "already_promoted": "There is nothing to do.",
}


@click.command("promote", cls=Command)
@goal_id_option
@click.option(
    "--provider",
    type=GoalProviderChoice(providers.local_names()),
    help="What is to store the Goal.  [default: the selected provider, else sqlite]",
)
@execute_option
@format_option
def promote_command(goal_id: str, provider: str | None, execute: bool) -> None:
    """Move a Goal's Markdown Todos and lease files into a store.

    Live leases stay valid, and the source files are kept. There is no way back, and LoopX 1.1.0
    cannot serve the Goal afterwards. If it is cut short, run it again.

    \b
    Example:
      loopx-sqlite goal promote --goal-id example-goal --execute
    """
    with open_goal(goal_id) as goal:
        report = {"goal_id": goal.goal_id, **goal.promote(provider, execute=execute)}
    respond({"ok": True, **report}, lambda: _page(report))


def _page(report: JsonObject) -> str:
    facts = report.copy()
    notes = [_NOTES[report["status"]]]
    if left := facts.pop("leases_left_behind", None):
        notes.append(f"Ended leases whose Todos are gone stay in their files only: {joined(left)}.")
    if report.get("source_handoff_mode") != report.get("handoff_mode"):
        notes.append("In the mode hard_lease, claiming or completing a Todo needs its lease.")
    return page("Goal Promotion", facts.items(), "\n".join(notes))
