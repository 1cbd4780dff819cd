"""What giving up commits means to a Goal: the record of it, its pruned Todos and its witness."""

import os
from contextlib import suppress

from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import InvalidInput, StoreDamaged
from loopx_sqlite.contract.store import Commit, Store
from loopx_sqlite.contract.verdict import LostCommit
from loopx_sqlite.dba.cursor_runs import runs, runs_json
from loopx_sqlite.dba.replace import history_copy
from loopx_sqlite.dba.target import Target
from loopx_sqlite.goals import witness
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.leases import retention, times
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.promoted import pruned_index

_PRUNE = retention.operation_id(0).removesuffix("0")


def prunes(loss: list[LostCommit]) -> list[int]:
    """The cursors of the lost commits that are known to have pruned Todos."""
    return [cursor for cursor, name in loss if name and name.startswith(_PRUNE)]


def ids_lost(loss: list[LostCommit]) -> int:
    return sum(commit.operation_id is None for commit in loss)


def require_goal_if_any(target: Target) -> None:
    """Refuse a Goal's store given by path: without the witness, an old copy would pass for it."""
    if target.goal or not target.path:
        return
    with suppress(StoreDamaged):
        target.store.identity()
    path, goal_id = os.path.realpath(target.path), target.store.goal_id
    root = os.path.dirname(os.path.dirname(os.path.dirname(path)))
    if goal_id and Layout(root, goal_id).store_path(target.store.provider) == path:
        raise InvalidInput(
            "goal_required",
            f"{path} is the store of the Goal {goal_id!r}, whose witness has to follow a loss. "
            "Nothing was written. Give --goal-id instead of --path.",
        )


def record(store: Store, loss: list[LostCommit], kept: str) -> tuple[int, str]:
    """Append the commit that says what was given up. Returns its cursor and fingerprint."""
    head = store.head()
    assert head is not None
    state = head.projection
    if prunes(loss) or ids_lost(loss):
        with suppress(BadState):
            state = state.edited(pruned_index.edits_after_loss(store, state))
    receipt = {
        "schema_version": "loopx_sqlite_loss_receipt_v1",
        "accepted_at": times.stamp(store.now()),
        "lost_cursors": runs_json(cursor for cursor, _ in loss),
        "operation_ids_lost": ids_lost(loss),
        "damaged_store": os.fsencode(os.path.basename(kept)).decode(errors="replace"),
    }
    name = f"accept-loss:{os.urandom(16).hex()}"
    commit = Commit(expected_revision=None, operation_id=name, projection=state, receipts=[receipt])
    history_copy.append(store, commit)
    return head.cursor + 1, store.fingerprint(head.cursor + 1) or ""


def step_witness_back(path: str, store: Store, loss: list[LostCommit]) -> None:
    """If the witnessed commit is lost, witness one that the damaged and the mended `store` share.

    This is synced before the store changes, so a crash leaves the witness behind it, never ahead.
    """
    cursor, _ = witness.read(path) or (0, "")
    first = next((a for a, b in runs(cursor for cursor, _ in loss) if a <= cursor <= b), None)
    if first is None:
        return
    if fingerprint := store.fingerprint(first - 1):
        witness.write(path, first - 1, fingerprint)
        files.sync(path)
    else:
        files.discard(path)
        files.sync_directory(os.path.dirname(path))
