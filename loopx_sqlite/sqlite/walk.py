"""Running the window proof over a range of commits, in bounded memory."""

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.sqlite.connection import Transaction

# The walk keeps each version of each edited member, so large states are walked a few at a time.
_WALK_BYTES = 24 * 1024 * 1024
_STATES_BYTES = 64 * 1024 * 1024  # Of states to return, which a run holds until its end.
_SHORTEST_WALK = 4


def walk(
    tx: Transaction,
    start: int,
    last: int,
    *,
    known: bytes | None = None,
    states_from: int | None = None,
) -> tuple[list[Fault], list[bytes]]:
    """The faults from `start` to `last`, and the states from `states_from` on.

    Starts from `known`, the proved state at `start`, or else from the checkpoint there.
    """
    links = tx.faults("check_window", start=start, cursor=last)
    states: list[bytes] = []
    wanted = last + 1 if states_from is None else states_from
    while True:
        end = _end_of_run(tx, start, last, known, wanted)
        rows = tx.rows(
            "verify_window",
            start=start,
            cursor=end,
            known=known,
            states_from=wanted if end == last else min(wanted, end),
        )
        faults = [Fault(*row[:3]) for row in rows if row[1]]
        if faults or any(fault.name == "commit_missing" and fault.cursor == end for fault in links):
            return links + faults, []
        states += [state for cursor, _, _, state in rows if cursor >= wanted]
        if end == last:
            return links, states
        start, known = end, rows[-1][3]


def _end_of_run(tx: Transaction, start: int, last: int, known: bytes | None, wanted: int) -> int:
    """How far from `start` one run may go. It returns each state from `wanted` on."""
    end = min(start + WINDOW, last)
    if end - start <= _SHORTEST_WALK:
        return end
    _, state_bytes = tx.first("read_extent", start=checkpoint_of(max(start, 1)))
    # Safe even if every commit rewrites the whole state. Few do, but it costs a parse to tell.
    safe = max(_WALK_BYTES // (max(state_bytes, len(known or b"")) + 1), _SHORTEST_WALK)
    end = min(end, max(start, wanted) + safe * _STATES_BYTES // _WALK_BYTES)
    if end - start <= safe:
        return end
    kept = tx.first("measure_walk", start=start, cursor=end, known=known)
    return end if kept and kept[0] <= _WALK_BYTES else start + safe
