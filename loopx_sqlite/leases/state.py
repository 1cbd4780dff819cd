"""A projection read as a Goal's mode, Todos and leases, and the edits that change them."""

from bisect import bisect_left
from operator import itemgetter
from typing import Any

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.leases import read_model
from loopx_sqlite.leases.facts import Decision
from loopx_sqlite.leases.read_model import BadState

MODES = ("hard_lease", "soft_claim", "legacy")
_todo_id = itemgetter("todo_id")


class State:
    """A valid projection. Its records are shared with the projection, so never change them."""

    __slots__ = ("goal_id", "leases", "mode", "projection", "todos")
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
        todos, model = member("todos"), member("todo_read_model")
        if todos is None:
            raise BadState("it has no todos")
        if (
            known is not None
            and known.projection.member("todos") is todos
            and known.projection.member("todo_read_model") == model
        ):
            self.todos = known.todos
        else:
            self.todos = read_model.index_todos(todos, projection.member_text("todos"), model)
        self.leases = _index_leases(member("leases"), self.todos)

    def after(self, operation_id: str, decision: Decision) -> tuple[Projection, list[JsonObject]]:
        """The projection with these records put in, and the events that say so."""
        before = self.projection
        edits, mutations, targets = [], [], []
        for kind, records in (("lease", decision.leases), ("todo", decision.todos)):
            for record in records:
                text = canonical.encode(record)
                record = canonical.decode(text)  # As if it had been read back from the store.
                edits.append(_upsert(f"{kind}s", before.member(f"{kind}s"), record))
                mutations.append({"kind": f"{kind}_upsert", kind: canonical.embed(text)})
                targets.append(f"{kind}:{record['todo_id']}")
        if not edits:
            return before, []
        projection = before.edited(edits + self._model_edits(edits[-1] if decision.todos else None))
        event = {
            "schema_version": "loopx_coordination_projection_mutation_event_v0",
            "operation_id": operation_id,
            "goal_id": self.goal_id,
            "mutation_kinds": [mutation["kind"] for mutation in mutations],
            "targets": targets,
            "mutation_sha256": canonical.digest(mutations),
            "previous_projection_sha256": before.digest,
            "next_projection_sha256": projection.digest,
        }
        return projection, [event]

    def _model_edits(self, todo_edit: JsonObject | None) -> list[JsonObject]:
        model = self.projection.member("todo_read_model")
        schema = model["schema_version"]
        wanted = {"contract_fields": read_model.FIELDS[schema]}
        if todo_edit:
            todos = deltas.apply({"todos": self.projection.member("todos")}, [todo_edit])["todos"]
            wanted = read_model.summary(schema, len(todos), canonical.encode(todos, 1))
        return [
            {"op": "set", "path": ["todo_read_model", key], "value": value}
            for key, value in wanted.items()
            if model[key] != value
        ]


def first_projection(
    goal_id: str,
    mode: str = "hard_lease",
    todos: list[JsonObject] | None = None,
    leases: list[JsonObject] | None = None,
    model: str = read_model.DOMAIN_MODEL,
) -> Projection:
    """What a Goal's first commit holds."""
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
        }
    )


def _index_leases(leases: Any, todos: dict[str, JsonObject]) -> dict[str, JsonObject]:
    try:
        by_todo = dict(zip(map(_todo_id, leases), leases, strict=True))
    except (KeyError, TypeError):
        by_todo = None
    if by_todo is None or not isinstance(leases, list):
        raise BadState("leases is not a list of objects that each have a todo_id")
    if len(by_todo) != len(leases):
        raise BadState("a Todo has two leases")
    if not by_todo.keys() <= todos.keys():
        raise BadState("a lease names a Todo that does not exist")
    return by_todo


def _upsert(member: str, records: list[JsonObject], record: JsonObject) -> JsonObject:
    ids, todo_id = list(map(_todo_id, records)), record["todo_id"]
    if ids != sorted(ids):  # Leases may be read out of order, but are always written in order.
        others = [other for other in records if other["todo_id"] != todo_id]
        return {"op": "set", "path": [member], "value": sorted([*others, record], key=_todo_id)}
    index = bisect_left(ids, todo_id)
    return deltas.splice([member], index, int(ids[index : index + 1] == [todo_id]), [record])
