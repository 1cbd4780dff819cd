"""A change to a Goal that is carried out at most once."""

from collections.abc import Callable

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import OutcomeUnknown, Refused
from loopx_sqlite.contract.store import Entry


class Operation:
    """A command's identity. `fits` says whether a stored receipt answers this very request."""

    __slots__ = ("fits", "header", "operation_id")

    def __init__(
        self,
        operation_id: str,
        schema_version: str,
        goal_id: str,
        request_sha256: str,
        fits: Callable[[JsonObject], bool],
    ) -> None:
        self.operation_id = operation_id
        self.fits = fits
        self.header = {
            "schema_version": schema_version,
            "operation_id": operation_id,
            "goal_id": goal_id,
            "request_sha256": request_sha256,
        }

    def receipt_in(self, entry: Entry) -> JsonObject:
        receipt = entry.receipts[0] if len(entry.receipts) == 1 else {}
        if not self.header.items() <= receipt.items():
            raise Refused(
                "coordination_operation_identity_mismatch",
                f"this operation was committed at cursor {entry.cursor} with other options, such "
                "as another TTL. Nothing was written. Resend the original request to get its "
                "result; a new request needs the current version, or for acquire a new key.",
                operation_id=self.operation_id,
            )
        if not self.fits(receipt):
            raise Refused(
                "invalid_coordination_command_receipt",
                f"the receipt at cursor {entry.cursor} does not answer the request that it names. "
                "Nothing was written. `loopx-sqlite db show` prints that commit.",
                operation_id=self.operation_id,
            )
        return receipt

    def unknown(self, code: str, reason: str, **facts: object) -> OutcomeUnknown:
        return OutcomeUnknown(
            code,
            f"the request may or may not have been committed: {reason}\n"
            "Resend exactly the same request to find out; it will not act twice.",
            recovery={"operation_id": self.operation_id, "retry_with_same_operation_id": True},
            **facts,
        )
