"""What every command shares: global settings, `--format`, and how results and refusals print."""

import json
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from loopx_sqlite.contract.errors import Error

_Callback = TypeVar("_Callback", bound=Callable[..., Any])

# Stored text must not be able to move the cursor, recolour a terminal or reorder a line.
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPED = {code: f"\\u{code:04x}" for code in _CONTROLS} | {9: "\\t", 10: "\\n", 13: "\\r"}


class Settings:
    registry: str | None = None
    runtime_root: str | None = None
    output_format = "markdown"


def settings() -> Settings:
    return click.get_current_context().ensure_object(Settings)


def format_option(callback: _Callback) -> _Callback:
    """`--format`, accepted before and after the subcommand; the later one wins."""

    def remember(context: click.Context, _: click.Parameter, value: str | None) -> None:
        if value:
            context.ensure_object(Settings).output_format = value

    return click.option(
        "--format",
        type=click.Choice(["markdown", "json"]),
        expose_value=False,
        callback=remember,
        help="How to print the result.  [default: markdown]",
    )(callback)


goal_id_option = click.option("--goal-id", required=True, help="The Goal.")
execute_option = click.option(
    "--execute", is_flag=True, help="Do it. Without this, only show the plan."
)


class Command(click.Command):
    """A command whose refusals print as results, with exit status 1, and never as tracebacks."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            reason = f"{where}{error.strerror or error}. Correct that and try again."
            self.refuse(Error("io_error", reason))
        except Error as error:
            self.refuse(error)

    def refuse(self, error: Error) -> None:
        respond(failure(error), lambda: failure_text(error))


def failure(error: Error) -> dict[str, Any]:
    return {"ok": False, "error_code": error.code, "error": error.message, **error.facts}


def failure_text(error: Error) -> str:
    return "\n".join(map(printable, str(error).split("\n")))


def respond(payload: dict[str, Any], text: Callable[[], str]) -> None:
    """Print `payload` as JSON or `text()` for people, and exit 1 unless `payload["ok"]`."""
    if settings().output_format == "json":
        echo(json.dumps(payload, separators=(",", ":")))
    else:
        echo(text())
    if not payload["ok"]:
        raise click.exceptions.Exit(1)


def echo(text: str) -> None:
    """Print a line as UTF-8, whatever the locale."""
    sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace") + b"\n")


def printable(value: object) -> str:
    """`value` as one line of text with its control characters escaped."""
    return str(value).translate(_ESCAPED)
