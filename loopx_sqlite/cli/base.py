"""What every command shares: global settings, `--format`, and how results and refusals print."""

import io
import json
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from loopx_sqlite.contract.errors import Error, OutcomeUnknown

GOAL_ID_VARIABLE = "LOOPX_GOAL_ID"
"""`task-lease run` sets it, so that the command it runs need not name the Goal."""

_Callback = TypeVar("_Callback", bound=Callable[..., Any])

# Stored text must not be able to move the cursor, recolour a terminal or reorder a line.
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPED = {code: f"\\u{code:04x}" for code in _CONTROLS} | {9: "\\t", 10: "\\n", 13: "\\r"}
_RESEND = "Resend exactly the same request to find out; it will not act twice."
_SUGGESTION = "\n  loopx-sqlite "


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


goal_id_option = click.option(
    "--goal-id", required=True, envvar=GOAL_ID_VARIABLE, show_envvar=True, help="The Goal."
)
execute_option = click.option(
    "--execute", is_flag=True, help="Do it. Without this, only show the plan."
)


class Command(click.Command):
    """A command whose refusals print as results, with exit status 1, and never as tracebacks.

    One that `commits` a request may be interrupted after doing so, and must not say it failed.
    """

    def __init__(self, *args: Any, commits: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._commits = commits

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if (flag := error.option_name) not in ("--registry", "--runtime-root"):
                raise
            words = ctx.command_path.partition(" ")[2]
            raise click.UsageError(
                f"{flag} goes before the command: loopx-sqlite {flag} PATH {words} ...", ctx
            ) from None

    def invoke(self, ctx: click.Context) -> Any:
        # A stream that was closed at the start is None. Treat it as /dev/null.
        sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())
        sys.stdout = sys.stdout or io.TextIOWrapper(io.BytesIO())
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            if not self._commits:
                raise
            reason = (
                f"the request was interrupted, and may or may not have been committed. {_RESEND}"
            )
            self.refuse(OutcomeUnknown("interrupted", reason))
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            reason = f"{where}{error.strerror or error}. Correct that and try again."
            self.refuse(Error("io_error", reason))
        except Error as error:
            self.refuse(error)
        except MemoryError:
            pass  # Leaving this block frees what the command held, so that there is room to answer.
        return self.refuse(self._out_of_memory())

    def _out_of_memory(self) -> Error:
        cause = "the command ran out of memory. Give it more (see `ulimit -v`)."
        if self._commits:
            reason = f"{cause} The request may or may not have been committed. {_RESEND}"
            return OutcomeUnknown("out_of_memory", reason)
        reason = f"{cause} Any change that it had made by then stands. Then run it again."
        return Error("out_of_memory", reason)

    def refuse(self, error: Error) -> None:
        respond(failure(error), lambda: failure_text(error))


def failure(error: Error) -> dict[str, Any]:
    message = with_global_options(error.message)
    return {"ok": False, "error_code": error.code, "error": message, **error.facts}


def failure_text(error: Error) -> str:
    return "\n".join(map(printable, with_global_options(str(error)).split("\n")))


def with_global_options(text: str) -> str:
    """Make the commands that `text` suggests reach this Goal, and not another of its name."""
    from shlex import quote

    chosen = settings()
    given = (("--registry", chosen.registry), ("--runtime-root", chosen.runtime_root))
    options = "".join(f"{flag} {quote(path)} " for flag, path in given if path)
    return text.replace(_SUGGESTION, _SUGGESTION + options)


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
    echo_bytes(text.encode("utf-8", "backslashreplace"))


def echo_bytes(line: bytes) -> None:
    rest = memoryview(line + b"\n")
    try:
        while rest:  # Under PYTHONUNBUFFERED a write may stop short without an error.
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.ClickException(
            f"cannot print the result: {error.strerror}. Any change that the command made stands. "
            "Correct that and run it again."
        ) from error


def printable(value: object) -> str:
    """`value` as one line of text with its control characters escaped."""
    return str(value).translate(_ESCAPED)
