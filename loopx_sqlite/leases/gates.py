"""LoopX's gates on starting and finishing work. We never change one, or let work past it."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.todo import Todo

_PROGRESS = """
    schema_version source_section index title priority status done archive_state claimed_by
    created_by last_actor_agent_id updated_at completed_at completion_turn_key
    completion_validation_sha256 completion_recovery completion_continuation no_followup
    decision_outcome completion_result decision_scope_outcomes note evidence reason handoff_note
    resume_ready resume_monitor_generation last_checked_at result_hash consecutive_no_change
    material_change material_change_generation monitor_effect_id
"""
_PROGRESS_FIELDS = frozenset(_PROGRESS.split())
"""Fields that record how work is going, not what the work is."""

_SCHEMAS = {
    "goal_objective": ("goal_objective_revision_v0",),
    "goal_acceptance": tuple(f"loopx_goal_acceptance_v{version}" for version in range(3)),
}
_RESEARCH_FIELDS = ("explore_result_node_refs", "replan_obligation_id")
_VALIDATOR_REVISION = "completion_validation_revision"
_VALIDATOR_HISTORY = "completion_validation_revision_history"


def objective(facts: Facts, agent: str) -> Obstacle | None:
    with _reading("goal_objective"):
        gate = _in_force(facts, "goal_objective")
        if gate is None or _is_retiring(facts):
            return None
        revisions = gate["revisions"]
        if gate["adoptions"].get(agent, {}).get("digest") == (digest := revisions[-1]["digest"]):
            return None
    code = "goal_objective_review_required"
    reason = f"{agent} has not adopted the Goal's current objective"
    guard = _guard(code, reason) | {"revision": len(revisions), "digest": digest}
    return Obstacle(code, reason, goal_objective_guard=guard)


def acceptance(facts: Facts, todo_id: str) -> Obstacle | None:
    if not acceptance_covers(facts, todo_id):
        return None
    with _reading("goal_acceptance"):
        binding = _binding(facts.member("goal_acceptance"), todo_id)
        if _is_retiring(facts):
            code, reason = "goal_acceptance_goal_retiring", "the Goal is being retired"
        elif binding is None:
            code, reason = "goal_acceptance_unbound", "no acceptance criterion is bound to it"
        elif binding["todo_semantic_digest"] not in _digests(facts.todos[todo_id]):
            code, reason = "goal_acceptance_stale", "it changed after its acceptance was confirmed"
        else:
            return None
    return Obstacle(code, reason, goal_acceptance_guard=_guard(code, reason) | {"todo_id": todo_id})


def acceptance_covers(facts: Facts, todo_id: str) -> bool:
    if facts.member("goal_acceptance") is None:
        return False
    with _reading("goal_acceptance"):
        gate = _in_force(facts, "goal_acceptance")
        if gate is None or gate["document"] is None or gate.get("enabled") is False:
            return False
        scope = gate["document"].get("scope") or {}
        if scope.get("kind") == "selected_work":
            return todo_id in scope["todo_ids"]
        todo = facts.todos[todo_id]
        return _binding(gate, todo_id) is not None or (
            todo["role"] == "agent"
            and todo["status"] in ("open", "blocked")
            and todo.get("task_class") in (None, "advancement_task")
        )


def completion(facts: Facts, todo: Todo) -> Obstacle | None:
    """Completions that have checks or consequences which we do not model."""
    has = todo.record.get
    if has("completion_validation_required") or has("completion_validation_sha256"):
        reason = "its validation command must pass first"
    elif acceptance_covers(facts, todo.todo_id):
        reason = "the Goal's acceptance criteria must pass first"
    elif not todo.is_plain_work:
        reason = "it is a gate, a monitor, a blocker or a user's Todo"
    elif has("unblocks_todo_id") or has("capability_binding_ref"):
        reason = "another Todo or a capability depends on how it ends"
    elif has("action_kind") == "joint_probe" or any(map(has, _RESEARCH_FIELDS)):
        reason = "LoopX's research gate must pass first"
    else:
        return None
    return Obstacle("completion_requires_loopx", reason)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """A gate that cannot be read stays shut."""
    try:
        yield
    except (AttributeError, LookupError, TypeError):
        raise BadState(f"its {name} is in a form that only LoopX can judge") from None


def _in_force(facts: Facts, name: str) -> JsonObject | None:
    """A gate that belongs to an earlier life of the Goal does not count."""
    gate, lifecycle = facts.member(name), facts.member("goal_acceptance_lifecycle")
    if gate is None:
        return None
    life, owner = None if lifecycle is None else lifecycle["goal_ref"], gate.get("owner_goal_ref")
    half_migrated = name == "goal_acceptance" and (life is None) != (owner is None)
    if gate["schema_version"] not in _SCHEMAS[name] or half_migrated:
        raise LookupError(name)
    return gate if owner == life else None


def _is_retiring(facts: Facts) -> bool:
    return (facts.member("goal_acceptance_lifecycle") or {}).get("state") == "retiring"


def _binding(gate: JsonObject, todo_id: str) -> JsonObject | None:
    return next((entry for entry in gate["bindings"] if entry["todo_id"] == todo_id), None)


def _digests(todo: JsonObject) -> Iterator[str]:
    """Of the work as it is, and as it was before changes that need no new confirmation."""
    variants = [{key: value for key, value in todo.items() if key not in _PROGRESS_FIELDS}]
    for field in ("completion_receipt_id", "resume_when"):
        variants += [_without(work, field) for work in variants if field in work]
    for rewound in (_with_fewer_successors, _with_earlier_validators):
        variants += [earlier for work in variants for earlier in rewound(work)]
    return map(canonical.digest, variants)


def _with_fewer_successors(work: JsonObject) -> Iterator[JsonObject]:
    if (successors := work.get("successor_todo_ids")) is not None:
        yield _without(work, "successor_todo_ids")
        yield from (work | {"successor_todo_ids": successors[:n]} for n in range(len(successors)))


def _with_earlier_validators(work: JsonObject) -> Iterator[JsonObject]:
    for number, revision in enumerate(history := work.get(_VALIDATOR_HISTORY) or []):
        yield work | {_VALIDATOR_REVISION: number, _VALIDATOR_HISTORY: history[:number]}
        if number == 0:
            bare = _without(work, _VALIDATOR_REVISION, _VALIDATOR_HISTORY)
            # A validator that was added to a Todo without one records what the Todo had then.
            if (before := revision.get("previous_validation_authority")) is not None:
                bare = _without(bare, "completion_validation_required") | before
            yield bare


def _without(work: JsonObject, *fields: str) -> JsonObject:
    return {key: value for key, value in work.items() if key not in fields}


def _guard(code: str, reason: str) -> JsonObject:
    return {"allowed": False, "reason_code": code, "reason": reason}
