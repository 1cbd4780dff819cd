"""A change to a Goal that is carried out at most once, and what comes of it."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.store import Entry
from loopx_sqlite.leases.facts import Decision, Facts

Status = Literal["applied", "no_change", "replayed", "recovered"]


class Operation(ABC):
    """`operation_id` names it, and `request_digest` covers all that a resend must repeat."""

    action: str
    operation_id: str
    receipt_schema: str
    request_digest: str
    takes_room = False
    """Whether it is refused on a Goal that is nearly full."""
    finishes_a_todo = False

    @abstractmethod
    def decide(self, facts: Facts) -> Decision:
        """What to write, or raise `Refused`. It may be asked again, on newer facts."""

    def answers(self, receipt: JsonObject) -> bool:
        """Whether a stored receipt is one that this very request could have had."""
        return isinstance(receipt.get("result"), dict)

    def receipt(self, goal_id: str, result: JsonObject) -> JsonObject:
        """The receipt that records a decision's result."""
        return self.header(goal_id) | {"result": result}

    def header(self, goal_id: str) -> JsonObject:
        return {
            "schema_version": self.receipt_schema,
            "operation_id": self.operation_id,
            "goal_id": goal_id,
            "request_sha256": self.request_digest,
        }


class Outcome(NamedTuple):
    """An operation that succeeded, now or earlier."""

    status: Status
    result: JsonObject
    """As its receipt records it."""
    entry: Entry | None = None
    """The commit that holds the receipt. An unpromoted Goal has none."""
    provider: str | None = None
    current: tuple[int, str] | None = None
    """For a resent acquire: the cursor and revision at which its lease was found still held."""

    @property
    def is_from_history(self) -> bool:
        return self.status in ("replayed", "recovered")
