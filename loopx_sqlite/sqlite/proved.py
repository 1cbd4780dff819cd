"""What an open store has proved, so that it need not prove the same bytes twice.

Nothing here is trusted on its own: each transaction reads the rows again, and a proof is reused
only for those that are identical.
"""

from typing import Any

from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Head
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.connection import Transaction, require_format


class Proved:
    def __init__(self, goal_id: str | None, identity: str | None) -> None:
        self.goal_id = goal_id
        self.identity = identity
        """The expected identity; once a store has been seen, that store's."""
        self._data_version: tuple[Transaction, int] | None = None
        self._head_row: Any = None
        self._head: Head | None = None
        self._window_rows: list[Any] = []
        self._window_end = 0, EMPTY

    def revision(self, cursor: int) -> str:
        return f"{self.identity}:{cursor}"

    def prove_identity(self, tx: Transaction) -> str:
        identity, self.goal_id = proofs.prove_identity(tx, self.goal_id, self.identity)
        self.identity = identity
        return identity

    def head(self, tx: Transaction) -> Head | None:
        """The head, proved. Every transaction starts here."""
        data_version = tx, tx.first("read_version")[0]
        others_wrote = data_version != self._data_version
        if others_wrote:
            require_format(tx)
        row = tx.first("read_head")
        if others_wrote or row != self._head_row:
            self.prove_identity(tx)
            proofs.prove_no_gaps(tx)
            proofs.prove_head(tx)
            self._remember_head(row, None)
        self._data_version = data_version
        return self._head

    def live_window(self, tx: Transaction, head: Head | None) -> None:
        """Prove the window that ends at the head."""
        if head is None:
            return
        rows = tx.rows("read_window", start=checkpoint_of(head.cursor), cursor=head.cursor)
        known = len(self._window_rows)
        if not known or rows[:known] != self._window_rows:
            proofs.prove_window(tx, head.cursor)
        elif len(rows) > known:
            proofs.prove_since(tx, *self._window_end, head.cursor)
        self._window_rows, self._window_end = rows, (head.cursor, head.projection)

    def appended(self, tx: Transaction, cursor: int, before: Projection, after: Projection) -> Head:
        """Prove the commit that `tx` has just put at `cursor`, and return it as the head."""
        proofs.prove_since(tx, cursor - 1, before, cursor)
        head = self._remember_head(tx.first("read_head"), after)
        assert head is not None
        if cursor == checkpoint_of(cursor):
            self._window_rows = []  # Its checkpoint has yet to be read back and hashed.
        else:
            self._window_rows += tx.rows("read_window", start=cursor, cursor=cursor)
        self._window_end = cursor, after
        return head

    def forget(self) -> None:
        """Drop what was remembered of a transaction that did not commit."""
        self._head_row = self._data_version = None
        self._window_rows = []

    def _remember_head(self, row: Any, projection: Projection | None) -> Head | None:
        cursor, text, state_digest, commit_digest, *_ = row
        if cursor is None:
            head = None
        else:
            if projection is None and self._head and self._head.projection.text == text:
                projection = self._head.projection
            projection = projection or Projection(text, state_digest.decode())
            head = Head(cursor, self.revision(cursor), commit_digest.decode(), projection)
            row = (cursor, projection.text, *row[2:])  # Keep one copy of the text, not two.
        self._head_row, self._head = row, head
        return head
