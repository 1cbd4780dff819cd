"""Reading a store that may be damaged: rows as bytes, and a failed read as a value."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from hashlib import sha256
from itertools import starmap
from math import inf
from typing import Any, Literal, NamedTuple

import apsw

from loopx_sqlite.contract.errors import StoreDamaged
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.sqlite.audit.leaf_pages import LeafPages, leaf_pages
from loopx_sqlite.sqlite.backup import open_damaged
from loopx_sqlite.sqlite.connection import Database, Transaction, configure, connect
from loopx_sqlite.sqlite.failures import DAMAGE, is_cut_short

READ_ERRORS = (*DAMAGE, apsw.IOError)
_SMALLEST_COMMIT_BYTES = 128  # Its two digests.
_PAST_ASCII = b"\x7f"
_SEEK_BYTES = 28  # Enough of an id to tell the pages of the index apart.


def digest_of(state: bytes | None) -> bytes | None:
    return None if state is None else sha256(state).hexdigest().encode()


class Unreadable(NamedTuple):
    fault: str

    @classmethod
    def of(cls, error: Exception) -> "Unreadable":
        if isinstance(error, apsw.IOError) and not is_cut_short(error):
            return cls("read_failed")
        return cls("schema_mismatch" if isinstance(error, apsw.SQLError) else "file_corrupt")


class CommitRow(NamedTuple):
    operation_id: bytes | None = None
    commit_digest: bytes | None = None
    state_digest: bytes | None = None
    parent_state_digest: bytes | None = None
    delta: bytes | None = None
    events: bytes | None = None
    receipts: bytes | None = None
    mistyped: str = ""

    def cells(self) -> dict[str, Any]:
        return dict(zip(self._fields[:-1], self, strict=False))

    @property
    def has_body(self) -> bool:
        """Without one its digest is just that of its state, which a checkpoint's row also has."""
        return self.events is not None or self.receipts is not None

    def quoted_ids(self) -> list[bytes | None]:
        """The operation id as the receipts and the events repeat it, valid JSON or not."""
        texts = self.receipts, self.events
        found = (re.search(rb'"operation_id":"([^"\\]+)"', text or b"") for text in texts)
        return [match[1] for match in found if match]


class StateRow(NamedTuple):
    """A checkpoint or the head."""

    cursor: int | None
    projection: bytes | None
    digest: bytes | None
    mistyped: str

    @property
    def sound_text(self) -> bytes | None:
        """The projection, if it hashes to the row's own digest."""
        return self.projection if digest_of(self.projection) == self.digest else None


class RawStore:
    """A store's rows, for one audit. Outside `snapshot`, each read is a snapshot of its own.

    It reads through `shared`, an open store's connection, if there is one and it works: preparing
    the statements again would cost more than running them on a short history.
    """

    def __init__(self, path: str, shared: Database | None = None) -> None:
        self.path = path
        self._own = _TolerantDatabase(path)
        self._database: Database = self._own
        self._tx: Transaction | None = None
        self._raises_failed_reads = False
        self._resources = ExitStack()
        self.unreachable: set[int] = set()
        """The commits that `read_commit` has returned though no search of the table finds them."""
        if shared:
            with suppress(StoreDamaged), shared.transaction() as tx:
                tx.connection.release_memory()  # Cached pages would hide what the disk has lost.
                self._database = shared

    @classmethod
    def within(cls, tx: Transaction) -> "RawStore":
        """Reads only `tx`, for a salvage. A read that may succeed next time raises its error."""
        store = cls(tx.path)
        store._tx, store._raises_failed_reads = tx, True
        return store

    @property
    def opens_normally(self) -> bool:
        return self._own.opens_normally

    def close(self) -> None:
        self._own.close(checkpoint=False)  # The file may be damaged, or not a store at all.
        self._resources.close()

    @contextmanager
    def snapshot(self) -> Iterator[Transaction]:
        if self._tx:
            yield self._tx
            return
        with self._database.transaction() as self._tx:
            try:
                yield self._tx
            finally:
                self._tx = None

    def rows(self, name: str, /, **parameters: Any) -> list[Any] | Unreadable:
        with self.snapshot() as tx:
            try:
                return tx.rows(name, **parameters)
            except READ_ERRORS as error:
                unreadable = Unreadable.of(error)
                if unreadable.fault == "read_failed" and self._raises_failed_reads:
                    raise
                return unreadable

    def readable(self, name: str, /, **parameters: Any) -> list[Any]:
        """The rows, or none if they cannot be read."""
        rows = self.rows(name, **parameters)
        return [] if isinstance(rows, Unreadable) else rows

    def read_commit(self, cursor: int) -> CommitRow | Unreadable | None:
        rows = self.rows("audit/read_commit", cursor=cursor)
        row = rows if isinstance(rows, Unreadable) else next(starmap(CommitRow, rows), None)
        is_foreign = isinstance(row, CommitRow) and not row.has_body  # Of another table's page.
        if cells := self._from_leaves("commit", cursor, None if is_foreign else row):
            self.unreachable.add(cursor)
            return CommitRow(*cells)
        return row

    def read_checkpoint(self, cursor: int) -> StateRow | Unreadable | None:
        rows = self.rows("audit/read_checkpoint", cursor=cursor)
        return rows if isinstance(rows, Unreadable) else next(starmap(StateRow, rows), None)

    def commit(self, cursor: int) -> CommitRow | None:
        return row if isinstance(row := self.read_commit(cursor), CommitRow) else None

    def checkpoint(self, cursor: int) -> StateRow | None:
        if isinstance(row := self.read_checkpoint(cursor), StateRow):
            return row
        cells = self._from_leaves("checkpoint", cursor, row)
        return StateRow(*cells) if cells else None

    def head(self) -> StateRow | None:
        return next(starmap(StateRow, self.readable("audit/read_heads")), None)

    @cached_property
    def most_commits(self) -> int:
        """As many as the file has room for. The newest cursor itself may be unreadable."""
        return self.pragma("page_count") * self.pragma("page_size") // _SMALLEST_COMMIT_BYTES

    def pragma(self, name: str) -> int:
        with self.snapshot() as tx:
            value: int = tx.connection.pragma(name)
        return value

    def _from_leaves(
        self, kind: Literal["commit", "checkpoint"], cursor: int, found: object
    ) -> Any:
        """The cells of a row that a search did not return, if a damaged page may be why."""
        is_missing = not found and cursor <= self._last_cursor
        if (is_missing or found == Unreadable("file_corrupt")) and self._leaves:
            return self._leaves.row(kind, cursor)
        return None

    @cached_property
    def _last_cursor(self) -> float:
        """Past this no row is expected. There is no telling if the head is in doubt."""
        head = None if self.rows("check_head") else self.head()
        return (head and head.cursor) or inf

    @cached_property
    def _leaves(self) -> LeafPages | None:
        """They cost a copy of the file, which is not made if its b-trees are sound."""
        if self.rows("audit/integrity") != [("ok",)]:
            with suppress(StoreDamaged):
                return self._resources.enter_context(leaf_pages(self.path))
        return None

    @cached_property
    def indexed_ids(self) -> dict[int, bytes]:
        """The operation id that the index has for a cursor, where the table has another."""
        return dict(self.readable("audit/find_wrong_entries"))

    def last_indexed(self) -> int:
        """The newest cursor that the index has. 0 unless all of it can be read."""
        entries, is_whole = self._until_failure("audit/read_entries", after=b"")
        return max((cursor for cursor, _ in entries), default=0) if is_whole else 0

    def index_entries(self) -> dict[int, bytes]:
        """The operation id of each cursor that the index has, read around its bad pages.

        When a read fails, the next starts a little further on. Once one gets past the bad page,
        what was jumped over is read backwards.
        """
        found: dict[int, bytes] = {}
        last = after = b""
        while True:
            entries, is_whole = self._until_failure("audit/read_entries", after=after)
            if after > last and (entries or is_whole):
                skipped = self._until_failure("audit/read_entries_before", after=last, before=after)
                found.update(skipped[0])
            found.update(entries)
            last = max([last, *(name for _, name in entries)])
            if is_whole or after >= _PAST_ASCII:
                return found
            after = _a_little_after(max(after, last))

    def _until_failure(self, name: str, **bounds: bytes) -> tuple[list[tuple[int, bytes]], bool]:
        entries: list[tuple[int, bytes]] = []
        with self.snapshot() as tx, suppress(*READ_ERRORS):
            for cursor, operation_id in tx.connection.execute(SQLITE[name], bounds):
                if isinstance(cursor, int) and operation_id:
                    entries.append((cursor, operation_id))
            return entries, True
        return entries, False


def _a_little_after(key: bytes) -> bytes:
    """Applied again and again, it takes ever longer strides through the ASCII texts."""
    stem = (key or b" ")[:_SEEK_BYTES].rstrip(bytes(range(ord("z"), 256)))
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else _PAST_ASCII


class _TolerantDatabase(Database):
    """Opens a file that is cut short or has a garbled schema, too."""

    opens_normally = True

    def _connected(self) -> Transaction:
        if self._open is None:
            try:
                connection = connect(self.path)
            except (apsw.CorruptError, UnicodeDecodeError):
                connection = _open_anyway(self.path)
                self.opens_normally = False
            self._open = Transaction(connection, self.path)
        return self._open


def _open_anyway(path: str) -> apsw.Connection:
    connection = open_damaged(path)
    try:
        configure(connection)
    except BaseException:
        connection.close(True)
        raise
    return connection
