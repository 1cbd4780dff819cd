"""Damage to the rows and the index of a SQLite store. Its constraints are bypassed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import apsw

from loopx_sqlite.contract.damage import Path, cannot_damage
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.sqlite.damage.raw import connect

COLUMNS = {
    "metadata": ("singleton", "schema_version", "goal_id", "store_identity"),
    "head": ("singleton", "cursor", "projection", "state_digest"),
    "checkpoints": ("cursor", "projection", "projection_digest"),
    "commits": (
        "cursor",
        "operation_id",
        "commit_digest",
        "state_digest",
        "parent_state_digest",
        "delta",
        "events",
        "receipts",
    ),
}


def set_cell(
    path: Path,
    table: str,
    column: str,
    value: str | bytes | float | None,
    cursor: int | None = None,
    *,
    as_text: bool = False,
    update_index: bool = True,
) -> None:
    """Store `value` in one cell. With `as_text`, bytes become text even if they are not UTF-8."""
    sql = template(path, "set_cell", table, column)
    _edit(path, sql, not update_index, row=_row(path, table, cursor), value=value, as_text=as_text)


def read_cell(path: Path, table: str, column: str, cursor: int) -> bytes:
    sql = template(path, "read_cell", table, column)
    with closing(connect(path)) as connection:
        return connection.execute(sql, {"row": _row(path, table, cursor)}).get or b""


def delete_row(
    path: Path, table: str, cursor: int | None = None, *, update_index: bool = True
) -> None:
    _edit(
        path, template(path, "delete_row", table), not update_index, row=_row(path, table, cursor)
    )


def add_row(path: Path, table: str, key: int) -> None:
    """Add a copy of the table's last row under another key. A commit gets a new operation id."""
    _edit(path, template(path, "copy_row", table), False, row=key, operation_id=f"stray:{key}")


def set_index_entry(path: Path, cursor: int, points_to: int | None) -> None:
    """Make the index send a commit's operation id to another cursor, or with None lose it."""
    _edit(path, SQLITE["testing/set_index_entry"], True, cursor=cursor, points_to=points_to)


def roll_back_to(path: Path, cursor: int, state: bytes | None) -> None:
    with unguarded(path) as connection:
        parameters = {"cursor": cursor, "projection": state}
        connection.execute(SQLITE["testing/roll_back"], parameters).fetchall()


def template(path: Path, name: str, table: str, column: str | None = None) -> str:
    """A SQL file with its table and column filled in, from the schema's own names only."""
    if table not in COLUMNS or column not in (None, *COLUMNS[table]):
        raise cannot_damage(path, f"a store has no {table}{f'.{column}' if column else ''}")
    rest = ", ".join(COLUMNS[table][1:]).replace("operation_id", ":operation_id")
    return SQLITE[f"testing/{name}"].format(table=table, column=column, columns=rest)


@contextmanager
def unguarded(path: Path, detach_index: bool = False) -> Iterator[apsw.Connection]:
    with closing(connect(path)) as connection:
        try:
            connection.pragma("synchronous", "off")
            connection.execute(SQLITE["transaction/begin_write"]).fetchall()
            connection.execute(SQLITE["testing/unguard"], {"detach_index": detach_index}).fetchall()
            yield connection
            connection.execute(SQLITE["testing/restore_schema"]).fetchall()
            connection.execute(SQLITE["transaction/commit"]).fetchall()
        except apsw.Error as error:
            raise cannot_damage(path, str(error)) from error


def _edit(path: Path, sql: str, detach_index: bool, **parameters: Any) -> None:
    with unguarded(path, detach_index) as connection:
        if not connection.execute(sql, parameters).fetchall():
            raise cannot_damage(path, "it has no such row")


def _row(path: Path, table: str, cursor: int | None) -> int:
    if COLUMNS[table][0] == "singleton":
        return 1
    if cursor is None:
        raise cannot_damage(path, f"{table} has many rows, and no cursor was given")
    return cursor
