"""The newest state that can still be proved in a store whose history cannot."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import sha256
from typing import TYPE_CHECKING, Any, cast

import apsw

from file_provider.store import FileStore
from loopx_sqlite.contract import canonical, deltas, files
from loopx_sqlite.contract.chain import Chain, Link
from loopx_sqlite.contract.errors import Error, StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Commit, Store
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.backup import open_damaged
from loopx_sqlite.sqlite.connection import Transaction, configure
from loopx_sqlite.sqlite.store import SqliteStore

if TYPE_CHECKING:
    from loopx_sqlite.postgresql.store import PostgresStore

Salvaged = tuple[int, Projection]

_UNREADABLE = (Error, apsw.Error, ValueError, LookupError, TypeError, AttributeError)


def from_store(store: Store, goal_id: str) -> Salvaged | None:
    with suppress(StoreDamaged, StoreUnsupported):
        if head := store.head():
            return head.cursor, head.projection
    store.close()
    if isinstance(store, SqliteStore):
        return from_database(store.path)
    if isinstance(store, FileStore):
        return from_document(store.path, goal_id)
    return cast("PostgresStore", store).newest_provable()


def from_database(path: str) -> Salvaged | None:
    with suppress(*_UNREADABLE), closing(open_damaged(path)) as connection:
        # Whatever its WAL holds stays there, and the file is kept as it was found.
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        configure(connection)
        tx = Transaction(connection, path)
        tx.rows("transaction/begin_read")
        best, newest = None, 0
        with suppress(*_UNREADABLE):
            cursor, text, digest = tx.first("salvage/read_head")
            if sha256(text).hexdigest().encode() == digest:
                best = cursor, Projection.of(canonical.decode(text))
        with suppress(*_UNREADABLE):
            newest = tx.first("salvage/find_newest")[0]
        # The head may be unreadable, or behind the commits.
        while newest > (best[0] if best else 0):
            with suppress(*_UNREADABLE):
                return newest, Projection(proofs.prove_states(tx, newest, newest)[0])
            newest -= 1
        return best
    return None


def from_document(path: str, goal_id: str) -> Salvaged | None:
    text = (files.read(path) or b"").decode(errors="replace")
    records, heads = _pieces(text)
    shared = files.read(f"{path.rpartition('/')[0]}/store-identity") or b""
    identities = set(re.findall("file:[0-9a-f]{32}", text + shared.decode(errors="replace")))
    chains = [Chain(path, "committed", goal_id, identity) for identity in identities]
    for position, cursor in enumerate(sorted(records, reverse=True)):
        for chain in chains:
            for head in () if position else heads:
                with suppress(*_UNREADABLE):
                    if _seals(chain, records, cursor, state := Projection.of(head)):
                        return cursor, state
            with suppress(deltas.BadDelta, *_UNREADABLE):
                window = range(deltas.checkpoint_of(cursor), cursor + 1)
                return cursor, chain.extended([_link(records, at) for at in window]).newest
    return None


def _pieces(text: str) -> tuple[dict[int, Any], list[Any]]:
    """The commits by cursor, and what may be the head, even of a document that is cut short."""
    try:
        document = json.loads(text.removeprefix("\ufeff"))
        found, heads = list(document["committed"]), [document.get("head")]
    except _UNREADABLE:
        found = list(_values_at(text, r'(?=\{"cursor":"[0-9]+","events":)'))
        heads = list(_values_at(text, ',"head":'))[-1:]
    records = {}
    for record in found:
        with suppress(*_UNREADABLE):
            records[int(record["cursor"])] = record
    return records, heads


def _values_at(text: str, pattern: str) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    for match in re.finditer(pattern, text):
        with suppress(ValueError, RecursionError):
            yield decoder.raw_decode(text, match.end())[0]


def _seals(chain: Chain, records: dict[int, Any], cursor: int, state: Projection) -> bool:
    record = records[cursor]
    commit = Commit(
        expected_revision=None,
        operation_id=record["operation_id"],
        projection=state,
        events=record["events"],
        receipts=record["receipts"],
    )
    seal = chain.seal(cursor, _previous(records, cursor), commit)
    return bool(record["provider_revision"] == f"file:{cursor}:{seal[:24]}")


def _link(records: dict[int, Any], cursor: int) -> Link:
    record = records[cursor]
    state, seal = record["state"], record["provider_revision"].rpartition(":")[2]
    change = state["projection"] if "projection" in state else deltas.unwrap(state["delta"])
    body = record["operation_id"], record["events"], record["receipts"]
    return Link(cursor, *body, change, _previous(records, cursor), seal.ljust(24, "?"))


def _previous(records: dict[int, Any], cursor: int) -> Any:
    return records[cursor - 1]["provider_revision"] if cursor > 1 else None
