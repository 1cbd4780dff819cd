"""The facts of a promoted Goal: its state, and what only its history can tell."""

from collections.abc import Sequence
from functools import cached_property

from loopx_sqlite import providers
from loopx_sqlite.contract.store import Store
from loopx_sqlite.leases import members
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.retention import Retention, operation_id
from loopx_sqlite.leases.state import State
from loopx_sqlite.leases.todo import PrunedTodo, Todo
from loopx_sqlite.promoted import history
from loopx_sqlite.promoted.pruned_index import PrunedIndex


class StoredFacts(Facts):
    def __init__(
        self,
        state: State,
        store: Store,
        index: PrunedIndex,
        *,
        agents: Sequence[str],
        now: float,
        is_under_lock: bool,
    ) -> None:
        member = state.projection.member
        super().__init__(state.goal_id, state.mode, state.todos, state.leases, agents, now, member)
        self.details = state.details
        self._store = store
        self._index = index
        self._is_under_lock = is_under_lock

    @cached_property
    def retention(self) -> Retention:
        return Retention.of(self.member(members.RETENTION))

    def pruned(self, todo_id: str) -> PrunedTodo | None:
        hurry = self._is_under_lock
        return self._index.find(self._store, self.retention, todo_id, in_a_hurry=hurry)

    def has_committed(self, operation_id: str) -> bool:
        return self._store.receipt(operation_id) is not None

    def before_pruning(self, todo_id: str) -> Facts | None:
        pruned = self.pruned(todo_id)
        entry = pruned and self._store.receipt(operation_id(pruned.prune_number))
        if not entry:
            return None
        projection = self._store.scan(entry.cursor - 2, 1).transactions[0][1]
        return StoredFacts(
            State(self.goal_id, projection),
            self._store,
            self._index,
            agents=self.agents,
            now=self.now,
            is_under_lock=self._is_under_lock,
        )

    def holder_ineligibility(self, lease: Lease, todo: Todo | None) -> Obstacle | None:
        if not providers.get(self._store.provider).has_writers_elsewhere:
            return super().holder_ineligibility(lease, todo)
        # Each host registers its own agents, so a holder that is unknown here may be known there.
        on_its_host = Facts(self.goal_id, self.mode, {}, {}, [lease.owner], self.now)
        return on_its_host.ineligibility(lease.owner, todo)

    def was_granted_after(self, lease: Lease, other: Lease) -> bool:
        """By the order of the commits, which no clock can disturb."""
        cursor, others = (history.grant_cursor(self._store, each) for each in (lease, other))
        if cursor and others:
            return cursor > others
        return super().was_granted_after(lease, other)
