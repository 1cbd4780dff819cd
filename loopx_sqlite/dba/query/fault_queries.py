"""Which shipped query shows a fault, established by running the ones that could."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Error, Fault
from loopx_sqlite.dba.query import catalog, readonly
from loopx_sqlite.dba.query.catalog import Query
from loopx_sqlite.dba.query.readonly import Value


class FaultQuery(NamedTuple):
    query: Query
    values: dict[str, Value]
    row: Fault
    """As the query returns it. The audit goes on to name the cell, so its words may differ."""


def queries_that_show(
    path: str, faults: list[Fault], goal_id: str | None, identity: str | None
) -> dict[Fault, FaultQuery]:
    """Leaves out a fault that no query returns, such as one that stops SQLite itself."""
    names = [name for name in catalog.names() if name.startswith(("check_", "verify_"))]
    proofs = list(map(catalog.find, names))
    fixed: dict[str, Value] = {"goal_id": goal_id, "identity": identity}
    fixed |= {"newest": None, "states_from": None}

    @cache
    def rows(query: Query, *values: Value) -> dict[int | None, list[Fault]]:
        by_cursor: dict[int | None, list[Fault]] = {}
        with suppress(Error), readonly.reading(path) as connection:
            bound = dict(zip(query.parameters, values, strict=True))
            for row in connection.execute(query.text, bound):
                by_cursor.setdefault(row[0], []).append(Fault(*row[:3]))
        return by_cursor

    def candidates(fault: Fault) -> Iterator[FaultQuery]:
        for aim in _aims(fault.cursor):
            aim |= fixed
            for query in proofs:
                if aim.keys() >= set(query.parameters):
                    values = {name: aim[name] for name in query.parameters}
                    returned = rows(query, *values.values())
                    # A damaged head row names the wrong cursor, or none.
                    cursors = returned if fault.place.startswith("head") else [fault.cursor]
                    for row in (row for cursor in cursors for row in returned.get(cursor, ())):
                        if _likeness(fault, row) or (row.cursor and row.cursor == fault.cursor):
                            yield FaultQuery(query, values, row)

    found = {}
    for fault in faults:
        if shown_by := list(candidates(fault)):
            found[fault] = max(shown_by, key=lambda shown: _likeness(fault, shown.row))
    return found


def _likeness(fault: Fault, row: Fault) -> int:
    same_table = fault.place.partition(".")[0] == row.place.partition(".")[0]
    return 2 * (fault.name == row.name) + (fault.place == row.place) + same_table


def _aims(cursor: int | None) -> Iterator[dict[str, Value]]:
    if cursor is None or cursor < 1:
        yield {}
        return
    start = checkpoint_of(cursor)
    yield {"start": start, "cursor": cursor, "known": None}
    # A checkpoint commit's own delta and link are proved from the window before it.
    if cursor == 1:
        yield {"start": 0, "cursor": 1, "known": "{}"}
    elif cursor == start:
        yield {"start": start - WINDOW, "cursor": cursor, "known": None}
