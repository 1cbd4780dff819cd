"""The store's own SQL, run on values from anywhere: a damaged row, a backup's, or a mixture."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import apsw

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.errors import InvalidJson
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.sqlite.audit.raw_store import READ_ERRORS, CommitRow
from loopx_sqlite.sqlite.connection import Transaction, configure


class Scratch:
    """A database in memory, made on first use. A sound store's audit never needs it."""

    def __init__(self, identity: str | None) -> None:
        self.identity = identity

    def verdicts(self, state: bytes, rows: Mapping[int, CommitRow | None]) -> list[Any]:
        """What verify_window.sql says of consecutive commits that start from `state`."""
        self._tx.rows("audit/clear_scratch")
        for cursor, row in rows.items():
            if row:
                self._tx.rows("repair/put_commit", cursor=cursor, **row.cells())
        first, last = min(rows), max(rows)
        with suppress(*READ_ERRORS):
            return self._tx.rows(
                "verify_window", start=first - 1, cursor=last, known=state, states_from=first
            )
        return []

    def apply(self, state: bytes, delta: bytes | None) -> bytes | str:
        """The state after `delta`, or the name of the fault that stops it."""
        for _, fault, _, after in self.verdicts(state, {2: CommitRow(delta=delta or b"")}):
            result: bytes | str = fault if fault.startswith("delta_") else after
            return result
        return "delta_malformed"

    def commit_digest(self, cursor: int, row: CommitRow, state: bytes) -> bytes | None:
        """What the digest would be if `row` had committed `state` at `cursor`."""
        if not row.has_body:
            return None
        try:
            operation_id = (row.operation_id or b"").decode()
        except UnicodeDecodeError:
            return None
        digest: str = self._tx.first(
            "digest_request",
            cursor=cursor,
            operation_id=operation_id,
            projection=state,
            events=row.events,
            receipts=row.receipts,
        )[0]
        return digest.encode()

    def proves(self, cursor: int, row: CommitRow, state: bytes) -> bool:
        """Whether `row` and `state` reproduce the commit digest that `row` carries."""
        actual = self.commit_digest(cursor, row, state)
        return actual is not None and actual == row.commit_digest

    @cached_property
    def _tx(self) -> Transaction:
        tx = Transaction(apsw.Connection(":memory:"), ":memory:")
        configure(tx.connection)
        tx.rows("audit/create_scratch", identity=self.identity or "")
        return tx


def delta_between(before: bytes, after: bytes) -> bytes | None:
    with suppress(ValueError, InvalidJson):
        edits = Projection(after).operations_from(Projection(before)) if before != after else []
        return canonical.encode(deltas.wrap(edits), -3)
    return None
