"""Copying a history from one store to another, as a stream, and proving that the copy is equal."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256

from file_provider.journal import Journal
from file_provider.store import FileStore
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import Error, StoreDamaged, StoreUnavailable
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Applied, Commit, Entry, Head, Store

Progress = Callable[[int, int], None]
_Stream = Iterator[Commit]

_PAGE_BYTES = 16 << 20
_PAGE_COMMITS = 4 * WINDOW
_CATCH_UP_ROUNDS = 3


def commits(store: Store, after: int, head: Head, *, to_write: bool = False) -> _Stream:
    """The proved commits past the cursor `after`, up to `head`. Their bases are left out."""
    members: dict[str, bytes] = {}
    for entry, projection in _transactions(store, after, head):
        if to_write and store.provider == "sqlite":  # The others' states come in members.
            members = _split(projection.text, members)
            if (split := Projection.of_members(members.copy(), {})) == projection:
                projection = split
        yield Commit(
            expected_revision=None,
            operation_id=entry.operation_id,
            projection=projection,
            events=entry.events,
            receipts=entry.receipts,
        )


class Transcript:
    """A copy of `source` in the empty store `copy`. The source may go on growing."""

    def __init__(self, source: Store, copy: Store) -> None:
        self._source, self._copy = source, copy
        self.head: Head | None = None
        """The source's newest commit that the copy has."""

    def fill(self, progress: Progress | None = None) -> None:
        """Copy all there is, and read it back. `StoreDamaged` is always about the source."""
        head = self.head = self._source.head()
        if head is None:
            return
        sent, received = sha256(), sha256()
        source_damage: list[StoreDamaged] = []

        def counted(stream: Iterable[Commit], done: int, add: Callable[[bytes], None]) -> _Stream:
            for count, commit in enumerate(stream, done + 1):
                add(_summary(commit))
                if progress and count % WINDOW == 0:
                    progress(count // 2, head.cursor)  # Each is written, and then read back.
                yield commit

        def history() -> _Stream:
            try:
                yield from counted(commits(self._source, 0, head, to_write=True), 0, sent.update)
            except StoreDamaged as damage:
                source_damage.append(damage)
                raise

        try:
            self._copy.fill(history())
            copied = self._require_same_head(head)
            for _ in counted(commits(self._copy, 0, copied), head.cursor, received.update):
                pass
        except StoreDamaged as damage:
            if source_damage:
                raise
            raise _not_verified(str(damage.faults[0])) from damage
        if sent.digest() != received.digest():
            raise _not_verified("its history differs from the original's")

    def draw_near(self) -> None:
        """Catch up while writers are still at work, so that they wait only for the last few."""
        for _ in range(_CATCH_UP_ROUNDS):
            if self.catch_up() < _CATCH_UP_ROUNDS:
                break

    def catch_up(self) -> int:
        """Copy what the source has gained. Returns how many commits that was."""
        known, head = self.head, self._source.head()
        if known and self._source.fingerprint(known.cursor) != known.fingerprint:
            raise _not_verified("the original was replaced while it was being read")
        after = known.cursor if known else 0
        if head is None or head.cursor == after:
            return 0
        for commit in commits(self._source, after, head, to_write=True):
            append(self._copy, commit)
        self._require_same_head(head)
        self.head = head
        return head.cursor - after

    def _require_same_head(self, head: Head) -> Head:
        copied = self._copy.head()
        if copied is None or (copied.cursor, copied.projection) != (head.cursor, head.projection):
            raise _not_verified("its head differs from the original's")
        return copied


def append(store: Store, commit: Commit) -> None:
    """Put `commit` after the head of a store that nobody else writes to."""
    head = store.head()
    commit.expected_revision = head.revision if head else None
    if not isinstance(store.commit(commit), Applied):
        raise _not_verified(f"it refused the operation {commit.operation_id}")


def _transactions(store: Store, after: int, head: Head) -> Iterator[tuple[Entry, Projection]]:
    if isinstance(store, FileStore) and head.cursor - after > _PAGE_COMMITS:
        # Each page would read the whole document again.
        journal = Journal.read(store.path, files.read(store.path) or b"", store.goal_id)
        if journal.cursor < head.cursor:
            raise _not_verified("the original was replaced while it was being read")
        entries = map(journal.entry, range(after + 1, head.cursor + 1))
        yield from zip(entries, journal.chain.projections(after + 1, head.cursor), strict=True)
        return
    state_bytes = len(head.projection.text)
    while after < head.cursor:
        size = max(1, min(_PAGE_BYTES // state_bytes, _PAGE_COMMITS))
        # A page that starts inside a window proves that window's start again.
        end = (after + size) // WINDOW * WINDOW
        last = min(end if end > after else after + size, head.cursor)
        page = store.scan(after, last - after).transactions
        if len(page) != last - after:
            raise _not_verified("the original was replaced while it was being read")
        state_bytes = max(len(head.projection.text), *(len(state.text) for _, state in page))
        page.reverse()
        while page:  # Each is parsed by its reader, and let go before the next.
            yield page.pop()
        after = last


def _split(text: bytes, before: dict[str, bytes]) -> dict[str, bytes]:
    """The members of a state, in order. Those at its ends that are as `before` are not parsed."""
    known = [(key, canonical.encode(key) + b":", value) for key, value in before.items()]
    start, end, leading, trailing = 1, len(text) - 1, [], []
    for key, label, value in known:
        after = start + len(label) + len(value)
        if not (
            text.startswith(label, start) and text.startswith(value + b",", start + len(label))
        ):
            break
        leading.append((key, value))
        start = after + 1
    for key, label, value in reversed(known[len(leading) :]):
        if not (
            text.endswith(value, start, end)
            and text.endswith(b"," + label, start, end - len(value))
        ):
            break
        trailing.append((key, value))
        end -= len(value) + len(label) + 1
    # Whole members have balanced quotes and brackets, so both cuts fell at the top level.
    middle = canonical.decode(b"{%b}" % text[start:end])
    changed = [(key, canonical.encode(value, 1)) for key, value in middle.items()]
    return dict([*leading, *changed, *reversed(trailing)])


def _summary(commit: Commit) -> bytes:
    parts = commit.operation_id.encode(), commit.events, commit.receipts
    return b"\0".join([*parts, commit.projection.digest.encode(), b""])


def _not_verified(reason: str) -> Error:
    return StoreUnavailable(
        "copy_not_verified",
        f"the copy failed its check: {reason}. It was not used, and the Goal is as it was. "
        "Check the disk, then try again.",
    )
