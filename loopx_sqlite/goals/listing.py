"""The Goals that can be opened from here. No store is read to list them."""

from typing import NamedTuple

from loopx_sqlite.contract.errors import Error
from loopx_sqlite.goals import fence
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.discovery import Discovery
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Path, Registry
from loopx_sqlite.leases import names


class ListedGoal(NamedTuple):
    """`provider` is None until the Goal is promoted. `problem` is why it would not open."""

    goal_id: str
    provider: str | None = None
    agents: tuple[str, ...] = ()
    registry: str | None = None
    problem: str | None = None


def list_goals(registry: Path | None = None, runtime_root: Path | None = None) -> list[ListedGoal]:
    """Those of `registry`, else of $LOOPX_REGISTRY, else of the project, else of the host."""
    if named := Registry.named(registry, runtime_root):
        return [_listed(goal_id, named) for goal_id in named.goal_ids()]
    discovery = Discovery(runtime_root)
    return [_listed(goal_id, discovery) for goal_id in discovery.goal_ids()]


def _listed(goal_id: str, source: Registry | Discovery) -> ListedGoal:
    goal = ListedGoal(goal_id)
    try:
        registry = source.find(goal_id) if isinstance(source, Discovery) else source
        goal = goal._replace(agents=tuple(registry.agents(goal_id)), registry=registry.path)
        layout = Layout(registry.runtime_root, names.goal_id(goal_id))
        if fence.read(layout) is None:
            return goal
        return goal._replace(provider=Authority(layout).place().provider)
    except Error as error:
        return goal._replace(problem=error.code)
