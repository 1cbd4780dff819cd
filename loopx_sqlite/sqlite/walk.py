"""Running the window proof over a range of commits, in bounded memory."""

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.sqlite.connection import Transaction

# The walk keeps each version of each edited member, so large states are walked a few at a time.
_WALK_BYTES = 16 * 1024 * 1024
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
    stride = _SHORTEST_WALK
    if last - start > stride:
        _, state_bytes = tx.first("read_extent", start=checkpoint_of(max(start, 1)))
        stride = min(max(_WALK_BYTES // (state_bytes + 1), stride), WINDOW)
    states: list[bytes] = []
    while True:
        end = min(start + stride, last)
        wanted = last + 1 if states_from is None else states_from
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
