"""Everything that can be checked of a store: its whole history or one window, and its witness."""

from contextlib import closing

from loopx_sqlite.client import Client
from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged
from loopx_sqlite.contract.store import Progress
from loopx_sqlite.contract.verdict import Expectation, Verdict
from loopx_sqlite.dba.target import Target, goal_target
from loopx_sqlite.goals import fence, selector, witness


def expectation(target: Target) -> Expectation:
    """Call it before reading the store, so that the witness cannot be ahead."""
    if target.goal is None:
        return Expectation()
    layout = target.goal.authority.layout
    identity = selector.place(layout).identity
    try:
        named = identity or target.store.identity()
    except StoreDamaged:
        named = None
    witnessed = witness.read(layout.witness(named)) if named else None
    return Expectation(layout.goal_id, identity, witnessed, fence.read_text(layout) is not None)


def verify(target: Target, progress: Progress | None = None) -> Verdict:
    return target.maintenance.verify(target.store, expectation(target), progress)


def verify_window(target: Target, cursor: int | None, operation_id: str | None) -> Verdict:
    """The head, and the commits from a checkpoint up to one commit, as a replay proves them."""
    expected, store = expectation(target), target.store
    try:
        head = store.head()
        newest = head.cursor if head else 0
        if operation_id is not None:
            entry = store.receipt(operation_id)
            if entry is None:
                raise InvalidInput(
                    "operation_not_found",
                    f"no commit of {target.name} has the operation id {operation_id!r}. "
                    "`db log` lists them; a full `db verify` finds one that damage has hidden.",
                )
            cursor = entry.cursor
        elif cursor is not None and cursor <= newest:
            store.log(before=cursor + 1, limit=1)
        else:
            raise InvalidInput(
                "scan_cursor_out_of_range",
                f"cursor {cursor} is past the head, which is at {newest}. Give an earlier one.",
            )
    except StoreDamaged as damage:
        # Only the audit can tell the damaged cell from the proofs that it spoils.
        cursor = cursor or damage.faults[0].cursor or 1
        whole, first = verify(target), checkpoint_of(cursor)
        inside = [
            (fault, remedy)
            for fault, remedy in whole.faults
            if (start := fault.cursor or 0) <= cursor and whole.reach.get(fault, start) >= first
        ]
        faults = inside or whole.faults or [(fault, "restore") for fault in damage.faults]
        return whole._replace(faults=faults, first=first, last=cursor)
    verdict = expected.verdict([(f, "restore") for f in expected.unmet(store, newest)], cursor)
    return verdict._replace(first=checkpoint_of(cursor))


def faults_of(goal: Client) -> list[Fault]:
    """Those that `db verify` lists for the Goal."""
    target = goal_target(goal)
    with closing(target.store):
        return [fault for fault, _ in verify(target).faults]
