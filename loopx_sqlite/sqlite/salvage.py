"""Reading what can still be proved in a damaged database.

One lost page fails every query that touches it. So rows are fetched one by one into a database in
memory, and proved there by verify_window.sql. A commit's digest covers its cursor, its body and its
whole state, so a commit that proves is sound whatever has become of its neighbours.
"""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import apsw

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import StoreDamaged
from loopx_sqlite.contract.maintenance import LAST_CURSOR, UNREADABLE, Proved, StateAt
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Entry
from loopx_sqlite.sqlite import on_disk
from loopx_sqlite.sqlite.audit import first_page
from loopx_sqlite.sqlite.audit.raw_store import CommitRow, RawStore, digest_of
from loopx_sqlite.sqlite.audit.scratch import Scratch
from loopx_sqlite.sqlite.backup import reading_damaged
from loopx_sqlite.sqlite.connection import Transaction, configure
from loopx_sqlite.sqlite.failures import DAMAGE, translated

_SMALLEST_ROW_BYTES = 3 * 64  # Its digests.
_STATE_BYTES_AT_ONCE = 4 << 20
_NO_EDIT = canonical.encode(deltas.wrap([]))


def provable_commits(
    path: str, first: int = 1, last: int = LAST_CURSOR, identities: Iterable[str] = ()
) -> Generator[Proved, None, None]:
    """`identities` are tried if the store's own is lost or damaged."""
    with _salvaging(path, identities) as file:
        yield from file.commits(first, last) if file else ()


def newest_state(path: str, identities: Iterable[str] = ()) -> StateAt | None:
    with _salvaging(path, identities) as file:
        if file is None:
            return None
        commit, head = file.last_commit(), file.head()
    # The head may be behind the commits, and its cursor is under no digest.
    if head and not (commit and (commit[0] >= head[0] or commit[1] == head[1])):
        return head
    return commit


class _DamagedFile:
    def __init__(self, store: RawStore, identities: Iterable[str]) -> None:
        self._store = store
        size = os.path.getsize(store.path) + on_disk.wal(store.path)[1]
        self._most_commits = size // _SMALLEST_ROW_BYTES  # max(cursor) needs the last page.
        stored = [identity for identity, _ in store.readable("read_identity")]
        self._scratches = list(map(Scratch, dict.fromkeys([*stored, *identities] or [None])))
        """One for each identity that the store may have, until a commit has shown which."""

    def head(self) -> StateAt | None:
        if (head := self._store.head()) and (text := head.sound_text):
            with suppress(*UNREADABLE):
                return head.cursor or 0, Projection.of(canonical.decode(text))
        return None

    def last_commit(self) -> StateAt | None:
        for start in range(checkpoint_of(self._most_commits + 1), 0, -WINDOW):
            if next(self.commits(start, start + WINDOW - 1), None):
                entry, state = deque(self.commits(start, LAST_CURSOR), maxlen=1)[0]
                return entry.cursor, state
        return None

    def commits(self, first: int, last: int) -> Iterator[Proved]:
        for commit in self._from_checkpoints(first, last):
            first = commit[0].cursor + 1
            yield commit
        # Even if no deltas lead to the newest commit, the head has its state.
        head = self._store.head() if first <= last else None
        if head and head.projection and head.cursor and first <= head.cursor <= last:
            yield from self._prove_at(head.cursor, head.projection)

    def _from_checkpoints(self, first: int, last: int) -> Iterator[Proved]:
        last = min(last, self._most_commits)
        known: bytes | None = EMPTY.text if first <= WINDOW else None
        for start in range(checkpoint_of(first), last + 1, WINDOW):
            cursor, end = start, min(start + WINDOW - 1, last)
            if checkpoint := self._checkpoint(start):
                if start >= first:
                    yield from self._prove_at(start, checkpoint)
                cursor, known = start + 1, checkpoint
            while known and cursor <= end:
                at_once = max(_STATE_BYTES_AT_ONCE // len(known), 1)
                run = range(cursor, min(cursor + at_once, end + 1))
                proved, known = self._prove({each: self._store.commit(each) for each in run}, known)
                yield from (commit for commit in proved if commit[0].cursor >= first)
                cursor = run.stop

    def _prove_at(self, cursor: int, state: bytes) -> list[Proved]:
        """The commit, if it proves with this state. It then needs no delta."""
        row = self._store.commit(cursor)
        return self._prove({cursor: row._replace(delta=_NO_EDIT)}, state)[0] if row else []

    def _prove(
        self, rows: dict[int, CommitRow | None], known: bytes
    ) -> tuple[list[Proved], bytes | None]:
        """The rows that prove when applied to `known`, and the state that they lead to, if any."""
        for scratch in self._scratches:
            verdicts = scratch.verdicts(known, rows)
            proved = [
                (_entry(scratch.identity, cursor, row), Projection(state))
                for cursor, fault, place, state in verdicts
                # The commit digest covers the state too, so it needs no second digest to agree.
                if (row := rows.get(cursor))
                and row.has_body
                and (not fault or place == "commits.state_digest")
            ]
            if any(entry.cursor > 1 for entry, _ in proved):  # The first covers no identity.
                self._scratches = [scratch]
                break
        states = {cursor: state for cursor, _, _, state in verdicts}
        return proved, states.get(max(rows))

    def _checkpoint(self, start: int) -> bytes | None:
        """Its text, if its own digest or its commit's holds."""
        if not (copy := self._store.checkpoint(start)):
            return None
        row = self._store.commit(start)
        digests = copy.digest, row and row.state_digest
        return copy.projection if digest_of(copy.projection) in digests else None


def _entry(identity: str | None, cursor: int, row: CommitRow) -> Entry:
    events, receipts = (canonical.decode(text or b"") for text in (row.events, row.receipts))
    return Entry(
        cursor, f"{identity}:{cursor}", (row.operation_id or b"").decode(), events, receipts
    )


@contextmanager
def _salvaging(path: str, identities: Iterable[str]) -> Iterator[_DamagedFile | None]:
    """None if SQLite does not take the file for a database."""
    with translated(path), ExitStack() as stack:
        file = None
        with suppress(StoreDamaged, apsw.NotADBError, apsw.FormatError, *DAMAGE):
            # Without a sound first page, SQLite sees none of the rows.
            guesses = stack.enter_context(closing(first_page.tried_guesses(path)))
            readable, _ = next(guesses, (path, None))
            configure(connection := stack.enter_context(reading_damaged(readable)))
            (tx := Transaction(connection, readable)).rows("transaction/begin_read")
            file = _DamagedFile(stack.enter_context(closing(RawStore.within(tx))), identities)
        yield file
