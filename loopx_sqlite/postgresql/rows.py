"""Rows of `loopx_sqlite.commits`, to and from the links of a proved chain."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.chain import Chain, Link, change_text, is_records
from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.store import Commit


class CommitRow(NamedTuple):
    cursor: int
    operation_id: str
    previous_digest: str | None
    commit_digest: str
    state: str
    events: str
    receipts: str


def next_row(chain: Chain, request: Commit) -> CommitRow:
    """The row that puts `request` after the end of `chain`."""
    last = chain.links[-1] if chain.links else None
    cursor, previous = (last.cursor + 1, last.seal) if last else (1, None)
    return CommitRow(
        cursor,
        request.operation_id,
        previous,
        chain.seal(cursor, previous, request),
        change_text(cursor, chain.newest if last else EMPTY, request.projection).decode(),
        request.events.decode(),
        request.receipts.decode(),
    )


def prove(
    chain: Chain,
    rows: Sequence[Sequence[Any]],
    first: int,
    last: int,
    newest: Projection | None = None,
) -> Chain:
    """`chain` and then `rows`, which must be exactly the commits from `first` to `last`."""
    links = chain.links[-1:]
    for cursor, row in enumerate(map(CommitRow._make, rows), first):
        link = _link(cursor, row) if cursor <= last else Fault(row.cursor, "past_head", "commits")
        if isinstance(link, Link) and links and link.previous != links[-1].seal:
            link = Fault(cursor, "parent_mismatch", "commits.previous_digest")
        if isinstance(link, Fault):
            raise StoreDamaged(chain.store, [link])
        links.append(link)
    if first + len(rows) <= last:
        raise StoreDamaged(chain.store, [Fault(first + len(rows), "commit_missing", "commits")])
    return chain.extended(links[-len(rows) :], newest) if rows else chain


def _link(cursor: int, row: CommitRow) -> Link | Fault:
    if row.cursor != cursor:
        return Fault(cursor, "commit_missing", "commits")
    if len(row.commit_digest or "") != 64:
        return Fault(cursor, "digest_mismatch", "commits.commit_digest")
    state, events, receipts = map(_parsed, (row.state, row.events, row.receipts))
    for column, records in ("events", events), ("receipts", receipts):
        if not is_records(records):
            return Fault(cursor, "json_malformed", f"commits.{column}")
    if not isinstance(state, dict):
        return Fault(cursor, "json_malformed", "commits.state")
    try:
        change = state if cursor == deltas.checkpoint_of(cursor) else deltas.unwrap(state)
    except deltas.BadDelta as error:
        return Fault(cursor, error.fault, "commits.state")
    return Link(
        cursor, row.operation_id, events, receipts, change, row.previous_digest, row.commit_digest
    )


def _parsed(text: str | None) -> Any:
    try:
        return canonical.decode(text or "")
    except ValueError:
        return None
