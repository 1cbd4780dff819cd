"""The stored and the recomputed digests behind a fault, as the proofs' own steps give them."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.errors import Error, Fault
from loopx_sqlite.contract.projection import EMPTY
from loopx_sqlite.dba.query import assembly, readonly
from loopx_sqlite.sqlite.connection import Database, Transaction
from loopx_sqlite.sqlite.walk import walk

_MOST_FAULTS = 20  # Each may cost the proof of a window.


class Mismatch(NamedTuple):
    column: str
    stored: str | None
    recomputed: str


def mismatches(path: str, faults: Iterable[Fault]) -> dict[Fault, list[Mismatch]]:
    """For the first few faults of a SQLite store, the digests that do not hold.

    Leaves out a fault that has none, such as a missing row, and one whose commit follows another
    fault in its window, since there is then no proved state to recompute from.
    """
    found = {}
    with closing(Database(path)) as database:
        for fault in islice(faults, _MOST_FAULTS):
            with suppress(Error), database.transaction() as tx:
                differing = [
                    Mismatch(column, None if stored is None else str(stored)[:200], recomputed)
                    for column, stored, recomputed in _comparisons(tx, fault)
                    if recomputed is not None and stored != recomputed
                ]
                if differing:
                    found[fault] = differing
    return found


def _comparisons(tx: Transaction, fault: Fault) -> Iterator[tuple[str, Any, Any]]:
    table, cursor = fault.place.partition(".")[0], fault.cursor
    if table == "head":
        for row in _step(tx, "head_digests"):
            yield "head.state_digest", row["state_digest"], row["state_hash"]
    elif table == "checkpoints" and cursor:
        for row in _step(tx, "checkpoint_digests", start=cursor):
            yield "checkpoints.projection_digest", row["projection_digest"], row["state_hash"]
    elif table == "commits" and cursor and cursor > 0:
        for row in _commit_digests(tx, cursor):
            if row["has_state"]:
                yield "commits.state_digest", row["state_digest"], row["state_hash"]
                yield "commits.commit_digest", row["commit_digest"], row["commit_hash"]


def _commit_digests(tx: Transaction, cursor: int) -> list[dict[str, Any]]:
    parent, states = cursor - 1, [EMPTY.text]
    if parent:
        states = walk(tx, checkpoint_of(parent), parent, states_from=parent)[1]
    if not states:
        return []
    return _step(tx, "digests", start=parent, cursor=cursor, known=states[0], states_from=None)


def _step(tx: Transaction, name: str, **values: Any) -> list[dict[str, Any]]:
    return readonly.objects(tx.connection, assembly.whole_statement(f"steps/{name}"), **values)
