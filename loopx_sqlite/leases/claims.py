"""Moving a Todo's claim along with its lease."""

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import InvalidJson
from loopx_sqlite.leases import names, times
from loopx_sqlite.leases.checks import require
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.todo import Todo


def move(facts: Facts, request: Request, heir: str) -> Todo | None:
    """The Todo claimed by `heir`, or None if it is already. Raises `Refused`."""
    require(facts, request, _immovable(facts, request))
    todo = Todo(facts.todos[request.todo_id], facts.details.get(request.todo_id))
    for agent in (request.owner, heir):
        require(facts, request, barred_actor(facts, todo, agent), agent)
    if heir == request.owner:
        return None
    moved = todo.record | {
        "claimed_by": heir,
        "last_actor_agent_id": request.owner,
        "updated_at": times.stamp(facts.now),
    }
    return Todo(moved | _rebound_note(todo.record, moved), todo.details)


def barred_actor(facts: Facts, todo: Todo | None, agent: str) -> Obstacle | None:
    """Why `agent` may not change the Todo's record."""
    if agent not in facts.agents:
        return Obstacle("actor_not_registered", f"{agent} is not one of the Goal's agents")
    if todo is None:
        return None
    if agent in todo.excluded_agents:
        return Obstacle("actor_excluded", f"{agent} is excluded from the Todo")
    if (bound := todo.record.get("bound_agent")) and names.agent_or_none(bound) != agent:
        return Obstacle("bound_agent_mismatch", f"the Todo is bound to {bound}")
    return None


def unregistered_owner(facts: Facts, agent: str) -> Obstacle | None:
    barred = barred_actor(facts, None, agent)
    return Obstacle("owner_not_registered", barred.reason) if barred else None


def _immovable(facts: Facts, request: Request) -> Obstacle | None:
    todo = facts.todo(request.todo_id)
    if facts.mode != "hard_lease":
        reason = f"a claim moves only in the mode hard_lease, and the Goal's is {facts.mode}"
        return Obstacle("claim_transfer_requires_hard_lease", reason)
    if todo is None or not (todo.is_for_agents and todo.is_open):
        reason = "only the claim on an open agent Todo can move"
        return Obstacle("claim_transfer_requires_open_agent_todo", reason)
    if (claimant := todo.claimed_by) != request.owner:
        reason = f"the Todo is claimed by {claimant or 'nobody'}, not by {request.owner}"
        return Obstacle("claim_transfer_owner_mismatch", reason)
    if todo.record.get("removed_continuation_policy"):
        reason = "the Todo has a continuation policy that LoopX has withdrawn"
        return Obstacle("removed_continuation_policy", reason)
    return None


def _rebound_note(before: JsonObject, after: JsonObject) -> JsonObject:
    """A continuation note that vouched for the Todo before the move must still do so after it."""
    try:
        note = canonical.parse(str(before.get("note")).encode("utf-8", "surrogatepass"))
        if (
            isinstance(note, dict)
            and note.get("kind") == "loopx-explicit-continuation"
            and note.get("todo_facts") == _facts_digest(before)
        ):
            return {"note": canonical.encode(note | {"todo_facts": _facts_digest(after)}).decode()}
    except InvalidJson:
        pass
    return {}


def _facts_digest(todo: JsonObject) -> str:
    left_out = ("note", "updated_at", "last_actor_agent_id")
    return canonical.digest({key: value for key, value in todo.items() if key not in left_out})
