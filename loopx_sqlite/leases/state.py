"""A projection read as a Goal's mode, Todos and leases, and the edits that change them."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.leases import members, read_model
from loopx_sqlite.leases.facts import Decision
from loopx_sqlite.leases.read_model import BadState

MODES = ("hard_lease", "soft_claim", "legacy")

# Each splice costs a proof one pass over its member, so past this many one large one is cheaper.
_MOST_SPLICES = 32
_todo_id = itemgetter("todo_id")


class State:
    """A valid projection. Its records are shared with the projection, so never change them."""

    __slots__ = ("details", "goal_id", "leases", "mode", "projection", "todos")
    todos: dict[str, JsonObject]

    def __init__(self, goal_id: str, projection: Projection, known: "State | None" = None) -> None:
        """Raises `BadState`. Todos that are the very objects of `known` are not checked again."""
        member = projection.member
        self.goal_id = goal_id
        self.projection = projection
        if member("goal_id") != goal_id:
            raise BadState(f"it belongs to the Goal {member('goal_id')!r:.80}")
        mode = member("handoff_mode")
        self.mode: str = "legacy" if mode is None else mode
        if self.mode not in MODES:
            raise BadState(f"its handoff_mode {mode!r:.80} is unknown")
        self.todos = self._checked_todos(known)
        self.leases = _by_todo_id("leases", member("leases"))
        if not self.leases.keys() <= self.todos.keys():
            raise BadState("a lease names a Todo that does not exist")
        self.details = _by_todo_id(members.DETAILS, member(members.DETAILS, []))
        for details in _not_among(self.details, known.details if known else {}):
            members.check_details(details)
        if not (known and known.projection.member(members.ORDER) is member(members.ORDER)):
            members.check_order(member(members.ORDER, []))

    def closed_count(self) -> int:
        """How many Todos are done or deferred."""
        return sum(map(itemgetter("done"), self.todos.values()))

    def after(self, operation_id: str, decision: Decision) -> tuple[Projection, list[JsonObject]]:
        """The projection with the decision carried out, and the events that say so."""
        before, dropped = self.projection, decision.dropped
        leases = sorted(decision.leases, key=_todo_id)
        todos = sorted((todo.record for todo in decision.todos), key=_todo_id)
        details = [
            todo.details
            for todo in decision.todos
            if todo.details != self.details.get(todo.todo_id, {"todo_id": todo.todo_id})
        ]
        edits = [
            *self._record_edits("leases", self.leases, leases, dropped),
            *self._record_edits("todos", self.todos, todos, dropped),
            *self._record_edits(members.DETAILS, self.details, details, dropped),
            *self._order_edits(decision.added, dropped),
            *(_set([name], value) for name, value in decision.members),
        ]
        if not edits:
            return before, []
        projection = before.edited(edits)
        if todos or dropped:
            count, digest = len(projection.member("todos")), projection.member_digest("todos")
            changes = read_model.edits(before.member("todo_read_model"), count, digest, todos)
            edits = [_set(["todo_read_model", key], value) for key, value in changes.items()]
            projection = projection.edited(edits, same_delta=True)
        written = [*(("lease", lease) for lease in leases), *(("todo", todo) for todo in todos)]
        mutations = [{"kind": f"{kind}_upsert", kind: record} for kind, record in written]
        event = {
            "schema_version": "loopx_coordination_projection_mutation_event_v0",
            "operation_id": operation_id,
            "goal_id": self.goal_id,
            "mutation_kinds": [mutation["kind"] for mutation in mutations],
            "targets": [f"{kind}:{record['todo_id']}" for kind, record in written],
            "mutation_sha256": canonical.digest(mutations),
            "previous_projection_sha256": before.digest,
            "next_projection_sha256": projection.digest,
        }
        return projection, [event]

    def _checked_todos(self, known: "State | None") -> dict[str, JsonObject]:
        todos, model = self.projection.member("todos"), self.projection.member("todo_read_model")
        if todos is None:
            raise BadState("it has no todos")
        known_todos, known_model = [], {}
        if known:
            known_todos = known.projection.member("todos")
            known_model = known.projection.member("todo_read_model")
            if known_todos is todos and known_model == model:
                return known.todos
        by_id = _by_todo_id("todos", todos)
        absent = read_model.check_model(model, len(todos), self.projection.member_digest("todos"))
        checked = known.todos if known and _same_fields(known_model, model) else {}
        read_model.check_todos(_not_among(by_id, checked), absent)
        if list(by_id) != sorted(by_id):
            raise BadState("the Todos are not in order of todo_id, each once")
        return by_id

    def _record_edits(
        self,
        member: str,
        old: dict[str, JsonObject],
        records: Sequence[JsonObject],
        dropped: Collection[str],
    ) -> list[JsonObject]:
        """Edits that keep a list of records in order of Todo id."""
        changes: dict[str, list[JsonObject]] = {each: [] for each in dropped if each in old}
        changes |= {record["todo_id"]: [record] for record in records}
        if not changes:
            return []
        ids = list(old)
        # Leases may be read out of order, but are always written in order.
        if self.projection.member(member) is None or ids != sorted(ids):
            kept = [record for todo_id, record in old.items() if todo_id not in changes]
            return [_set([member], sorted([*kept, *records], key=_todo_id))]
        places = [(bisect_left(ids, each), each in old, changes[each]) for each in sorted(changes)]
        return _splices(member, self.projection.member(member), places)

    def _order_edits(self, added: Sequence[str], dropped: Collection[str]) -> list[JsonObject]:
        order = self.projection.member(members.ORDER)
        if order is None:
            return [_set([members.ORDER], list(added))] if added else []
        if added:
            return [deltas.splice([members.ORDER], len(order), 0, list(added))]
        if dropped:
            places = [index for index, todo_id in enumerate(order) if todo_id in dropped]
            return _splices(members.ORDER, order, [(index, True, []) for index in places])
        return []


def first_projection(
    goal_id: str,
    mode: str = "hard_lease",
    todos: list[JsonObject] | None = None,
    leases: list[JsonObject] | None = None,
    model: str = read_model.DOMAIN_MODEL,
    *,
    keep_finished: int | None = None,
) -> Projection:
    """What a Goal's first commit holds. Without `keep_finished`, it keeps every Todo."""
    retention = {members.RETENTION: {"keep_finished": keep_finished}}
    todos = sorted(todos or [], key=_todo_id)
    return Projection.of(
        {
            "schema_version": "loopx_coordination_runtime_shadow_projection_v0",
            "source_authority": "legacy_markdown_and_task_lease",
            "partitions": {"leases": None, "todos": None},
            "goal_id": goal_id,
            "handoff_mode": mode,
            "todos": todos,
            "leases": sorted(leases or [], key=_todo_id),
            "todo_read_model": read_model.summary(model, len(todos), canonical.encode(todos, 1)),
            **({} if keep_finished is None else retention),
        }
    )


def _by_todo_id(member: str, records: Any) -> dict[str, JsonObject]:
    try:
        by_id = dict(zip(map(_todo_id, records), records, strict=True))
    except (KeyError, TypeError):
        by_id = None
    if by_id is None or not isinstance(records, list):
        raise BadState(f"{member} is not a list of objects that each have a todo_id")
    if len(by_id) != len(records):
        raise BadState(f"{member} has two records for one Todo")
    return by_id


def _not_among(records: dict[str, JsonObject], known: dict[str, JsonObject]) -> list[JsonObject]:
    return [record for todo_id, record in records.items() if known.get(todo_id) is not record]


def _same_fields(first: JsonObject, second: JsonObject) -> bool:
    return bool(first["contract_fields"] == second["contract_fields"])


def _set(path: list[str], value: Any) -> JsonObject:
    return {"op": "set", "path": path, "value": value}


def _splices(
    member: str, items: list[Any], places: list[tuple[int, bool, list[Any]]]
) -> list[JsonObject]:
    """`places` are in order: an index, whether the item there goes, and what is put there."""
    runs: list[tuple[int, int, list[Any]]] = []
    for index, goes, inserted in places:
        if runs and runs[-1][1] == index:
            start, _, run = runs.pop()
        else:
            start, run = index, []
        run += inserted
        runs.append((start, index + goes, run))
    if len(runs) > _MOST_SPLICES:
        start, end, whole = runs[0]
        for next_start, next_end, run in runs[1:]:
            whole += items[end:next_start] + run
            end = next_end
        runs = [(start, end, whole)]
    # Last first, so that none moves the items of another.
    return [deltas.splice([member], start, end - start, run) for start, end, run in runs[::-1]]
