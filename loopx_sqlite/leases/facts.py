"""What the rules decide on, wherever it was read from, and what follows directly from it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from shlex import quote
from typing import Any, NamedTuple

from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.leases import members, scopes, waits
from loopx_sqlite.leases.lease import Lease, released
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.todo import PrunedTodo, Todo
from loopx_sqlite.leases.workspace import is_same_repository


class Decision(NamedTuple):
    """An admitted request: the `result` for its receipt, and the records to write, if any."""

    result: JsonObject
    leases: Sequence[JsonObject] = ()
    todos: Sequence[Todo] = ()
    added: Sequence[str] = ()
    """The ids to put at the end of the order in which Todos were added."""
    dropped: Collection[str] = ()
    """The ids of the Todos that leave the state, with their leases."""
    members: Sequence[tuple[str, Any]] = ()
    """Other members of the state to set, by name."""


class Facts:
    """A Goal at one instant. `todos` and `leases` hold records by Todo id.

    `member` looks up the Goal's other state by name, such as its acceptance gate.
    """

    __slots__ = ("agents", "details", "goal_id", "leases", "member", "mode", "now", "todos")

    def __init__(
        self,
        goal_id: str,
        mode: str,
        todos: Mapping[str, JsonObject],
        leases: Mapping[str, JsonObject],
        agents: Sequence[str],
        now: float,
        member: Callable[[str], Any] = lambda name: None,
    ) -> None:
        self.goal_id = goal_id
        self.mode = mode
        self.todos = todos
        self.leases = leases
        self.agents = agents
        self.now = now
        self.member = member
        self.details: Mapping[str, JsonObject] = {}

    def lease(self, todo_id: str) -> Lease | None:
        record = self.leases.get(todo_id)
        return None if record is None else Lease(record)

    def last_lease(self, todo_id: str) -> Lease | None:
        """Like `lease`, but for a pruned Todo too. That one's is over, whatever the clock says."""
        is_gone = todo_id not in self.todos and todo_id not in self.leases
        lease = ((is_gone and self.before_pruning(todo_id)) or self).lease(todo_id)
        if is_gone and lease and lease.status == "active":
            return Lease(released(lease.record, lease.expiry) | {"ran_out": True})
        return lease

    def todo(self, todo_id: str) -> Todo | None:
        """The Todo, unless it is absent or archived."""
        todo = self.any_todo(todo_id)
        return None if todo is None or todo.is_archived else todo

    def any_todo(self, todo_id: str) -> Todo | None:
        record = self.todos.get(todo_id)
        return Todo(record, self.details.get(todo_id)) if record else None

    def pruned(self, todo_id: str) -> PrunedTodo | None:
        """For an id that is not among `todos`: the Todo that had it, if that was pruned."""
        return None

    def before_pruning(self, todo_id: str) -> "Facts | None":
        """For an id that is not among `todos`: the Goal as it was when it last had that Todo."""
        return None

    def has_committed(self, operation_id: str) -> bool:
        return False

    def repository(self, todo_id: str) -> str | None:
        """What a new lease on the Todo is confined to."""
        return Todo(self.todos[todo_id]).repository

    def lease_path(self, todo_id: str) -> str | None:
        """A lease in a store has no file."""
        return None

    def ineligibility(self, agent: str, todo: Todo | None) -> Obstacle | None:
        """Why `agent` may not work on `todo`."""
        if todo is None:
            return Obstacle("todo_not_found", "the Goal has no such Todo, or it is archived")
        if not todo.is_open:
            reason = f"the Todo is {'cancelled' if todo.is_cancelled else todo.status}"
            return Obstacle("todo_not_open", reason, todo_status=todo.status)
        if agent not in self.agents:
            reason = f"{agent} is not one of the Goal's agents"
            return Obstacle("owner_not_registered", reason, registered_agents=list(self.agents))
        if agent in (excluded := todo.excluded_agents):
            reason = f"{agent} is excluded from the Todo"
            return Obstacle("owner_excluded_from_todo", reason, excluded_agents=excluded)
        if (claimant := todo.claimed_by) not in (None, agent):
            reason = f"{claimant} has claimed the Todo"
            return Obstacle("owner_conflicts_with_claim", reason, claimed_by=claimant)
        if todo.task_class == "user_action":
            return Obstacle("todo_not_executable", "the Todo is a user's action, not an agent's")
        return None

    def holder_ineligibility(self, lease: Lease, todo: Todo | None) -> Obstacle | None:
        """Why the holder of `lease` may no longer work on `todo`."""
        return self.ineligibility(lease.owner, todo)

    def unreleased_leases(self) -> list[Lease]:
        """Live and expired ones. One that cannot be read might hold any scope, so it raises."""
        return [Lease(each) for each in self.leases.values() if each.get("status") != "released"]

    def is_superseded_by(self, lease: Lease, other: Lease) -> bool:
        """Whether `other` was granted the scopes of `lease` while that was not in force.

        Our own grants end such a lease, but LoopX's do not. It would come back into force if its
        holder were registered again, or the clock stepped back.
        """
        if other.todo_id == lease.todo_id or not scopes.clashes(lease, other):
            return False
        # LoopX's rule is narrower: what it does not call a clash, it grants side by side.
        if not scopes.clashes_for_loopx(lease, other):
            return lease.expiry <= other.acquired and self.was_granted_after(other, lease)
        has_ended = not other.is_live(self.now) and other.ended <= lease.acquired
        return not has_ended and self.was_granted_after(other, lease)

    def was_granted_after(self, lease: Lease, other: Lease) -> bool:
        """Within one second the records cannot tell. Then each is later, so that both lose."""
        return lease.acquired >= other.acquired

    def supersession(self, lease: Lease) -> Obstacle | None:
        """Why a live lease is void all the same: it was revoked, or its scopes went to another."""
        if lease.revocation:
            return lease.revoked()
        # Most leases were released before this one began, or are of other paths.
        began = str(lease.record.get("acquired_at"))
        since = (
            record
            for record in self.leases.values()
            if record.get("status") != "released" or str(record.get("updated_at")) > began
        )
        for record in scopes.those_overlapping(lease, since):
            if self.is_superseded_by(lease, Lease(record)):
                reason = f"its write scopes have since been granted for {record['todo_id']}"
                return Obstacle("lease_superseded", reason, superseded_by=record["todo_id"])
        return None

    def epoch_floor(self) -> int:
        floor = self.member(members.EPOCH_FLOOR)
        return floor if type(floor) is int else 0

    def divergence(self, lease: Lease | None) -> Obstacle | None:
        leased = lease.record.get("write_repository") if lease else None
        if not (lease and leased):
            return None
        current = self.todos.get(lease.todo_id, {}).get("task_repository")
        if is_same_repository(leased, current):
            return None
        reason = f"the lease covers {leased}, which is no longer the Todo's repository"
        return Obstacle("lease_repository_divergence", reason)

    def unmet_waits(self, todo: Todo) -> list[str]:
        return [wait for wait in todo.waits if not self._is_met(wait, todo.todo_id)]

    def wait(self, todo_id: str) -> Obstacle | None:
        """What the Todo is still waiting for."""
        todo = self.any_todo(todo_id)
        unmet = self.unmet_waits(todo) if todo else []
        return waits.obstacle(self.todos, todo_id, unmet[0], self.now) if unmet else None

    def mode_obstacle(self, *modes: str) -> Obstacle | None:
        """Why the Goal's mode has no leases, if it is one of `modes`."""
        if self.mode not in modes:
            return None
        code = "handoff_mode_retired" if self.mode == "legacy" else "handoff_mode_forbids_lease"
        return Obstacle(code, f"the Goal's handoff mode is {self.mode}, and not hard_lease")

    def constraint(self, lease: Lease | None) -> Obstacle | None:
        """What stops a live lease from being used."""
        if retired := self.mode_obstacle("legacy"):
            return retired
        if lease is None or not lease.is_live(self.now):
            return None
        return (
            self.supersession(lease)
            or self.holder_ineligibility(lease, self.todo(lease.todo_id))
            or self.divergence(lease)
            or self.wait(lease.todo_id)
        )

    def refusal(
        self,
        action: str,
        todo_id: str,
        obstacle: Obstacle,
        agent: str = "",
        expected: int | None = None,
    ) -> Refused:
        """`obstacle` with the state of the Todo and its lease, and a command to run next."""
        lease, todo = self.last_lease(todo_id), self.todo(todo_id)
        if obstacle.code == "todo_not_found" and (pruned := self.pruned(todo_id)):
            status = "done" if pruned.is_done else "cancelled"
            obstacle = Obstacle("todo_not_open", f"the Todo is {status}, and has been pruned")
        facts: JsonObject = {
            "handoff_mode": self.mode,
            "expected_version": expected,
            "actual_version": lease.version if lease else 0,
        }
        if todo:
            facts["todo_status"] = todo.status
            facts["claimed_by"] = todo.claimed_by
            facts["excluded_agents"] = todo.excluded_agents
        if lease and lease.is_live(self.now):
            facts |= {"holder": lease.owner, "expires_at": lease.expires_at}
        return Refused(
            obstacle.code,
            f"cannot {action} {todo_id}: {obstacle.reason}. Nothing was written. "
            + self._next_step(obstacle.code, todo_id, agent),
            **facts | obstacle.details,
        )

    def _is_met(self, wait: str, todo_id: str) -> bool:
        target = waits.target(wait)
        if target is None:
            return waits.is_over(wait, self.now)
        if target in self.todos:
            return self.todos[target]["status"] == "done" and target != todo_id
        pruned = self.pruned(target)
        return bool(pruned and pruned.is_done)

    def _next_step(self, code: str, todo_id: str, agent: str) -> str:
        goal_id = self.goal_id
        if code.endswith("_not_registered"):
            return "To register it:" + command("goal add-agent", goal_id=goal_id, agent=agent)
        if code.startswith("goal_") or code.endswith("_requires_loopx"):
            return "Only LoopX can take this further."
        if code in ("todo_not_open", "todo_not_reopenable"):
            return "See how it stands:" + command("todo show", goal_id=goal_id, todo_id=todo_id)
        if code.startswith("todo_") and code != "todo_lease_conflict":
            return "See the Goal's Todos:" + command("todo list", goal_id=goal_id)
        if code == "write_scope_conflict":
            return "Wait, or narrow the scopes. See:" + command("task-lease list", goal_id=goal_id)
        if code == "lease_workspace_repository_mismatch":
            update = command("todo update", goal_id=goal_id, todo_id=todo_id, task_repository="URL")
            return f"Leave out --write-worktree, or give the Todo that worktree's origin:{update}"
        if code == "handoff_mode_retired":
            options = f"--goal-id {quote(goal_id)} --plan plan.json"
            return (
                "LoopX can change the mode. Have it make a plan, and then carry that out:"
                f"\n  loopx handoff-mode plan-migration {options} --mode hard_lease"
                f"\n  loopx handoff-mode migrate {options} --plan-sha256 DIGEST --execute"
            )
        return "See where the lease stands before sending another request:" + command(
            "task-lease inspect", goal_id=goal_id, todo_id=todo_id
        )
