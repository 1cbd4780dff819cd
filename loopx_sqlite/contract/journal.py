"""A whole history in one JSON document. File and NoKV stores hold one, each in its own format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import islice
from typing import Any, ClassVar, Self

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.chain import Chain, Link, is_records
from loopx_sqlite.contract.errors import Fault, InvalidJson, StoreDamaged
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Commit, Entry, Head, Page, invalid_commit, scan_out_of_range

_SEAL_DIGITS = 24
_OPENING = b'{"committed":['
_RECORD = {"cursor", "provider_revision", "operation_id", "events", "receipts"}


class BaseJournal(ABC):
    """A proved document. It never changes, so threads may share it.

    The document opens with `committed`, a record for each commit, and closes with the head and
    the names of its owner. A subclass says how its format spells the parts that differ.
    """

    provider: ClassVar[str]
    """What each revision starts with."""
    state_field: ClassVar[str]
    """The member of a record that holds the commit's state."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.cursor = len(chain.links)
        self.cursors: dict[str, int] = {}
        self.text = b""
        # The document up to the end of its last commit, which the next document starts with.
        self._commits = memoryview(_OPENING)

    @abstractmethod
    def _parse(self, text: bytes) -> JsonObject:
        """The document, refused unless it has this format's members and at least one record."""

    @abstractmethod
    def _own_members(self) -> JsonObject:
        """The closing members that only this format has."""

    @abstractmethod
    def _read_state(self, cursor: int, stored: Any) -> JsonObject | list[JsonObject] | Fault:
        """A record's state, as the `change` of a `Link`."""

    @abstractmethod
    def _stored_state(self, cursor: int, before: Projection, after: Projection) -> Any:
        """The value that `_read_state` will be given for this commit."""

    def _successor(self, chain: Chain) -> Self:
        return type(self)(chain)

    @property
    def head_revision(self) -> str | None:
        return self.revision(self.cursor) if self.cursor else None

    def revision(self, cursor: int) -> str:
        return f"{self.provider}:{cursor}:{self.chain.link(cursor).seal}"

    def fingerprint(self, cursor: int) -> str | None:
        return self.revision(cursor) if 1 <= cursor <= self.cursor else None

    def head(self) -> Head | None:
        revision = self.head_revision
        return Head(self.cursor, revision, revision, self.chain.newest) if revision else None

    def entry(self, cursor: int) -> Entry:
        return self.chain.entry(cursor, self.revision(cursor))

    def scan(self, after: int, limit: int) -> Page:
        if after > self.cursor:
            raise scan_out_of_range(after, self.cursor)
        if after == self.cursor:
            return Page([], False)
        last = min(after + limit, self.cursor)
        entries = map(self.entry, range(after + 1, last + 1))
        projections = self.chain.projections(after + 1, last)
        return Page(list(zip(entries, projections, strict=True)), last < self.cursor)

    def log(self, before: int | None, limit: int, mentions: str) -> list[Entry]:
        newest = self.cursor if before is None else min(self.cursor, before - 1)
        found = (c for c in range(newest, 0, -1) if self.chain.mentions(c, mentions))
        return [self.entry(cursor) for cursor in islice(found, max(0, min(limit, newest)))]

    def grown_to(self, text: bytes) -> Self | None:
        """The journal of `text`, if that is this document with only sound commits added.

        Just those are proved. None means that `text` needs the whole proof.
        """
        if self.cursor and text == self.text:
            return self
        size = len(self._commits)
        if not (self.cursor and text.startswith(b",{", size) and text.startswith(self._commits)):
            return None
        try:
            return self._followed_by(self._parse(_OPENING + text[size + 1 :]), text)
        except StoreDamaged:
            return None  # The whole proof says where.

    def appended(self, requests: Iterable[Commit]) -> Self:
        """The document with these commits added, proved as a reader will prove them."""
        cursor, revision, records = self.cursor, self.head_revision, []
        projection = self.chain.newest if cursor else EMPTY
        added: set[str] = set()
        for request in requests:
            if request.operation_id in added:
                raise invalid_commit(f"the operation {request.operation_id} appears twice")
            added.add(request.operation_id)
            cursor += 1
            seal = self.chain.seal(cursor, revision, request)[:_SEAL_DIGITS]
            revision = f"{self.provider}:{cursor}:{seal}"
            records.append(self._record(cursor, revision, request, projection))
            projection = request.projection
        if not records:
            return self
        journal = self._extended([canonical.decode(record) for record in records], projection)
        closing = journal._closing()
        comma = b"," if self.cursor else b""
        journal.text = b"".join([self._commits, comma, b",".join(records), closing])
        journal._commits = memoryview(journal.text)[: -len(closing)]
        return journal

    def _followed_by(self, document: JsonObject, text: bytes) -> Self:
        """The journal of `text`, which holds our commits and then those of `document`."""
        journal = self._extended(document["committed"])
        journal.text = text
        closing = journal._closing()
        if text.startswith(_OPENING) and text.endswith(closing):
            journal._commits = memoryview(text)[: -len(closing)]
            return journal
        # Damaged after its last commit, or only saved with other spacing.
        for field, expected in canonical.decode(_OPENING + closing).items():
            if field != "committed" and not _equal(document[field], expected):
                fault = Fault(journal.cursor, "head_mismatch", field)
                raise StoreDamaged(self.chain.store, [fault])
        records = canonical.encode(document["committed"], -8)[1:-1]
        comma = b"," if self.cursor else b""
        journal._commits = memoryview(b"".join([self._commits, comma, records]))
        return journal

    def _extended(self, records: list[Any], newest: Projection | None = None) -> Self:
        cursors, links = self.cursors.copy(), []
        previous = self.head_revision
        for cursor, record in enumerate(records, self.cursor + 1):
            link = self._link(cursor, previous, record)
            if isinstance(link, Link) and cursors.setdefault(link.operation_id, cursor) != cursor:
                link = Fault(cursor, "operation_id_repeated", "committed.operation_id")
            if isinstance(link, Fault):
                raise StoreDamaged(self.chain.store, [link])
            links.append(link)
            previous = record["provider_revision"]
        journal = self._successor(self.chain.extended(links, newest))
        journal.cursors = cursors
        return journal

    def _link(self, cursor: int, previous: str | None, record: Any) -> Link | Fault:
        if not (
            isinstance(record, dict)
            and record.keys() == {*_RECORD, self.state_field}
            and isinstance(record["operation_id"], str)
            and is_records(record["events"])
            and is_records(record["receipts"])
        ):
            return Fault(cursor, "fields_malformed", "committed")
        if record["cursor"] != str(cursor):
            return Fault(cursor, "commit_missing", "committed.cursor")
        start, _, seal = str(record["provider_revision"]).rpartition(":")
        if start != f"{self.provider}:{cursor}" or len(seal) != _SEAL_DIGITS:
            return Fault(cursor, "digest_mismatch", "committed.provider_revision")
        change = self._read_state(cursor, record[self.state_field])
        if isinstance(change, Fault):
            return change
        events, receipts = record["events"], record["receipts"]
        return Link(cursor, record["operation_id"], events, receipts, change, previous, seal)

    def _record(self, cursor: int, revision: str, request: Commit, before: Projection) -> bytes:
        return canonical.encode(
            {
                "cursor": str(cursor),
                "events": canonical.embed(request.events),
                "operation_id": request.operation_id,
                "provider_revision": revision,
                "receipts": canonical.embed(request.receipts),
                self.state_field: self._stored_state(cursor, before, request.projection),
            }
        )

    def _closing(self) -> bytes:
        members = {
            "cursor": str(self.cursor),
            "goal_id": self.chain.goal_id,
            "head": canonical.embed(self.chain.newest.text),
            "provider_revision": self.head_revision,
            "store_identity": self.chain.identity,
        }
        return b"]," + canonical.encode(members | self._own_members())[1:]


def decode_document(store: str, text: bytes) -> Any:
    try:
        return canonical.decode(text)
    except ValueError as error:
        # The commit in which parsing stopped. Byte and character offsets differ only a little.
        stop = getattr(error, "pos", None) or getattr(error, "start", 0)
        begun = re.findall(rb'\{"cursor":"([0-9]{1,18})","events":', text[:stop])
        fault = Fault(int(begun[-1]) if begun else None, "json_malformed", "document")
        raise StoreDamaged(store, [fault]) from None


def _equal(stored: Any, expected: Any) -> bool:
    try:
        return canonical.encode(stored) == canonical.encode(expected)
    except InvalidJson:
        return False
