"""The proofs: which SQL files run, and in what order. Each raises unless the SQL finds no fault."""

from typing import Any

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault, InvalidJson, StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.sqlite.connection import Transaction, require_format
from loopx_sqlite.sqlite.walk import walk


def require_sound(tx: Transaction, faults: list[Fault]) -> None:
    if faults:
        raise StoreDamaged(tx.path, sorted(faults, key=lambda fault: fault.cursor or 0))


def prove_identity(tx: Transaction, goal_id: str | None, identity: str | None) -> tuple[str, str]:
    """Returns the store's identity and Goal."""
    require_format(tx)
    faults = tx.faults("check_identity", goal_id=goal_id, identity=identity)
    names = [fault.name for fault in faults]
    if "other_format" in names or "other_goal" in names:
        raise StoreUnsupported(
            f"{tx.path} is not a version 2 store{f' of the Goal {goal_id}' if goal_id else ''}: "
            f"{faults[0]}. Nothing was written. Check the path and the Goal id."
        )
    if names == ["other_identity"]:
        raise StoreUnsupported(
            f"{tx.path} is the store {tx.first('read_identity')[0]}, but {identity} was expected: "
            f"{faults[0]}. Nothing was written. Put the right file back, or adopt a backup with "
            "`loopx-sqlite db restore`.",
            "local_authority_provider_identity_mismatch",
        )
    require_sound(tx, faults)
    found: tuple[str, str] = tx.first("read_identity")
    return found


def prove_no_gaps(tx: Transaction) -> None:
    faults = tx.faults("check_gaps")
    if faults and faults[0].cursor is None:
        faults = tx.faults("check_index") or faults
    require_sound(tx, faults)


def prove_window(tx: Transaction, cursor: int) -> None:
    """Prove the commits from the checkpoint at or before `cursor` up to it."""
    prove_states(tx, cursor, cursor, keep=False)


def prove_states(tx: Transaction, first: int, last: int, *, keep: bool = True) -> list[bytes]:
    """Prove the windows of `first` to `last` as one chain, and return those commits' states."""
    start = checkpoint_of(first)
    for checkpoint in range(start, last + 1, WINDOW):
        require_sound(tx, tx.faults("verify_checkpoint", start=checkpoint))
    faults, states = walk(tx, start, last, states_from=first if keep else None)
    _require_provable(tx, faults, start, last)
    return states


def prove_since(tx: Transaction, start: int, known: Projection, last: int) -> None:
    """Prove the commits after `start`, whose state `known` is proved already, or empty at 0."""
    faults, _ = walk(tx, start, last, known=known.text)
    _require_provable(tx, faults, checkpoint_of(max(start, 1)), last)


def _require_provable(tx: Transaction, faults: list[Fault], start: int, last: int) -> None:
    if faults:
        refuse_odd_keys(tx, start, last)
        require_sound(tx, faults)


def refuse_odd_keys(tx: Transaction, start: int, last: int) -> None:
    """After a failed walk: raise if the cause may be keys that SQLite cannot address."""
    for cursor, document in tx.rows("find_odd_keys", start=start, cursor=last):
        try:
            _check_keys(canonical.decode(document))
        except ValueError:
            continue
        except InvalidJson as error:
            raise StoreUnsupported(
                f"{tx.path} is unsupported, though it may be sound: at cursor {cursor} "
                f"{error.message}, and SQLite cannot tell such keys apart. Nothing was written. "
                "Use LoopX for this Goal."
            ) from None


def _check_keys(document: Any) -> None:
    canonical.encode(document)
    operations = document.get("operations") if isinstance(document, dict) else None
    for operation in operations if isinstance(operations, list) else ():
        path = operation.get("path") if isinstance(operation, dict) else None
        for key in path if isinstance(path, list) else ():
            if isinstance(key, str):
                canonical.check_key(key)
