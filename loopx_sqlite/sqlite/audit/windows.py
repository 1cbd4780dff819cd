"""The proof of one window of a history, for the audit."""

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.sqlite.audit.raw_store import READ_ERRORS, RawStore, Unreadable
from loopx_sqlite.sqlite.walk import walk


def start_of(cursor: int) -> int:
    """Where the walk that proves this commit begins."""
    return checkpoint_of(cursor - 1) if cursor > 1 else 0


def end_of(start: int, newest: int) -> int:
    """One commit further than the window, for the next checkpoint's own delta and link."""
    return min(start + WINDOW, newest) if start else 1


def window_faults(store: RawStore, start: int, newest: int) -> list[Fault]:
    """Those of the commits after `start`, which is 0 or a checkpoint, up to `end_of` it."""
    last = end_of(start, newest)
    with store.snapshot() as tx:
        try:
            faults = walk(tx, start, last, known=None if start else b"{}")[0]
            if last == checkpoint_of(last):
                faults += tx.faults("verify_checkpoint", start=last)
        except READ_ERRORS as error:
            return [Fault(last, Unreadable.of(error).fault, "commits")]
    return faults
