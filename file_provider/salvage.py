"""What can still be proved in a damaged document."""

import json
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

from loopx_sqlite.contract import deltas, files
from loopx_sqlite.contract.chain import Chain
from loopx_sqlite.contract.maintenance import UNREADABLE, Owner, Proved, StateAt
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Entry, identity_pattern


class DamagedDocument:
    """A seal covers its commit's cursor, body and whole state, so each commit proves by itself."""

    def __init__(self, path: str, owner: Owner) -> None:
        text = (files.read(path) or b"").decode(errors="replace")
        self._records, self._heads = _pieces(text)
        shared = files.read(f"{path.rpartition('/')[0]}/store-identity") or b""
        found = re.findall(identity_pattern("file"), text + shared.decode(errors="replace"))
        identities = dict.fromkeys([*found, *owner.identities])
        self._chains = [Chain(path, "committed", owner.goal_id, each) for each in identities]

    def newest_state(self) -> StateAt | None:
        for start in sorted(set(map(deltas.checkpoint_of, self._records)), reverse=True):
            newest = None
            for entry, state in self.commits(start, start + deltas.WINDOW - 1):
                newest = entry.cursor, state
            if newest:
                return newest
        return None

    def commits(self, first: int, last: int) -> Generator[Proved, None, None]:
        state, start, newest = None, deltas.checkpoint_of(first), max(self._records, default=0)
        for cursor in sorted(each for each in self._records if start <= each <= last):
            state = self._state_at(cursor, state)
            if cursor < first:
                continue
            proved = self._proved(cursor, state) if state else None
            for head in self._heads if cursor == newest else ():
                with suppress(*UNREADABLE):
                    proved = proved or self._proved(cursor, Projection.of(head))
            if proved:
                yield proved

    def _state_at(self, cursor: int, before: Projection | None) -> Projection | None:
        """Unproved."""
        with suppress(deltas.BadDelta, *UNREADABLE):
            stored = self._records[cursor]["state"]
            if "projection" in stored:
                return Projection.of(stored["projection"])
            return before and before.edited(deltas.unwrap(stored["delta"]))
        return None

    def _proved(self, cursor: int, state: Projection) -> Proved | None:
        with suppress(*UNREADABLE):
            record = self._records[cursor]
            body = record["operation_id"], record["events"], record["receipts"]
            entry = Entry(cursor, record["provider_revision"], *body)
            previous = self._records[cursor - 1]["provider_revision"] if cursor > 1 else None
            for chain in self._chains:
                seal = chain.seal(cursor, previous, entry.as_commit(state))
                if entry.revision == f"file:{cursor}:{seal[:24]}":
                    return entry, state
        return None


def _pieces(text: str) -> tuple[dict[int, Any], list[Any]]:
    """The commits by cursor, and what may be the head, even of a document that is cut short."""
    try:
        document = json.loads(text.removeprefix("\ufeff"))
        found, heads = list(document["committed"]), [document.get("head")]
    except UNREADABLE:
        found = list(_values_at(text, r'(?=\{"cursor":"[0-9]+","events":)'))
        heads = list(_values_at(text, ',"head":'))[-1:]
    records = {}
    for record in found:
        with suppress(*UNREADABLE):
            records[int(record["cursor"])] = record
    return records, heads


def _values_at(text: str, pattern: str) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    for match in re.finditer(pattern, text):
        with suppress(ValueError, RecursionError):
            yield decoder.raw_decode(text, match.end())[0]
