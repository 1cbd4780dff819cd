"""The File document: a journal with a checkpoint or a delta in each record."""

from typing import Any

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.chain import Chain, change_text
from loopx_sqlite.contract.errors import Fault, StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.journal import BaseJournal, decode_document
from loopx_sqlite.contract.projection import Projection

SCHEMA_VERSION = "loopx_file_authority_store_v1"

_HEADER = {"schema_version", "goal_id", "store_identity", "provider_revision", "cursor"}


class Journal(BaseJournal):
    provider = "file"
    state_field = "state"

    @classmethod
    def empty(cls, path: str, goal_id: str, identity: str) -> "Journal":
        return cls(Chain(path, "committed", goal_id, identity))

    @classmethod
    def read(cls, path: str, text: bytes, goal_id: str | None) -> "Journal":
        """Prove a whole document. With no `goal_id`, it may be any Goal's."""
        document = _parse_document(path, text)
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

    def _parse(self, text: bytes) -> JsonObject:
        return _parse_document(self.chain.store, text)

    def _own_members(self) -> JsonObject:
        return {"schema_version": SCHEMA_VERSION}

    def _read_state(self, cursor: int, state: Any) -> JsonObject | list[JsonObject] | Fault:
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
            return state[field] if at_checkpoint else deltas.unwrap(state[field])
        except deltas.BadDelta as error:
            return Fault(cursor, error.fault, "committed.state")

    def _stored_state(self, cursor: int, before: Projection, after: Projection) -> Any:
        change = canonical.embed(change_text(cursor, before, after))
        if cursor == deltas.checkpoint_of(cursor):
            return {"kind": "checkpoint", "projection": change}
        return {"kind": "delta", "delta": change}


def _parse_document(path: str, text: bytes) -> JsonObject:
    document = decode_document(path, text)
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
