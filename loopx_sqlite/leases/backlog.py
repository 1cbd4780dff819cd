"""Which Todos can be worked on now, in what order, and what holds the others back."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.leases import claims, dependencies, gates, members, scopes, waits
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.todo import DEFAULT_PRIORITY, Todo
from loopx_sqlite.leases.workspace import Workspace, is_same_repository

Standing = Literal[
    "ready", "held", "waiting", "blocked", "done", "cancelled", "deferred", "unavailable"
]


class Backlog(NamedTuple):
    """How many unfinished Todos one agent could take, now or once something has happened."""

    ready: int
    held: int
    """Leased, or wanting scopes that are."""
    waiting: int
    blocked: int
    will_change: bool
    """Whether work that is under way may yet let the agent take one."""
    next_due: float | None
    """When the nearest timed wait that holds one back is over, in epoch seconds."""


class Survey:
    """The Todos as one agent finds them; or, without `owner`, as any agent would."""

    def __init__(
        self, facts: Facts, owner: str | None = None, workspace: Workspace | None = None
    ) -> None:
        """`workspace` is the worktree that the agent's scopes would be reserved in."""
        if owner and (unknown := claims.unregistered_owner(facts, owner)):
            raise facts.refusal("list", "the Todos", unknown, owner)
        self._facts, self._owner, self._workspace = facts, owner, workspace
        unreleased = facts.unreleased_leases()
        self._live = {lease.todo_id: lease for lease in unreleased if lease.is_live(facts.now)}

    def standing(self, todo: Todo) -> Standing:
        """`unavailable` is for other agents, or needs LoopX to complete it."""
        if todo.is_finished:
            return "done" if todo.is_done else "cancelled"
        if todo.status == "deferred":
            return "deferred"
        if todo.is_archived or gates.completion(self._facts, todo) or not self._is_for_us(todo):
            return "unavailable"
        if not todo.is_open:
            return "blocked"
        if todo.todo_id in self._live:
            return "held"
        if self._facts.unmet_waits(todo):
            return "waiting"
        return self._standing_by_scopes(todo) if todo.write_scopes else "ready"

    def ready(self) -> Iterator[Todo]:
        """Those that have failed least, then the most urgent, then the earliest added."""
        facts = self._facts
        order = [*(facts.member(members.ORDER) or ()), *unlisted(facts)]
        records = [each for each in map(facts.todos.get, order) if each and not each["done"]]
        records.sort(key=lambda record: record.get("priority") or DEFAULT_PRIORITY)
        if tried := {
            key: each["attempts"] for key, each in facts.details.items() if "attempts" in each
        }:
            records.sort(key=lambda record: tried.get(record["todo_id"], 0))
        for record in records:
            todo = Todo(record, facts.details.get(record["todo_id"]))
            if self.standing(todo) == "ready":
                yield todo

    def backlog(self) -> Backlog:
        facts = self._facts
        todos = list(filter(None, map(facts.todo, unfinished_ids(facts))))
        standings = {todo.todo_id: self.standing(todo) for todo in todos}
        counts = Counter(standings.values())
        waiting = {todo.todo_id: todo for todo in todos if standings[todo.todo_id] == "waiting"}
        awaited = dependencies.graph(facts, waiting)
        unmet = (wait for todo in filter(None, map(facts.todo, awaited)) for wait in todo.waits)
        due = [time for time in map(waits.due, unmet) if time and time > facts.now]
        return Backlog(
            counts["ready"],
            counts["held"],
            counts["waiting"],
            counts["blocked"],
            will_change=bool(counts["held"]) or not self._live.keys().isdisjoint(awaited),
            next_due=min(due, default=None),
        )

    def workspace_for(self, todo: Todo) -> JsonObject | None:
        """None if its lease would be tied to no worktree, so that any overlap holds it back."""
        here = self._workspace
        if here and todo.write_scopes and todo.repository and here.confines(todo.write_scopes):
            return here.record
        return None

    def _is_for_us(self, todo: Todo) -> bool:
        here = self._workspace and self._workspace.record["repository"]
        if here and todo.repository and not is_same_repository(todo.repository, here):
            return False
        return self._owner is None or (
            todo.claimed_by in (None, self._owner)
            and not claims.barred_actor(self._facts, todo, self._owner)
        )

    def _standing_by_scopes(self, todo: Todo) -> Standing:
        try:
            scopes.checked(todo.write_scopes)
        except InvalidInput:  # LoopX stored one that cannot be reserved. `todo update` mends it.
            return "blocked"
        wanted = {
            "write_scopes": todo.write_scopes,
            "write_repository": todo.repository,
            "write_workspace": self._workspace.record if self._workspace else None,
        }
        conflict, advisories = scopes.collisions(wanted, self._live.values())
        # Only an overlap is worth a walk through the worktree's files.
        return "held" if conflict or (advisories and not self.workspace_for(todo)) else "ready"


def unfinished_ids(facts: Facts) -> list[str]:
    return [todo_id for todo_id, record in facts.todos.items() if not record["done"]]


def unlisted(facts: Facts) -> list[str]:
    """The unfinished Todos that another program has added since we last added one, oldest first."""
    others = facts.todos.keys() - (facts.member(members.ORDER) or ())
    records = [facts.todos[todo_id] for todo_id in others if not facts.todos[todo_id]["done"]]
    return [record["todo_id"] for record in sorted(records, key=_age)]


def _age(record: JsonObject) -> tuple[int, str, str]:
    """A Todo from Markdown has its place there. Others have only the time of their last change."""
    index = record.get("index")
    return index if type(index) is int else 2**53, str(record.get("updated_at")), record["todo_id"]
