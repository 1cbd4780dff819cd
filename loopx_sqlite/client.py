"""The single requests that can be made of a Goal, whether or not it is promoted."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from loopx_sqlite import providers
from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable, NoCommit
from loopx_sqlite.goals import selector
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.discovery import find_registry
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Path, Registry
from loopx_sqlite.leases import names
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.revocation import DEFAULT_DELAY_SECONDS, Revocation
from loopx_sqlite.leases.rules import LeaseChange
from loopx_sqlite.leases.times import Clock
from loopx_sqlite.leases.todos import Addition, Completion
from loopx_sqlite.promoted import history
from loopx_sqlite.promoted.backend import PromotedGoal
from loopx_sqlite.promoted.history import LeaseEvent
from loopx_sqlite.results import (
    Inspection,
    LeaseResult,
    Reading,
    ReleaseResult,
    RevokeResult,
    TodoResult,
)

if TYPE_CHECKING:
    from loopx_sqlite.unpromoted.backend import UnpromotedGoal


class Client:
    """One Goal's Todos and leases. Threads may share it, and it survives a fork.

    A refusal raises an `Error` and writes nothing. `OutcomeUnknown` is the exception: the change
    may have been committed, and making exactly the same call again finds out without repeating it.
    """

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
        )
        return cls.open(goal_id, registry, runtime_root, clock)

    def inspect(self, todo_id: str) -> Inspection:
        """Where the Todo's lease stands now. Takes no lock and writes nothing."""
        todo_id = names.todo_id(todo_id)
        reading = self._read()
        lease = reading.facts.lease(todo_id)
        return Inspection(reading, todo_id, lease, reading.facts.constraint(lease))

    def acquire(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        ttl_seconds: int | None = None,
        expected_version: int | None = None,
        write_scopes: Sequence[str] = (),
        write_worktree: Path | None = None,
    ) -> LeaseResult:
        """Take the lease. A key names one execution: it can acquire a Todo only once."""
        self.registry().agents(self.goal_id)
        request = Request(
            "acquire",
            self.goal_id,
            todo_id,
            owner,
            idempotency_key,
            expected_version,
            ttl_seconds,
            write_scopes=write_scopes,
            write_worktree=None if write_worktree is None else os.fspath(write_worktree),
        )
        return LeaseResult(self._backend().run(LeaseChange(request)), request)

    def renew(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        expected_version: int,
        ttl_seconds: int | None = None,
    ) -> LeaseResult:
        """Make a live lease expire `ttl_seconds` from now, and step its version."""
        request = Request(
            "renew", self.goal_id, todo_id, owner, idempotency_key, expected_version, ttl_seconds
        )
        return LeaseResult(self._backend().run(LeaseChange(request)), request)

    def transfer(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        expected_version: int,
        new_owner: str,
        new_idempotency_key: str,
        ttl_seconds: int | None = None,
        transfer_claim: bool = False,
    ) -> LeaseResult:
        """Hand a live lease over, and with `transfer_claim` the Todo's claim too."""
        request = Request(
            "transfer",
            self.goal_id,
            todo_id,
            owner,
            idempotency_key,
            expected_version,
            ttl_seconds,
            new_owner=new_owner,
            new_key=new_idempotency_key,
            transfer_claim=transfer_claim,
        )
        return LeaseResult(self._backend().run(LeaseChange(request)), request)

    def release(
        self, todo_id: str, *, owner: str, idempotency_key: str, expected_version: int
    ) -> ReleaseResult:
        """Give the lease up, even if it has expired."""
        request = Request(
            "release", self.goal_id, todo_id, owner, idempotency_key, expected_version
        )
        return ReleaseResult(self._backend().run(LeaseChange(request)), request)

    def revoke(
        self,
        todo_id: str,
        *,
        epoch: int,
        reason: str | None = None,
        delay_seconds: int = DEFAULT_DELAY_SECONDS,
    ) -> RevokeResult:
        """Spend the key of the lease at `epoch` now, and let others in after `delay_seconds`."""
        revocation = Revocation(
            self.goal_id, todo_id, epoch=epoch, reason=reason, delay_seconds=delay_seconds
        )
        return RevokeResult(self._backend().run(revocation))

    def leases(self) -> list[Inspection]:
        """Every lease record, ended ones too, in order of Todo id."""
        reading = self._read()
        return [_listed(reading, todo_id) for todo_id in sorted(reading.facts.leases)]

    def history(
        self, todo_id: str | None = None, *, limit: int = 50, before: int | None = None
    ) -> list[LeaseEvent]:
        """The newest changes to leases below the cursor `before`, newest first."""
        todo_id = None if todo_id is None else names.todo_id(todo_id)
        self.registry().agents(self.goal_id)
        authority = self._require_promoted().authority
        authority.fence_text()
        return history.events(authority.store(), todo_id, limit, before)

    def todos(self) -> list[JsonObject]:
        """Copies of the Todo records, archived ones too, in order of id."""
        copies: list[JsonObject] = canonical.decode(
            canonical.encode(list(self._read().facts.todos.values()))
        )
        return copies

    def add_todo(
        self,
        text: str,
        *,
        todo_id: str | None = None,
        claimed_by: str | None = None,
        excluded_agents: Sequence[str] = (),
        resume_when: str | None = None,
    ) -> TodoResult:
        """Add an open Todo, unless the same one is there. `text` may start with `[P0]`-`[P4]`."""
        addition = Addition(
            self.goal_id,
            text,
            todo_id=todo_id,
            claimant=claimed_by,
            excluded_agents=excluded_agents,
            resume_when=resume_when,
        )
        return TodoResult(self._require_promoted().run(addition))

    def complete_todo(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str | None = None,
        expected_version: int | None = None,
        evidence: str | None = None,
        no_followup: bool = False,
    ) -> TodoResult:
        """Close the Todo and release its lease in one commit, on proof of that lease."""
        completion = Completion(
            self.goal_id,
            todo_id,
            owner=owner,
            key=idempotency_key,
            expected_version=expected_version,
            evidence=evidence,
            no_followup=no_followup,
        )
        return TodoResult(self._require_promoted().run(completion))

    def add_agents(self, *agents: str) -> list[str]:
        """Register agents, and return those that were new."""
        from loopx_sqlite.goals.registry_edit import add_agents

        return add_agents(self.registry(), self.goal_id, agents)

    def remove_agents(self, *agents: str) -> list[str]:
        """Take agents off the Goal, and return those that were on it. Their leases still count."""
        from loopx_sqlite.goals.registry_edit import remove_agents

        return remove_agents(self.registry(), self.goal_id, agents)

    def promote(self, provider: str | None = None, *, execute: bool = False) -> JsonObject:
        """Plan the move from Markdown and lease files into a store; with `execute`, make it."""
        from loopx_sqlite.unpromoted.plan import promote

        registry = self.registry()
        layout = Layout(registry.runtime_root, self.goal_id)
        return promote(registry, layout, provider, execute, self._clock)

    def describe(self) -> JsonObject:
        """Where the Goal lives, who works on it, and how much is going on."""
        reading = self._read()
        facts, provider = reading.facts, reading.provider
        states = [_listed(reading, todo_id).status for todo_id in facts.leases]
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


def _listed(reading: Reading, todo_id: str) -> Inspection:
    """A corrupt record is shown as such, so that it does not hide the others."""
    try:
        lease = reading.facts.lease(todo_id)
    except GoalUnavailable as error:
        return Inspection(reading, todo_id, None, Obstacle(error.code, error.message))
    return Inspection(reading, todo_id, lease, reading.facts.constraint(lease))
