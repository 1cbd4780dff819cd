"""The store contract as JSON: requests in, results out."""

from typing import BinaryIO

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Error, InvalidInput, InvalidJson
from loopx_sqlite.contract.store import (
    MAX_COMMIT_BYTES,
    Applied,
    Commit,
    Conflict,
    Entry,
    Head,
    Page,
    commit_too_large,
    invalid_commit,
)

REFUSALS = frozenset({"conflict", "failed", "ambiguous", "unavailable"})
"""The statuses of calls that did not, or may not have, done what was asked."""

_REQUEST_FIELDS = (
    "expected_provider_revision",
    "operation_id",
    "next_projection",
    "events",
    "receipts",
)
_ENVELOPE_DEPTH = 3
_MAX_NUMBER_DIGITS = 100


def read_request(stream: BinaryIO) -> Commit:
    """The commit request on `stream`, of which no more than the limit is ever read."""
    text = stream.read(MAX_COMMIT_BYTES + 1)
    if len(text) > MAX_COMMIT_BYTES:
        raise commit_too_large()
    try:
        fields = canonical.parse(text)
    except InvalidJson as error:
        raise invalid_commit(error.message if text.strip() else "it is empty") from None
    if not isinstance(fields, dict):
        raise invalid_commit("it must be a JSON object")
    problems = [f"{name} is missing" for name in _REQUEST_FIELDS if name not in fields]
    problems += [f"{name[:80]!a} is not a field" for name in fields if name not in _REQUEST_FIELDS]
    if problems:
        raise invalid_commit(", ".join(problems[:6]))
    return Commit(
        expected_revision=fields["expected_provider_revision"],
        operation_id=fields["operation_id"],
        projection=fields["next_projection"],
        events=fields["events"],
        receipts=fields["receipts"],
    )


def scan_number(name: str, text: str) -> int:
    """A scan's cursor or limit, which are written in decimal and start at 1."""
    if not (text.isascii() and text.isdigit() and text[0] != "0"):
        raise InvalidInput(
            "invalid_scan_request",
            f"{name} is {text[:80]!a}. Give a whole number from 1 up, or leave it out.",
        )
    return int(text[:_MAX_NUMBER_DIGITS])  # Any longer one is as far past every head.


def commit_result(outcome: Applied | Conflict) -> JsonObject:
    if isinstance(outcome, Applied):
        return {"status": "applied", **_position(outcome)}
    return {
        "status": "conflict",
        "conflict_kind": outcome.kind,
        "current_provider_revision": outcome.current_revision,
        "current_cursor": _cursor(outcome.current_cursor),
    }


def head_result(head: Head | None) -> JsonObject:
    if head is None:
        return {"status": "missing"}
    return {"status": "loaded", "head": canonical.embed(head.projection.text), **_position(head)}


def receipt_result(entry: Entry | None) -> JsonObject:
    if entry is None:
        return {"status": "missing"}
    return {"status": "found", "receipts": entry.receipts, **_position(entry)}


def scan_result(page: Page, after: int) -> JsonObject:
    return {
        "status": "page",
        "transactions": [
            {
                "operation_id": entry.operation_id,
                "events": entry.events,
                "projection": canonical.embed(projection.text),
                "receipts": entry.receipts,
                **_position(entry),
            }
            for entry, projection in page.transactions
        ],
        "next_cursor": _cursor(page.transactions[-1][0].cursor if page.transactions else after),
        "has_more": page.has_more,
    }


def identity_result(identity: str | None) -> JsonObject:
    if identity is None:
        return {"status": "missing"}
    return {"status": "available", "store_identity": identity}


def failure_result(error: Error, *, writing: bool) -> JsonObject:
    """Only reads are `unavailable`: a commit that wrote nothing has always `failed`."""
    status = "failed" if writing and error.status == "unavailable" else error.status
    return {**error.facts, "status": status, "reason_code": error.code, "reason": error.message}


def encode_result(result: JsonObject) -> bytes:
    return canonical.encode(result, -_ENVELOPE_DEPTH)


def _position(commit: Applied | Head | Entry) -> JsonObject:
    return {"cursor": str(commit.cursor), "provider_revision": commit.revision}


def _cursor(cursor: int | None) -> str | None:
    return str(cursor) if cursor else None
