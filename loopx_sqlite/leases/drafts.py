"""What a user says of a new or changed Todo, checked and brought to the spelling that is stored."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import names, reach, scopes, waits
from loopx_sqlite.leases.todo import DEFAULT_PRIORITY, PRIORITIES
from loopx_sqlite.leases.workspace import checked_repository

MAX_ATTEMPTS = 1000

_PRIORITY_PREFIX = r"(?i)\[(P\d+)(?:[- ]([^\]]*))?\] ?(.+)"
_MARKDOWN_SEPARATORS = frozenset(",;|")


class Draft(NamedTuple):
    todo_id: str | None
    fields: JsonObject
    """Those of its record."""
    waits: list[str]
    after: list[str]
    """The ids among its waits that have to exist."""
    max_attempts: int | None


def draft(
    text: str,
    *,
    todo_id: str | None = None,
    claimed_by: str | None = None,
    excluded_agents: Sequence[str] = (),
    resume_when: str | Sequence[str] | None = None,
    after: str | Sequence[str] = (),
    priority: str | None = None,
    write_scopes: Sequence[str] = (),
    task_repository: str | None = None,
    max_attempts: int | None = None,
) -> Draft:
    level, title = split_text(text, priority)
    fields = text_fields(level or DEFAULT_PRIORITY, title)
    if claimed_by is not None:
        fields["claimed_by"] = names.agent(claimed_by)
    if excluded_agents:
        fields["excluded_agents"] = sorted(names.agent_list(excluded_agents))
    if write_scopes:
        fields["required_write_scopes"] = checked_scopes(write_scopes)
    if task_repository is not None:
        fields["task_repository"] = checked_repository(task_repository)
    return Draft(
        None if todo_id is None else names.todo_id(todo_id),
        fields,
        *checked_waits(after, resume_when),
        checked_attempts(max_attempts),
    )


def split_text(text: str, priority: str | None) -> tuple[str | None, str]:
    """The priority, whether given or written before the text as `[P0]`; and the rest."""
    title, level = names.line("invalid_todo_text", "Todo text", text), checked_priority(priority)
    if not (prefixed := re.fullmatch(_PRIORITY_PREFIX, title)):
        return level, title
    if level not in (None, written := checked_priority(prefixed[1])):
        raise names.invalid(
            "invalid_priority", "priority", priority, f"{written}, as the text does"
        )
    return written, without_priority(title)


def without_priority(text: str) -> str:
    """The rest of a tag such as `[P1 backend]` stays, as it may be what tells two Todos apart."""
    if not (prefixed := re.fullmatch(_PRIORITY_PREFIX, text)):
        return text
    tag = (prefixed[2] or "").strip()
    return f"[{tag}] {prefixed[3]}" if tag else prefixed[3]


def text_fields(priority: str, title: str) -> JsonObject:
    return {"priority": priority, "title": title, "text": f"[{priority}] {title}"}


def checked_priority(priority: object) -> str | None:
    if priority is None:
        return None
    if (level := names.trimmed(priority).upper()) not in PRIORITIES:
        raise names.invalid("invalid_priority", "priority", priority, "P0, the most urgent, to P4")
    return level


def checked_scopes(given: Sequence[str]) -> list[str]:
    """With braces expanded: LoopX writes a Todo's scopes into Markdown, and splits them again."""
    expanded = [path for scope in scopes.checked(given) for path in reach.expanded(scope)]
    for scope in expanded:
        if not _MARKDOWN_SEPARATORS.isdisjoint(scope):
            rule = "? in place of a comma, ; or |, which LoopX cannot store in a Todo"
            raise names.invalid("invalid_write_scope", "write scope", scope, rule)
    return scopes.checked(expanded)


def checked_waits(
    after: str | Sequence[str], resume_when: str | Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Every wait, each once; and the ids of `after`."""
    todo_ids = list(map(names.todo_id, _listed(after)))
    given = [*map(waits.for_todo, todo_ids), *map(waits.checked, _listed(resume_when))]
    return list(dict.fromkeys(given)), todo_ids


def checked_attempts(count: int | None) -> int | None:
    if count is None:
        return None
    return names.whole_number("invalid_max_attempts", "most attempts", count, 1, MAX_ATTEMPTS)


def _listed(value: str | Sequence[str] | None) -> Sequence[str]:
    return () if value is None else [value] if isinstance(value, str) else value
