"""`db trace`."""

from typing import Any

import click

from loopx_sqlite.cli.base import Command, format_option, printable, respond
from loopx_sqlite.cli.db.target import open_target, target_options
from loopx_sqlite.cli.db.words import clipped, size
from loopx_sqlite.cli.table import table
from loopx_sqlite.dba.query.trace import Statement, trace

_HEADINGS = {
    "commit": "A commit, and the readback of its receipt",
    "replay": "The same request again, on a new connection: a replay",
}
_LARGE_BYTES = 100
_TABLE_VALUE_WIDTH = 14


@click.command("trace", cls=Command)
@target_options
@format_option
def trace_command(goal_id: str | None, path: str | None) -> None:
    """Show each SQL file that a commit and a replay run, on a copy of a SQLite store.

    For each file in order: its transaction, rows, time and values. A check_ or verify_ file that
    returns no rows has found no fault. The store itself is only read. Exits 1 if a proof fails.

    \b
    Example:
      loopx-sqlite db trace --goal-id example-goal
    """
    with open_target(goal_id, path) as target:
        found = trace(target.sqlite_path("`db trace`"))
    payload: dict[str, Any] = {"ok": not found.refusal, "store": target.name}
    payload |= {call: list(map(_facts, statements)) for call, statements in found.calls.items()}
    if found.refusal:
        message = found.refusal.message.replace(found.copy, target.name)
        payload |= {"error_code": found.refusal.code, "error": message}
        outcome = printable(f"{found.refusal.code}: {message}")
    else:
        outcome = f"The copy committed at cursor {found.cursor}. The store was not changed."

    def text() -> str:
        tables = (f"{_HEADINGS[call]}\n\n{_table(ran)}" for call, ran in found.calls.items())
        return "\n\n".join([*tables, outcome])

    respond(payload, text)


def _facts(statement: Statement) -> dict[str, Any]:
    return {
        "file": statement.name,
        "transaction": statement.transaction,
        "values": {name: _shown(value) for name, value in statement.values.items()},
        "rows": [list(map(_shown, row)) for row in statement.rows],
        "milliseconds": round(statement.milliseconds, 3),
    }


def _shown(value: Any) -> Any:
    """A state or another long text by its size alone."""
    if isinstance(value, str | bytes) and len(value) > _LARGE_BYTES:
        return f"<{size(len(value))}>"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _table(statements: list[Statement]) -> str:
    return table(
        ("transaction", "file", "rows", "ms", "values"),
        (
            (s.transaction, s.name, len(s.rows), f"{s.milliseconds:.2f}", _values(s))
            for s in statements
        ),
    )


def _values(statement: Statement) -> str:
    return " ".join(
        f"{name}={clipped('NULL' if value is None else str(_shown(value)), _TABLE_VALUE_WIDTH)}"
        for name, value in statement.values.items()
    )
