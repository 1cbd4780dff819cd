"""The `<!-- loopx:todo key=value … -->` comment under a Markdown Todo, read as record fields."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import InvalidJson
from loopx_sqlite.leases import names, times
from loopx_sqlite.leases.lease import parse_counter

VALIDATION_FIELDS = (
    "validation_command",
    "validation_command_argv",
    "validation_label",
    "validation_timeout_seconds",
)
_MAX_NODE_REFS = 8

_Reader = Callable[[str], Any]
"""Returns None for a value that LoopX would drop."""


def is_comment(line: str) -> bool:
    """Whether a stripped line is one whole comment addressed to LoopX."""
    return line[:4] == "<!--" and line[-3:] == "-->" and line[4:].lstrip().startswith("loopx:")


class Dropped(NamedTuple):
    """Part of a comment that LoopX passes over."""

    key: str
    reason: str

    @property
    def may_restrict(self) -> bool:
        """Whether it was probably meant to keep some agent from the Todo."""
        return self.key.lower().startswith(("exclude", "claim", "status"))


def read(comment: str) -> tuple[JsonObject, list[Dropped]]:
    """The fields that LoopX finds in the comment, and all that it drops."""
    pairs = comment[:-3].partition("loopx:")[2].split()
    fields: JsonObject = {}
    dropped, last_key = [], ""
    for pair in pairs[pairs[:1] == ["todo"] :]:
        key, value, fault = _pair(pair)
        if value is not None:
            if fields.get(key, value) != value:
                dropped.append(Dropped(key, f"{key} is given twice, with different values"))
            fields[key] = value
        # A bare word is the rest of the value before it, or else a key with a space after it.
        if "=" in pair or Dropped(key, "").may_restrict:
            last_key = key
        if fault:
            dropped.append(Dropped(last_key, f"{pair!r:.80} {fault}"))
    return fields, dropped


def take_validation(fields: JsonObject) -> JsonObject:
    """Remove the validation fields, and return them as the declaration that LoopX hashes."""
    declared = {key: fields.pop(key, None) for key in VALIDATION_FIELDS}
    if argv := declared["validation_command_argv"]:
        with suppress(InvalidJson):
            words = canonical.parse(argv.encode())
            if isinstance(words, list) and all(isinstance(word, str) for word in words):
                declared["validation_command_argv"] = words
    if (seconds := parse_counter(declared["validation_timeout_seconds"])) is not None:
        declared["validation_timeout_seconds"] = seconds
    return declared


@lru_cache(256)  # Most pairs, such as status=open, recur in every Todo.
def _pair(pair: str) -> tuple[str, Any, str | None]:
    key, equals, given = pair.partition("=")
    if not equals:
        return key, None, "is not key=value; write a space as %20"
    if not given:
        return key, None, None
    if key not in _READERS and key not in _LIST_READERS:
        return key, None, "has a key that a Todo does not have"
    fault = None
    if "<" in given or ">" in given:
        given, fault = re.split("[<>]", given)[0], "needs < and > written as %3C and %3E"
    try:
        text = unquote(given, errors="strict")
    except UnicodeDecodeError:
        text, fault = unquote(given), "is not percent-encoded UTF-8"
    text = " ".join(text.split())
    if key == "continuation_policy" and _READERS[f"removed_{key}"](text):
        key = f"removed_{key}"
    if key in _READERS:
        value = _READERS[key](text) if text else None
        is_whole = value is not None
    else:
        value, is_whole = _list(key, text)
    return key, value, fault or (None if is_whole else "has a value that is not valid")


def _list(key: str, text: str) -> tuple[list[Any] | None, bool]:
    separators, reader = _LIST_READERS[key]
    items = [reader(item) for part in re.split(separators, text) if (item := part.strip())]
    valid = list({repr(item): item for item in items if item is not None}.values())
    if key == "explore_result_node_refs" and len(valid) > _MAX_NODE_REFS:
        return valid[:_MAX_NODE_REFS], False
    return (sorted(valid) if key == "excluded_agents" else valid) or None, None not in items


def _matching(pattern: str, spell: Callable[[str], str] = str.lower) -> _Reader:
    return lambda text: spell(text) if re.fullmatch(pattern, spell(text), re.ASCII) else None


def _todo_id(text: str) -> str | None:
    return text.lower() if names.is_todo_id(text.lower()) else None


def _flag(text: str) -> bool | None:
    spellings = dict.fromkeys(("1", "true", "yes", "y"), True)
    return (spellings | dict.fromkeys(("0", "false", "no", "n"), False)).get(text.lower())


def _write_scope(text: str) -> str | None:
    valid = re.fullmatch(r"[^/~\s<>][^\s<>]{0,159}", text) and ".." not in text.split("/")
    return text if valid else None


def _wait(text: str) -> str | None:
    kind, _, target = text.lower().partition(":")
    if kind == "resume_at":
        valid = re.fullmatch(r".{10}t.{8}(\.\d{1,3})?(z|[+-]\d\d:\d\d)", target)
        return f"{kind}:{target.upper()}" if valid and times.parse(target) is not None else None
    pull_request = r"pr_merged:([\w.-]{1,80}/[\w.-]{1,100})?#[1-9]\d{0,8}"
    wait: str | None = _matching(rf"{pull_request}|[a-z][\w-]{{0,31}}(:[\w.:@-]{{1,96}})?")(text)
    return wait


def _decision_scope(text: str) -> JsonObject | None:
    found = re.fullmatch(
        "(private_read|write_scope|resource|production|public_claim|direction|other):"
        r"(action|lane|goal|project|global):(\*|[a-z0-9][a-z0-9_.:@*/-]{0,95})",
        text.lower(),
    )
    if not found:
        return None
    parts = zip(("kind", "granularity", "scope_key"), found.groups(), strict=True)
    return {"schema_version": "decision_scope_v0", **dict(parts)}


def _scope_outcome(text: str) -> JsonObject | None:
    outcome, _, rest = text.partition("|")
    scope, _, source = rest.partition("|")
    record = {
        "schema_version": "todo_decision_scope_outcome_v0",
        "outcome": _READERS["decision_outcome"](outcome),
        "decision_scope": _decision_scope(scope),
        "source_todo_id": _todo_id(source),
    }
    return record if all(record.values()) else None


_FREE_TEXT = """
    note evidence reason completed_at updated_at completion_turn_key completion_receipt_id
    target_key monitor_effect_id cadence next_due_at expires_at last_checked_at result_hash
    consecutive_no_change material_change max_no_change_before_replan watch_only
"""
_READERS: dict[str, _Reader] = {
    **dict.fromkeys([*_FREE_TEXT.split(), *VALIDATION_FIELDS], str),
    **dict.fromkeys(("todo_id", "unblocks_todo_id", "superseded_by"), _todo_id),
    **dict.fromkeys(("claimed_by", "bound_agent", "blocks_agent"), names.agent_or_none),
    **dict.fromkeys(("created_by", "last_actor_agent_id"), names.agent_or_none),
    **dict.fromkeys(("goal_bound", "global_gate", "no_followup"), _flag),
    **dict.fromkeys(("resume_monitor_generation", "material_change_generation"), parse_counter),
    "status": _matching("open|blocked|done|deferred"),
    "role": _matching("agent|user"),
    "task_class": _matching("advancement_task|continuous_monitor|user_gate|user_action|blocker"),
    "action_kind": _matching(r"[a-z][\w-]{0,63}"),
    "task_domain": _matching(r"[a-z][\w.-]{0,63}"),
    "capability_binding_ref": _matching(r"[a-z][\w.-]{0,31}:[a-z][\w.:-]{2,95}"),
    "task_repository": _matching(r"git:[a-z0-9.-]+(:\d+)?/[\w.~+/-]+", str),
    "continuation_policy": _matching("independent_handoff|same_agent_non_delivery"),
    "removed_continuation_policy": _matching("primary_review|review_handoff"),
    "completion_continuation": _matching("active_goal|successor|no_followup"),
    "completion_recovery": _matching("(same_turn|lifecycle_reentry)_terminal_closeout"),
    "replan_obligation_id": _matching("replan-[a-f0-9]{16}", str),
    "decision_outcome": _matching("approve|reject|cancel"),
    "decision_scope": _decision_scope,
    "resume_when": _wait,
}
_capability = _matching(r"[a-z][\w:]{0,63}", lambda text: re.sub("[- ]", "_", text.lower()))
_LIST_READERS: dict[str, tuple[str, _Reader]] = {
    "excluded_agents": (",", names.agent_or_none),
    "successor_todo_ids": ("[,;| ]", _todo_id),
    "required_write_scopes": ("[,;|]", _write_scope),
    "required_capabilities": ("[,;|]", _capability),
    "target_capabilities": ("[,;|]", _capability),
    "explore_result_node_refs": ("[,;|]", _matching(r"[A-Za-z][\w.:-]{0,95}", str)),
    "required_decision_scopes": ("[,;|]", _decision_scope),
    "decision_scope_outcomes": (",", _scope_outcome),
}
