"""Proving the window that ends at the head, without proving the same bytes twice.

Nothing here is trusted on its own. Each time, read_window.sql reads the rows again and says
whether they are the ones that were proved, by this process or by the last that committed.
"""

from hashlib import sha256
from typing import NamedTuple

from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Head
from loopx_sqlite.sqlite import proof_cache, proofs
from loopx_sqlite.sqlite.connection import Transaction


class _Rows(NamedTuple):
    """Some commits and the checkpoint at their start, if any, as read_window.sql spells them."""

    checkpoint: bytes | None = None
    checkpoint_digest: bytes | None = None
    commits: bytes = b""


class LiveWindow:
    def __init__(self, cache_path: str | None) -> None:
        self._cache_path = cache_path
        self.forget()

    def forget(self) -> None:
        self._end = 0  # The last commit that is proved,
        self._state = EMPTY  # and its state.
        self._rows = _Rows()
        self._hasher = sha256()  # Of `_rows.commits`, which mostly just grows.
        self._appended = _Rows()

    def prove(self, tx: Transaction, head: Head) -> None:
        if self._end == head.cursor and self._is_unchanged(tx):
            return
        start = checkpoint_of(head.cursor)
        digest = proof_cache.read(self._cache_path, head.cursor) if self._cache_path else None
        is_proved, rows = _read(tx, start, head.cursor, self._rows._replace(commits=b""), digest)
        if not is_proved:
            if start <= self._end < head.cursor and self._is_unchanged(tx):
                proofs.prove_since(tx, self._end, self._state, head.cursor)
            else:
                proofs.prove_window(tx, head.cursor)
        self._remember(head.cursor, head.projection, rows)

    def prove_appended(
        self, tx: Transaction, cursor: int, before: Projection, after: Projection
    ) -> None:
        """Prove the commit that `tx` has put at `cursor`. Call `prove` before appending it."""
        proofs.prove_since(tx, cursor - 1, before, cursor)
        _, self._appended = _read(tx, cursor, cursor, _Rows())
        if cursor == checkpoint_of(cursor):
            proofs.require_sound(tx, tx.faults("verify_checkpoint", start=cursor))
            rows = self._appended
        else:
            rows = self._rows._replace(commits=self._rows.commits + self._appended.commits)
        self._remember(cursor, after, rows)

    def share(self) -> None:
        """Tell the next process what has been proved."""
        if self._cache_path:
            proof_cache.write(self._cache_path, self._end, self._hasher.hexdigest())

    def still_holds_appended(self, tx: Transaction) -> bool:
        """Whether the commit that was appended last reads back as it was proved."""
        return _read(tx, self._end, self._end, self._appended)[0]

    def _is_unchanged(self, tx: Transaction) -> bool:
        return _read(tx, checkpoint_of(self._end), self._end, self._rows)[0]

    def _remember(self, end: int, state: Projection, rows: _Rows) -> None:
        hashed = self._rows.commits
        if rows.commits.startswith(hashed):
            hasher = self._hasher.copy()
            hasher.update(memoryview(rows.commits)[len(hashed) :])
        else:
            hasher = sha256(rows.commits)
        self._end, self._state, self._rows, self._hasher = end, state, rows, hasher


def _read(
    tx: Transaction, start: int, cursor: int, proved: _Rows, digest: str | None = None
) -> tuple[bool, _Rows]:
    """Whether the stored rows are `proved` or have this `digest`; and those rows."""
    is_proved, checkpoint, checkpoint_digest, commits = tx.first(
        "read_window",
        start=start,
        cursor=cursor,
        checkpoint=proved.checkpoint,
        checkpoint_digest=proved.checkpoint_digest,
        transcript=proved.commits or None,
        digest=digest,
    )
    rows = _Rows(checkpoint or proved.checkpoint, checkpoint_digest, commits or proved.commits)
    return bool(is_proved), rows
