"""The store contract on a PostgreSQL server that many hosts and Goals share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import groupby
from typing import NamedTuple

from loopx_sqlite.contract.chain import Chain
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import (
    Applied,
    Commit,
    Conflict,
    Entry,
    Head,
    Page,
    check_scan,
    invalid_commit,
    is_identifier,
    scan_out_of_range,
)
from loopx_sqlite.postgresql import rows
from loopx_sqlite.postgresql.connection import Server, Turn
from loopx_sqlite.postgresql.record import StoreRecord, StoreRow

_PAST_EVERY_CURSOR = 2**63 - 1
_STALE = "provider_revision_mismatch"


class _Live(NamedTuple):
    """One snapshot of a store, with its live window proved."""

    store: StoreRow
    chain: Chain
    checksum: bytes | None
    operation_cursor: int | None
    turn: Turn | None
    """The turn in which it was read."""


class _Sent(NamedTuple):
    """A row that was proved before it was written, and the chain without it and with it."""

    row: rows.CommitRow
    before: Chain
    after: Chain


class PostgresStore:
    """One Goal's store. See `loopx_sqlite.contract.store.Store` for the calls.

    A retired store refuses them all, except that `read_retired` admits the reads.
    """

    provider = "postgresql"

    def __init__(
        self,
        dsn: str,
        goal_id: str,
        *,
        tenant_id: str = "default",
        identity: str | None = None,
        existing_only: bool = False,
        read_retired: bool = False,
    ) -> None:
        self.goal_id, self.tenant_id = goal_id, tenant_id
        self.name = f"postgresql:{tenant_id}/{goal_id}"
        self._goal = {"tenant_id": tenant_id, "goal_id": goal_id}
        self._server = Server(dsn, self.name)
        self.record = StoreRecord(self._server, self._goal, identity, existing_only, read_retired)
        self._proved: _Live | None = None
        self._last_sent: _Sent | None = None

    def identity(self) -> str | None:
        store = self.record.row()
        return store.identity if store else None

    def create(self) -> str:
        return self.record.row_to_write().identity

    def head(self) -> Head | None:
        live = self._live()
        if live is None or not live.chain.links:
            return None
        last = live.chain.links[-1]
        return Head(last.cursor, live.store.revision(last.cursor), last.seal, live.chain.newest)

    def commit(self, request: Commit) -> Applied | Conflict:
        if (live := self._read_in_turn(request)) and (applied := self._append(live, request)):
            return applied
        live = self._live(request.operation_id)
        if live is None and request.expected_revision is not None:
            return Conflict(_STALE, None, None)
        if live is None:
            self.create()
            live = self._live(request.operation_id)
            if live is None:
                raise self.record.gone()
        store = self.record.in_service(live.store)
        stale = store.conflict(_STALE)
        if request.expected_revision != stale.current_revision:
            return stale
        if live.operation_cursor:
            return store.conflict("operation_id_exists")
        if applied := self._append(live, request):
            return applied
        return self.record.row_to_write().conflict(_STALE)

    def receipt(self, operation_id: str) -> Entry | None:
        live = self._live(operation_id if is_identifier(operation_id) else None)
        if live is None or not (cursor := live.operation_cursor):
            return None
        entry = self._covering(live, cursor, cursor).entry(cursor, live.store.revision(cursor))
        if entry.operation_id != operation_id:
            raise StoreDamaged(self.name, [Fault(cursor, "index_entry_wrong", "commits")])
        return entry

    def scan(self, after: int = 0, limit: int = 100) -> Page:
        check_scan(after, limit)
        live = self._live()
        newest = live.store.head_cursor if live else 0
        if after > newest:
            raise scan_out_of_range(after, newest)
        if live is None or after == newest:
            return Page([], has_more=False)
        last = min(after + limit, newest)
        has_more = last < newest
        # `has_more` is a claim about the next commit, so that one is proved too.
        chain = self._covering(live, after + 1, last + has_more)
        entries = [chain.entry(c, live.store.revision(c)) for c in range(after + 1, last + 1)]
        return Page(list(zip(entries, chain.projections(after + 1, last), strict=True)), has_more)

    def log(self, before: int | None = None, limit: int = 100, mentions: str = "") -> list[Entry]:
        check_scan(before or 0, limit)
        if (live := self._live()) is None:
            return []
        end = live.store.head_cursor + 1
        before = end if before is None else min(before, end)
        found = self._cursors(live.store, before, min(limit, end), mentions)
        entries = []
        for _, window in groupby(found, checkpoint_of):
            cursors = list(window)
            chain = self._covering(live, cursors[-1], cursors[0])
            entries += [chain.entry(cursor, live.store.revision(cursor)) for cursor in cursors]
        return entries

    def fingerprint(self, cursor: int) -> str | None:
        store = self.record.row()
        found = store and self._server.read("read_digest", store_id=store.store_id, cursor=cursor)
        return found[0][0] if found else None

    def fill(self, history: Iterable[Commit]) -> None:
        store = self.record.row_to_write()
        not_empty = invalid_commit(f"{self.name} has commits, and only an empty store fills")
        if store.head_cursor:
            raise not_empty
        chain, added = self._chain(store), set()
        with self._server.transaction() as run:
            for request in history:
                if request.operation_id in added:
                    raise invalid_commit(f"the operation {request.operation_id} appears twice")
                added.add(request.operation_id)
                row = rows.next_row(chain, request)
                if row.cursor == checkpoint_of(row.cursor):
                    chain = self._chain(store)  # Memory holds one window at a time.
                chain = rows.prove(chain, [row], row.cursor, row.cursor, request.projection)
                run("fill_commit", store_id=store.store_id, **row._asdict())
            if added and not run("fill_head", store_id=store.store_id, **row._asdict()):
                raise not_empty

    def audit(self, progress: Callable[[int, int], None] | None = None) -> Iterator[Fault]:
        if (store := self.record.row()) is None:
            return
        sealed: list[str | None] = [None]  # Empty after a window that could not be proved.
        first = 1
        while first <= store.head_cursor:
            last = min(first + WINDOW - 1, store.head_cursor)
            try:
                links = self.read_chain(store, first, last).links
            except StoreDamaged as damage:
                sealed = []
                yield from damage.faults
                # A gap is one fault and one step, however far a damaged head puts its end.
                found = self._server.read("find_next_cursor", store_id=store.store_id, after=last)
                first = checkpoint_of(found[0][0]) if found[0][0] else store.head_cursor + 1
                first = max(first, last + 1)
            else:
                if sealed and sealed != [links[0].previous]:
                    yield Fault(first, "parent_mismatch", "commits.previous_digest")
                sealed, first = [links[-1].seal], last + 1
            if progress:
                progress(last, store.head_cursor)
        if sealed and sealed != [store.head_digest]:
            yield Fault(store.head_cursor, "head_mismatch", "stores.head_digest")
        for (cursor,) in self._server.read("check_range", store_id=store.store_id):
            yield Fault(cursor, "past_head", "commits")

    def newest_provable(self) -> tuple[int, Projection] | None:
        """The last cursor that its own window proves, and its state, whatever the head says."""
        store, cursor = self.record.row(), _PAST_EVERY_CURSOR
        while store and (found := self._cursors(store, cursor, 1)):
            cursor = found[0]
            with suppress(StoreDamaged):
                return cursor, self.read_chain(store, checkpoint_of(cursor), cursor).newest
        return None

    def now(self) -> float:
        """The server's clock, in seconds since 1970."""
        if (turn := self._server.current_turn()) and turn.is_fresh():
            return turn.now()
        return float(self._server.read("read_clock")[0][0])

    def writing(self) -> AbstractContextManager[None]:
        """Held from reading the head to committing, it spares this writer from losing the race."""
        if self._proved is None:
            self._live()  # The slow first proof is made before anyone has to wait for it.
        return self._server.turn(**self._goal)

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> "PostgresStore":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_in_turn(self, request: Commit) -> _Live | None:
        """What this thread has just read and proved in its turn, if `request` can follow it."""
        live, turn = self._proved, self._server.current_turn()
        if not (live and turn and live.turn is turn and turn.is_fresh()):
            return None
        if request.expected_revision != live.store.conflict(_STALE).current_revision:
            return None
        is_new = all(link.operation_id != request.operation_id for link in live.chain.links)
        return live if is_new else None

    def _append(self, live: _Live, request: Commit) -> Applied | None:
        """The compare-and-swap. If it succeeds, it also ends this thread's turn."""
        row = rows.next_row(live.chain, request)
        # Write only what a reader will be able to prove.
        proved = rows.prove(live.chain, [row], row.cursor, row.cursor, request.projection)
        self._last_sent = _Sent(row, live.chain, proved)
        turn = self._server.current_turn()
        turn_key = turn.key if turn and not turn.ended else None
        values = {"store_id": live.store.store_id, "turn_key": turn_key, **row._asdict()}
        if not self._server.write("append_commit", **values):
            return None
        if turn:
            turn.ended = True
        return Applied(row.cursor, live.store.revision(row.cursor), row.commit_digest)

    def _live(self, operation_id: str | None = None) -> _Live | None:
        known = self._proved
        found = self.record.find(
            "read_live_window",
            operation_id=operation_id,
            known_cursor=known.store.head_cursor if known else 0,
            known_checksum=known.checksum if known else None,
        )
        if (store := self.record.admit(found)) is None:
            return None
        checksum, unchanged, operation_cursor = found[0][6:9]
        if known and unchanged:
            if known.store.identity != store.identity:
                self._proved = None
                return self._live(operation_id)
            chain, first = known.chain, known.store.head_cursor + 1
        else:
            chain, first = self._chain(store), checkpoint_of(max(store.head_cursor, 1))
        new = [row[9:] for row in found if row[9] is not None]
        sent = self._last_sent
        if sent and chain is sent.before and new[:1] == [sent.row]:
            chain, new, first = sent.after, new[1:], first + 1  # The very bytes that were proved.
        chain = rows.prove(chain, new, first, store.head_cursor, sent and sent.after.newest)
        end = (chain.links[-1].cursor, chain.links[-1].seal) if chain.links else (0, None)
        if end != (store.head_cursor, store.head_digest):
            raise StoreDamaged(self.name, [Fault(store.head_cursor, "head_mismatch", "stores")])
        for link in chain.links:
            if link.operation_id == operation_id and link.cursor != operation_cursor:
                raise StoreDamaged(self.name, [Fault(link.cursor, "index_entry_wrong", "commits")])
        live = _Live(store, chain, checksum, operation_cursor, self._server.current_turn())
        self._proved = live
        return live

    def _cursors(self, store: StoreRow, before: int, limit: int, mentions: str = "") -> list[int]:
        needle = mentions.encode(errors="backslashreplace")
        found = self._server.read(
            "find_mentions", store_id=store.store_id, before=before, mentions=needle, limit=limit
        )
        return [cursor for (cursor,) in found]

    def _covering(self, live: _Live, first: int, last: int) -> Chain:
        if first >= checkpoint_of(live.store.head_cursor):
            return live.chain
        return self.read_chain(live.store, checkpoint_of(first), last)

    def read_chain(self, store: StoreRow, first: int, last: int) -> Chain:
        """The commits from the checkpoint `first` to `last`, proved without the head."""
        found = self._server.read("read_commits", store_id=store.store_id, first=first, last=last)
        return rows.prove(self._chain(store), found, first, last)

    def _chain(self, store: StoreRow) -> Chain:
        return Chain(self.name, "commits", self.goal_id, store.identity)
