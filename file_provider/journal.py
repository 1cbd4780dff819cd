"""The File document: proving its bytes, and spelling the bytes of the next one."""

import re
from collections.abc import Iterable
from typing import Any

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.chain import Chain, Link, change_text, is_records
from loopx_sqlite.contract.errors import Fault, InvalidJson, StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Commit, Entry, invalid_commit

SCHEMA_VERSION = "loopx_file_authority_store_v1"

_SEAL_DIGITS = 24
_OPENING = b'{"committed":['
_HEADER = {"schema_version", "goal_id", "store_identity", "provider_revision", "cursor"}
_RECORD = {"cursor", "provider_revision", "operation_id", "events", "receipts", "state"}


class Journal:
    """A proved document. It never changes, so threads may share it."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.cursor = len(chain.links)
        self.cursors: dict[str, int] = {}
        self.text = b""
        # The document up to the end of its last commit, which the next document starts with.
        self._commits = memoryview(_OPENING)

    @classmethod
    def empty(cls, path: str, goal_id: str, identity: str) -> "Journal":
        return cls(Chain(path, "committed", goal_id, identity))

    @classmethod
    def read(cls, path: str, text: bytes, goal_id: str | None) -> "Journal":
        """Prove a whole document. With no `goal_id`, it may be any Goal's."""
        document = _parse(path, text)
        owner = document["goal_id"] if goal_id is None else goal_id
        try:
            return cls.empty(path, owner, document["store_identity"])._followed_by(document, text)
        except StoreDamaged as damage:
            if owner == document["goal_id"] or damage.faults[0].place == "goal_id":
                raise
        raise StoreUnsupported(
            f"{path} is the store of the Goal {document['goal_id']!r}, not of {goal_id!r}. "
            "Nothing was written. Put this Goal's own document back."
        )

    def reread(self, text: bytes, goal_id: str | None) -> "Journal":
        """Prove the document as it is now: only what is new, if it has just grown."""
        if text == self.text:
            return self
        size = len(self._commits)
        if text.startswith(b",{", size) and text.startswith(self._commits):
            try:
                rest = _parse(self.chain.store, _OPENING + text[size + 1 :])
                return self._followed_by(rest, text)
            except StoreDamaged:
                pass  # The whole proof says where.
        return self.read(self.chain.store, text, goal_id)

    def appended(self, requests: Iterable[Commit]) -> "Journal":
        """The document with these commits added, proved as a reader will prove them."""
        cursor, records = self.cursor, []
        revision = self.revision(cursor) if cursor else None
        projection = self.chain.newest if cursor else EMPTY
        added: set[str] = set()
        for request in requests:
            if request.operation_id in added:
                raise invalid_commit(f"the operation {request.operation_id} appears twice")
            added.add(request.operation_id)
            cursor += 1
            revision = f"file:{cursor}:{self.chain.seal(cursor, revision, request)[:_SEAL_DIGITS]}"
            records.append(_record(cursor, revision, request, projection))
            projection = request.projection
        if not records:
            return self
        journal = self._extended([canonical.decode(record) for record in records], projection)
        closing = journal._closing()
        comma = b"," if self.cursor else b""
        journal.text = b"".join([self._commits, comma, b",".join(records), closing])
        journal._commits = memoryview(journal.text)[: -len(closing)]
        return journal

    def revision(self, cursor: int) -> str:
        return f"file:{cursor}:{self.chain.link(cursor).seal}"

    def entry(self, cursor: int) -> Entry:
        return self.chain.entry(cursor, self.revision(cursor))

    def _followed_by(self, document: dict[str, Any], text: bytes) -> "Journal":
        """The journal of `text`, which holds our commits and then those of `document`."""
        journal = self._extended(document["committed"])
        journal.text = text
        closing = journal._closing()
        if text.startswith(_OPENING) and text.endswith(closing):
            journal._commits = memoryview(text)[: -len(closing)]
            return journal
        # Damaged after its last commit, or only saved with other spacing.
        for field, expected in canonical.decode(b'{"committed":[' + closing).items():
            if field != "committed" and not _equal(document[field], expected):
                fault = Fault(journal.cursor, "head_mismatch", field)
                raise StoreDamaged(self.chain.store, [fault])
        records = canonical.encode(document["committed"], -8)[1:-1]
        comma = b"," if self.cursor else b""
        journal._commits = memoryview(b"".join([self._commits, comma, records]))
        return journal

    def _extended(self, records: list[Any], newest: Projection | None = None) -> "Journal":
        cursors, links = self.cursors.copy(), []
        previous = self.revision(self.cursor) if self.cursor else None
        for cursor, record in enumerate(records, self.cursor + 1):
            link = _link(cursor, previous, record)
            if isinstance(link, Link) and cursors.setdefault(link.operation_id, cursor) != cursor:
                link = Fault(cursor, "operation_id_repeated", "committed.operation_id")
            if isinstance(link, Fault):
                raise StoreDamaged(self.chain.store, [link])
            links.append(link)
            previous = record["provider_revision"]
        journal = Journal(self.chain.extended(links, newest))
        journal.cursors = cursors
        return journal

    def _closing(self) -> bytes:
        fields = {
            "cursor": str(self.cursor),
            "goal_id": self.chain.goal_id,
            "head": canonical.embed(self.chain.newest.text),
            "provider_revision": self.revision(self.cursor),
            "schema_version": SCHEMA_VERSION,
            "store_identity": self.chain.identity,
        }
        return b"]," + canonical.encode(fields)[1:]


def _parse(path: str, text: bytes) -> dict[str, Any]:
    try:
        document = canonical.decode(text)
    except ValueError as error:
        # The commit in which parsing stopped. Byte and character offsets differ only a little.
        stop = getattr(error, "pos", None) or getattr(error, "start", 0)
        begun = re.findall(rb'\{"cursor":"([0-9]{1,18})","events":', text[:stop])
        fault = Fault(int(begun[-1]) if begun else None, "json_malformed", "document")
        raise StoreDamaged(path, [fault]) from None
    version = document.get("schema_version") if isinstance(document, dict) else None
    if version == "loopx_file_authority_store_v0":
        raise StoreUnsupported(
            f"{path} is in LoopX's older File format. Nothing was written. "
            "`loopx authority-archive upgrade` converts it."
        )
    if version != SCHEMA_VERSION:
        raise StoreUnsupported(
            f"{path} is not a {SCHEMA_VERSION} document: its schema_version is "
            f"{str(version)[:80]!r}. Nothing was written. Check the path, or use a newer release."
        )
    if (
        document.keys() != _HEADER | {"head", "committed"}
        or not all(isinstance(document[field], str) for field in _HEADER)
        or not isinstance(document["committed"], list)
    ):
        raise StoreDamaged(path, [Fault(None, "fields_malformed", "document")])
    if not document["committed"]:
        raise StoreDamaged(path, [Fault(1, "commit_missing", "committed")])
    return dict(document)


def _link(cursor: int, previous: str | None, record: Any) -> Link | Fault:
    if not (
        isinstance(record, dict)
        and record.keys() == _RECORD
        and isinstance(record["operation_id"], str)
        and is_records(record["events"])
        and is_records(record["receipts"])
    ):
        return Fault(cursor, "fields_malformed", "committed")
    if record["cursor"] != str(cursor):
        return Fault(cursor, "commit_missing", "committed.cursor")
    start, _, seal = str(record["provider_revision"]).rpartition(":")
    if start != f"file:{cursor}" or len(seal) != _SEAL_DIGITS:
        return Fault(cursor, "digest_mismatch", "committed.provider_revision")
    state = record["state"]
    at_checkpoint = cursor == deltas.checkpoint_of(cursor)
    kind, field = ("checkpoint", "projection") if at_checkpoint else ("delta", "delta")
    if not (
        isinstance(state, dict)
        and state.keys() == {"kind", field}
        and state["kind"] == kind
        and isinstance(state[field], dict)
    ):
        return Fault(cursor, f"{kind}_malformed", "committed.state")
    try:
        change = state[field] if at_checkpoint else deltas.unwrap(state[field])
    except deltas.BadDelta as error:
        return Fault(cursor, error.fault, "committed.state")
    events, receipts = record["events"], record["receipts"]
    return Link(cursor, record["operation_id"], events, receipts, change, previous, seal)


def _record(cursor: int, revision: str, request: Commit, before: Projection) -> bytes:
    change = canonical.embed(change_text(cursor, before, request.projection))
    at_checkpoint = cursor == deltas.checkpoint_of(cursor)
    state = {"kind": "checkpoint", "projection": change}
    return canonical.encode(
        {
            "cursor": str(cursor),
            "events": canonical.embed(request.events),
            "operation_id": request.operation_id,
            "provider_revision": revision,
            "receipts": canonical.embed(request.receipts),
            "state": state if at_checkpoint else {"kind": "delta", "delta": change},
        }
    )


def _equal(stored: Any, expected: Any) -> bool:
    try:
        return canonical.encode(stored) == canonical.encode(expected)
    except InvalidJson:
        return False
