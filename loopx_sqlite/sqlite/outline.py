"""What an audit settles first, in one snapshot: whose store this is, and where its history ends."""

import re
from contextlib import suppress
from typing import NamedTuple

from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.connection import Transaction, require_format
from loopx_sqlite.sqlite.evidence import READ_ERRORS, CommitRow, Evidence, StateRow, Unreadable
from loopx_sqlite.sqlite.findings import REBUILD_FILE, Finding, Mend
from loopx_sqlite.sqlite.scratch import Scratch, digest_of

_FORMAT = b"loopx_sqlite_authority_store_v2"
_ANY_FORMAT = rb"loopx_sqlite_authority_store_v\d+"
_IDENTITY = r"sqlite:[0-9a-f]{32}"
_PROBED_COMMITS = 5
_LAST_CURSOR = 2**63 - 2 * WINDOW  # So that a window past it is still an integer to SQLite.


class Outline(NamedTuple):
    goal_id: str | None
    identity: str | None
    """None if it is lost, and with it the means to check commit digests."""
    newest: int
    heads: list[StateRow] | Unreadable
    head_faults: list[Fault]
    """What the head's own proofs said. The walk then tells which side is damaged."""
    stray_commits: dict[int, bool]
    """Each row outside the history, and whether it merely copies one inside."""
    findings: list[Finding]

    @property
    def head(self) -> StateRow | None:
        return None if isinstance(self.heads, Unreadable) or not self.heads else self.heads[0]


def outline(
    store: Evidence, goal_id: str | None, identity: str | None, backup: Evidence | None
) -> Outline:
    """Raises `StoreUnsupported` for a store that is somebody else's, rather than damaged."""
    with store.transaction() as tx:
        require_format(tx)
        for (table,) in store.readable("audit/find_unkeyed"):
            fault = Fault(None, "schema_mismatch", f"database: {table}.cursor is not the key")
            raise StoreDamaged(store.path, [fault])
        stored = store.rows("audit/read_heads")
        heads = stored if isinstance(stored, Unreadable) else [StateRow(*row) for row in stored]
        head = None if isinstance(heads, Unreadable) or not heads else heads[0]
        newest = min(_newest(store, head), _LAST_CURSOR)
        head_faults = [
            Fault(*row)
            for name in ("check_head", "verify_head")
            for row in _verdict(store, name, "head")
        ]
        if head_faults or backup or not _is_plainly_ours(store, goal_id, identity):
            goal_id, identity, findings = _owner(tx, store, head, goal_id, identity, backup)
        else:
            (identity, goal_id), findings = tx.first("read_identity"), []
        if not store.opens_normally:
            findings.append(Finding(Fault(None, "file_corrupt", "database"), REBUILD_FILE))
        findings += _stray_checkpoints(store, newest)
        found = store.readable("audit/find_stray_commits", newest=newest)
    # A b-tree that is out of order answers with rows that were not asked for.
    strays = {cursor: is_copy for cursor, is_copy in found if not 1 <= cursor <= newest}
    return Outline(goal_id, identity, newest, heads, head_faults, strays, findings)


def _verdict(store: Evidence, name: str, place: str) -> list[tuple[int | None, str, str]]:
    rows = store.rows(name)
    return [(None, rows.fault, place)] if isinstance(rows, Unreadable) else rows


def _newest(store: Evidence, head: StateRow | None) -> int:
    named = head.cursor if head else None
    found = store.readable("audit/find_newest", head=named)
    stored: int = found[0][0] if found else 0
    if head is None or named is None or named <= stored:
        return max(stored, 1 if head else 0)
    # A head past the commits normally outlived them. But if it has the newest commit's own state
    # and is more than a window ahead, it is the cursor that is wrong.
    last = store.commit(stored)
    is_wild = named > stored + WINDOW and isinstance(last, CommitRow)
    return stored if is_wild and head.digest == getattr(last, "state_digest", None) else named


def _stray_checkpoints(store: Evidence, newest: int) -> list[Finding]:
    strays = store.readable("audit/find_stray_checkpoints", newest=newest)
    if not newest:
        if isinstance(first := store.commit(1), Unreadable):
            return [Finding(Fault(1, first.fault, "commits"))]
        if first:  # The history begins, but its end cannot be read and no head names it.
            return [Finding(Fault(None, "file_corrupt", "database"))]
        # A new store has no free pages. Only deleting rows makes them.
        if strays or store.pragma("freelist_count"):
            return [Finding(Fault(1, "history_deleted", "commits"))]
    return [
        Finding(
            Fault(cursor, "stray_row", "checkpoints"),
            None if is_evidence else Mend("drop_checkpoint", {"cursor": cursor}),
        )
        for cursor, is_evidence in strays
    ]


def _is_plainly_ours(store: Evidence, goal_id: str | None, identity: str | None) -> bool:
    faults = store.rows("check_identity", goal_id=goal_id, identity=identity)
    return faults == [] and bool(store.readable("read_identity"))


def _owner(
    tx: Transaction,
    store: Evidence,
    head: StateRow | None,
    goal_id: str | None,
    expected: str | None,
    backup: Evidence | None,
) -> tuple[str | None, str | None, list[Finding]]:
    """The true Goal and identity, and the faults of `metadata`."""
    rows = store.rows("audit/read_metadata")
    row = None if isinstance(rows, Unreadable) or not rows else rows[0]
    version, goal_cell, identity_cell, mistyped = row or (None, None, None, "")
    stored_goal, stored = _text(goal_cell), _identity(identity_cell)
    spare = backup.readable("audit/read_metadata") if backup else []
    spare_goal, spare_identity = (_text(spare[0][1]), _identity(spare[0][2])) if spare else ("", "")

    identity = _proved_identity(store, head, stored, expected, spare_identity)
    is_foreign = (
        (version != _FORMAT and re.fullmatch(_ANY_FORMAT, version or b""))
        or (expected and identity and identity != expected)
        or (not expected and goal_id and stored_goal and stored_goal != goal_id)
    )
    if is_foreign:
        with suppress(StoreDamaged, *READ_ERRORS):
            proofs.prove_identity(tx, goal_id, expected)
        identity = None if expected and identity != expected else identity
    if backup and identity and spare_identity != identity:
        raise InvalidInput(
            "backup_of_another_store",
            f"{backup.path} is not a copy of the store {identity}: its identity is "
            f"{spare_identity or 'unreadable'}. Nothing was written. Choose another backup.",
        )
    goal = goal_id or spare_goal or stored_goal

    names: dict[str, str] = {}
    if row is None:
        names[""] = rows.fault if isinstance(rows, Unreadable) else "metadata_missing"
    else:
        if len(rows) > 1:
            names[""] = "stray_row"
        if version != _FORMAT:
            names[".schema_version"] = "other_format"
        if not stored_goal or stored_goal != goal:
            names[".goal_id"] = "other_goal"
        if not stored or stored != identity:
            names[".store_identity"] = "identity_mismatch" if stored else "identity_malformed"
        for column in mistyped.split():
            names[f".{column}"] = "stray_row" if column == "singleton" else "wrong_type"
    mend = None
    if goal and identity:
        from_backup = identity not in (stored, expected) or goal not in (stored_goal, goal_id)
        mend = Mend("put_metadata", {"goal_id": goal, "identity": identity}, from_backup)
    faults = [Fault(None, name, f"metadata{column}") for column, name in names.items()]
    return goal, identity, [Finding(fault, mend) for fault in faults]


def _proved_identity(
    store: Evidence, head: StateRow | None, stored: str, expected: str | None, spare: str
) -> str | None:
    """Every commit digest but the first covers the identity, so a few of them tell which it is."""
    scratch = Scratch()
    probes: dict[int, tuple[CommitRow, bytes]] = {}
    state = b"{}"
    for cursor in range(1, _PROBED_COMMITS + 1):
        row = store.commit(cursor)
        if not isinstance(row, CommitRow):
            break
        after = scratch.step(state, row.delta)
        if isinstance(after, str) or digest_of(after) != row.state_digest:
            break
        probes[cursor] = row, (state := after)
    if head and head.cursor and head.projection:
        row = store.commit(head.cursor)
        if isinstance(row, CommitRow) and digest_of(head.projection) == row.state_digest:
            probes[head.cursor] = row, head.projection
    first = probes.pop(1, None)
    for identity in filter(None, (stored, expected, spare)):
        if any(scratch.seals(identity, cursor, *probe) for cursor, probe in probes.items()):
            return identity
    only_the_first_holds = len(probes) > 1 and first and scratch.seals("", 1, *first)
    if only_the_first_holds and stored != expected:
        return None
    return stored or expected or spare or None


def _text(cell: bytes | None) -> str:
    try:
        return (cell or b"").decode()
    except UnicodeDecodeError:
        return ""


def _identity(cell: bytes | None) -> str:
    return text if re.fullmatch(_IDENTITY, text := _text(cell)) else ""
