"""Deltas between projections, and where checkpoints fall.

`apply` is the Python mirror of the walk in `sql/sqlite/v2/verify_window.sql`.
"""

from typing import Any

from loopx_sqlite.contract.canonical import JsonObject, encode, encode_unchecked

SCHEMA_VERSION = "authority_state_delta_v0"
WINDOW = 64
"""Commits per checkpoint. Checkpoints sit at cursors 1, 65, 129, ..."""

# Each operation costs a proof one pass over its member, so past this many one large one is cheaper.
_MAX_OPERATIONS_PER_VALUE = 8
_FIELDS = {
    "set": {"op", "path", "value"},
    "remove": {"op", "path"},
    "splice": {"op", "path", "index", "remove", "insert"},
}


class BadDelta(ValueError):
    """`fault` is `delta_malformed` or `delta_does_not_apply`, as the SQL names them."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.fault = fault


def checkpoint_of(cursor: int) -> int:
    """The cursor at which the window of `cursor` starts."""
    return (cursor - 1) // WINDOW * WINDOW + 1


def wrap(operations: list[JsonObject]) -> JsonObject:
    """The delta as it is stored."""
    return {"schema_version": SCHEMA_VERSION, "operations": operations}


def unwrap(delta: Any) -> list[JsonObject]:
    """The operations of a stored delta, if it is well formed."""
    if not (
        isinstance(delta, dict)
        and delta.keys() == {"schema_version", "operations"}
        and delta["schema_version"] == SCHEMA_VERSION
        and isinstance(operations := delta["operations"], list)
        and all(map(_is_operation, operations))
    ):
        raise BadDelta("delta_malformed")
    return operations


def apply(state: JsonObject, operations: list[JsonObject]) -> JsonObject:
    """The state after `operations`. It shares what did not change; `state` is left as it was."""
    result = dict(state)
    copies = {id(result): result}
    for operation in operations:
        *parents, key = operation["path"]
        parent = result
        for name in parents:
            child = parent.get(name)
            if not isinstance(child, dict):
                raise BadDelta("delta_does_not_apply")
            if id(child) not in copies:
                child = parent[name] = dict(child)
                copies[id(child)] = child
            parent = child
        _apply_to(parent, key, operation)
    return result


def between(before: Any, after: Any, path: list[str]) -> list[JsonObject]:
    """Operations that turn the value `before`, found at `path`, into `after`."""
    if isinstance(before, dict) and isinstance(after, dict):
        operations = [{"op": "remove", "path": [*path, key]} for key in before if key not in after]
        for key, value in after.items():
            if key not in before:
                operations.append({"op": "set", "path": [*path, key], "value": value})
            elif not _same(before[key], value):
                operations += between(before[key], value, [*path, key])
        if len(operations) <= _MAX_OPERATIONS_PER_VALUE or not path:
            return operations
    elif isinstance(before, list) and isinstance(after, list):
        return _splices(before, after, path)
    return [{"op": "set", "path": path, "value": after}]


def splice(path: list[str], index: int, remove: int, insert: list[Any]) -> JsonObject:
    return {"op": "splice", "path": path, "index": index, "remove": remove, "insert": insert}


def _is_operation(operation: Any) -> bool:
    if not isinstance(operation, dict) or operation.keys() != _FIELDS.get(str(operation.get("op"))):
        return False
    path = operation["path"]
    if not (isinstance(path, list) and path and all(isinstance(key, str) for key in path)):
        return False
    return operation["op"] != "splice" or (
        isinstance(operation["insert"], list)
        and all(type(operation[n]) is int and operation[n] >= 0 for n in ("index", "remove"))
    )


def _apply_to(parent: JsonObject, key: str, operation: JsonObject) -> None:
    if operation["op"] == "set":
        parent[key] = operation["value"]
    elif operation["op"] == "remove":
        if key not in parent:
            raise BadDelta("delta_does_not_apply")
        del parent[key]
    else:
        items, start = parent.get(key), operation["index"]
        end = start + operation["remove"]
        if not isinstance(items, list) or end > len(items):
            raise BadDelta("delta_does_not_apply")
        parent[key] = items[:start] + operation["insert"] + items[end:]


def _splices(before: list[Any], after: list[Any], path: list[str]) -> list[JsonObject]:
    if len(before) == len(after):
        # Far-apart changes stay small, where one splice would hold all that lies between them.
        changed = [index for index, same in enumerate(map(_same, before, after)) if not same]
        if len(changed) <= _MAX_OPERATIONS_PER_VALUE:
            return [splice(path, index, 1, [after[index]]) for index in changed]
    shorter = min(len(before), len(after))
    start = tail = 0
    while start < shorter and _same(before[start], after[start]):
        start += 1
    while tail < shorter - start and _same(before[-1 - tail], after[-1 - tail]):
        tail += 1
    return [splice(path, start, len(before) - start - tail, after[start : len(after) - tail])]


def _same(left: Any, right: Any) -> bool:
    """Equality of two parsed canonical values. Python alone would say that `1` equals `true`."""
    if left is right:
        return True
    if left != right:
        return False
    try:
        return encode_unchecked(left) == encode_unchecked(right)
    except TypeError:  # A lone surrogate.
        return encode(left) == encode(right)
