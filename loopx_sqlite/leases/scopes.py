"""Write scopes: which paths a lease reserves, and when two leases want the same ones."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from loopx_sqlite.contract.canonical import JS_WHITESPACE, JsonObject, is_plain_text
from loopx_sqlite.leases import names
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle

_FORBIDDEN = frozenset(JS_WHITESPACE + "<>")
_RULE = "a relative path or glob of up to 160 characters, without .., spaces, < or >"


def checked(scopes: Sequence[str]) -> list[str]:
    """As typed, trimmed, each once. Dropping a bad one would leave its files unprotected."""
    if isinstance(scopes, str):
        raise names.invalid("invalid_write_scope", "list of write scopes", scopes, "a list")
    for given in scopes:
        scope = names.trimmed(given)
        if not (
            is_plain_text(scope)
            and 0 < len(scope.encode("utf-16-le")) <= 2 * 160
            and scope[0] not in "/~"
            and ".." not in scope.split("/")
            and _FORBIDDEN.isdisjoint(scope)
        ):
            raise names.invalid("invalid_write_scope", "write scope", given, _RULE)
    return list(dict.fromkeys(map(names.trimmed, scopes)))


def overlap(left: str, right: str) -> bool:
    """Whether two scopes may name the same file. A path also covers all that is below it."""
    left, right = _plain(left), _plain(right)
    if left == right or not {"", "*", "**"}.isdisjoint((left, right)):
        return True
    left_prefix, right_prefix = _glob_prefix(left), _glob_prefix(right)
    if left_prefix is not None and right_prefix is not None:
        return left_prefix.startswith(right_prefix) or right_prefix.startswith(left_prefix)
    if left_prefix is not None:
        return _glob_meets(left, left_prefix, right)
    if right_prefix is not None:
        return _glob_meets(right, right_prefix, left)
    left, right = _directory(left), _directory(right)
    return left.startswith(right) or right.startswith(left)


def collisions(
    wanted: JsonObject, others: Iterable[Lease]
) -> tuple[Obstacle | None, list[JsonObject]]:
    """The conflict with `others`, if any; and overlaps that separate worktrees make harmless."""
    conflicts, advisories = [], []
    workspace = wanted.get("write_workspace")
    for lease in others:
        theirs, scopes = lease.record.get("write_workspace"), lease.write_scopes
        same_checkout, isolated = _compare_checkouts(workspace, theirs)
        repositories = [record.get("write_repository") for record in (wanted, lease.record)]
        apart = all(repositories) and len({str(name).lower() for name in repositories}) == 2
        if apart and not same_checkout:
            continue
        if not any(overlap(ours, scope) for ours in wanted["write_scopes"] for scope in scopes):
            continue
        found = {"todo_id": lease.todo_id, "owner": lease.owner, "write_scopes": scopes}
        if isolated:
            advisories.append(found | {"reason": "independent_worktree_integration_overlap"})
        else:
            place = {"write_repository": repositories[1], "write_workspace": theirs}
            state = {"active": True, "effective": True, "expires_at": lease.expires_at}
            conflicts.append(found | state | place)
    return _conflict(conflicts) if conflicts else None, advisories


def _compare_checkouts(ours: object, theirs: object) -> tuple[bool, bool]:
    """Whether both are known to be the same checkout; whether both are known to differ."""
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return False, False
    same = all(ours[key] == theirs.get(key) for key in ("host", "worktree"))
    return same, not same


def _conflict(conflicts: list[JsonObject]) -> Obstacle:
    first = conflicts[0]
    more = f", and {len(conflicts) - 1} more leases overlap too" if len(conflicts) > 1 else ""
    return Obstacle(
        "write_scope_conflict",
        f"{first['owner']} holds {', '.join(first['write_scopes'])} for {first['todo_id']} "
        f"until {first['expires_at']}{more}",
        conflicts=conflicts,
        recommended_action="Wait for those leases to end, or narrow the write scopes.",
    )


def _plain(scope: str) -> str:
    """Without `./` and doubled slashes. The whole tree is the empty string."""
    path = "/".join(part for part in scope.split("/") if part not in ("", "."))
    return f"{path}/" if path and scope.endswith(("/", "/.")) else path


def _glob_prefix(scope: str) -> str | None:
    marks = [index for index in map(scope.find, "*?[") if index >= 0]
    return scope[: min(marks)] if marks else None


def _glob_meets(glob: str, prefix: str, path: str) -> bool:
    # Only a final slash says that a path is a directory, in which the glob could match a file.
    reaches_into = path.endswith("/") and path.startswith(prefix)
    return reaches_into or prefix.startswith(_directory(path)) or fnmatchcase(path, glob)


def _directory(path: str) -> str:
    return path.removesuffix("/") + "/"
