"""Running anyone's SQL on a store. SQLite refuses every write; no text is inspected here."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import apsw
import apsw.ext

from loopx_sqlite.contract.errors import Error, InvalidInput
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.sqlite.connection import configure, connect
from loopx_sqlite.sqlite.failures import translate
from loopx_sqlite.sqlite.hashing import Part, sha256

Row = tuple[Any, ...]

_READING = {
    apsw.SQLITE_SELECT,
    apsw.SQLITE_READ,
    apsw.SQLITE_FUNCTION,
    apsw.SQLITE_RECURSIVE,
    apsw.SQLITE_TRANSACTION,
    apsw.SQLITE_SAVEPOINT,
}
# An argument to one of these says what to look at. To any other pragma it is a new setting.
_LOOKING_PRAGMAS = {
    *("foreign_key_check", "foreign_key_list", "index_info", "index_list", "index_xinfo"),
    *("integrity_check", "quick_check", "table_info", "table_list", "table_xinfo"),
}
_ACTING_PRAGMAS = {"incremental_vacuum", "optimize", "wal_checkpoint"}
_STEPS_BETWEEN_SIGNALS = 100_000


@contextmanager
def reading(path: str) -> Iterator[apsw.Connection]:
    """A read-only connection with `sha256` and the views. APSW's errors come out as ours."""
    had_wal = os.path.exists(f"{path}-wal")
    try:
        with closing(connect(path, read_only=True)) as connection:
            connection.execute(SQLITE["views"])
            connection.create_scalar_function("sha256", _sha256_of_stored_bytes, -1)
            connection.row_trace = _state_as_text
            _confine(connection)
            yield connection
    except (apsw.Error, UnicodeDecodeError) as error:
        raise explain(error, path) from error
    finally:
        if not had_wal and os.path.exists(f"{path}-wal"):
            # A read-only connection makes -wal and -shm files that only a writable one removes.
            with suppress(apsw.Error, OSError, Error), closing(connect(path)) as sweeper:
                sweeper.pragma("user_version")


def select(
    connection: apsw.Connection, sql: str, values: Mapping[str, Any]
) -> tuple[list[str], Iterator[Row]]:
    """The column names of one statement, and its rows as they are made."""
    details = _prepare(connection, sql, values)
    rest = details.query_remaining
    while rest:
        more = _prepare(connection, rest, values)
        if more.has_vdbe:
            raise _invalid("it holds more than one statement. Use `loopx-sqlite db shell`")
        rest = more.query_remaining
    if not details.has_vdbe:
        raise _invalid("it holds no statement")
    columns = [name for name, _ in details.description]
    return columns, connection.execute(details.first_query, dict(values))


def objects(connection: apsw.Connection, sql: str, /, **values: Any) -> list[dict[str, Any]]:
    """Every row of a small result, by column name."""
    columns, rows = select(connection, sql, values)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def plan(path: str | None, sql: str, values: Mapping[str, Any]) -> list[str]:
    """Each statement's query plan on this store, or on an empty one. Nothing is run."""
    lines: list[str] = []
    with _empty_store() if path is None else reading(path) as connection:
        connection.authorizer = None  # A write has a plan too.
        rest: str | None = sql
        while rest:
            details = apsw.ext.query_info(connection, rest, dict(values), explain_query_plan=True)
            lines += _outline(details.query_plan) if details.query_plan else []
            rest = details.query_remaining
    return lines


def explain(error: Exception, path: str) -> Error:
    """What an error means, given that the SQL may be the user's."""
    if getattr(error, "extendedresult", None) in (apsw.SQLITE_AUTH, apsw.SQLITE_READONLY):
        return InvalidInput(
            "read_only",
            "only statements that read the store may run. Nothing was written. "
            "`loopx-sqlite db repair` mends a store, and `db backup` copies one.",
        )
    if isinstance(error, apsw.SQLError | apsw.TooBigError | apsw.MismatchError):
        return _invalid(str(error))
    return translate(error, path)


@contextmanager
def _empty_store() -> Iterator[apsw.Connection]:
    with closing(apsw.Connection(":memory:")) as connection:
        configure(connection)
        connection.execute(SQLITE["schema"], {"goal_id": "", "identity": ""})
        try:
            yield connection
        except apsw.Error as error:
            raise explain(error, "an empty store") from error


def _prepare(
    connection: apsw.Connection, sql: str, values: Mapping[str, Any]
) -> apsw.ext.QueryDetails:
    try:
        details = apsw.ext.query_info(connection, sql)
    except ValueError as error:  # NUL or a lone surrogate
        raise _invalid(str(error)) from None
    for name in details.bindings_names:
        if name is None or name.isdigit():
            raise _invalid("a parameter has no name. Write :name, and give --set name=VALUE")
        if name not in values:
            raise _invalid(f":{name} has no value. Give --set {name}=VALUE")
    return details


def _confine(connection: apsw.Connection) -> None:
    # The read-only open protects the store. These protect other files, which ATTACH and
    # VACUUM INTO could write, and keep the views and settings as they are.
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    connection.pragma("query_only", True)
    connection.authorizer = _authorize
    # Python handles Ctrl-C only while it runs.
    connection.set_progress_handler(lambda: False, _STEPS_BETWEEN_SIGNALS)


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == apsw.SQLITE_PRAGMA:
        name = (first or "").lower()
        allowed = name in _LOOKING_PRAGMAS or (second is None and name not in _ACTING_PRAGMAS)
    else:
        allowed = action in _READING
    return apsw.SQLITE_OK if allowed else apsw.SQLITE_DENY


def _sha256_of_stored_bytes(*parts: Part) -> str:
    return sha256(*(p.encode("utf-8", "surrogateescape") if type(p) is str else p for p in parts))


def _state_as_text(cursor: apsw.Cursor, row: Row) -> Row:
    """The proofs pass a `state` on as a blob, so that nothing decodes it. People want the JSON."""
    if bytes not in map(type, row):
        return row
    return tuple(
        cell.decode(errors="surrogateescape") if name == "state" and type(cell) is bytes else cell
        for (name, _), cell in zip(cursor.get_description(), row, strict=True)
    )


def _outline(node: apsw.ext.QueryPlan, depth: int = 0) -> Iterator[str]:
    for step in node.sub or ():
        yield "  " * depth + step.detail
        yield from _outline(step, depth + 1)


def _invalid(reason: str) -> InvalidInput:
    return InvalidInput("invalid_sql", f"the SQL cannot run: {reason}. Nothing was written.")
