"""The commits that cannot be proved, and the rows that would make a sound history without them.

A commit digest covers the store's identity and the cursor, but not the digest before it. So a
placeholder can take a lost commit's cursor and leave every other digest as it is. Only the link
and the delta of the next commit change, and only if the lost commit's state is unknown.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from loopx_sqlite.contract import canonical, lost
from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.store import is_identifier
from loopx_sqlite.contract.verdict import LostCommit
from loopx_sqlite.sqlite.audit.findings import Mend, put_commit, put_state
from loopx_sqlite.sqlite.audit.raw_store import CommitRow, RawStore, digest_of
from loopx_sqlite.sqlite.audit.scratch import Scratch, delta_between
from loopx_sqlite.sqlite.audit.survey import Survey

_MOST_MISSING = 1_000_000  # A longer gap is a damaged cursor, not lost commits.


class _Rewrite(NamedTuple):
    """A commit that has to be written again, with the states that it will lie between."""

    before: bytes
    after: bytes
    has_own_state: bool
    proved_row: CommitRow | None
    """None for a lost commit."""


class Losses:
    """`Diagnosis` tells it of each commit in turn. A state that is not proved is given as None."""

    def __init__(self) -> None:
        self._rewrites: dict[int, _Rewrite] = {}
        self._ids: dict[int, list[bytes | None]] = {}
        """For each lost commit, what its own row says that its operation id was."""
        self._last_state = b"{}"
        self._is_bounded = True
        self._identity = ""
        self.commits: list[LostCommit] | None = None
        """After `conclude`. None unless placeholders for them would lead up to the true head."""

    def keep(self, cursor: int, row: CommitRow, before: bytes | None, after: bytes) -> None:
        """A proved commit. If the state before it is lost, it needs a new link and a new delta."""
        if before is None:
            self._rewrites[cursor] = _Rewrite(self._last_state, after, True, row)

    def lose(
        self, cursor: int, row: CommitRow | None, before: bytes | None, after: bytes | None
    ) -> None:
        before = before or self._last_state
        self._last_state = after or before
        self._rewrites[cursor] = _Rewrite(before, self._last_state, after is not None, None)
        self._ids[cursor] = [row.operation_id, *row.quoted_ids()] if row else []

    def lose_missing(self, cursors: range) -> None:
        self._is_bounded &= cursors.stop - cursors.start <= _MOST_MISSING
        for cursor in cursors if self._is_bounded else ():
            self.lose(cursor, None, None, None)

    def conclude(self, store: RawStore, survey: Survey) -> None:
        if not (self._ids and self._is_bounded and survey.identity):
            return
        newest = survey.newest
        indexed = store.index_entries()
        if (last := self._rewrites.get(newest)) and not last.has_own_state:
            # With its commit gone, the head speaks for itself, unless the index knows a later one.
            head = survey.head
            state = head.sound_text if head and head.cursor == newest else None
            if not state or self._ids[newest] or max(indexed, default=0) > newest:
                return
            self._rewrites[newest] = last._replace(after=state, has_own_state=True)
        self._identity, self.commits, taken = survey.identity, [], set[str | None]()
        for cursor, own in self._ids.items():
            found = _likeliest([indexed.get(cursor), *own])
            owners = store.readable("find_operation", operation_id=found) if found else []
            if found in taken or any(is_sound and at != cursor for at, is_sound in owners):
                found = None
            taken.add(found)
            self.commits.append(LostCommit(cursor, found))

    def mends(self) -> Iterator[Mend]:
        """To be applied after those of the findings."""
        scratch, ids = Scratch(self._identity), dict(self.commits or ())
        for cursor, (before, after, has_own_state, row) in self._rewrites.items():
            if row is None:
                row = _placeholder(cursor, ids[cursor], has_own_state)
                row = row._replace(commit_digest=scratch.commit_digest(cursor, row, after))
            row = row._replace(delta=delta_between(before, after))
            yield put_commit(cursor, row, digest_of(before), after)
            if cursor == checkpoint_of(cursor):
                yield put_state("put_checkpoint", cursor, after)


def _placeholder(cursor: int, operation_id: str | None, has_own_state: bool) -> CommitRow:
    receipt = lost.receipt(has_own_id=operation_id is not None, has_own_state=has_own_state)
    name = (operation_id or f"lost:{cursor}").encode()
    return CommitRow(name, events=b"[]", receipts=canonical.encode([receipt]))


def _likeliest(copies: list[bytes | None]) -> str | None:
    """The operation id that most of its copies agree on."""
    texts = (copy.decode(errors="surrogateescape") for copy in copies if copy)
    votes = Counter(filter(is_identifier, texts))
    return max(votes, key=votes.__getitem__, default=None)
