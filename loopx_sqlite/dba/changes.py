"""What differs between two states, told by Todo id and field rather than by array position."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.projection import Projection

ABSENT: Any = object()
"""Stands for a key that is not there, which is not the same as null."""

_KIND_BY_MEMBER = {"leases": "lease", "todos": "todo"}


class Change(NamedTuple):
    kind: str
    """`lease`, `todo`, or `state` for anything else."""
    todo_id: str | None
    path: tuple[str, ...]
    """The keys within the record, or within the state. Empty for a whole record."""
    before: Any
    after: Any

    def as_json(self) -> JsonObject:
        sides = {"before": self.before, "after": self.after}
        present = {side: value for side, value in sides.items() if value is not ABSENT}
        how = "changed" if len(present) == 2 else "added" if "after" in present else "removed"
        where = {"kind": self.kind, "todo_id": self.todo_id, "path": list(self.path)}
        return {**where, "change": how, **present}


def between(before: Projection, after: Projection) -> list[Change]:
    """Leases, then Todos, then the rest. Empty only if the states are the same."""
    old, new = before.value(), after.value()
    found: list[Change] = []
    for member, kind in _KIND_BY_MEMBER.items():
        was, now = by_todo_id(old.get(member, [])), by_todo_id(new.get(member, []))
        if was is None or now is None or not (was or now):
            continue
        old.pop(member, None)
        new.pop(member, None)
        for todo_id in sorted(was.keys() | now.keys()):
            found += _differences(
                Change(kind, todo_id, (), was.get(todo_id, ABSENT), now.get(todo_id, ABSENT))
            )
        if [key for key in was if key in now] != [key for key in now if key in was]:
            found.append(Change("state", None, (member,), list(was), list(now)))
    return [*found, *_differences(Change("state", None, (), old, new))]


def by_todo_id(records: object) -> dict[str, JsonObject] | None:
    """None unless this is a list of objects, each with an id of its own."""
    if not isinstance(records, list):
        return None
    keyed = {
        record["todo_id"]: record
        for record in records
        if isinstance(record, dict) and isinstance(record.get("todo_id"), str)
    }
    return keyed if len(keyed) == len(records) else None


def _differences(change: Change) -> Iterator[Change]:
    before, after = change.before, change.after
    if before is ABSENT or after is ABSENT:
        yield change
    elif canonical.encode(before) == canonical.encode(after):  # To Python, true equals 1.
        return
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            sides = before.get(key, ABSENT), after.get(key, ABSENT)
            yield from _differences(
                Change(change.kind, change.todo_id, (*change.path, key), *sides)
            )
    else:
        yield change
