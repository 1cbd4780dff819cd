"""A hash chain of commits, walked and proved in Python. Every store but SQLite holds one.

A commit's seal is the SHA-256 of its whole transaction, projection included, and of what sealed
the commit before it. Only checkpoints store a projection, so a proof rebuilds the others.
"""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from threading import Thread
from typing import Any, NamedTuple

from loopx_sqlite.contract import canonical, deltas, memory
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Fault, InvalidJson, StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Commit, Entry

_Encoder = Callable[[Any], bytes]

_BATCH_BYTES = 16 << 20
_SECOND_THREAD_BYTES = 2 << 20


class Link(NamedTuple):
    """One stored commit, parsed but not yet proved."""

    cursor: int
    operation_id: str
    events: list[JsonObject]
    receipts: list[JsonObject]
    change: JsonObject | list[JsonObject]
    """The projection, which a checkpoint must store; or else the operations of the delta."""
    previous: str | None
    """What ties it to the commit before."""
    seal: str
    """The stored digest, or as much of its start as the format keeps."""


class Chain:
    """Proved links, consecutive from a checkpoint. It never changes, so threads may share it."""

    def __init__(
        self,
        store: str,
        place: str,
        goal_id: str,
        identity: str,
        store_members: Callable[[int], bytes] | None = None,
    ) -> None:
        """`store` and `place` say where the links are kept, for faults.

        `store_members(cursor)` gives what a seal covers in place of `"store_identity":...` alone.
        """
        self.store, self.place, self.goal_id, self.identity = store, place, goal_id, identity
        self.links: list[Link] = []
        self._goal_text = canonical.encode(goal_id)
        identity_member = b'"store_identity":%b' % canonical.encode(identity)
        self._store_members = store_members or (lambda cursor: identity_member)
        self._states: dict[int, Projection] = {}  # At each checkpoint and at the newest link.
        self._encode: _Encoder = canonical.encode_unchecked

    def seal(self, cursor: int, previous: str | None, request: Commit) -> str:
        """The whole digest of `request` as the commit at `cursor`."""
        operation_id = canonical.encode(request.operation_id)
        opening = self._opening(cursor, canonical.encode(previous), request.events, operation_id)
        return _hash([opening, request.projection.text, b',"receipts":%b}}' % request.receipts])

    def extended(self, links: Sequence[Link], newest: Projection | None = None) -> "Chain":
        """This chain and then `links`, proved. `newest` is kept if it is the last one's state."""
        chain = Chain(self.store, self.place, self.goal_id, self.identity, self._store_members)
        chain.links = [*self.links, *links]
        # The unchecked encoder writes nearly all JSON canonically, and a seal that matches shows
        # that it did. A mismatch may be its fault, so only the exact encoder can call that damage.
        if self._encode is canonical.encode or next(chain._prove(links, self._states), None):
            chain._encode = canonical.encode
            if faults := list(chain._prove(links, self._states)):
                raise StoreDamaged(self.store, sorted(faults))
        if newest is not None and newest == chain.newest:
            chain._states[links[-1].cursor] = newest
        return chain

    @property
    def newest(self) -> Projection:
        return self._states[self.links[-1].cursor]

    def link(self, cursor: int) -> Link:
        return self.links[cursor - self.links[0].cursor]

    def projections(self, first: int, last: int) -> Iterator[Projection]:
        """The projections from cursor `first` to `last`, rebuilt from checkpoints and deltas."""
        state = EMPTY
        for cursor in range(deltas.checkpoint_of(first), last + 1):
            change = self.link(cursor).change
            if isinstance(change, dict):
                state = self._states.get(cursor) or self._whole(change)
            else:
                state = state.edited(change)
            if cursor >= first:
                yield state

    def entry(self, cursor: int, revision: str) -> Entry:
        link = self.link(cursor)
        events, receipts = (canonical.decode(self._encode(r)) for r in (link.events, link.receipts))
        return Entry(cursor, revision, link.operation_id, events, receipts)

    def mentions(self, cursor: int, text: str) -> bool:
        return text.encode("utf-8", "backslashreplace") in self._encode(self.link(cursor).receipts)

    def repeats(self, cursor: int, request: Commit) -> bool:
        """Whether `request` has the very body that was committed at `cursor`."""
        link = self.link(cursor)
        return (
            request.events == self._encode(link.events)
            and request.receipts == self._encode(link.receipts)
            and request.projection == next(self.projections(cursor, cursor))
        )

    def _prove(self, links: Sequence[Link], known: dict[int, Projection]) -> Iterator[Fault]:
        self._states = {c: state for c, state in known.items() if c == deltas.checkpoint_of(c)}
        state = known.get(links[0].cursor - 1)
        batch: list[tuple[Link, list[bytes]]] = []
        batch_bytes = 0
        for link in links:
            try:
                if isinstance(link.change, dict):
                    state = self._states[link.cursor] = self._whole(link.change)
                elif state is None:
                    continue  # Nothing can be rebuilt until the next checkpoint.
                else:
                    state = state.edited(link.change)
                parts = self._sealed_parts(link, state)
            except deltas.BadDelta as error:
                state = None
                yield Fault(link.cursor, error.fault, self.place)
                continue
            except TypeError:  # Only the exact encoder can write this value.
                yield Fault(link.cursor, "digest_mismatch", self.place)
                return
            except InvalidJson as error:
                raise StoreUnsupported(
                    f"cursor {link.cursor} of the store {self.store} holds JSON that this release "
                    f"cannot prove: {error.message}. Nothing was written. Use LoopX on this Goal."
                ) from None
            batch.append((link, parts))
            batch_bytes += sum(map(len, parts))
            if batch_bytes >= _BATCH_BYTES:
                yield from self._check_seals(batch, batch_bytes)
                batch, batch_bytes = [], 0
        yield from self._check_seals(batch, batch_bytes)
        if state is not None:
            self._states[links[-1].cursor] = state

    def _check_seals(self, batch: list[tuple[Link, list[bytes]]], size: int) -> Iterator[Fault]:
        digests: dict[int, str] = {}
        pending = iter(batch)

        def hash_pending() -> None:
            for link, parts in pending:
                digests[link.cursor] = _hash(parts)

        # Under a limit on memory, there may be no room for a thread's stack.
        if size >= _SECOND_THREAD_BYTES and len(batch) > 1 and not memory.IS_LIMITED:
            second = Thread(target=hash_pending)  # hashlib releases the GIL.
            second.start()
            hash_pending()
            second.join()
        else:
            hash_pending()
        for link, _ in batch:
            if not (link.seal and digests[link.cursor].startswith(link.seal)):
                yield Fault(link.cursor, "digest_mismatch", self.place)

    def _whole(self, members: JsonObject) -> Projection:
        texts = {canonical.check_key(key): self._encode(value) for key, value in members.items()}
        return Projection.of_members(texts, members.copy())

    def _sealed_parts(self, link: Link, state: Projection) -> list[bytes]:
        encode = self._encode
        opening = self._opening(
            link.cursor, encode(link.previous), encode(link.events), encode(link.operation_id)
        )
        return [opening, state.text, b',"receipts":%b}}' % encode(link.receipts)]

    def _opening(self, cursor: int, previous: bytes, events: bytes, operation_id: bytes) -> bytes:
        return (
            b'{"goal_id":%b,"previous_provider_revision":%b,%b,'
            b'"transaction":{"cursor":"%d","events":%b,"operation_id":%b,"projection":'
        ) % (self._goal_text, previous, self._store_members(cursor), cursor, events, operation_id)


def change_text(cursor: int, before: Projection, after: Projection) -> bytes:
    """What is stored of the state at `cursor`: all of it at a checkpoint, else a delta."""
    if cursor == deltas.checkpoint_of(cursor):
        return after.text
    # A value sits up to four levels deeper in a delta than in its projection.
    return canonical.encode(deltas.wrap(after.operations_from(before)), -4)


def is_records(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(record, dict) for record in value)


def _hash(parts: list[bytes]) -> str:
    digest = sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
