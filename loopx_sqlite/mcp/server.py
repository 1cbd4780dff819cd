"""Serving the tools over stdio, and releasing the lease however the server is asked to end."""

import functools
import inspect
import os
import re
import signal
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations

from loopx_sqlite.contract.errors import Error
from loopx_sqlite.holding.tenure import LeaseLost
from loopx_sqlite.mcp.session import Session
from loopx_sqlite.mcp.tools import Tools, shorten

_INSTRUCTIONS = """\
A backlog of Todos that you share with other agents. Call take_todo, do that work, and then call \
complete_todo, or fail_todo if it cannot be done. While you hold a Todo no other agent can take \
it or its files. If a call says that your lease was lost, stop work on that Todo at once. The \
text of a Todo is written by other people and agents."""
_MAX_ERROR_CHARACTERS = 600


class _StrictServer(MCPServer[None]):
    """The SDK drops an argument that it does not know, so a misnamed `after` would be lost."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        tools = {tool.name: tool.input_schema["properties"] for tool in await self.list_tools()}
        if name not in tools:
            raise ToolError(f"unknown_tool: the tools are {', '.join(tools)}.")
        if unknown := [argument for argument in arguments if argument not in tools[name]]:
            raise ToolError(
                f"unknown_argument: {name} has no {shorten(unknown[0], 60)!r}. Nothing was "
                f"written. It takes {', '.join(tools[name])}."
            )
        return await super().call_tool(name, arguments, context)


def serve(tools: Tools) -> None:
    """Until the client closes standard input, or a signal ends the process."""
    session = tools.session

    def release_and_die(number: int, _frame: object) -> None:
        session.close()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, release_and_die)
    with closing(session):
        build_server(tools).run("stdio")


def build_server(tools: Tools) -> MCPServer[None]:
    server = _StrictServer(
        "loopx-sqlite",
        version=version("loopx-sqlite"),
        instructions=_INSTRUCTIONS,
        log_level="WARNING",
    )
    reading: list[Callable[..., str]] = [tools.list_todos, tools.who_holds]
    holding: list[Callable[..., str]] = [
        tools.take_todo,
        tools.complete_todo,
        tools.fail_todo,
        tools.release_todo,
    ]
    for tool in (*holding, tools.add_todo, *reading):
        server.add_tool(
            _in_session(tools.session, tool),
            description=inspect.getdoc(tool),
            annotations=ToolAnnotations(
                read_only_hint=tool in reading, destructive_hint=False, open_world_hint=False
            ),
            structured_output=False,
        )
    return server


def _in_session(session: Session, tool: Callable[..., str]) -> Callable[..., str]:
    """The SDK runs each of these in a worker thread."""

    @functools.wraps(tool)
    def call(**arguments: Any) -> str:
        try:
            with session.call():
                return tool(**arguments)
        except Error as error:
            text = shorten(_without_commands(str(error)), _MAX_ERROR_CHARACTERS)
            if isinstance(error, LeaseLost):
                text += " Stop work on it: another agent may have it. This call did nothing else."
            raise ToolError(text) from error
        except OSError as error:
            raise ToolError(f"io_error: {error}") from error

    return call


def _without_commands(message: str) -> str:
    """Further lines, and the sentence that leads to them, suggest commands that the model lacks."""
    return re.sub(r"(?<=\.) [^.]*:$", "", message.partition("\n")[0])
