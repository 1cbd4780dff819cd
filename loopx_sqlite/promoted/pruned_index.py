"""Finding a pruned Todo by its id, without reading the history.

The files are a cache. A bucket counts only while its checksum is the one in the Goal's state, and
is otherwise made again from the receipts of the prunes.
"""

import os
from contextlib import suppress
from zlib import crc32

from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Store
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.leases import members, retention
from loopx_sqlite.leases.retention import BUCKETS, Retention
from loopx_sqlite.leases.todo import PrunedTodo

_PRUNES_READ_UNDER_LOCK = 8


class IndexBehind(Busy):
    """Catching up would keep other writers waiting, so it has to be done outside the lock."""


class PrunedIndex:
    """Needs no lock: writers that race can only leave a bucket that fails its checksum."""

    def __init__(self, layout: Layout) -> None:
        self._directory = f"{layout.root}/loopx-sqlite/pruned-{layout.short_digest}"
        self._trusted: dict[int, tuple[int, bytes]] = {}
        """By bucket: the checksum that the state had for it, and its lines."""

    def find(
        self, store: Store, state: Retention, todo_id: str, *, in_a_hurry: bool
    ) -> PrunedTodo | None:
        number = retention.bucket_of(todo_id)
        checksum, lines = self._trusted.get(number, (0, b""))
        if checksum != state.checksums[number]:
            lines = self._read(number)
            if crc32(lines) == state.checksums[number]:
                self._trusted[number] = state.checksums[number], lines
            else:
                lines = self.catch_up(store, state, in_a_hurry=in_a_hurry)[number]
        return retention.find_in_bucket(lines, todo_id)

    def catch_up(self, store: Store, state: Retention, *, in_a_hurry: bool) -> list[bytes]:
        """Every bucket as of `state`. Buckets that others have added to since are cut back."""
        buckets = [_up_to(self._read(number), state.prunes) for number in range(BUCKETS)]
        wrong = [n for n, lines in enumerate(buckets) if crc32(lines) != state.checksums[n]]
        # Most often the files only lack the last prunes, such as those of another host.
        newest = max(map(_last_prune, buckets))
        for first in (newest + 1, max(newest - _PRUNES_READ_UNDER_LOCK + 1, 1), 1):
            if not wrong:
                break
            if in_a_hurry and state.prunes - first >= _PRUNES_READ_UNDER_LOCK:
                raise IndexBehind(
                    "pruned_index_behind",
                    "the index of pruned Todos is being made again. Nothing was written. "
                    "Try again.",
                )
            for number, lines in enumerate(_from_receipts(store, first, state.prunes)):
                if number in wrong:
                    earlier = _up_to(buckets[number], first - 1) if first > 1 else b""
                    buckets[number] = earlier + lines
            mended = [n for n in wrong if crc32(buckets[n]) == state.checksums[n] or first == 1]
            wrong = [number for number in wrong if number not in mended]
            for number in mended:
                self._save(number, buckets[number], os.O_TRUNC)
        self._trusted = dict(enumerate(zip(state.checksums, buckets, strict=True)))
        return buckets

    def add(self, result: JsonObject) -> None:
        """Append the prune whose receipt has this result."""
        for number, lines in retention.index_lines(result["number"], result["pruned"]).items():
            self._save(number, lines, os.O_APPEND)

    def _read(self, number: int) -> bytes:
        try:
            return files.read(f"{self._directory}/{number}") or b""
        except OSError:
            return b""

    def _save(self, number: int, lines: bytes, how: int) -> None:
        with suppress(OSError):  # A cache that cannot be written is made again when it is needed.
            descriptor = files.open_or_create(f"{self._directory}/{number}", os.O_WRONLY | how)
            try:
                files.write_all(descriptor, lines)
            finally:
                os.close(descriptor)


def edits_after_loss(store: Store | None, state: Projection) -> list[JsonObject]:
    """The edits that make `state` vouch for only those prunes that `store` still has."""
    known = Retention.of(state.member(members.RETENTION))
    buckets = _from_receipts(store, 1, known.prunes) if store else [b""] * BUCKETS
    now = known._replace(checksums=tuple(map(crc32, buckets)))
    if now == known:
        return []
    return [{"op": "set", "path": [members.RETENTION], "value": now.as_json()}]


def _from_receipts(store: Store, first: int, last: int) -> list[bytes]:
    """What these prunes added to each bucket. One that a restore gave up has added nothing."""
    parts: list[list[bytes]] = [[] for _ in range(BUCKETS)]
    for number in range(first, last + 1):
        entry = store.receipt(retention.operation_id(number))
        for receipt in entry.receipts if entry else ():
            pruned = receipt.get("result", {}).get("pruned", ())
            for bucket, lines in retention.index_lines(number, pruned).items():
                parts[bucket].append(lines)
    return list(map(b"".join, parts))


def _last_prune(lines: bytes) -> int:
    digits = lines[lines.rfind(b" ") + 1 :]
    return int(digits) if digits.isdigit() and len(digits) < 16 else 0


def _up_to(lines: bytes, prune: int) -> bytes:
    """Without the lines of later prunes."""
    end = len(lines)
    while end > 0 and _last_prune(lines[max(end - 20, 0) : end]) > prune:
        end = max(lines.rfind(b"\n", 0, end), 0)
    return lines[:end]
