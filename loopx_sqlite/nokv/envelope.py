"""The envelope: the one NoKV value that holds a Goal's history, with every projection whole."""

from typing import Any

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.chain import Chain
from loopx_sqlite.contract.errors import Fault, StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.journal import BaseJournal, decode_document
from loopx_sqlite.contract.projection import Projection

SCHEMA_VERSION = "loopx_nokv_authority_store_v0"
MAX_ENVELOPE_BYTES = 16 * 1024 * 1024

_OWNER = ("tenant_id", "goal_id", "store_identity")
_MEMBERS = {
    *_OWNER,
    "schema_version",
    "storage_generation",
    "cursor",
    "provider_revision",
    "head",
    "committed",
}


def envelope_path(goal_id: str, tenant_id: str) -> str:
    name = canonical.digest({"goal_id": goal_id, "tenant_id": tenant_id})[:32]
    return f"metadata/loopx-authority/{name}.json"


class Envelope(BaseJournal):
    """Its cursor is also NoKV's generation of the path, so each commit is one publish."""

    provider = "nokv"
    state_field = "projection"

    def __init__(self, chain: Chain, tenant_id: str) -> None:
        super().__init__(chain)
        self._tenant_id = tenant_id

    @classmethod
    def empty(cls, store: str, goal_id: str, tenant_id: str, identity: str) -> "Envelope":
        """What stands for a path that has no value yet. `store` names it in messages."""
        names = canonical.encode({"store_identity": identity, "tenant_id": tenant_id})[1:-1]

        def store_members(cursor: int) -> bytes:
            return b'"provider":"nokv","storage_generation":%d,%b' % (cursor, names)

        return cls(Chain(store, "committed", goal_id, identity, store_members), tenant_id)

    def filled_from(self, text: bytes) -> "Envelope":
        """Prove the whole of `text` as a later state of this empty envelope."""
        return self._followed_by(self._parse(text), text)

    def _parse(self, text: bytes) -> JsonObject:
        store = self.chain.store
        document = decode_document(store, text)
        if not isinstance(document, dict) or document.get("schema_version") != SCHEMA_VERSION:
            raise StoreUnsupported(
                f"{store} is not a {SCHEMA_VERSION} envelope. Nothing was written. "
                "Check the workbench, or use a newer release."
            )
        if document.keys() != _MEMBERS or not isinstance(document["committed"], list):
            raise StoreDamaged(store, [Fault(None, "fields_malformed", "document")])
        ours = self._tenant_id, self.chain.goal_id, self.chain.identity
        for member, expected in zip(_OWNER, ours, strict=True):
            if document[member] != expected:
                raise StoreUnsupported(
                    f"{store} has the {member} {str(document[member])[:200]!a}, not {expected!a}. "
                    "Nothing was written. An envelope is valid only where it was committed, so "
                    "use the workbench that it was copied or restored from."
                )
        if not document["committed"]:
            raise StoreDamaged(store, [Fault(1, "commit_missing", "committed")])
        return document

    def _own_members(self) -> JsonObject:
        return {
            "schema_version": SCHEMA_VERSION,
            "storage_generation": self.cursor,
            "tenant_id": self._tenant_id,
        }

    def _read_state(self, cursor: int, stored: Any) -> JsonObject | Fault:
        if isinstance(stored, dict):
            return stored
        return Fault(cursor, "fields_malformed", "committed.projection")

    def _stored_state(self, cursor: int, before: Projection, after: Projection) -> Any:
        return canonical.embed(after.text)

    def _successor(self, chain: Chain) -> "Envelope":
        return Envelope(chain, self._tenant_id)
