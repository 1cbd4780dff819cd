"""The store contract: what a commit is, what comes back, and the calls of every provider."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Fault, InvalidInput, InvalidJson
from loopx_sqlite.contract.projection import Projection

FULL = "store_capacity_exhausted"
MAX_COMMIT_BYTES = 16 * 1024 * 1024
# SQLite looks up the spelling of each, in quadratic time: 0.1 s at this many.
MAX_TOP_LEVEL_FLOATS = 4000

Progress = Callable[[int, int], None]
"""Is told how many are done, and how many there are in all."""


class Commit:
    """A commit request, validated and frozen, so that resending it resends the same bytes."""

    __slots__ = ("events", "expected_revision", "operation_id", "projection", "receipts")

    def __init__(
        self,
        *,
        expected_revision: str | None,
        operation_id: str,
        projection: Projection | JsonObject,
        events: Sequence[JsonObject] = (),
        receipts: Sequence[JsonObject] = (),
        any_size: bool = False,
    ) -> None:
        """`any_size` is for what a store holds already, and for the commit that ends a restore."""
        if expected_revision is not None and not is_identifier(expected_revision):
            raise invalid_commit("expected_provider_revision must be null or a revision")
        if not is_identifier(operation_id):
            raise invalid_commit(f"operation_id must be {IDENTIFIER_RULE}")
        members = projection.values() if isinstance(projection, dict) else ()
        if sum(isinstance(member, float) for member in members) > MAX_TOP_LEVEL_FLOATS:
            raise invalid_commit(
                f"the projection has more than {MAX_TOP_LEVEL_FLOATS:,} floats as direct members. "
                "Put them inside one member, where any number is allowed"
            )
        self.expected_revision = expected_revision
        self.operation_id = operation_id
        try:
            self.projection = (
                projection if isinstance(projection, Projection) else Projection.of(projection)
            )
            self.events = _encode_records("events", events)
            self.receipts = _encode_records("receipts", receipts)
        except InvalidJson as error:
            raise invalid_commit(error.message) from None
        size = sum(map(len, (self.projection.text, self.events, self.receipts, operation_id)))
        if size > MAX_COMMIT_BYTES and not any_size:
            raise commit_too_large()


class Applied(NamedTuple):
    """The operation is in history at this cursor, put there by this call or by an earlier one."""

    cursor: int
    revision: str
    fingerprint: str


class Conflict(NamedTuple):
    """Nothing was written. `kind` is `provider_revision_mismatch` or `operation_id_exists`."""

    kind: str
    current_cursor: int | None
    current_revision: str | None


class Head(NamedTuple):
    cursor: int
    revision: str
    fingerprint: str
    projection: Projection


class Entry(NamedTuple):
    """A proved commit, without its projection."""

    cursor: int
    revision: str
    operation_id: str
    events: list[JsonObject]
    receipts: list[JsonObject]

    def as_commit(self, projection: Projection) -> Commit:
        """The request that would make this commit again, without its basis."""
        return Commit(
            expected_revision=None,
            operation_id=self.operation_id,
            projection=projection,
            events=self.events,
            receipts=self.receipts,
            any_size=True,
        )


class Page(NamedTuple):
    transactions: list[tuple[Entry, Projection]]
    has_more: bool


class Store(Protocol):
    """One Goal's history. Every answer is proved; a failed proof raises `StoreDamaged`.

    Reads create nothing. A store may be shared by threads, and used again after `close` or, except
    on NoKV, a fork.
    """

    @property
    def provider(self) -> str:
        """The name of its `Provider`."""

    @property
    def goal_id(self) -> str | None:
        """The Goal that was asked for, or else the one that the store was found to hold."""

    def now(self) -> float:
        """Epoch seconds, by the clock that all of the store's writers share."""

    def writing(self) -> AbstractContextManager[None]:
        """A scope in which this thread reads the head, decides, and commits at most once.

        A store that can do so makes other writers wait meanwhile. Read the receipt after it.
        """

    def identity(self) -> str | None:
        """The store's identity, or None if there is no store."""

    def create(self) -> str:
        """Make the store, empty, unless it exists. Returns its identity."""

    def head(self) -> Head | None:
        """The newest commit. Unchanged bytes give the same `Projection` object again."""

    def commit(self, request: Commit) -> Applied | Conflict:
        """Append atomically. Any error but `OutcomeUnknown` means that nothing was written."""

    def receipt(self, operation_id: str) -> Entry | None:
        """The commit that this operation made, if it made one."""

    def scan(self, after: int = 0, limit: int = 100) -> Page:
        """Up to `limit` commits past the cursor `after`, oldest first, with their projections."""

    def log(self, before: int | None = None, limit: int = 100, mentions: str = "") -> list[Entry]:
        """Up to `limit` commits below `before`, newest first, whose receipts hold `mentions`."""

    def fingerprint(self, cursor: int) -> str | None:
        """The stored value, unproved, that tells this commit from any other at the same cursor."""

    def fill(self, history: Iterable[Commit]) -> None:
        """Write a whole history into an empty store, all or nothing. Bases are ignored."""

    def audit(self, progress: Progress | None = None) -> Iterator[Fault]:
        """Every fault of the whole history."""

    def close(self) -> None: ...


IDENTIFIER_RULE = "text, not empty, without surrounding space, NUL or lone surrogates"


def is_identifier(text: object) -> bool:
    return (
        isinstance(text, str)
        and text != ""
        and text == text.strip(canonical.JS_WHITESPACE)
        and canonical.is_plain_text(text)
    )


def new_identity(provider: str) -> str:
    return f"{provider}:{os.urandom(16).hex()}"


def identity_pattern(provider: str) -> str:
    return provider + ":[0-9a-f]{32}"


def is_store_identity(text: str, provider: str) -> bool:
    return re.fullmatch(identity_pattern(provider), text) is not None


def check_scan(after: int, limit: int) -> None:
    if type(after) is not int or type(limit) is not int or after < 0 or limit < 1:
        raise InvalidInput(
            "invalid_scan_request",
            f"cannot scan {limit!r} commits after cursor {after!r}. "
            "Give a limit of at least 1, and a cursor that an earlier page returned or none.",
        )


def scan_out_of_range(after: int, head_cursor: int) -> InvalidInput:
    return InvalidInput(
        "scan_cursor_out_of_range",
        f"cursor {after} is past the head, which is at {head_cursor}. Scan from an earlier one.",
    )


def invalid_commit(reason: str) -> InvalidInput:
    return InvalidInput(
        "invalid_commit_request",
        f"the commit request is invalid: {reason}. Nothing was written. Correct it and resend.",
    )


def commit_too_large() -> InvalidInput:
    return InvalidInput(
        FULL,
        f"the commit is over the limit of {MAX_COMMIT_BYTES >> 20} MiB. Nothing was written. "
        "Make the projection smaller, or split the work between Goals.",
    )


def _encode_records(name: str, records: Any) -> bytes:
    if not isinstance(records, list | tuple) or not all(isinstance(r, dict) for r in records):
        raise InvalidJson(f"{name} must be a list of objects")
    return canonical.encode(records)
