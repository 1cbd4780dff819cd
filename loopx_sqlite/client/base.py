"""Opening a Goal, and the handover from its lease files to its store when it is promoted."""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Self, TypeVar

from loopx_sqlite import providers
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable, NoCommit
from loopx_sqlite.goals import selector
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.discovery import find_registry
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Path, Registry
from loopx_sqlite.leases import members, names
from loopx_sqlite.leases.retention import DEFAULT_KEEP_FINISHED, Configuration, Retention
from loopx_sqlite.leases.times import Clock
from loopx_sqlite.promoted.backend import PromotedGoal
from loopx_sqlite.results import Inspection, Reading, Result

if TYPE_CHECKING:
    from loopx_sqlite.goals.worktree import Worktree
    from loopx_sqlite.unpromoted.backend import UnpromotedGoal

C = TypeVar("C", bound="BaseClient")
P = ParamSpec("P")
T = TypeVar("T")


def across_moves(method: Callable[Concatenate[C, P], T]) -> Callable[Concatenate[C, P], T]:
    """For a call that reads without the lock, so that its store may be moved meanwhile."""

    @wraps(method)
    def read(client: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client.authority.across_moves(lambda: method(client, *args, **kwargs))

    return read


def worktree_at(path: Path | None) -> "Worktree | None":
    if path is None:
        return None
    from loopx_sqlite.goals.worktree import Worktree  # It brings in subprocess.

    return Worktree(path)


class BaseClient:
    def __init__(self, goal_id: str, registry: Registry, clock: Clock | None = None) -> None:
        """Use `open` or `create`."""
        self.goal_id = names.goal_id(goal_id)
        self._clock = clock
        self._promoted = self._locate(registry)
        self._unpromoted: UnpromotedGoal | None = None

    @classmethod
    def open(
        cls,
        goal_id: str,
        registry: Path | None = None,
        runtime_root: Path | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """Reads only the registry. `clock` gives epoch seconds, in place of the provider's time."""
        return cls(goal_id, find_registry(goal_id, registry, runtime_root), clock)

    @classmethod
    def create(
        cls,
        goal_id: str,
        registry: Path | None = None,
        runtime_root: Path | None = None,
        clock: Clock | None = None,
        *,
        provider: str = providers.DEFAULT,
        agents: Sequence[str] = (),
        tenant_id: str | None = None,
        join: bool = False,
        keep_finished: int | None = DEFAULT_KEEP_FINISHED,
    ) -> Self:
        """Create the Goal, and the registry if need be, then open it. Safe to call again."""
        from loopx_sqlite.goals.creation import create_goal

        create_goal(
            goal_id,
            provider=provider,
            agents=agents,
            registry=registry,
            runtime_root=runtime_root,
            tenant_id=tenant_id,
            join=join,
            keep_finished=keep_finished,
        )
        return cls.open(goal_id, registry, runtime_root, clock)

    def add_agents(self, *agents: str) -> list[str]:
        """Register agents, and return those that were new."""
        from loopx_sqlite.goals.registry_edit import add_agents

        return add_agents(self.registry(), self.goal_id, agents)

    def remove_agents(self, *agents: str) -> list[str]:
        """Take agents off the Goal, and return those that were on it. Their leases still count."""
        from loopx_sqlite.goals.registry_edit import remove_agents

        return remove_agents(self.registry(), self.goal_id, agents)

    def configure(self, *, keep_finished: int | None) -> Result:
        """Keep only the newest so many finished Todos in the state from now on. None keeps all."""
        return Result(self._require_promoted().run(Configuration(keep_finished)))

    def promote(self, provider: str | None = None, *, execute: bool = False) -> JsonObject:
        """Plan the move from Markdown and lease files into a store; with `execute`, make it."""
        from loopx_sqlite.unpromoted.promotion import promote

        registry = self.registry()
        layout = Layout(registry.runtime_root, self.goal_id)
        return promote(registry, layout, provider, execute, self._clock)

    @across_moves
    def describe(self) -> JsonObject:
        """Where the Goal lives, who works on it, and how much is going on."""
        reading = self._read()
        facts, provider = reading.facts, reading.provider
        held = [key for key, lease in facts.leases.items() if lease.get("status") != "released"]
        states = [Inspection.listed(reading, todo_id).status for todo_id in held]
        todos = [todo for todo in map(facts.todo, facts.todos) if todo]
        return {
            "goal_id": self.goal_id,
            "promoted": provider is not None,
            "provider": provider,
            "handoff_mode": facts.mode,
            "registered_agents": list(facts.agents),
            "todo_count": len(todos),
            "open_todo_count": sum(todo.is_open for todo in todos),
            "active_lease_count": states.count("active"),
            "keep_finished": Retention.of(facts.member(members.RETENTION)).keep_finished,
            "registry": self.registry().path,
            "runtime_root": self.authority.layout.root,
            "store_path": self.authority.store_path() if provider else None,
            **reading.source(),
        }

    def registry(self) -> Registry:
        """The registry as it is now."""
        return self._promoted.registry()

    @property
    def authority(self) -> Authority:
        """The Goal's paths, maintenance lock and store, for tools that work below the rules."""
        return self._promoted.authority

    def close(self) -> None:
        """Close the store. A later call opens it again."""
        self.authority.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self) -> Reading:
        try:
            return self._backend().read()
        except GoalUnavailable as error:
            if not isinstance(error, NoCommit) and error.code != selector.MISSING:
                raise
        from loopx_sqlite.unpromoted import promotion

        promotion.await_end(self.authority)  # It raises the fence before it makes the store.
        return self._backend().read()

    def _backend(self) -> "PromotedGoal | UnpromotedGoal":
        """What reads the Goal's facts (`read`) and runs lease requests (`run`)."""
        if self._is_promoted():
            return self._promoted
        from loopx_sqlite.unpromoted.backend import UnpromotedGoal

        backend = self._unpromoted
        if backend is None or backend.promoted is not self._promoted:
            backend = self._unpromoted = UnpromotedGoal(self._promoted, self._clock)
        return backend

    def _require_promoted(self) -> PromotedGoal:
        """For calls that only a store can serve."""
        if not self._is_promoted():
            raise self.authority.not_promoted()
        return self._promoted

    def _is_promoted(self) -> bool:
        registry = self.registry()
        if registry.runtime_root != self.authority.layout.root:
            self.close()
            self._promoted = self._locate(registry)
        layout = self.authority.layout
        try:
            if self.authority.is_promoted():
                return True
        except GoalUnavailable:
            if os.path.lexists(layout.fence):  # A promotion began, and its store is half made.
                return True
            raise
        if not os.path.isdir(layout.legacy_leases):  # Release needs no registration.
            registry.require(self.goal_id)
        return False

    def _locate(self, registry: Registry) -> PromotedGoal:
        authority = Authority(Layout(registry.runtime_root, self.goal_id))
        return PromotedGoal(authority, registry, self._clock)
