"""`goal init`, `list`, `show`, `configure`, `add-agent` and `remove-agent`."""

from typing import Any

import click
from click.core import ParameterSource

from loopx_sqlite import providers
from loopx_sqlite.cli.base import Command, format_option, goal_id_option, respond, settings
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.provider_choice import GoalProviderChoice
from loopx_sqlite.cli.render import page
from loopx_sqlite.cli.table import table
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.goal import Goal
from loopx_sqlite.goals import selector
from loopx_sqlite.goals.creation import create_goal
from loopx_sqlite.goals.listing import list_goals
from loopx_sqlite.leases.retention import DEFAULT_KEEP_FINISHED

_HIDDEN = ("ok", "source_authority", "decision_read_from_provider", "legacy_fallback_used")


class KeepFinished(click.ParamType):  # type: ignore[type-arg]
    """A number of Todos, or `all`, which is None."""

    name = "N|all"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).lower() == "all":
            return None
        try:
            return int(value)
        except ValueError:
            self.fail(f"{value!r} is neither a number nor `all`.", param, ctx)


@click.command("init", cls=Command)
@goal_id_option
@click.option(
    "--provider",
    type=GoalProviderChoice(providers.goal_names()),
    default=providers.DEFAULT,
    show_default=True,
    help="What stores the Goal.",
)
@click.option("--agent", "agents", multiple=True, help="An agent to register. Repeatable.")
@click.option("--tenant-id", help="Whose Goal it is on PostgreSQL.  [default: default]")
@click.option("--join", is_flag=True, help="Refuse unless the Goal is on PostgreSQL already.")
@click.option(
    "--keep-finished",
    type=KeepFinished(),
    default=DEFAULT_KEEP_FINISHED,
    show_default=True,
    help="How many finished Todos a new Goal keeps in its state. Its history keeps them all.",
)
@format_option
def init_command(goal_id: str, **options: Any) -> None:
    """Create a Goal, and the registry if there is none.

    In git, a new registry goes at the top of the main checkout, where every worktree finds it.
    Never overwrites a Goal. If it is cut short, run it again. PostgreSQL is reached through
    $LOOPX_POSTGRES_DSN; if another host has created the Goal there, this host joins it.

    \b
    Example:
      loopx-sqlite goal init --goal-id example-goal --agent agent-a --agent agent-b
    """
    chosen = settings()
    created = create_goal(
        goal_id, registry=chosen.registry, runtime_root=chosen.runtime_root, **options
    )
    with open_goal(goal_id) as goal:
        _respond({"created": created, **_described(goal)})


@click.command("list", cls=Command)
@format_option
def list_command() -> None:
    """List the project's Goals, with their providers and agents.

    \b
    Example:
      loopx-sqlite goal list
    """
    chosen = settings()
    goals = list_goals(chosen.registry, chosen.runtime_root)
    rows = (
        (goal.goal_id, goal.problem or goal.provider, ", ".join(goal.agents) or None, goal.registry)
        for goal in goals
    )
    respond(
        {"ok": True, "goals": [goal._asdict() for goal in goals]},
        lambda: table(("GOAL", "PROVIDER", "AGENTS", "REGISTRY"), rows) if goals else "No Goals.",
    )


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


@click.command("configure", cls=Command, commits=True)
@goal_id_option
@click.option(
    "--keep-finished",
    type=KeepFinished(),
    help="How many finished Todos to keep in the state from now on.  [required]",
)
@format_option
def configure_command(goal_id: str, keep_finished: int | None) -> None:
    """Set how many finished Todos stay in a Goal's state.

    Older ones are pruned as further Todos finish, and stay in the history. LoopX no longer lists
    them.

    \b
    Example:
      loopx-sqlite goal configure --goal-id example-goal --keep-finished 50
    """
    context = click.get_current_context()
    # Not `required`, which would take `all` for a missing value.
    if context.get_parameter_source("keep_finished") is ParameterSource.DEFAULT:
        raise click.UsageError("Missing option '--keep-finished'.")
    with open_goal(goal_id) as goal:
        status = goal.configure(keep_finished=keep_finished).status
    _respond({"goal_id": goal.goal_id, "status": status, "keep_finished": keep_finished})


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


@click.command("remove-agent", cls=Command)
@goal_id_option
@click.option("--agent", "agents", multiple=True, required=True, help="The agent. Repeatable.")
@format_option
def remove_agent_command(goal_id: str, agents: tuple[str, ...]) -> None:
    """Stop an agent from taking or renewing leases.

    A lease that it holds keeps others out until it expires, or is released or revoked.

    \b
    Example:
      loopx-sqlite goal remove-agent --goal-id example-goal --agent agent-c
    """
    with open_goal(goal_id) as goal:
        removed = goal.remove_agents(*agents)
        registered = goal.registry().agents(goal.goal_id)
    _respond({"goal_id": goal.goal_id, "removed": removed, "registered_agents": registered})


def _described(goal: Goal) -> JsonObject:
    fields = goal.describe()
    if fields["provider"] and (tenant_id := selector.place(goal.authority.layout).tenant_id):
        fields["tenant_id"] = tenant_id
    return fields


def _respond(fields: JsonObject) -> None:
    shown = fields | ({"keep_finished": "all"} if fields.get("keep_finished", 0) is None else {})
    facts = [
        (name, ", ".join(value) or "none" if isinstance(value, list) else value)
        for name, value in shown.items()
        if name not in _HIDDEN
    ]
    respond({"ok": True, **fields}, lambda: page("Goal", facts))
