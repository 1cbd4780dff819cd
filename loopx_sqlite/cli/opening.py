"""Opening the Goal that a command names."""

from loopx_sqlite.cli.base import settings
from loopx_sqlite.goal import Goal


def open_goal(goal_id: str) -> Goal:
    """Through the global options. Use it in a `with`, so that its store is closed."""
    chosen = settings()
    return Goal.open(goal_id, chosen.registry, chosen.runtime_root)
