"""Reading what can still be proved in a damaged database.

One lost page fails every query that touches it. So rows are fetched one by one into a database in
memory, and proved there by verify_window.sql. A commit's digest covers its cursor, its body and its
whole state, so a commit that proves is sound whatever has become of its neighbours.
"""

import os
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from hashlib import sha256
from typing import Any, NamedTuple

import apsw

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import StoreDamaged
from loopx_sqlite.contract.maintenance import (
    LAST_CURSOR,
    UNREADABLE,
    Proved,
    StateAt,
    states_at_once,
)
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Entry
from loopx_sqlite.sqlite import on_disk
from loopx_sqlite.sqlite.audit import first_page
from loopx_sqlite.sqlite.backup import reading_damaged
from loopx_sqlite.sqlite.connection import Transaction, configure
from loopx_sqlite.sqlite.failures import is_cut_short, translate

_SMALLEST_ROW_BYTES = 3 * 64  # Its digests.
_NO_EDIT = canonical.encode(deltas.wrap([]))  # A checkpoint's commit needs no delta of its own.
# Not a lock, a lack of memory or an I/O error, which may pass. SQLite calls a bad sector corrupt.
_DAMAGE = (
    apsw.CorruptError,
    apsw.NotADBError,
    apsw.FormatError,
    apsw.SQLError,
    apsw.TooBigError,
    UnicodeDecodeError,
)


class _Row(NamedTuple):
    operation_id: bytes
    commit_digest: bytes
    state_digest: bytes
    delta: bytes
    events: bytes
    receipts: bytes


def provable_commits(
    path: str, first: int = 1, last: int = LAST_CURSOR
) -> Generator[Proved, None, None]:
    with _salvaging(path) as file:
        yield from file.commits(first, last) if file else ()


def newest_state(path: str) -> StateAt | None:
    with _salvaging(path) as file:
        if file is None:
            return None
        commit, head = file.last_commit(), file.head()
    # The head may be behind the commits, and its cursor is under no digest.
    if head and not (commit and (commit[0] >= head[0] or commit[1] == head[1])):
        return head
    return commit


class _DamagedFile:
    def __init__(self, file: Transaction, scratch: Transaction) -> None:
        self._file, self._scratch = file, scratch
        size = os.path.getsize(file.path) + on_disk.wal(file.path)[1]
        self._most_commits = size // _SMALLEST_ROW_BYTES  # max(cursor) needs the last page.
        self._identity = (self._read("read_identity") or [None])[0]
        scratch.rows("salvage/create_scratch", identity=self._identity)

    def head(self) -> StateAt | None:
        with suppress(*UNREADABLE):
            cursor, text, digest = self._read("salvage/read_head")
            if _digest(text) == digest:
                return cursor, Projection.of(canonical.decode(text))
        return None

    def last_commit(self) -> StateAt | None:
        for start in range(checkpoint_of(self._most_commits + 1), 0, -WINDOW):
            if next(self.commits(start, start + WINDOW - 1), None):
                entry, state = deque(self.commits(start, LAST_CURSOR), maxlen=1)[0]
                return entry.cursor, state
        return None

    def commits(self, first: int, last: int) -> Iterator[Proved]:
        last = min(last, self._most_commits)
        known: bytes | None = EMPTY.text if first <= WINDOW else None
        for start in range(checkpoint_of(first), last + 1, WINDOW):
            cursor, end = start, min(start + WINDOW - 1, last)
            if checkpoint := self._checkpoint(start):
                if start >= first:
                    yield from self._prove({start: self._row(start, _NO_EDIT)}, checkpoint)[0]
                cursor, known = start + 1, checkpoint
            while known and cursor <= end:
                run = range(cursor, min(cursor + states_at_once(len(known)), end + 1))
                proved, known = self._prove({each: self._row(each) for each in run}, known)
                yield from (commit for commit in proved if commit[0].cursor >= first)
                cursor = run.stop

    def _prove(
        self, rows: dict[int, _Row | None], known: bytes
    ) -> tuple[list[Proved], bytes | None]:
        """The rows that prove when applied to `known`, and the state that they lead to, if any."""
        self._scratch.rows("salvage/clear_scratch")
        for cursor, row in rows.items():
            if row:
                self._scratch.rows("salvage/put_scratch", cursor=cursor, **row._asdict())
        proved, first, last, reached = [], min(rows), max(rows), None
        verdicts = []
        with suppress(*_DAMAGE):
            verdicts = self._scratch.rows(
                "verify_window", start=first - 1, cursor=last, known=known, states_from=first
            )
        for cursor, fault, place, state in verdicts:
            # The commit digest covers the state too, so it needs no second digest to agree.
            if (row := rows.get(cursor)) and (not fault or place == "commits.state_digest"):
                events, receipts = map(canonical.decode, (row.events, row.receipts))
                revision = f"{self._identity}:{cursor}"
                entry = Entry(cursor, revision, row.operation_id.decode(), events, receipts)
                proved.append((entry, Projection(state)))
            if cursor == last:
                reached = state
        return proved, reached

    def _checkpoint(self, start: int) -> bytes | None:
        """Its text, if either digest of it holds."""
        text, digest = self._read("salvage/read_checkpoint", start=start) or (None, None)
        row = text and self._row(start)
        return text if text and _digest(text) in (digest, row and row.state_digest) else None

    def _row(self, cursor: int, delta: bytes | None = None) -> _Row | None:
        cells = self._read("salvage/read_commit", cursor=cursor)
        row = cells and _Row(*cells)
        return row._replace(delta=delta) if row and delta else row

    def _read(self, query: str, **parameters: int) -> Any:
        with suppress(*_DAMAGE):
            try:
                return self._file.first(query, **parameters)
            except apsw.IOError as error:
                if not is_cut_short(error):
                    raise
        return None


@contextmanager
def _salvaging(path: str) -> Iterator[_DamagedFile | None]:
    """None if SQLite does not take the file for a database."""
    try:
        with ExitStack() as stack:
            file = None
            with suppress(StoreDamaged, *_DAMAGE):
                # Without a sound first page, SQLite sees none of the rows.
                mended = first_page.mended_copies(path)  # A copy lasts as long as this does.
                readable = next(mended, path)
                connection = stack.enter_context(reading_damaged(readable))
                scratch = stack.enter_context(closing(apsw.Connection(":memory:")))
                configure(connection)
                configure(scratch)
                (tx := Transaction(connection, readable)).rows("transaction/begin_read")
                file = _DamagedFile(tx, Transaction(scratch, path))
            yield file
    except apsw.Error as error:
        raise translate(error, path) from error


def _digest(text: bytes) -> bytes:
    return sha256(text).hexdigest().encode()
