"""How full a Goal's state may get. New work stops while every lease can still be ended."""

from collections.abc import Mapping

from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.contract.store import FULL, MAX_COMMIT_BYTES

FREE_TEXT_BYTES = 1024
"""Evidence up to this size is part of what is set aside for a lease."""

_LEASE_BYTES = 2048  # The most that completing, failing or revoking one lease adds.
_RECEIPT_BYTES = 256 << 10  # A commit holds its events and its receipt as well as the state.
_WORKING_BYTES = 512 << 10  # For leases, and for finished Todos until they are pruned.


def needed(state_bytes: int, leases: Mapping[str, JsonObject], more_leases: int = 0) -> int:
    """The state's size, with what is set aside. New work stops past `MAX_COMMIT_BYTES`."""
    held = sum(lease.get("status") != "released" for lease in leases.values()) + more_leases
    return state_bytes + held * _LEASE_BYTES + _RECEIPT_BYTES


def way_out(goal_id: str) -> str:
    return (
        "Pruning takes finished Todos out of the state, and keeps them in the history. See its "
        "plan:" + command("todo prune", goal_id=goal_id) + "\nIf few are finished, complete "
        "or cancel some first, and put new work in another Goal."
    )


def require(goal_id: str, state_bytes: int, leases: Mapping[str, JsonObject], more: int) -> None:
    """What writes no lease stops sooner, so that a Goal full of open Todos can be worked off."""
    if needed(state_bytes, leases, more) + (0 if more else _WORKING_BYTES) > MAX_COMMIT_BYTES:
        raise full(goal_id)


def full(goal_id: str) -> Refused:
    return Refused(
        FULL,
        f"the Goal has no room for this: its state may take up {MAX_COMMIT_BYTES >> 20} MiB, "
        f"less what it takes to end each lease. Nothing was written. A large import may fit in "
        f"parts. {way_out(goal_id)}",
    )
