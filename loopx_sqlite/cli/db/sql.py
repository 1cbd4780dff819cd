"""`db sql`, `db query` and `db shell`."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import apsw
import click

from loopx_sqlite.cli.base import Command, failure_text, format_option, printable, respond, settings
from loopx_sqlite.cli.db import sql_rows
from loopx_sqlite.cli.db.target import open_target, target_options
from loopx_sqlite.cli.table import table
from loopx_sqlite.contract.errors import Error, InvalidInput
from loopx_sqlite.dba.query import readonly, values

if TYPE_CHECKING:
    from loopx_sqlite.dba.query.catalog import Query

_set_option = click.option(
    "--set",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="A parameter's value: NULL, a number, or text. May be repeated.",
)


@click.command("sql", cls=Command)
@click.argument("name", required=False)
@target_options
@_set_option
@click.option("--plan", is_flag=True, help="Show SQLite's query plan instead of the text.")
@format_option
def sql_command(
    name: str | None, goal_id: str | None, path: str | None, pairs: tuple[str, ...], plan: bool
) -> None:
    """List the SQL files that the stores run, or print one.

    With --set or a store, values are filled in, ready to paste. A store supplies those that are
    not set, from its newest commit or from the one that cursor or operation_id names.

    \b
    Example:
      loopx-sqlite db sql check_window --goal-id example-goal --set cursor=70
    """
    from loopx_sqlite.dba.query import catalog

    if name is None:
        if pairs or plan:
            raise click.UsageError("--set and --plan need the name of a query.")
        queries = list(map(catalog.find, catalog.names()))
        rows = [(query.name, query.summary) for query in queries]
        listed = list(map(_facts, queries)) if settings().output_format == "json" else None
        respond({"ok": True, "queries": listed}, lambda: table(["query", "what it is for"], rows))
        return

    query, given = catalog.find(name), values.parse(pairs)
    with ExitStack() as stack:
        file = connection = None
        if plan or goal_id is not None or path is not None:
            _require_runnable(query, "Leave out --plan, --goal-id and --path, and use --set")
        if goal_id is not None or path is not None:
            file = stack.enter_context(open_target(goal_id, path)).sqlite_path("`db sql`")
            stack.enter_context(sql_rows.damaged_text_allowed())
            connection = stack.enter_context(readonly.reading(file))
        chosen = values.complete(query, given, connection) if given or connection else {}
        if plan:
            steps = readonly.plan(file, query.text, dict.fromkeys(query.parameters) | chosen)
            text = "\n".join(map(printable, steps)) or f"{query.name} searches no table."
            respond({"ok": True, **_facts(query), "plan": steps}, lambda: text)
            return

    unfilled = [parameter for parameter in query.parameters if parameter not in chosen]
    sql = query.filled(chosen)
    notes = [f"-- Tables: {', '.join(query.tables) or 'none'}"]
    if query.parameters:
        notes.append(f"-- Parameters: {query.settings(chosen)}")
    payload = {"ok": True, **_facts(query), "values": chosen, "unset": unfilled, "sql": sql}
    respond(payload, lambda: "\n".join([sql, *notes]))


class _QueryCommand(Command):
    def refuse(self, error: Error) -> None:
        if settings().output_format != "csv":
            super().refuse(error)
        click.echo(failure_text(error), err=True)  # On standard output it would pass for a row.
        raise click.exceptions.Exit(1)


# SQL that opens with a comment looks like an unknown option.
@click.command("query", cls=_QueryCommand, context_settings={"ignore_unknown_options": True})
@click.argument("sql")
@target_options
@_set_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "markdown", "json", "csv"]),
    help="How to print the rows; markdown is the table.  [default: table]",
)
@click.option(
    "--width",
    type=click.IntRange(min=0),
    default=100,
    show_default=True,
    help="Cut a table's cells to this many characters; 0 for whole cells.",
)
def query_command(
    sql: str,
    goal_id: str | None,
    path: str | None,
    pairs: tuple[str, ...],
    output_format: str | None,
    width: int,
) -> None:
    """Run one read-only statement on a SQLite store.

    SQL is a statement, the name of a query that `db sql` lists, or - for standard input. Besides
    the tables there are sha256(), and the views leases, todos, events, receipts and lease_history.
    A named query's parameters that are not set are aimed at the newest commit, and all are shown.

    \b
    Example:
      loopx-sqlite db query --goal-id example-goal "SELECT todo_id, owner FROM leases"
    """
    output_format = settings().output_format = output_format or settings().output_format
    if sql == "-":
        sql = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    given = values.parse(pairs)
    with open_target(goal_id, path) as target, sql_rows.damaged_text_allowed():
        file = target.sqlite_path("`db query`")
        with readonly.reading(file) as connection:
            bound = ""
            if re.fullmatch(r"[\w/.]+", sql) and sql.upper() not in apsw.keywords:
                query = _named_query(sql)
                sql, given = query.text, values.complete(query, given, connection)
                if query.parameters:  # No rows says nothing until one knows what was asked.
                    bound = f"{query.name} with {query.settings(given)}"
            columns, found = readonly.select(connection, sql, given)
            rows = _explained(found, file)
            if output_format == "json":
                sql_rows.print_json(columns, rows, given if bound else None)
                return
            if bound:
                click.echo(bound.encode(), err=output_format == "csv")
            if output_format == "csv":
                sql_rows.print_csv(columns, rows)
            else:
                sql_rows.print_table(columns, rows, width)


@click.command("shell", cls=Command)
@target_options
def shell_command(goal_id: str | None, path: str | None) -> None:
    """Open a read-only SQL shell on a SQLite store.

    It has the function and the views of `db query`. `.run NAME` runs a query that `db sql` lists.
    Fed from a pipe, it exits 1 if any line failed.

    \b
    Example:
      loopx-sqlite db shell --goal-id example-goal
    """
    from loopx_sqlite.cli.db.sql_shell import ReadOnlyShell

    with open_target(goal_id, path) as target, sql_rows.damaged_text_allowed():
        file = target.sqlite_path("`db shell`")
        with readonly.reading(file) as connection:
            shell = ReadOnlyShell(connection)
            intro = (
                f"{printable(os.path.basename(file))}, read-only.\n"
                "Views: leases, todos, events, receipts, lease_history. Enter .help for help.\n"
            )
            with suppress(Exception):  # After `.bail on` an error is printed, then raised.
                shell.cmdloop(intro)  # type: ignore[no-untyped-call]
    if shell.failed and not shell.interactive:
        raise click.exceptions.Exit(1)


def _named_query(name: str) -> "Query":
    from loopx_sqlite.dba.query import catalog

    query = catalog.find(name)
    advice = f"Print it with `loopx-sqlite db sql`, and run it in {query.dialect.client}"
    _require_runnable(query, advice)
    if query.name.startswith("formulas/"):
        raise InvalidInput(
            "invalid_sql",
            f"{query.name} reads columns of the step that includes it, and cannot run alone. "
            "Run a step, such as steps/walk, or print it with `loopx-sqlite db sql`.",
        )
    return query


def _explained(rows: Iterator[readonly.Row], path: str) -> Iterator[readonly.Row]:
    try:
        yield from rows
    except apsw.Error as error:
        raise readonly.explain(error, path) from error


def _facts(query: "Query") -> dict[str, Any]:
    return {
        "name": query.name,
        "summary": query.summary,
        "only_reads": query.only_reads,
        "tables": query.tables,
        "parameters": query.described,
    }


def _require_runnable(query: "Query", advice: str) -> None:
    if query.dialect.client:
        problem = f"{query.name} is for {query.dialect.title}. {advice}."
        raise InvalidInput("sqlite_query_required", problem)
