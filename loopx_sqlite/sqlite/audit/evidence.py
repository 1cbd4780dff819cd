"""The digests behind a fault, and the query that shows it. Both come from the shipped proofs."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from itertools import islice, product
from typing import Any

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Error, Fault
from loopx_sqlite.contract.evidence import FaultQuery, Mismatch
from loopx_sqlite.contract.projection import EMPTY
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.verdict import Expectation
from loopx_sqlite.sqlite.connection import Database, Transaction
from loopx_sqlite.sqlite.dialect import DIALECT
from loopx_sqlite.sqlite.walk import walk

_MOST_FAULTS = 20  # Each may cost the proof of a window.


def mismatches(path: str, faults: Iterable[Fault]) -> dict[Fault, list[Mismatch]]:
    """For the first few faults, the digests that do not hold.

    Leaves out a fault that has none, such as a missing row, and one whose commit follows another
    fault in its window, since there is then no proved state to recompute from.
    """
    found: dict[Fault, list[Mismatch]] = {}
    with closing(Database(path)) as database:
        for fault in islice(faults, _MOST_FAULTS):
            with suppress(Error), database.transaction() as tx:
                for column, stored, recomputed in _digests(tx, fault):
                    if recomputed is not None and stored != recomputed:
                        shown = None if stored is None else str(stored)[:200]
                        found.setdefault(fault, []).append(Mismatch(column, shown, recomputed))
    return found


def queries_that_show(
    path: str, faults: Iterable[Fault], expected: Expectation
) -> dict[Fault, FaultQuery]:
    """Found by running each proof. Leaves out a fault that none returns, as when SQLite stops."""
    parameters_of = {
        name: re.findall(r"(?m)^--   :(\w+)", SQLITE.source(name))
        for name in SQLITE.names()
        if name.startswith(("check_", "verify_"))
    }
    fixed = {"goal_id": expected.goal_id, "identity": expected.identity}
    fixed |= {"newest": None, "states_from": None}

    @cache
    def run(name: str, **values: Any) -> list[Fault]:
        with suppress(Error), database.transaction() as tx:
            return tx.faults(name, **values)
        return []

    def candidates(fault: Fault) -> Iterator[FaultQuery]:
        for bounds, name in product(_bounds_around(fault.cursor), parameters_of):
            known = bounds | fixed
            if known.keys() >= set(parameters_of[name]):
                values = {parameter: known[parameter] for parameter in parameters_of[name]}
                rows = (row for row in run(name, **values) if _shows(row, fault))
                yield from (FaultQuery(name, values, row) for row in rows)

    found = {}
    with closing(Database(path)) as database:
        for fault in faults:
            if queries := list(candidates(fault)):
                found[fault] = max(queries, key=lambda query: _likeness(query.row, fault))
    return found


def _digests(tx: Transaction, fault: Fault) -> Iterator[tuple[str, Any, Any]]:
    """Each digest of the fault's row: its column, as stored, and as recomputed."""

    def step(name: str, **values: Any) -> list[Any]:
        return tx.connection.execute(DIALECT.statement(f"steps/{name}"), values).fetchall()

    table, cursor = _table(fault), fault.cursor
    if table == "head":
        for _, stored, recomputed, _, _ in step("head_digests"):
            yield "head.state_digest", stored, recomputed
    elif table == "checkpoints" and cursor:
        for _, _, stored, _, recomputed in step("checkpoint_digests", start=cursor):
            yield "checkpoints.projection_digest", stored, recomputed
    elif table == "commits" and cursor and cursor > 0:
        parent, proved = cursor - 1, [EMPTY.text]
        if parent:
            _, proved = walk(tx, checkpoint_of(parent), parent, states_from=parent)
        for state in proved:
            rows = step("digests", start=parent, cursor=cursor, known=state, states_from=None)
            for _, state_digest, state_hash, commit_digest, commit_hash, has_state, _ in rows:
                if has_state:
                    yield "commits.state_digest", state_digest, state_hash
                    yield "commits.commit_digest", commit_digest, commit_hash


def _bounds_around(cursor: int | None) -> Iterator[dict[str, Any]]:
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


def _shows(row: Fault, fault: Fault) -> bool:
    if row.cursor == fault.cursor:
        return bool(row.cursor or _likeness(row, fault))
    # A damaged head row names the wrong cursor, or none.
    return _table(fault) == "head" and bool(_likeness(row, fault))


def _likeness(row: Fault, fault: Fault) -> int:
    same_table = _table(row) == _table(fault)
    return 2 * (row.name == fault.name) + (row.place == fault.place) + same_table


def _table(fault: Fault) -> str:
    return fault.place.partition(".")[0]
