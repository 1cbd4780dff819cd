"""What an audit settles first, in one snapshot: whose store this is, and where its history ends."""

from typing import Any, NamedTuple

from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.sqlite.audit.findings import REBUILD_FILE, Finding, Mend
from loopx_sqlite.sqlite.audit.metadata import true_metadata, version_findings
from loopx_sqlite.sqlite.audit.raw_store import RawStore, StateRow, Unreadable

_LAST_CURSOR = 2**63 - 2 * WINDOW  # So that a window past it is still an integer to SQLite.


class Survey(NamedTuple):
    goal_id: str | None
    identity: str | None
    """None if it is lost, and with it the means to check commit digests."""
    newest: int
    head: StateRow | None
    heads: list[Any] | Unreadable
    """What reading the head gave. It may have strays after it."""
    head_faults: list[Fault]
    """What the head's own proofs said. The walk then tells which side is damaged."""
    stray_commits: dict[int, bool]
    """Each row outside the history, and whether it merely copies one inside."""
    findings: list[Finding]


def survey(
    store: RawStore,
    goal_id: str | None = None,
    identity: str | None = None,
    backup: RawStore | None = None,
) -> Survey:
    """Raises `StoreUnsupported` for a store that is somebody else's, rather than damaged."""
    with store.snapshot():
        of_version = version_findings(store)
        for (table,) in store.readable("audit/find_unkeyed"):
            fault = Fault(None, "schema_mismatch", f"database: {table}.cursor is not the key")
            raise StoreDamaged(store.path, [fault])
        heads = store.rows("audit/read_heads")
        head = None if isinstance(heads, Unreadable) or not heads else StateRow(*heads[0])
        head_faults = [*_head_faults(store, "check_head"), *_head_faults(store, "verify_head")]
        newest = max(_newest(store, head), _newest_unreachable(store) if head_faults else 0)
        newest = min(newest, _LAST_CURSOR)
        doubts = head_faults or store.rows("check_identity", goal_id=goal_id, identity=identity)
        owner = store.readable("read_identity")
        if doubts or backup or not owner:
            goal_id, identity, findings = true_metadata(store, head, goal_id, identity, backup)
        else:
            (identity, goal_id), findings = owner[0], []
        if not store.opens_normally:
            findings.append(Finding(Fault(None, "file_corrupt", "database"), REBUILD_FILE))
        findings += of_version + _stray_checkpoints(store, newest)
        # Of two findings of one fault, the later knows more.
        findings = list({finding.fault: finding for finding in findings}.values())
        found = store.readable("audit/find_stray_commits", newest=newest)
    # A b-tree that is out of order answers with rows that were not asked for.
    strays = {cursor: is_copy for cursor, is_copy in found if not 1 <= cursor <= newest}
    return Survey(goal_id, identity, newest, head, heads, head_faults, strays, findings)


def _head_faults(store: RawStore, proof: str) -> list[Fault]:
    if isinstance(rows := store.rows(proof), Unreadable):
        return [Fault(None, rows.fault, "head")]
    return [Fault(*row) for row in rows]


def _newest(store: RawStore, head: StateRow | None) -> int:
    named = head.cursor if head else None
    found = store.readable("audit/find_newest", head=named)
    stored: int = found[0][0] if found else 0
    if head is None or named is None or named <= stored:
        return max(stored, 1 if head else 0)
    # A head past the commits normally outlived them. But if it has the newest commit's own state
    # and is more than a window ahead, it is the cursor that is wrong.
    last = store.commit(stored)
    is_far_ahead = named > stored + WINDOW
    return stored if is_far_ahead and last and head.digest == last.state_digest else named


def _newest_unreachable(store: RawStore) -> int:
    """Where the history ends if no search gets there. Only the index shows that no leaf is lost."""
    last = store.last_indexed()
    return last if store.commit(last) and last in store.unreachable else 0


def _stray_checkpoints(store: RawStore, newest: int) -> list[Finding]:
    strays = [row[0] for row in store.readable("check_checkpoints", newest=newest)]
    if not newest:
        if isinstance(first := store.read_commit(1), Unreadable):
            return [Finding(Fault(1, first.fault, "commits"))]
        if first:  # The history begins, but its end cannot be read and no head names it.
            return [Finding(Fault(None, "file_corrupt", "database"))]
        # A new store has no free pages. Only deleting rows makes them.
        if strays or store.pragma("freelist_count"):
            return [Finding(Fault(1, "history_deleted", "commits"))]
    return [_stray_checkpoint(store, cursor) for cursor in strays]


def _stray_checkpoint(store: RawStore, cursor: int) -> Finding:
    """A later checkpoint with a state of its own may be all that is left of lost commits."""
    is_in_step = cursor > 0 and cursor % WINDOW == 1
    may_go = not is_in_step or store.readable("audit/find_same_state", cursor=cursor)
    mend = Mend("drop_checkpoint", {"cursor": cursor}) if may_go else None
    return Finding(Fault(cursor, "stray_row", "checkpoints"), mend)
