"""A Goal's health: what its next write depends on, checked without reading its history."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Literal

from loopx_sqlite import providers
from loopx_sqlite.client import Client
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    Busy,
    Error,
    GoalUnavailable,
    StoreDamaged,
    StoreUnavailable,
)
from loopx_sqlite.contract.store import MAX_COMMIT_BYTES
from loopx_sqlite.goals import selector, witness
from loopx_sqlite.leases import room

Status = Literal["sound", "attention", "damaged", "unknown"]

_WORST_FIRST: tuple[Status, ...] = ("damaged", "unknown", "attention")
_NEARLY_FULL = 0.8
_LARGE_WAL_BYTES = 128 << 20  # The largest commit writes half of this.
_LEAST_FREE_BYTES = 100 << 20
_TODOS_NAMED = 5
_NOT_DAMAGE = ("store_retired", "shadow_management_in_progress", "goal_not_found")


@dataclass(frozen=True)
class Problem:
    status: Status
    code: str
    message: str
    """What is wrong, and the next step."""

    @classmethod
    def of(cls, error: Error | OSError) -> "Problem":
        """What stopped the check: damage, or something that says nothing of the Goal."""
        if isinstance(error, OSError):
            return cls("unknown", "io_error", f"{error}. Correct that and try again.")
        return cls("damaged" if _is_damage(error) else "unknown", error.code, error.message)


@dataclass
class Health:
    """A measure is None if it could not be taken, or if the Goal's provider has no such thing."""

    goal_id: str
    problems: list[Problem] = field(default_factory=list)
    checked_at: float = field(default_factory=time.time)
    provider: str | None = None
    cursor: int | None = None
    witness_cursor: int | None = None
    state_bytes: int | None = None
    state_used: float | None = None
    """The share of its room that the state takes. New work stops at 1."""
    live_leases: int | None = None
    expired_leases: int | None = None
    """Those that ran out, and that nobody has released or taken over."""
    store_bytes: int | None = None
    wal_bytes: int | None = None
    disk_free_bytes: int | None = None

    @property
    def status(self) -> Status:
        found = {problem.status for problem in self.problems}
        return next((status for status in _WORST_FIRST if status in found), "sound")

    def as_json(self) -> JsonObject:
        fields = asdict(self)
        for name in ("cursor", "witness_cursor"):
            fields[name] = fields[name] and str(fields[name])
        return {"status": self.status, **fields}


def check(goal: Client) -> Health:
    """Makes no writer wait, and writes nothing. Problems are returned, not raised."""
    selected = goal.authority.selected()
    health = _check_once(goal)
    # A store that a move or a restore took away meanwhile looks lost.
    return health if goal.authority.selected() == selected else _check_once(goal)


def _check_once(goal: Client) -> Health:
    health = Health(goal.goal_id)
    for step in (_check_state, _check_files):
        try:
            for problem in step(goal, health):
                health.problems.append(problem)
        except (Error, OSError) as error:
            health.problems.append(Problem.of(error))
    return health


def _check_state(goal: Client, health: Health) -> Iterator[Problem]:
    authority, goal_id = goal.authority, goal.goal_id
    goal.registry().require(goal_id)
    listed = goal.leases()  # Checks the fence, the selector, the head, the witness and the state.
    if not authority.is_promoted():
        raise authority.not_promoted()
    store = authority.store()
    witnessed = witness.read(authority.layout.witness(store.identity() or ""))
    store.log(limit=1)  # Proves the live window, without which no write is accepted.
    head = store.head()
    assert head
    health.provider, health.cursor = store.provider, head.cursor
    health.witness_cursor = witnessed[0] if witnessed else None

    records = {each.todo_id: each.lease.record for each in listed if each.lease}
    health.state_bytes = len(head.projection.text)
    health.state_used = round(room.needed(health.state_bytes, records) / MAX_COMMIT_BYTES, 4)
    if health.state_used >= _NEARLY_FULL:
        full = f"the state takes {health.state_used:.0%} of its room, and new work stops at 100%."
        yield Problem("attention", "state_nearly_full", f"{full} {room.way_out(goal_id)}")

    for each in listed:
        if each.lease is None:
            yield Problem("damaged", each.status, each.reason or "")
    unreleased = [each for each in listed if each.lease and each.lease.status == "active"]
    expired = [each.todo_id for each in unreleased if each.status == "expired"]
    health.live_leases = sum(each.keeps_others_out for each in unreleased)
    health.expired_leases = len(expired)
    if expired:
        named = ", ".join(expired[:_TODOS_NAMED])
        more = f" and {len(expired) - _TODOS_NAMED} more" if len(expired) > _TODOS_NAMED else ""
        yield Problem(
            "attention",
            "leases_ran_out",
            f"nobody released the lease on {named}{more} before it ran out, so its agent may have "
            "died. Acquiring the Todo again, or revoking the lease, clears this. See who held it:"
            + command("task-lease list", goal_id=goal_id),
        )


def _check_files(goal: Client, health: Health) -> Iterator[Problem]:
    """Also of a store that cannot be read, since a full disk may be why."""
    layout, use = goal.authority.layout, None
    with suppress(GoalUnavailable):  # Which has been reported.
        place = goal.authority.place()
        use = providers.maintenance(place.provider).disk_use(layout.address(*place))
    if use is None:
        return
    health.provider = place.provider
    path, health.store_bytes, health.wal_bytes, health.disk_free_bytes = use
    if health.wal_bytes and health.wal_bytes > _LARGE_WAL_BYTES:
        yield Problem(
            "attention",
            "wal_large",
            f"the write-ahead log of {path} has grown to {health.wal_bytes >> 20} MiB. End any "
            "long read of the store, such as an open SQL shell, and the next writes will shrink "
            "it. Never delete it: it holds commits.",
        )
    if os.statvfs(path).f_flag & os.ST_RDONLY:
        yield Problem(
            "attention",
            "disk_read_only",
            f"the file system that holds {path} is mounted read-only, so no lease can be renewed. "
            "The kernel does that after a disk error: see its log, and take a `db backup`.",
        )
    wanted = max(health.store_bytes, _LEAST_FREE_BYTES)  # A repair or a restore makes a copy.
    if health.disk_free_bytes < wanted:
        yield Problem(
            "attention",
            "disk_nearly_full",
            f"the disk that holds {path} has {health.disk_free_bytes >> 20} MiB free, and should "
            f"have {wanted >> 20} MiB for writes and for a repair's copy. Free some space, "
            "leaving the files beside the store as they are.",
        )


def _is_damage(error: Error) -> bool:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, Busy | StoreUnavailable | OSError):
            return False
        cause = cause.__cause__
    if error.code in _NOT_DAMAGE or error.facts.get("write_admitted") is False:  # Not promoted.
        return False
    return isinstance(error, StoreDamaged | GoalUnavailable) or error.code == selector.MISMATCH
