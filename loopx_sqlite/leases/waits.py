"""The two kinds of wait that keep a Todo from being worked on: for a Todo, and for a time."""

import re
from collections.abc import Mapping

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import names, times
from loopx_sqlite.leases.obstacle import Obstacle

_RFC_3339 = (
    r"[1-9]\d{3}-\d\d-\d\dT([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,3})?"
    r"(Z|[+-]((0\d|1[0-3]):[0-5]\d|14:00))"
)


def checked(text: str) -> str:
    """A wait as a user typed it, in the spelling that is stored."""
    kind, rest = _split(text)
    if kind == "resume_at" and is_well_formed(kind, rest):
        rest = precise_stamp(times.parse(rest) or 0)  # In UTC, it may leave the range.
    if not is_well_formed(kind, rest):
        rule = "todo_done:TODO_ID, or resume_at: and a time such as 2030-01-01T09:00:00Z"
        raise names.invalid("invalid_resume_when", "wait", text, rule)
    return f"{kind}:{rest}"


def for_todo(todo_id: str) -> str:
    return f"todo_done:{todo_id}"


def target(wait: str) -> str | None:
    """The Todo that it waits for, if it is that kind of wait."""
    kind, rest = _split(wait)
    return rest if kind == "todo_done" and names.is_todo_id(rest) else None


def due(wait: str) -> float | None:
    """The time that it waits for, if it is that kind of wait."""
    kind, rest = _split(wait)
    return times.parse(rest) if kind == "resume_at" and is_well_formed(kind, rest) else None


def is_over(wait: str, now: float) -> bool:
    """Of a wait that has no `target`. LoopX's other kinds keep nobody from a lease."""
    time = due(wait)
    return _split(wait)[0] not in ("todo_done", "resume_at") if time is None else now >= time


def obstacle(todos: Mapping[str, JsonObject], todo_id: str, wait: str, now: float) -> Obstacle:
    """An unmet wait, described as LoopX describes it."""
    if target_id := target(wait):
        return _for_todo(todos, todo_id, target_id)
    if (time := due(wait)) is not None:
        return _for_time(time, now)
    reason = f"its wait {wait!r:.200} is malformed"
    return Obstacle("todo_dependency_invalid", reason, resume_condition={"resume_when": wait})


def is_well_formed(kind: str, target: str) -> bool:
    if kind == "todo_done":
        return names.is_todo_id(target)
    return (
        kind == "resume_at"
        and re.fullmatch(_RFC_3339, target.upper(), re.ASCII) is not None
        and times.parse(target) is not None
    )


def _split(wait: object) -> tuple[str, str]:
    kind, _, rest = names.trimmed(wait).lower().partition(":")
    return kind, rest


def _for_todo(todos: Mapping[str, JsonObject], todo_id: str, target_id: str) -> Obstacle:
    target = todos.get(target_id)
    details: JsonObject = {"target_todo_id": target_id, "target_status": None}
    if target:
        for field in ("status", "archive_state", "source_section", "task_class"):
            details[f"target_{field}"] = target.get(field)
        if target.get("claimed_by"):
            details["target_claimed_by"] = target["claimed_by"]
    if target_id == todo_id:
        details["invalid_state"] = "dependency_self_reference"
    elif cycle := _cycle_from(todos, todo_id):
        first = cycle.index(min(cycle))
        details["invalid_state"] = "dependency_cycle"
        details["dependency_cycle_size"] = len(cycle)
        details["dependency_cycle_todo_ids"] = (cycle[first:] + cycle[:first])[:8]
    elif details.get("target_task_class") == "continuous_monitor":
        details["invalid_state"] = "monitor_completion_requires_replan"
    return _obstacle("todo_done", target_id, f"it waits for {target_id} to be done", details)


def _cycle_from(todos: Mapping[str, JsonObject], todo_id: str) -> list[str]:
    chain: dict[str, int] = {}
    while todo_id not in chain:
        todo = todos.get(todo_id, {})
        kind, target = _split(todo.get("resume_when"))
        if kind != "todo_done" or todo.get("status") == "done":
            return []
        chain[todo_id] = len(chain)
        todo_id = target
    return list(chain)[chain[todo_id] :]


def _for_time(time: float, now: float) -> Obstacle:
    scheduled = precise_stamp(time)
    details = {
        "scheduled_for": scheduled,
        "evaluated_at": precise_stamp(now),
        "clock_provider": "runtime_clock",
        "generation_fence": "once_at_or_after_scheduled_for",
        "material_change": False,
        "material_change_generation": 0,
        "resume_receipt": None,
    }
    return _obstacle("resume_at", scheduled, f"it waits until {scheduled}", details)


def precise_stamp(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    fraction = f".{milliseconds:03d}" if milliseconds else ""
    return f"{times.stamp(whole)[:-1]}{fraction}Z"


def _obstacle(kind: str, target: str, reason: str, details: JsonObject) -> Obstacle:
    state = "invalid" if "invalid_state" in details else "pending"
    if state == "invalid":
        reason += f", which can never happen ({details['invalid_state']})"
    condition = {
        "schema_version": "todo_resume_condition_v0",
        "resume_when": f"{kind}:{target}",
        "kind": kind,
        "target": target,
        "satisfied": False,
        "availability_reason": f"resume_condition_{state}",
    }
    return Obstacle(f"todo_dependency_{state}", reason, resume_condition=condition | details)
