"""What a Todo record may hold, and the summary of the Todos that a projection carries."""

from collections.abc import Sequence
from hashlib import sha256
from operator import itemgetter
from typing import Any

from loopx_sqlite.contract.canonical import JsonObject

DOMAIN_MODEL, DOMAIN_RECORD = "loopx_todo_domain_read_record_v0", "todo_domain_record_v0"
MARKDOWN_MODEL, MARKDOWN_RECORD = "loopx_todo_canonical_read_record_v0", "todo_item_v0"

_NAMES = """
    done text schema_version todo_id role status priority title archive_state task_class
    action_kind task_domain capability_binding_ref task_repository continuation_policy
    removed_continuation_policy required_write_scopes required_capabilities target_capabilities
    explore_result_node_refs decision_scope required_decision_scopes decision_outcome
    decision_scope_outcomes claimed_by created_by last_actor_agent_id bound_agent goal_bound
    blocks_agent excluded_agents global_gate unblocks_todo_id resume_when
    resume_monitor_generation resume_condition resume_ready no_followup successor_todo_ids
    completion_continuation completion_recovery completion_receipt_id replan_obligation_id
    target_key cadence next_due_at expires_at watch_only last_checked_at result_hash
    consecutive_no_change material_change material_change_generation max_no_change_before_replan
    monitor_effect_id note evidence reason completed_at completion_turn_key completion_result
    updated_at superseded_by completion_validation_required completion_validation_sha256
    completion_validation_revision completion_validation_revision_history handoff_note
"""
_DOMAIN_FIELDS = _NAMES.split()
_MARKDOWN_FIELDS = ["index", *_DOMAIN_FIELDS[:9], "source_section", *_DOMAIN_FIELDS[9:]]
FIELDS = {DOMAIN_MODEL: _DOMAIN_FIELDS, MARKDOWN_MODEL: _MARKDOWN_FIELDS}
_RECORD_FIELDS = {DOMAIN_RECORD: _DOMAIN_FIELDS, MARKDOWN_RECORD: _MARKDOWN_FIELDS}

# Newest first. An older release's list lacks the first so many of these.
_LATER_FIELDS = (
    "completion_receipt_id",
    "completion_result",
    "completion_validation_revision",
    "completion_validation_revision_history",
)
_OLDER_LISTS_LACK = (0, 1, 2, 4)
_DONE_BY_STATUS = {"open": False, "blocked": False, "done": True, "deferred": True}
_kind_of = itemgetter("schema_version", "role", "status", "done", "archive_state")


class BadState(ValueError):
    """The projection is proved, but is not the state of a Goal."""


def summary(schema_version: str, count: int, todos_text: bytes) -> JsonObject:
    """The `todo_read_model` of Todos with this canonical text."""
    return {
        "contract_fields": FIELDS[schema_version],
        "records_sha256": sha256(todos_text).hexdigest(),
        "schema_version": schema_version,
        "todo_count": count,
    }


def edits(model: JsonObject, count: int, digest: str, written: Sequence[JsonObject]) -> JsonObject:
    """What changes in `model` when these Todos are written, leaving `count` with this digest."""
    wanted: JsonObject = {"records_sha256": digest, "todo_count": count}
    # A longer list locks older releases of LoopX out, so it waits until a record needs it.
    lacking = set(_LATER_FIELDS).difference(model["contract_fields"])
    if not all(map(lacking.isdisjoint, written)):
        wanted["contract_fields"] = FIELDS[model["schema_version"]]
    return {key: value for key, value in wanted.items() if model[key] != value}


def check_model(model: Any, count: int, digest: str) -> set[str]:
    """Returns the fields that the release which wrote `model` did not know."""
    if not isinstance(model, dict) or (schema := str(model.get("schema_version"))) not in FIELDS:
        raise BadState("todo_read_model is missing or of an unknown version")
    if (model.get("todo_count"), model.get("records_sha256")) != (count, digest):
        raise BadState("todo_read_model does not match the Todos")
    for lacking in _OLDER_LISTS_LACK:
        absent = set(_LATER_FIELDS[:lacking])
        known = [name for name in FIELDS[schema] if name not in absent]
        if model.get("contract_fields") == known:
            return absent
    raise BadState("todo_read_model lists fields that this release does not know")


def check_todos(todos: list[JsonObject], absent_fields: set[str]) -> None:
    """Thousands of Todos come in a handful of shapes, so each distinct shape is checked once."""
    try:
        ids = list(map(itemgetter("todo_id"), todos))
        shapes = {(todo["schema_version"], *todo) for todo in todos}
        kinds = set(map(_kind_of, todos))
        texts = {*map(type, ids), *map(type, map(itemgetter("text"), todos))}
        flags = set(map(type, map(itemgetter("done"), todos)))
    except KeyError as error:
        raise BadState(f"a Todo has no {error.args[0]}") from None
    except TypeError:
        raise BadState("a Todo has a list or an object where text belongs") from None
    if texts - {str} or flags - {bool} or "" in ids:
        raise BadState("a Todo's todo_id, text or done has the wrong type")
    for schema, *fields in shapes:
        if schema not in _RECORD_FIELDS:
            raise BadState(f"a Todo has the unknown schema_version {schema!r:.80}")
        if unknown := set(fields) - (set(_RECORD_FIELDS[schema]) - absent_fields):
            raise BadState(f"a Todo has the unknown field {min(unknown)!r:.80}")
        if schema == MARKDOWN_RECORD and "source_section" not in fields:
            raise BadState("a Todo has no source_section")
    for kind in kinds:
        if not _is_valid_kind(*kind):
            raise BadState(f"a Todo's role, status, done and archive_state are {kind[1:]!r:.200}")


def _is_valid_kind(schema: str, role: Any, status: Any, done: bool, archive_state: Any) -> bool:
    if role not in ("agent", "user"):
        return False
    if schema == MARKDOWN_RECORD:
        return all(isinstance(text, str) and text for text in (status, archive_state))
    return _DONE_BY_STATUS.get(status) is done and archive_state in ("active", "archive")
