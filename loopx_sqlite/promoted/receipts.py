"""Runs a command at most once, on any store, and settles its outcome from its receipt.

What a commit call returns is never the answer: `Applied` may describe an earlier commit, a
conflict may be our own first attempt, and a lost response may hide a commit that landed.
"""

import os
import time
from collections.abc import Callable

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Contended, Error, OutcomeUnknown
from loopx_sqlite.contract.store import Applied, Commit, Conflict, Entry, Head, Store
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.read_model import BadState

RETRY_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 0.05


class Settled:
    """`status` is `applied`, `no_change`, `replayed` or `recovered`."""

    __slots__ = ("entry", "receipt", "status")

    def __init__(self, status: str, entry: Entry, receipt: JsonObject) -> None:
        self.status = status
        self.entry = entry
        self.receipt = receipt


def execute(
    store: Store,
    operation: Operation,
    plan: Callable[[Head | None], Commit],
    retry_seconds: float = RETRY_SECONDS,
) -> Settled:
    """Replay the operation, or commit what `plan` makes of the head. `plan` may run again."""
    deadline = time.monotonic() + retry_seconds
    pause_seconds = 0.001
    while True:
        # A resend needs no lookup of its own: either the rules or the store turn it away.
        head = store.head()
        try:
            request = plan(head)
        except (Error, BadState):
            if entry := store.receipt(operation.operation_id):
                return Settled("replayed", entry, operation.receipt_in(entry))
            raise
        outcome = _commit(store, operation, request, head.cursor if head else 0)
        if isinstance(outcome, Settled):
            return outcome
        # Writers on other hosts share no lock file with us, so the CAS can be lost to them.
        if outcome.kind != "provider_revision_mismatch" or time.monotonic() >= deadline:
            raise _contended(outcome)
        time.sleep(pause_seconds * os.urandom(1)[0] / 255)
        pause_seconds = min(pause_seconds * 2, _LONGEST_PAUSE_SECONDS)


def _commit(store: Store, operation: Operation, request: Commit, basis: int) -> Settled | Conflict:
    outcome: Applied | Conflict | Error
    try:
        outcome = store.commit(request)
    except Error as error:
        outcome = error
    except OSError as error:  # The store has not promised that nothing was written.
        outcome = OutcomeUnknown("commit_outcome_unknown", str(error))
    applied = isinstance(outcome, Applied)
    may_have_landed = applied or isinstance(outcome, OutcomeUnknown)
    try:
        entry = store.receipt(operation.operation_id)
    except (Error, OSError) as error:
        if may_have_landed:
            raise _unsettled(operation, applied, "unavailable", error) from error
        if not isinstance(outcome, Error):
            raise
        entry = None

    if entry and entry.cursor <= basis:  # It was in history before this attempt began.
        return Settled("replayed", entry, operation.receipt_in(entry))
    if entry:
        try:
            receipt = operation.receipt_in(entry)
        except Error as error:
            if not applied:
                raise
            reason = f"the store acknowledged it, but the receipt at cursor {entry.cursor} differs."
            raise operation.unknown(error.code, reason) from error
        status = ("applied" if entry.events else "no_change") if applied else "recovered"
        return Settled(status, entry, receipt)
    if isinstance(outcome, Applied):
        reason = f"the store acknowledged cursor {outcome.cursor}, but has no receipt for it."
        raise operation.unknown("coordination_commit_readback_mismatch", reason)
    if isinstance(outcome, OutcomeUnknown):
        # No receipt proves nothing: a commit whose sync failed can come back in recovery.
        raise _unsettled(operation, applied, "missing", outcome) from outcome
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def _unsettled(
    operation: Operation, applied: bool, receipt_status: str, cause: Exception
) -> OutcomeUnknown:
    # Not the cause's own words, which may say that nothing was written.
    name = cause.code if isinstance(cause, Error) else str(cause)
    return operation.unknown(
        "coordination_receipt_recovery_required",
        f"its receipt is {receipt_status} ({name}).",
        commit_status="applied" if applied else "ambiguous",
        receipt_status=receipt_status,
        cause=str(cause),
    )


def _contended(conflict: Conflict) -> Contended:
    cursor = conflict.current_cursor
    return Contended(
        conflict.kind,
        "other writers kept committing first. Nothing was written. Send the same request again.",
        conflict_kind=conflict.kind,
        current_provider_revision=conflict.current_revision,
        current_cursor=None if cursor is None else str(cursor),
    )
