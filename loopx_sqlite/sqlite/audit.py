"""The full audit: every fault of the whole history."""

from collections.abc import Callable, Iterator

from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.connection import Database, Transaction
from loopx_sqlite.sqlite.walk import walk


def audit(
    path: str,
    goal_id: str | None,
    identity: str | None,
    progress: Callable[[int, int], None] | None = None,
) -> Iterator[Fault]:
    """Each window has a snapshot of its own, so a long audit does not hold back the WAL."""
    database = Database(path)
    try:
        with database.transaction() as tx:
            proofs.prove_identity(tx, goal_id, identity)
            faults = [
                fault
                for name in ("check_head", "verify_head", "check_checkpoints", "check_index")
                for fault in tx.faults(name)
            ]
            faults += [fault for fault in tx.faults("check_gaps") if fault.name != "commit_missing"]
            newest, _ = tx.first("read_extent", start=1)
            if newest:
                faults += walk(tx, 0, 1, known=b"{}")[0]
        yield from faults
        for start in range(1, newest + 1, WINDOW):
            # One commit further than the window, for the next checkpoint's own delta and link.
            last = min(start + WINDOW, newest)
            with database.transaction() as tx:
                faults = _window_faults(tx, start, last)
            yield from faults
            if progress:
                progress(last, newest)
    except StoreDamaged as damage:
        yield from damage.faults
    finally:
        database.close()


def _window_faults(tx: Transaction, start: int, last: int) -> list[Fault]:
    return tx.faults("verify_checkpoint", start=start) or walk(tx, start, last)[0]
