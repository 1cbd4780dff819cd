"""LoopX task leases and their compare-and-swap store, in Python and SQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopx_sqlite.contract.errors import (
        Busy,
        Error,
        Fault,
        GoalUnavailable,
        InvalidInput,
        OutcomeUnknown,
        Refused,
        StoreDamaged,
        StoreRolledBack,
        StoreUnavailable,
        StoreUnsupported,
    )
    from loopx_sqlite.dba.health import Health
    from loopx_sqlite.goal import Goal
    from loopx_sqlite.goals.listing import ListedGoal, list_goals
    from loopx_sqlite.holding.hold import Hold
    from loopx_sqlite.holding.tenure import LeaseLost
    from loopx_sqlite.leases.backlog import Backlog
    from loopx_sqlite.leases.lease import Lease
    from loopx_sqlite.promoted.history import LeaseEvent
    from loopx_sqlite.results import (
        ImportResult,
        Inspection,
        LeaseResult,
        ReleaseResult,
        Result,
        RevokeResult,
        TodoResult,
        TodoView,
    )

__all__ = [
    "Backlog",
    "Busy",
    "Error",
    "Fault",
    "Goal",
    "GoalUnavailable",
    "Health",
    "Hold",
    "ImportResult",
    "Inspection",
    "InvalidInput",
    "Lease",
    "LeaseEvent",
    "LeaseLost",
    "LeaseResult",
    "ListedGoal",
    "OutcomeUnknown",
    "Refused",
    "ReleaseResult",
    "Result",
    "RevokeResult",
    "StoreDamaged",
    "StoreRolledBack",
    "StoreUnavailable",
    "StoreUnsupported",
    "TodoResult",
    "TodoView",
    "list_goals",
]

# Searched in order on first use, so that importing one module does not import them all.
_HOMES = (
    "contract.errors",
    "leases.lease",
    "leases.backlog",
    "results",
    "goal",
    "promoted.history",
    "goals.listing",
    "holding.tenure",
    "holding.hold",
    "dba.health",
)


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{home}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
