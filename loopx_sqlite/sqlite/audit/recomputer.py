"""The store's own SQL, run on values from anywhere: a damaged row, a backup's, or a mixture."""

from functools import cached_property
from hashlib import sha256

import apsw

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.errors import InvalidJson
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.sqlite.audit.raw_store import READ_ERRORS, CommitRow
from loopx_sqlite.sqlite.connection import Transaction, configure

_ANY_DIGEST = b"0" * 64
_BLANK = CommitRow(b"trial", _ANY_DIGEST, _ANY_DIGEST, None, None, b"[]", b"[]")


def digest_of(state: bytes | None) -> bytes | None:
    return None if state is None else sha256(state).hexdigest().encode()


def delta_between(before: bytes, after: bytes) -> bytes | None:
    try:
        operations = (
            Projection(after).operations_from(Projection(before)) if before != after else []
        )
        return canonical.encode(deltas.wrap(operations), -3)
    except (ValueError, InvalidJson):
        return None


class Recomputer:
    """An empty store in memory, made on first use. A sound store's audit never needs it."""

    def __init__(self) -> None:
        self._identity = ""

    def apply(self, state: bytes, delta: bytes | None) -> bytes | str:
        """The state after `delta`, or the name of the fault that stops it."""
        try:
            self._tx.rows("repair/put_commit", cursor=2, **_BLANK.cells() | {"delta": delta or b""})
            row = self._tx.first("verify_window", start=1, cursor=2, known=state, states_from=2)
        except READ_ERRORS:
            return "delta_malformed"
        result: bytes | str = row[1] if str(row[1]).startswith("delta_") else row[3]
        return result

    def commit_digest(
        self, identity: str, cursor: int, row: CommitRow, state: bytes
    ) -> bytes | None:
        """What the digest would be if `row` had committed `state` at `cursor`."""
        try:
            operation_id = (row.operation_id or b"").decode()
        except UnicodeDecodeError:
            return None
        if identity != self._identity:
            self._tx.rows("repair/put_metadata", goal_id="", identity=identity)
            self._identity = identity
        digest: str = self._tx.first(
            "digest_request",
            cursor=cursor,
            operation_id=operation_id,
            projection=state,
            events=row.events,
            receipts=row.receipts,
        )[0]
        return digest.encode()

    def seals(self, identity: str, cursor: int, row: CommitRow, state: bytes) -> bool:
        """Whether `row` and `state` reproduce the commit digest that `row` carries."""
        actual = self.commit_digest(identity, cursor, row, state)
        return actual is not None and actual == row.commit_digest

    @cached_property
    def _tx(self) -> Transaction:
        tx = Transaction(apsw.Connection(":memory:"), ":memory:")
        configure(tx.connection)
        tx.rows("schema", goal_id="", identity=self._identity)
        return tx
