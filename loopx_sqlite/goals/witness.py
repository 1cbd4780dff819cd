"""The witness: a note, kept outside the store, of the newest commit that a writer of ours saw.

An older copy of a store passes every proof, yet revives leases that were released. The witness
is advanced after a durable commit and read before a snapshot is opened, so it may lag but never
leads. It grants nothing, so one that is absent or torn is ignored.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from loopx_sqlite.contract import files
from loopx_sqlite.contract.advice import restore_command
from loopx_sqlite.contract.errors import (
    Error,
    Fault,
    OutcomeUnknown,
    StoreRolledBack,
    StoreUnavailable,
)
from loopx_sqlite.contract.store import Applied, Commit, Conflict, Entry, Head, Page, Store
from loopx_sqlite.goals.layout import Layout


def read(path: str) -> tuple[int, str] | None:
    """The witnessed cursor and fingerprint."""
    try:
        line = (files.read(path) or b"").partition(b"\n")[0]
    except OSError:
        return None
    note, _, checksum = line.rpartition(b" ")
    if checksum != _checksum(note):
        return None
    cursor, _, fingerprint = note.decode().partition(" ")
    return int(cursor), fingerprint


def write(path: str, cursor: int, fingerprint: str) -> None:
    """In place and unsynced, since losing it only makes it lag. Hold the maintenance lock."""
    note = f"{cursor} {fingerprint}".encode()
    descriptor = files.open_or_create(path, os.O_WRONLY)
    try:
        os.write(descriptor, b"%b %b\n" % (note, _checksum(note)))
    finally:
        os.close(descriptor)


def all_of(layout: Layout) -> list[str]:
    """The Goal's witness files. Any one of them shows that it has had a store."""
    directory, prefix = os.path.split(layout.witness(""))
    found = os.listdir(directory) if os.path.isdir(directory) else ()
    return [f"{directory}/{name}" for name in found if name.startswith(prefix) and "." not in name]


def identity_of(path: str) -> str:
    """That of the store which a witness file is named after."""
    return ":".join(path.split("-")[-2:])


def newest_identity(layout: Layout) -> str | None:
    """That of the store which was last written to from here."""
    newest = max(all_of(layout), key=os.path.getmtime, default=None)
    return newest and identity_of(newest)


class WitnessedStore:
    """A `Store` that refuses to show or extend a history that lacks the witnessed commit."""

    def __init__(self, raw: Store, path: str) -> None:
        self.raw = raw
        self.witness_path = path
        self._checked: Head | None = None
        self._unwitnessed_cursor = 0

    def head(self) -> Head | None:
        witnessed = read(self.witness_path)
        head = self.raw.head()
        if witnessed:
            self._check(head, *witnessed)
        self._checked = head
        if head and (witnessed is None or witnessed[0] < head.cursor):
            self._unwitnessed_cursor = head.cursor
        return head

    def commit(self, request: Commit) -> Applied | Conflict:
        checked = self._checked
        if checked is None or checked.revision != request.expected_revision:
            checked = self.head()
        self._checked = None
        outcome = self.raw.commit(request)
        # A replay is `Applied` too, and must not move the witness back.
        if isinstance(outcome, Applied) and (checked is None or outcome.cursor > checked.cursor):
            self._unwitnessed_cursor = 0
            with suppress(OSError, Error):
                write(self.witness_path, outcome.cursor, outcome.fingerprint)
        return outcome

    def acknowledge(self, cursor: int) -> None:
        """Witness a commit that is being reported from its receipt. Hold the maintenance lock.

        Its own writer may never have got that far, and once reported it must not vanish unseen.
        """
        with suppress(OSError, Error):
            witnessed, _ = read(self.witness_path) or (0, "")
            if cursor > witnessed and (fingerprint := self.raw.fingerprint(cursor)):
                write(self.witness_path, cursor, fingerprint)

    def receipt(self, operation_id: str) -> Entry | None:
        """Unchecked: callers read the head first, and the store itself proves the receipt."""
        return self.raw.receipt(operation_id)

    def scan(self, after: int = 0, limit: int = 100) -> Page:
        self.head()
        return self.raw.scan(after, limit)

    def log(self, before: int | None = None, limit: int = 100, mentions: str = "") -> list[Entry]:
        self.head()
        return self.raw.log(before, limit, mentions)

    @property
    def provider(self) -> str:
        return self.raw.provider

    @property
    def goal_id(self) -> str | None:
        return self.raw.goal_id

    def now(self) -> float:
        return self.raw.now()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.witnessing(), self.raw.writing():
            yield

    @contextmanager
    def witnessing(self) -> Iterator[None]:
        """Hold the maintenance lock. A head that is read inside is witnessed, whoever wrote it.

        A refusal rests on that head as much as a commit does, so it must not vanish unseen.
        """
        self._unwitnessed_cursor = 0
        try:
            yield
        except (StoreUnavailable, OutcomeUnknown):
            self._unwitnessed_cursor = 0  # Asking the store again would only wait again.
            raise
        finally:
            if cursor := self._unwitnessed_cursor:
                with suppress(Error):
                    # Its writer may have died before syncing it. A receipt is always on disk.
                    newest = self.raw.log(cursor + 1, 1)
                    if newest and self.raw.receipt(newest[0].operation_id):
                        self.acknowledge(cursor)

    def identity(self) -> str | None:
        return self.raw.identity()

    def create(self) -> str:
        return self.raw.create()

    def fingerprint(self, cursor: int) -> str | None:
        return self.raw.fingerprint(cursor)

    def fill(self, history: Iterable[Commit]) -> None:
        self.raw.fill(history)

    def audit(self, progress: Callable[[int, int], None] | None = None) -> Iterator[Fault]:
        return self.raw.audit(progress)

    def close(self) -> None:
        self.raw.close()

    def _check(self, head: Head | None, cursor: int, fingerprint: str) -> None:
        at = head.cursor if head else 0
        if head is None or at < cursor:
            reason = f"it ends at cursor {at}, but cursor {cursor} was committed"
        elif fingerprint == (head.fingerprint if at == cursor else self.raw.fingerprint(cursor)):
            return
        else:
            self.raw.scan(cursor - 1, 1)  # If the commit is merely damaged, this says so.
            reason = f"its commit at cursor {cursor} is not the one that was acknowledged"
        raise StoreRolledBack(
            "store_rolled_back",
            f"the Goal's store has been rolled back: {reason}. It may show leases that have since "
            "been released. Nothing was written. Put the newest copy back, with its -wal file if "
            "it has one. To accept the loss instead, ending every lease:"
            + restore_command(self.goal_id or "GOAL"),
            witness_cursor=str(cursor),
            current_cursor=str(at) if head else None,
        )


def _checksum(note: bytes) -> bytes:
    return sha256(note).hexdigest()[:16].encode()
