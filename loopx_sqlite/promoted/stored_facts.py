"""The facts of a promoted Goal: its state, and what only its history can tell."""

from collections.abc import Sequence

from loopx_sqlite.contract.store import Store
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.state import State
from loopx_sqlite.leases.todo import Todo
from loopx_sqlite.promoted import history


class StoredFacts(Facts):
    def __init__(
        self, state: State, store: Store, agents: Sequence[str], now: float, *, is_shared: bool
    ) -> None:
        member = state.projection.member
        super().__init__(state.goal_id, state.mode, state.todos, state.leases, agents, now, member)
        self._store = store
        self._is_shared = is_shared

    def holder_ineligibility(self, lease: Lease, todo: Todo | None) -> Obstacle | None:
        if not self._is_shared:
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
