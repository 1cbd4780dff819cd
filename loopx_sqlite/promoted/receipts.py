"""Settles what became of a commit from its receipt, on any store.

What a commit call returns is never the answer: `Applied` may describe an earlier commit, a
conflict may be our own first attempt, and a lost response may hide a commit that landed.
"""

from loopx_sqlite.contract import lost
from loopx_sqlite.contract.errors import Contended, Error, OutcomeUnknown, Refused
from loopx_sqlite.contract.store import Applied, Commit, Conflict, Entry, Store
from loopx_sqlite.leases.operation import Operation, Outcome, Status

Answer = Applied | Conflict | Error


def send(store: Store, request: Commit) -> Answer:
    """Commit once. A failure is returned too, since only the receipt can say what it means."""
    try:
        return store.commit(request)
    except Error as error:
        return error
    except OSError as error:  # The store has not promised that nothing was written.
        return OutcomeUnknown("commit_outcome_unknown", str(error))


def settle(store: Store, operation: Operation, answer: Answer, basis: int) -> Outcome | Conflict:
    """Read the receipt back. `basis` is the cursor of the head that the commit was decided on."""
    applied = isinstance(answer, Applied)
    try:
        entry = store.receipt(operation.operation_id)
    except (Error, OSError) as error:
        if isinstance(answer, Applied | OutcomeUnknown):
            raise _unsettled(operation, applied, "unavailable", error) from error
        if isinstance(answer, Conflict):
            raise
        entry = None

    if entry and entry.cursor <= basis:  # It was in history before this attempt began.
        return outcome_of(store, operation, entry, "replayed")
    if entry and not applied:
        return outcome_of(store, operation, entry, "recovered")
    if entry:
        try:
            return outcome_of(store, operation, entry, "applied" if entry.events else "no_change")
        except Error as error:
            reason = f"the store acknowledged it, but the receipt at cursor {entry.cursor} differs."
            raise unknown(operation, error.code, reason) from error
    if isinstance(answer, Applied):
        reason = f"the store acknowledged cursor {answer.cursor}, but has no receipt for it."
        raise unknown(operation, "coordination_commit_readback_mismatch", reason)
    if isinstance(answer, OutcomeUnknown):
        # No receipt proves nothing: a commit whose sync failed can come back in recovery.
        raise _unsettled(operation, applied, "missing", answer) from answer
    if isinstance(answer, Error):
        raise answer
    return answer


def outcome_of(store: Store, operation: Operation, entry: Entry, status: Status) -> Outcome:
    """Raises `Refused` unless the commit's receipt is that of this very request."""
    if lost.is_placeholder(entry):
        raise Refused(
            "receipt_lost",
            f"this operation was committed at cursor {entry.cursor}, but its result was lost to "
            "damage. Nothing was written, and it will not act again. See where things stand with "
            "`task-lease inspect`; a new request needs the current version, or for acquire a new "
            "key.",
            operation_id=operation.operation_id,
        )
    receipt = entry.receipts[0] if len(entry.receipts) == 1 else {}
    if not operation.header(store.goal_id or "").items() <= receipt.items():
        raise Refused(
            "coordination_operation_identity_mismatch",
            f"this operation was committed at cursor {entry.cursor} with other options, such "
            "as another TTL or reason. Nothing was written. Resend the original request to get "
            "its result. A new request needs a new key, or on a held lease its current version.",
            operation_id=operation.operation_id,
        )
    if not operation.answers(receipt):
        raise Refused(
            "invalid_coordination_command_receipt",
            f"the receipt at cursor {entry.cursor} does not answer the request that it names. "
            "Nothing was written. `loopx-sqlite db show` prints that commit.",
            operation_id=operation.operation_id,
        )
    return Outcome(status, receipt.get("result", receipt), entry, store.provider)


def unknown(operation: Operation, code: str, reason: str, **facts: object) -> OutcomeUnknown:
    return OutcomeUnknown(
        code,
        f"the request may or may not have been committed: {reason}\n"
        "Resend exactly the same request to find out; it will not act twice.",
        recovery={"operation_id": operation.operation_id, "retry_with_same_operation_id": True},
        **facts,
    )


def contended(conflict: Conflict) -> Contended:
    cursor = conflict.current_cursor
    return Contended(
        conflict.kind,
        "other writers kept committing first. Nothing was written. Send the same request again.",
        conflict_kind=conflict.kind,
        current_provider_revision=conflict.current_revision,
        current_cursor=None if cursor is None else str(cursor),
    )


def _unsettled(
    operation: Operation, applied: bool, receipt_status: str, cause: Exception
) -> OutcomeUnknown:
    # Not the cause's own words, which may say that nothing was written.
    name = cause.facts.get("obstacle", cause.code) if isinstance(cause, Error) else str(cause)
    return unknown(
        operation,
        "coordination_receipt_recovery_required",
        f"its receipt is {receipt_status} ({name}).",
        commit_status="applied" if applied else "ambiguous",
        receipt_status=receipt_status,
        cause=str(cause),
    )
