"""Every refusal: a stable code for programs, and for people the facts and the next step."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self

_VERIFY = "`loopx-sqlite db verify` lists every fault and says how to mend it."


class Error(Exception):
    """Base of everything this package raises on purpose.

    `facts` are JSON values that go into a `--format json` response beside the code.
    """

    status = "failed"

    def __init__(self, code: str, message: str, /, **facts: Any) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.facts = facts

    def amended(self, code: str | None = None, /, **facts: Any) -> Self:
        """A copy with more facts, and perhaps another code. An error is never changed."""
        error = copy(self)
        error.code, error.facts = code or self.code, self.facts | facts
        error.args = (f"{error.code}: {self.message}",)
        return error.with_traceback(self.__traceback__)

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses have their own signatures, which the default would call with `args`.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class InvalidInput(Error):
    """The request itself is wrong, so resending it cannot help. Nothing was written."""


class InvalidJson(InvalidInput):
    """A value or a text that has no exact canonical form."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_json", message)


class Busy(Error):
    """Another writer held a lock for the whole wait. Nothing was written; try again."""


class StoreUnavailable(Error):
    """The store could not be reached, read or written. Nothing was written; try again."""

    status = "unavailable"


class StoreUnsupported(Error):
    """Not a store of this Goal in a format that this release can prove. It is left alone."""

    def __init__(self, message: str, code: str = "provider_protocol_violation") -> None:
        super().__init__(code, message)


class OutcomeUnknown(Error):
    """The write may or may not have landed. Resend the same request to find out."""

    status = "ambiguous"


class Refused(Error):
    """A rule turned down a well-formed request. Nothing was written."""


class GoalUnavailable(Error):
    """The Goal's fence, selector or state cannot be trusted. Nothing was written."""


class NoCommit(GoalUnavailable):
    """The Goal is promoted, but its store has no commit."""

    status = "missing"


class StoreRolledBack(GoalUnavailable):
    """The store lacks a commit that was acknowledged, so its leases may be long released."""


class Contended(Busy):
    """Other writers won every compare-and-swap for the whole wait. Nothing was written."""

    status = "conflict"


class Fault(NamedTuple):
    """One row of a failed proof."""

    cursor: int | None
    name: str
    place: str
    """`table` or `table.column`; in a File store, the field of the document."""

    def __str__(self) -> str:
        where = "" if self.cursor is None else f" at cursor {self.cursor}"
        return f"{self.name}{where} ({self.place})"

    def as_json(self) -> dict[str, Any]:
        cursor = None if self.cursor is None else str(self.cursor)
        return {"cursor": cursor, "fault": self.name, "place": self.place}


class StoreDamaged(Error):
    """The store failed a proof. Nothing was written."""

    def __init__(self, store: str, faults: Sequence[Fault], advice: str = _VERIFY) -> None:
        self.faults = list(faults)
        more = f" and {len(faults) - 1} more" if len(faults) > 1 else ""
        super().__init__(
            "provider_protocol_violation",
            f"the store {store} is damaged: {faults[0]}{more}. Nothing was written. {advice}",
            faults=[fault.as_json() for fault in faults[:10]],
        )
