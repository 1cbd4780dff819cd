"""The variables that tell a command which Goal, Todo and lease it works under."""

from loopx_sqlite.goals.registry import RUNTIME_ROOT_VARIABLE
from loopx_sqlite.holding.hold import Hold

# Linux refuses a variable of 128 KiB, and a character can take four bytes.
_MAX_TEXT_CHARACTERS = 30_000


def lease_environment(hold: Hold) -> dict[str, str]:
    goal = hold.tenure.goal
    registry = goal.registry()
    text = hold.text[:_MAX_TEXT_CHARACTERS].replace("\0", " ")
    return {
        "LOOPX_REGISTRY": registry.path,
        RUNTIME_ROOT_VARIABLE: registry.runtime_root if registry.given_root else "",
        "LOOPX_GOAL_ID": goal.goal_id,
        "LOOPX_TODO_ID": hold.todo_id,
        "LOOPX_TODO_TEXT": text.encode(errors="replace").decode(),
        "LOOPX_LEASE_OWNER": hold.owner,
        "LOOPX_LEASE_KEY": hold.idempotency_key,
        "LOOPX_LEASE_EPOCH": str(hold.epoch),
    }
