"""Telling a damaged `metadata` row from the sound one of somebody else's store."""

import re
from contextlib import suppress
from itertools import chain

from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged
from loopx_sqlite.contract.store import is_store_identity
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.audit.findings import Finding, Mend, type_faults
from loopx_sqlite.sqlite.audit.raw_store import (
    READ_ERRORS,
    RawStore,
    StateRow,
    Unreadable,
    digest_of,
)
from loopx_sqlite.sqlite.audit.scratch import Scratch
from loopx_sqlite.sqlite.connection import require_format

_FORMAT_NAME = b"loopx_sqlite_authority_store_v2"
_ANY_FORMAT = rb"loopx_sqlite_authority_store_v\d+"
_SAMPLED_COMMITS = 5


def is_of_this_format(store: RawStore) -> bool:
    """Whether `metadata` says so or, if it names no format, the other rows show it."""
    names = [row[0] or b"" for row in store.readable("audit/read_metadata")]
    if any(re.fullmatch(_ANY_FORMAT, name) for name in names):
        return _FORMAT_NAME in names
    if first := store.commit(1):  # Its digest covers no identity.
        state = (scratch := Scratch(None)).apply(b"{}", first.delta)
        if isinstance(state, bytes) and scratch.proves(1, first, state):
            return True
    checkpoints = map(store.checkpoint, range(1, store.most_commits, WINDOW))
    return any(row and row.sound_text for row in chain([store.head()], checkpoints))


def version_findings(store: RawStore) -> list[Finding]:
    """Raises `StoreUnsupported` unless the file's header or, if that is blank, its rows say v2."""
    if not store.pragma("user_version") and is_of_this_format(store):
        return [Finding(Fault(None, "version_missing", "user_version"), Mend("put_version", {}))]
    with store.snapshot() as tx:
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
    copies = backup.readable("audit/read_metadata") if backup else []
    backup_goal, backup_identity = (
        (_text(copies[0][1]), _identity(copies[0][2])) if copies else ("", "")
    )

    identity = _proved_identity(store, head, stored, expected, backup_identity)
    is_foreign = (version != _FORMAT_NAME and re.fullmatch(_ANY_FORMAT, version or b"")) or (
        expected and identity and identity != expected
    )
    if is_foreign:
        with store.snapshot() as tx, suppress(StoreDamaged, *READ_ERRORS):
            proofs.prove_identity(tx, goal_id, expected)
        identity = None if expected and identity != expected else identity
    if backup and identity and backup_identity != identity:
        raise InvalidInput(
            "backup_of_another_store",
            f"{backup.path} is not a copy of the store {identity}: its identity is "
            f"{backup_identity or 'unreadable'}. Nothing was written. Choose another backup.",
        )
    goal = goal_id or backup_goal or stored_goal

    names: dict[str, str] = {}  # The fault of each column, or under "" of the whole row.
    if row is None:
        names[""] = rows.fault if isinstance(rows, Unreadable) else "metadata_missing"
    else:
        if len(rows) > 1:
            names[""] = "stray_row"
        if version != _FORMAT_NAME:
            names["schema_version"] = "other_format"
        if not stored_goal or stored_goal != goal:
            names["goal_id"] = "other_goal"
        if not stored or stored != identity:
            names["store_identity"] = "identity_mismatch" if stored else "identity_malformed"
        names |= type_faults(mistyped)
    mend = None
    if goal and identity:
        from_backup = identity not in (stored, expected) or goal not in (stored_goal, goal_id)
        mend = Mend("put_metadata", {"goal_id": goal, "identity": identity}, from_backup)
    faults = [Fault(None, name, f"metadata.{column}".rstrip(".")) for column, name in names.items()]
    return goal, identity, [Finding(fault, mend) for fault in faults]


def _proved_identity(
    store: RawStore, head: StateRow | None, stored: str, expected: str | None, backed_up: str
) -> str | None:
    """Every commit digest but the first covers the identity, so a few of them tell which it is."""
    scratch, samples, state = Scratch(None), {}, b"{}"
    for cursor in range(1, _SAMPLED_COMMITS + 1):
        if not (row := store.commit(cursor)):
            break
        after = scratch.apply(state, row.delta)
        if isinstance(after, str) or digest_of(after) != row.state_digest:
            break
        samples[cursor] = row, (state := after)
    if head and head.cursor and head.projection:
        row = store.commit(head.cursor)
        if row and digest_of(head.projection) == row.state_digest:
            samples[head.cursor] = row, head.projection
    first = samples.pop(1, None)
    candidates = list(filter(None, (stored, expected, backed_up)))
    for candidate in map(Scratch, candidates):
        if any(candidate.proves(cursor, *sample) for cursor, sample in samples.items()):
            return candidate.identity
    only_the_first_holds = len(samples) > 1 and first and scratch.proves(1, *first)
    if only_the_first_holds and stored != expected:
        return None
    return next(iter(candidates), None)


def _text(cell: bytes | None) -> str:
    try:
        return (cell or b"").decode()
    except UnicodeDecodeError:
        return ""


def _identity(cell: bytes | None) -> str:
    return text if is_store_identity(text := _text(cell), "sqlite") else ""
