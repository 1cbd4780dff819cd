"""The checks with which every transaction starts: format, identity, gaps and head."""

import time

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Head
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.connection import Transaction

# Counting the commits for gaps takes 35 ns for each, so a long history is not counted every time.
_ALWAYS_COUNTED_COMMITS = 1000
_RECOUNT_SECONDS = 1.0
_MOST_DELTAS = 256


class ProvedHead:
    """Runs each check once in a transaction, and hashes the head only if its bytes are new."""

    def __init__(self, goal_id: str | None, identity: str | None) -> None:
        self.goal_id = goal_id
        self.identity = identity
        """The expected identity; once a store has been seen, that store's."""
        self._head: Head | None = None
        self._the_rest: bytes | None = None  # As read_head.sql returned it with `_head`.
        self._counted_version: object = None
        self._counted_at = 0.0

    def revision(self, cursor: int) -> str:
        return f"{self.identity}:{cursor}"

    def prove_identity(self, tx: Transaction) -> str:
        if self.identity is None or "identity" not in tx.passed:
            self.identity, self.goal_id = proofs.prove_identity(tx, self.goal_id, self.identity)
            tx.passed.add("identity")
        return self.identity

    def prove(self, tx: Transaction) -> Head | None:
        if "head" not in tx.passed:
            self.prove_identity(tx)
            self._prove_no_gaps(tx)
            proofs.require_sound(tx, tx.faults("check_head"))
            self._read(tx)
            tx.passed.add("head")
        return self._head

    def advanced_to(self, tx: Transaction, projection: Projection) -> Head:
        """Take as the head the commit that `tx` has just appended and proved."""
        cursor, _, _, commit_digest, self._the_rest, _ = tx.first(
            "read_head", projection=projection.text, the_rest=None
        )
        self._head = Head(cursor, self.revision(cursor), commit_digest.decode(), projection)
        return self._head

    def _prove_no_gaps(self, tx: Transaction) -> None:
        is_long = self._head and self._head.cursor > _ALWAYS_COUNTED_COMMITS
        now = time.monotonic()
        if is_long and now - self._counted_at < _RECOUNT_SECONDS:
            return
        version = tx.version()
        if not is_long or version != self._counted_version:
            proofs.prove_no_gaps(tx)
            self._counted_version, self._counted_at = version, now

    def _read(self, tx: Transaction) -> None:
        known = self._head.projection if self._head else None
        row = tx.first("read_head", projection=known and known.text, the_rest=self._the_rest)
        if row is None:
            self._head = None
            return
        cursor, text, state_digest, commit_digest, the_rest, is_proved = row
        if is_proved:
            return
        proofs.require_sound(tx, tx.faults("verify_head"))
        if known and text is None:
            projection = known
        else:
            projection = self._catch_up(tx, cursor, text) or Projection(text, state_digest.decode())
        self._head = Head(cursor, self.revision(cursor), commit_digest.decode(), projection)
        self._the_rest = the_rest

    def _catch_up(self, tx: Transaction, cursor: int, text: bytes) -> Projection | None:
        """The head's projection as an edit of the last one, which spares parsing all of it."""
        if self._head is None or not 0 < cursor - self._head.cursor <= _MOST_DELTAS:
            return None
        start, most_bytes = self._head.cursor, len(text) // 2
        rows = tx.rows("read_deltas", start=start, cursor=cursor, most_bytes=most_bytes)
        if not rows:
            return None
        try:
            operations = [op for (delta,) in rows for op in canonical.decode(delta)["operations"]]
            edited = self._head.projection.edited(operations)
        except Exception:  # These deltas are unproved, and reporting damage is the proof's job.
            return None
        return edited if edited.text == text else None
