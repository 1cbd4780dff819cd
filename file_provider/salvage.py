"""The newest state that can still be proved in a damaged document."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from loopx_sqlite.contract import deltas, files
from loopx_sqlite.contract.chain import Chain, Link
from loopx_sqlite.contract.maintenance import UNREADABLE, StateAt
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Entry, identity_pattern


def newest_state(path: str, goal_id: str) -> StateAt | None:
    text = (files.read(path) or b"").decode(errors="replace")
    records, heads = _pieces(text)
    shared = files.read(f"{path.rpartition('/')[0]}/store-identity") or b""
    identities = set(re.findall(identity_pattern("file"), text + shared.decode(errors="replace")))
    chains = [Chain(path, "committed", goal_id, identity) for identity in identities]
    for position, cursor in enumerate(sorted(records, reverse=True)):
        for chain in chains:
            for head in () if position else heads:
                with suppress(*UNREADABLE):
                    if _seals(chain, records, cursor, state := Projection.of(head)):
                        return cursor, state
            with suppress(deltas.BadDelta, *UNREADABLE):
                window = range(deltas.checkpoint_of(cursor), cursor + 1)
                return cursor, chain.extended([_link(records, at) for at in window]).newest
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


def _seals(chain: Chain, records: dict[int, Any], cursor: int, state: Projection) -> bool:
    record = records[cursor]
    entry = Entry(cursor, "", record["operation_id"], record["events"], record["receipts"])
    seal = chain.seal(cursor, _previous(records, cursor), entry.as_commit(state))
    return bool(record["provider_revision"] == f"file:{cursor}:{seal[:24]}")


def _link(records: dict[int, Any], cursor: int) -> Link:
    record = records[cursor]
    state, seal = record["state"], record["provider_revision"].rpartition(":")[2]
    change = state["projection"] if "projection" in state else deltas.unwrap(state["delta"])
    body = record["operation_id"], record["events"], record["receipts"]
    return Link(cursor, *body, change, _previous(records, cursor), seal.ljust(24, "?"))


def _previous(records: dict[int, Any], cursor: int) -> Any:
    return records[cursor - 1]["provider_revision"] if cursor > 1 else None
