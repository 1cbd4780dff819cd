"""Proving the window that ends at the head, without proving the same bytes twice.

Nothing here is trusted on its own. Each time, read_window.sql reads the rows again and says
whether they are the ones that were proved, by this process or by the last that committed.
"""

from hashlib import sha256

from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Head
from loopx_sqlite.sqlite import proof_cache, proofs
from loopx_sqlite.sqlite.connection import Transaction


class LiveWindow:
    def __init__(self, cache_path: str | None) -> None:
        self._cache_path = cache_path
        self.forget()

    def forget(self) -> None:
        self._end = 0  # The last commit that is proved,
        self._state = EMPTY  # and its state.
        self._checkpoint: bytes | None = None  # These three are as read_window.sql returns them.
        self._commits = b""
        self._newest_commit = b""
        self._hasher = sha256()  # Of `_commits`.

    def prove(self, tx: Transaction, head: Head) -> None:
        if self._end == head.cursor and self._is_unchanged(tx):
            return
        start = checkpoint_of(head.cursor)
        digest = proof_cache.read(self._cache_path, head.cursor) if self._cache_path else None
        is_proved, checkpoint, commits = tx.first(
            "read_window",
            start=start,
            cursor=head.cursor,
            checkpoint=self._checkpoint,
            commits=None,
            digest=digest,
        )
        if not is_proved:
            if start <= self._end < head.cursor and self._is_unchanged(tx):
                proofs.prove_since(tx, self._end, self._state, head.cursor)
            else:
                proofs.prove_window(tx, head.cursor)
        self._checkpoint = checkpoint or self._checkpoint
        if not commits.startswith(self._commits):
            self._commits, self._hasher = b"", sha256()
        self._hasher.update(memoryview(commits)[len(self._commits) :])
        self._end, self._state, self._commits = head.cursor, head.projection, commits

    def prove_appended(
        self, tx: Transaction, cursor: int, before: Projection, after: Projection
    ) -> None:
        """Prove the commit that `tx` has put at `cursor`. Call `prove` before appending it."""
        proofs.prove_since(tx, cursor - 1, before, cursor)
        if cursor == checkpoint_of(cursor):
            proofs.require_sound(tx, tx.faults("verify_checkpoint", start=cursor))
            self.forget()
            self._checkpoint = after.text
        _, _, self._newest_commit = self._read_one(tx, cursor, None)
        self._end, self._state = cursor, after
        self._commits += self._newest_commit
        self._hasher.update(self._newest_commit)

    def share(self) -> None:
        """Tell the next process what has been proved."""
        if self._cache_path:
            proof_cache.write(self._cache_path, self._end, self._hasher.hexdigest())

    def still_holds_appended(self, tx: Transaction) -> bool:
        """Whether the commit that was appended last reads back as it was proved."""
        return bool(self._read_one(tx, self._end, self._newest_commit)[0])

    def _is_unchanged(self, tx: Transaction) -> bool:
        row = tx.first(
            "read_window",
            start=checkpoint_of(self._end),
            cursor=self._end,
            checkpoint=self._checkpoint,
            commits=self._commits,
            digest=None,
        )
        return bool(row[0])

    def _read_one(
        self, tx: Transaction, cursor: int, proved: bytes | None
    ) -> tuple[int, bytes | None, bytes]:
        checkpoint = self._checkpoint if cursor == checkpoint_of(cursor) else None
        row: tuple[int, bytes | None, bytes] = tx.first(
            "read_window",
            start=cursor,
            cursor=cursor,
            checkpoint=checkpoint,
            commits=proved,
            digest=None,
        )
        return row
