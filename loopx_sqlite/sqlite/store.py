"""The store contract on a SQLite file."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.errors import Fault, StoreUnsupported
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import (
    Applied,
    Commit,
    Conflict,
    Entry,
    Head,
    Page,
    check_scan,
    invalid_commit,
    is_store_identity,
    scan_out_of_range,
)
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.connection import Database, Transaction
from loopx_sqlite.sqlite.live_window import LiveWindow
from loopx_sqlite.sqlite.proved import ProvedHead

_LAST_CURSOR = 2**63 - 1


class _NoStore(Exception):
    """The file is yet to be made, so it reads as an empty store."""


class SqliteStore:
    """One Goal's store. See `loopx_sqlite.contract.store.Store` for the calls.

    `goal_id=None` opens whichever Goal's store the file holds. With `existing_only`, a missing
    file is an error and is never created. `vfs` names an APSW VFS to do the I/O through.
    `cache_path` names a small file through which writers spare each other the live window's proof.
    """

    provider = "sqlite"

    def __init__(
        self,
        path: str | os.PathLike[str],
        goal_id: str | None,
        *,
        identity: str | None = None,
        existing_only: bool = False,
        vfs: str | None = None,
        cache_path: str | None = None,
    ) -> None:
        self.path = os.fspath(path)
        self._existing_only = existing_only or goal_id is None
        self._proved = ProvedHead(goal_id, identity)
        self._window = LiveWindow(cache_path)
        self._database = Database(self.path, vfs, self._proved.prove_identity)
        self._awaiting_readback: tuple[str, int, object] | None = None
        """The operation that was appended last, its cursor, and the file's version then."""

    @property
    def goal_id(self) -> str | None:
        """The Goal that was asked for, or else the one that the file was found to hold."""
        return self._proved.goal_id

    def now(self) -> float:
        return time.time()

    def writing(self) -> AbstractContextManager[None]:
        """One `BEGIN IMMEDIATE`, from this thread's first call in the scope to its commit."""
        return self._database.writing()

    def identity(self) -> str | None:
        with suppress(_NoStore), self._transaction() as tx:
            return self._proved.prove_identity(tx)
        return None

    def create(self) -> str:
        if not self._existing_only and self.goal_id and not os.path.exists(self.path):
            from loopx_sqlite.sqlite.creation import create_store

            create_store(self.path, self.goal_id, self._proved.identity)
        identity = self.identity()
        if identity is None:
            raise self._gone()
        return identity

    def head(self) -> Head | None:
        if head := self._database.first_read(self._proved.prove):
            return head
        with suppress(_NoStore), self._transaction() as tx:
            return self._proved.prove(tx)
        return None

    def commit(self, request: Commit) -> Applied | Conflict:
        """Append a new operation, or acknowledge an identical one that is already in history."""
        basis = _basis_cursor(request.expected_revision)
        with self._transaction(write=True) as tx:
            head = self._proved.prove(tx)
            # Replay outranks CAS: a retry's basis is stale because its first attempt landed.
            if cursor := _find_and_prove(tx, request.operation_id):
                digest = _digest(tx, request, cursor)
                if conflict := tx.first("check_replay", cursor=cursor, commit_digest=digest):
                    return _conflict(conflict[1], head)
                return Applied(cursor, self._proved.revision(cursor), digest)
            if conflict := tx.first("check_basis", expected_revision=request.expected_revision):
                digest = _digest(tx, request, basis + 1)
                self._prove_absent(tx, head, request.operation_id, basis + 1, digest)
                return _conflict(conflict[1], head)
            # This proves the live window too, so that whatever is acknowledged can be replayed.
            self._prove_absent(tx, head, request.operation_id)
            return self._append_and_commit(tx, request, head)

    def receipt(self, operation_id: str) -> Entry | None:
        with suppress(_NoStore), self._transaction() as tx:
            if cursor := self._find_just_appended(tx, operation_id):
                return self._entries(tx, cursor, cursor)[0]
            head = self._proved.prove(tx)
            if not canonical.is_plain_text(operation_id):
                return None
            if cursor := _find_and_prove(tx, operation_id):
                return self._entries(tx, cursor, cursor)[0]
            self._prove_absent(tx, head, operation_id)
        return None

    def scan(self, after: int = 0, limit: int = 100) -> Page:
        check_scan(after, limit)
        newest = 0
        with suppress(_NoStore), self._transaction() as tx:
            head = self._proved.prove(tx)
            newest = head.cursor if head else 0
            if after < newest:
                last = min(after + limit, newest)
                has_more = last < newest
                # `has_more` is a claim about the next commit, so that one is proved too.
                states = proofs.prove_states(tx, after + 1, last + has_more)
                entries = self._entries(tx, after + 1, last)
                return Page(list(zip(entries, map(Projection, states), strict=False)), has_more)
        if after > newest:
            raise scan_out_of_range(after, newest)
        return Page([], has_more=False)

    def log(self, before: int | None = None, limit: int = 100, mentions: str = "") -> list[Entry]:
        check_scan(before or 0, limit)
        before = _LAST_CURSOR if before is None else min(before, _LAST_CURSOR)
        limit = min(limit, _LAST_CURSOR)
        entries: list[Entry] = []
        with suppress(_NoStore), self._transaction() as tx:
            head = self._proved.prove(tx)
            newest = min(before - 1, head.cursor if head else 0)
            # Counted, not looked up, so that a lost row is a fault rather than a shorter answer.
            cursors: Iterable[int] = range(newest, 0, -1)[:limit]
            if needle := mentions.encode(errors="backslashreplace"):
                found = tx.rows("find_mentions", before=before, limit=limit, mentions=needle)
                cursors = [cursor for (cursor,) in found]
            proved_from = _LAST_CURSOR
            for cursor in cursors:
                if cursor < proved_from:
                    proofs.prove_window(tx, cursor)
                    proved_from = checkpoint_of(cursor)
                entries += self._entries(tx, cursor, cursor)
        return entries

    def fingerprint(self, cursor: int) -> str | None:
        with suppress(_NoStore), self._transaction() as tx:
            # Unless one was named, any store will do, damaged or not.
            if self.goal_id or self._proved.identity:
                self._proved.prove_identity(tx)
            row = tx.first("read_fingerprint", cursor=cursor)
            return (row[0] or b"").decode(errors="replace") if row else None
        return None

    def fill(self, history: Iterable[Commit]) -> None:
        with self._transaction(write=True) as tx:
            if self._proved.prove(tx):
                raise invalid_commit(f"{self.path} has commits, and only an empty store fills")
            cursor, before = proved = 0, EMPTY
            for cursor, request in enumerate(history, 1):
                if tx.first("find_operation", operation_id=request.operation_id):
                    raise invalid_commit(f"the operation {request.operation_id} appears twice")
                _append(tx, request, cursor, before)
                before = request.projection
                if cursor % deltas.WINDOW == 0:
                    proofs.prove_since(tx, *proved, cursor)
                    proved = cursor, before
            if cursor:
                _advance_head(tx, cursor, before)
                proofs.prove_since(tx, *proved, cursor)
                tx.commit()

    def audit(self, progress: Callable[[int, int], None] | None = None) -> Iterator[Fault]:
        from loopx_sqlite.sqlite.audit import audit

        try:
            yield from audit(self._database, self.goal_id, self._proved.identity, progress)
        except FileNotFoundError:
            if self._existing_only:
                raise self._gone() from None

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "SqliteStore":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append_and_commit(self, tx: Transaction, request: Commit, head: Head | None) -> Applied:
        cursor, before = (head.cursor + 1, head.projection) if head else (1, EMPTY)
        _append(tx, request, cursor, before)
        _advance_head(tx, cursor, request.projection)
        # One damaged entry can send a new one to where no search will look.
        if tx.first("find_operation", operation_id=request.operation_id) != (cursor, True):
            proofs.require_sound(tx, [Fault(None, "index_entry_wrong", "commits.operation_id")])
        try:
            self._window.prove_appended(tx, cursor, before, request.projection)
            head, version = self._proved.advanced_to(tx, request.projection), tx.version()
            tx.commit()
        except BaseException:
            self._window.forget()
            raise
        self._window.share()
        self._awaiting_readback = request.operation_id, cursor, version
        return Applied(head.cursor, head.revision, head.fingerprint)

    def _find_just_appended(self, tx: Transaction, operation_id: str) -> int | None:
        """The readback of our own commit, which that commit's transaction has just proved.

        It holds once, and only if nobody has written since and the row's bytes are the same.
        """
        awaited, self._awaiting_readback = self._awaiting_readback, None
        if awaited is None:
            return None
        appended_id, cursor, version = awaited
        is_the_same = (
            appended_id == operation_id
            and version == tx.version()
            and tx.first("find_operation", operation_id=operation_id) == (cursor, True)
            and self._window.still_holds_appended(tx)
        )
        return cursor if is_the_same else None

    def _prove_absent(
        self,
        tx: Transaction,
        head: Head | None,
        operation_id: str,
        after_basis: int | None = None,
        commit_digest: str | None = None,
    ) -> None:
        """The index missed this id. Make sure that damage is not hiding it."""
        if head is None:
            return
        faults = tx.faults(
            "check_hidden_operation",
            operation_id=operation_id,
            start=checkpoint_of(head.cursor),
            after_basis=after_basis,
            commit_digest=commit_digest,
        )
        proofs.require_sound(tx, faults[:1])
        self._window.prove(tx, head)

    def _entries(self, tx: Transaction, first: int, last: int) -> list[Entry]:
        revision, decode = self._proved.revision, canonical.decode
        return [
            Entry(cursor, revision(cursor), operation_id, decode(events), decode(receipts))
            for cursor, operation_id, events, receipts in tx.rows(
                "read_commits", start=first, cursor=last
            )
        ]

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        if write and not self._existing_only and not os.path.exists(self.path):
            self.create()
        try:
            with self._database.transaction(write=write) as tx:
                yield tx
        except FileNotFoundError:
            raise self._gone() if write or self._existing_only else _NoStore() from None

    def _gone(self) -> StoreUnsupported:
        return StoreUnsupported(
            f"there is no store at {self.path}, and it is never made again in its old one's place. "
            "Nothing was written. Check the path, or use `loopx-sqlite db restore`."
        )


def _basis_cursor(revision: str | None) -> int:
    if revision is None:
        return 0
    identity, _, cursor = revision.rpartition(":")
    if not (
        is_store_identity(identity, "sqlite")
        and cursor.isascii()
        and cursor.isdigit()
        and cursor[0] != "0"
        and len(cursor) <= 18
    ):
        raise invalid_commit(f"{revision[:80]!a} is not a revision of a SQLite store")
    return int(cursor)


def _find_and_prove(tx: Transaction, operation_id: str) -> int | None:
    """The operation's cursor, with its window proved afresh; None if the index lacks it."""
    found = tx.first("find_operation", operation_id=operation_id)
    if found is None:
        return None
    cursor: int = found[0]
    if not found[1]:
        wrong = Fault(cursor, "index_entry_wrong", "commits.operation_id")
        proofs.require_sound(tx, tx.faults("check_index") or [wrong])
    proofs.prove_window(tx, cursor)
    tx.sync_recovered_commits()
    return cursor


def _conflict(kind: str, head: Head | None) -> Conflict:
    return Conflict(kind, head.cursor, head.revision) if head else Conflict(kind, None, None)


def _body(request: Commit, cursor: int) -> dict[str, Any]:
    return {
        "cursor": cursor,
        "operation_id": request.operation_id,
        "projection": request.projection.text,
        "events": request.events,
        "receipts": request.receipts,
    }


def _digest(tx: Transaction, request: Commit, cursor: int) -> str:
    digest: str = tx.first("digest_request", **_body(request, cursor))[0]
    return digest


def _append(tx: Transaction, request: Commit, cursor: int, before: Projection) -> None:
    operations = request.projection.operations_from(before)
    tx.rows(
        "append_commit",
        commit_digest=_digest(tx, request, cursor),
        state_digest=request.projection.digest,
        # The delta's own three levels do not count against the values inside it.
        delta=canonical.encode(deltas.wrap(operations), -3),
        **_body(request, cursor),
    )


def _advance_head(tx: Transaction, cursor: int, projection: Projection) -> None:
    tx.rows(
        "advance_head", cursor=cursor, projection=projection.text, state_digest=projection.digest
    )
