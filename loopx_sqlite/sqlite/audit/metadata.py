"""Telling a damaged `metadata` row from the sound one of somebody else's store."""

import re
from contextlib import suppress

from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged
from loopx_sqlite.contract.store import is_store_identity
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.audit.findings import Finding, Mend
from loopx_sqlite.sqlite.audit.raw_store import (
    READ_ERRORS,
    CommitRow,
    RawStore,
    StateRow,
    Unreadable,
)
from loopx_sqlite.sqlite.audit.recomputer import Recomputer, digest_of
from loopx_sqlite.sqlite.connection import require_format

FORMAT_NAME = b"loopx_sqlite_authority_store_v2"
_ANY_FORMAT = rb"loopx_sqlite_authority_store_v\d+"
_PROBED_COMMITS = 5


def version_findings(store: RawStore) -> list[Finding]:
    """Raises `StoreUnsupported` unless the file's header or, if that is blank, its row says v2."""
    with store.snapshot() as tx:
        if not store.pragma("user_version") and any(
            row[0] == FORMAT_NAME for row in store.readable("audit/read_metadata")
        ):
            return [
                Finding(Fault(None, "version_missing", "user_version"), Mend("put_version", {}))
            ]
        require_format(tx)
    return []


def true_metadata(
    store: RawStore,
    head: StateRow | None,
    goal_id: str | None,
    expected: str | None,
    backup: RawStore | None,
) -> tuple[str | None, str | None, list[Finding]]:
    """The true Goal and identity, and the faults of `metadata`."""
    rows = store.rows("audit/read_metadata")
    row = None if isinstance(rows, Unreadable) or not rows else rows[0]
    version, goal_cell, identity_cell, mistyped = row or (None, None, None, "")
    stored_goal, stored = _text(goal_cell), _identity(identity_cell)
    spare = backup.readable("audit/read_metadata") if backup else []
    spare_goal, spare_identity = (_text(spare[0][1]), _identity(spare[0][2])) if spare else ("", "")

    identity = _proved_identity(store, head, stored, expected, spare_identity)
    is_foreign = (version != FORMAT_NAME and re.fullmatch(_ANY_FORMAT, version or b"")) or (
        expected and identity and identity != expected
    )
    if is_foreign:
        with store.snapshot() as tx, suppress(StoreDamaged, *READ_ERRORS):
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
        if version != FORMAT_NAME:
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
    store: RawStore, head: StateRow | None, stored: str, expected: str | None, spare: str
) -> str | None:
    """Every commit digest but the first covers the identity, so a few of them tell which it is."""
    recomputer = Recomputer()
    probes: dict[int, tuple[CommitRow, bytes]] = {}
    state = b"{}"
    for cursor in range(1, _PROBED_COMMITS + 1):
        row = store.commit(cursor)
        if not isinstance(row, CommitRow):
            break
        after = recomputer.apply(state, row.delta)
        if isinstance(after, str) or digest_of(after) != row.state_digest:
            break
        probes[cursor] = row, (state := after)
    if head and head.cursor and head.projection:
        row = store.commit(head.cursor)
        if isinstance(row, CommitRow) and digest_of(head.projection) == row.state_digest:
            probes[head.cursor] = row, head.projection
    first = probes.pop(1, None)
    for identity in filter(None, (stored, expected, spare)):
        if any(recomputer.seals(identity, cursor, *probe) for cursor, probe in probes.items()):
            return identity
    only_the_first_holds = len(probes) > 1 and first and recomputer.seals("", 1, *first)
    if only_the_first_holds and stored != expected:
        return None
    return stored or expected or spare or None


def _text(cell: bytes | None) -> str:
    try:
        return (cell or b"").decode()
    except UnicodeDecodeError:
        return ""


def _identity(cell: bytes | None) -> str:
    return text if is_store_identity(text := _text(cell), "sqlite") else ""
