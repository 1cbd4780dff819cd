"""`mcp`. Standard output carries the protocol, so refusals go to stderr."""

import click

from loopx_sqlite.cli.base import Command, failure_text, goal_id_option
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.contract.errors import Error, InvalidInput
from loopx_sqlite.holding.tenure import checked_ttl
from loopx_sqlite.leases import names


class _ServerCommand(Command):
    def refuse(self, error: Error) -> None:
        raise click.ClickException(failure_text(error))


@click.command("mcp", cls=_ServerCommand)
@goal_id_option
@click.option("--owner", required=True, help="The agent that is served.")
@click.option(
    "--ttl-seconds",
    type=int,
    default=300,
    show_default=True,
    help="How long a Todo stays held if the server is killed: 3 to 86400.",
)
@click.option(
    "--idle-timeout",
    "idle_seconds",
    type=float,
    metavar="SECONDS",
    help="Release the Todo after this long without a tool call.  [default: never]",
)
def mcp_command(*, goal_id: str, owner: str, ttl_seconds: int, idle_seconds: float | None) -> None:
    """Serve a Goal's Todos to one agent over MCP, on standard input and output.

    The agent takes, completes, fails and adds Todos through tools. Its lease is renewed while it
    is connected, and released when it goes. Needs the `mcp` extra.

    \b
    Example:
      loopx-sqlite mcp --goal-id example-goal --owner agent-a
    """
    ttl_seconds = checked_ttl(ttl_seconds)
    if idle_seconds is not None and not 0 < idle_seconds <= 1e9:
        raise names.invalid("invalid_idle_timeout", "idle timeout", idle_seconds, "seconds above 0")
    with open_goal(goal_id) as goal:
        goal.backlog(owner)  # A wrong Goal or agent is refused now, where a person will see it.
        try:
            from loopx_sqlite.mcp.server import serve
        except ImportError as error:
            raise InvalidInput(
                "mcp_not_installed",
                f"the MCP SDK is missing or too old ({error}). Install loopx-sqlite again with "
                "its `mcp` extra.",
            ) from error
        from loopx_sqlite.mcp.session import Session
        from loopx_sqlite.mcp.tools import Tools

        session = Session(idle_seconds=idle_seconds)
        serve(Tools(goal, owner=owner, ttl_seconds=ttl_seconds, session=session))
