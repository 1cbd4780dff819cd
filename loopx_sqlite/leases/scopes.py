"""Write scopes: which paths a lease reserves, and when two leases want the same ones."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from loopx_sqlite.contract.canonical import JS_WHITESPACE, JsonObject, is_plain_text
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.leases import loopx_overlap, names, reach
from loopx_sqlite.leases.lease import Lease, is_scope_list
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.workspace import is_same_repository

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
            and 0 < len(scope.encode("utf-16-le")) <= 2 * reach.MAX_SCOPE_LENGTH
            and scope[0] not in "/~"
            and ".." not in scope.split("/")
            and _FORBIDDEN.isdisjoint(scope)
        ):
            raise names.invalid("invalid_write_scope", "write scope", given, _RULE)
    distinct = list(dict.fromkeys(map(names.trimmed, scopes)))
    try:
        reach.parse(distinct)
    except reach.Unfit as unfit:
        raise InvalidInput(
            "invalid_write_scope",
            f"the write scopes are not valid: {unfit}. Nothing was written. "
            "Name a directory of the project that holds those paths.",
        ) from None
    return distinct


def overlap(left: str, right: str) -> bool:
    """Whether some path is within both scopes."""
    return _lists_overlap([left], [right])


def covers(scope: str, path: str) -> bool:
    """Whether `scope` reserves the file at `path`, or names something beneath it.

    No character of `path` is special. With a final slash, it stands for all that it could hold.
    """
    return reach.of((scope,)).meets(reach.PathReach(path))


def collisions(
    wanted: JsonObject, others: Iterable[Lease]
) -> tuple[Obstacle | None, list[JsonObject]]:
    """The conflict with `others`, if any; and overlaps that a worktree makes harmless."""
    conflicts, advisories = [], []
    for lease in others:
        held, scopes = lease.record, lease.write_scopes
        if _in_other_repositories(wanted, held):
            continue
        if not _lists_overlap(wanted["write_scopes"], scopes):
            continue
        found = {"todo_id": lease.todo_id, "owner": lease.owner, "write_scopes": scopes}
        if _checkout(wanted) not in (None, _checkout(held)):
            advisories.append(found | {"reason": "independent_worktree_integration_overlap"})
        else:
            place = {name: held.get(name) for name in ("write_repository", "write_workspace")}
            state = {"active": True, "effective": True, "expires_at": lease.expires_at}
            conflicts.append(found | state | place)
    return _conflict(conflicts) if conflicts else None, advisories


def those_overlapping(lease: Lease, records: Iterable[JsonObject]) -> Iterator[JsonObject]:
    """The records with a scope that overlaps one of the lease's, or that cannot be read."""
    ours = lease.write_scopes
    for record in records if ours else ():
        theirs = record.get("write_scopes") or []
        if not is_scope_list(theirs) or _lists_overlap(ours, theirs):
            yield record


def clashes(first: Lease, second: Lease) -> bool:
    """Whether we never grant these two side by side, whichever is asked for first."""
    return _in_one_place(first.record, second.record) and _lists_overlap(
        first.write_scopes, second.write_scopes
    )


def clashes_for_loopx(first: Lease, second: Lease) -> bool:
    """Whether LoopX never does. Each rule refuses some pairs that the other grants."""
    theirs = second.write_scopes
    is_one_host = _workspace(first.record).get("host") == _workspace(second.record).get("host")
    return (
        is_one_host
        and _in_one_place(first.record, second.record)
        and any(
            loopx_overlap.overlap(ours, scope) for ours in first.write_scopes for scope in theirs
        )
    )


def _lists_overlap(left: Sequence[str], right: Sequence[str]) -> bool:
    # In a fixed order, so that a search that runs out of steps does so both ways round.
    return bool(left and right) and _reaches_meet(*sorted((tuple(left), tuple(right))))


@lru_cache(maxsize=4096)
def _reaches_meet(left: tuple[str, ...], right: tuple[str, ...]) -> bool:
    return reach.of(left).meets(reach.of(right))


def _in_one_place(first: JsonObject, second: JsonObject) -> bool:
    return _checkout(first) == _checkout(second) and not _in_other_repositories(first, second)


def _in_other_repositories(first: JsonObject, second: JsonObject) -> bool:
    ours, theirs = first.get("write_repository"), second.get("write_repository")
    if not (ours and theirs) or is_same_repository(ours, theirs):
        return False
    return _checkout(first) is None or _checkout(first) != _checkout(second)


def _checkout(record: JsonObject) -> object:
    """The worktree that a lease is tied to, if it is tied to one.

    Its `host` is left out: containers that mount one worktree have machine ids of their own.
    """
    return _workspace(record).get("worktree")


def _workspace(record: JsonObject) -> JsonObject:
    workspace = record.get("write_workspace")
    return workspace if isinstance(workspace, dict) else {}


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
