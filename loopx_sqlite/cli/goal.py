"""`goal init`, `show` and `add-agent`."""

import click

from loopx_sqlite.cli.base import Command, format_option, goal_id_option, respond, settings
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import page
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.goal import Goal
from loopx_sqlite.goals import selector
from loopx_sqlite.goals.creation import create_goal

_HIDDEN = ("ok", "source_authority", "decision_read_from_provider", "legacy_fallback_used")


@click.command("init", cls=Command)
@goal_id_option
@click.option(
    "--provider",
    type=click.Choice(selector.PROVIDERS),
    default="sqlite",
    show_default=True,
    help="What stores the Goal.",
)
@click.option("--agent", "agents", multiple=True, help="An agent to register. Repeatable.")
@click.option("--tenant-id", help="Whose Goal it is on PostgreSQL.  [default: default]")
@click.option("--join", is_flag=True, help="Refuse unless the Goal is on PostgreSQL already.")
@format_option
def init_command(
    goal_id: str, provider: str, agents: tuple[str, ...], tenant_id: str | None, join: bool
) -> None:
    """Create a Goal, and the registry if there is none.

    Never overwrites a Goal. If it is cut short, run it again. PostgreSQL is reached through
    $LOOPX_POSTGRES_DSN; if another host has created the Goal there, this host joins it.

    \b
    Example:
      loopx-sqlite goal init --goal-id example-goal --agent agent-a --agent agent-b
    """
    chosen = settings()
    created = create_goal(
        goal_id,
        provider=provider,
        agents=agents,
        registry=chosen.registry,
        runtime_root=chosen.runtime_root,
        tenant_id=tenant_id,
        join=join,
    )
    with open_goal(goal_id) as goal:
        _respond({"created": created, **_described(goal)})


@click.command("show", cls=Command)
@goal_id_option
@format_option
def show_command(goal_id: str) -> None:
    """Show a Goal's provider, agents, files and counts.

    \b
    Example:
      loopx-sqlite goal show --goal-id example-goal
    """
    with open_goal(goal_id) as goal:
        _respond(_described(goal))


@click.command("add-agent", cls=Command)
@goal_id_option
@click.option("--agent", "agents", multiple=True, required=True, help="The agent. Repeatable.")
@format_option
def add_agent_command(goal_id: str, agents: tuple[str, ...]) -> None:
    """Register an agent, so that it may hold leases.

    \b
    Example:
      loopx-sqlite goal add-agent --goal-id example-goal --agent agent-c
    """
    with open_goal(goal_id) as goal:
        added = goal.add_agents(*agents)
        registered = goal.registry().agents(goal.goal_id)
    _respond({"goal_id": goal.goal_id, "added": added, "registered_agents": registered})


def _described(goal: Goal) -> JsonObject:
    fields = goal.describe()
    if fields["provider"] == "postgresql":
        fields["tenant_id"] = (selector.read(goal.authority.layout) or {}).get("tenant_id")
    return fields


def _respond(fields: JsonObject) -> None:
    facts = [
        (name, ", ".join(value) or "none" if isinstance(value, list) else value)
        for name, value in fields.items()
        if name not in _HIDDEN
    ]
    respond({"ok": True, **fields}, lambda: page("Goal", facts))
