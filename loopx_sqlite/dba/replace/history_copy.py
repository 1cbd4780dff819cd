"""Copying a history from one store to another, as a stream, and proving that the copy is equal."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256

from loopx_sqlite import providers
from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import OutcomeUnknown, StoreDamaged, StoreUnavailable
from loopx_sqlite.contract.maintenance import REPLACED_WHILE_READ, not_verified
from loopx_sqlite.contract.store import Applied, Commit, Head, Progress, Store

NOT_WRITTEN = "copy_not_written"
_CATCH_UP_ROUNDS = 3


def commits(store: Store, after: int, head: Head) -> Iterator[Commit]:
    """The proved commits past the cursor `after`, up to `head`. Their bases are left out."""
    found = providers.maintenance(store.provider).transactions(store, after, head)
    return (entry.as_commit(projection) for entry, projection in found)


class HistoryCopy:
    """A copy of `source` in the empty store `copy`. The source may go on growing."""

    def __init__(self, source: Store, copy: Store) -> None:
        self._source, self._copy = source, copy
        self.head: Head | None = None
        """The source's newest commit that the copy has."""

    def fill(self, progress: Progress | None = None) -> None:
        """Copy all there is, and read it back. `StoreDamaged` is always about the source."""
        head = self.head = self._source.head()
        if head:
            fill(self._copy, commits(self._source, 0, head), head.cursor, progress)
            self._require_same_head(head)

    def catch_up_early(self) -> None:
        """Catch up while writers are still at work, so that they wait only for the last few."""
        for _ in range(_CATCH_UP_ROUNDS):
            if self.catch_up() < _CATCH_UP_ROUNDS:
                break

    def catch_up(self) -> int:
        """Copy what the source has gained. Returns how many commits that was."""
        known, head = self.head, self._source.head()
        if known and self._source.fingerprint(known.cursor) != known.fingerprint:
            raise not_verified(REPLACED_WHILE_READ)
        after = known.cursor if known else 0
        if head is None or head.cursor == after:
            return 0
        for commit in commits(self._source, after, head):
            append(self._copy, commit)
        self._require_same_head(head)
        self.head = head
        return head.cursor - after

    def _require_same_head(self, head: Head) -> None:
        copied = self._copy.head()
        if copied is None or (copied.cursor, copied.projection) != (head.cursor, head.projection):
            raise not_verified("its head differs from the original's")


def fill(copy: Store, history: Iterable[Commit], count: int, progress: Progress | None) -> None:
    """Write about `count` commits into an empty store, and read them back.

    `StoreDamaged` is always about where `history` comes from.
    """
    sent, received = sha256(), sha256()
    is_source_damaged = False

    def tally(number: int, commit: Commit, add_to_digest: Callable[[bytes], None]) -> None:
        parts = commit.operation_id.encode(), commit.events, commit.receipts
        add_to_digest(b"\0".join([*parts, commit.projection.digest.encode(), b""]))
        if progress and number % WINDOW == 0:
            progress(number // 2, count)  # Each is written, and then read back.

    def sending() -> Iterator[Commit]:
        nonlocal is_source_damaged
        try:
            for number, commit in enumerate(history, 1):
                tally(number, commit, sent.update)
                yield commit
        except StoreDamaged:
            is_source_damaged = True
            raise

    try:
        with _writing_a_copy():
            copy.fill(sending())
        if copied := copy.head():
            for number, commit in enumerate(commits(copy, 0, copied), count + 1):
                tally(number, commit, received.update)
    except StoreDamaged as damage:
        if is_source_damaged:
            raise
        raise not_verified(str(damage.faults[0])) from damage
    if sent.digest() != received.digest():
        raise not_verified("its history differs from the original's")


def append(store: Store, commit: Commit) -> None:
    """Put `commit` after the head of a store that nobody else writes to."""
    head = store.head()
    commit.expected_revision = head.revision if head else None
    with _writing_a_copy():
        outcome = store.commit(commit)
    if not isinstance(outcome, Applied):
        raise not_verified(f"it refused the operation {commit.operation_id}")


@contextmanager
def _writing_a_copy() -> Iterator[None]:
    """A copy whose commit is in doubt is thrown away, so the caller is left in no doubt."""
    try:
        yield
    except OutcomeUnknown as error:
        cause = error.facts.get("obstacle", "a commit to it was not acknowledged")
        raise StoreUnavailable(
            NOT_WRITTEN,
            f"the copy could not be written: {cause}. It was not used, and the Goal is as it was. "
            "Mend that, then try again.",
            cause=cause,
        ) from error
