"""What a restore takes from its source: a state to go on from, and the commits before it."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from loopx_sqlite.contract import lost
from loopx_sqlite.contract.advice import command, restore_command
from loopx_sqlite.contract.errors import (
    Error,
    InvalidInput,
    Refused,
    StoreDamaged,
    StoreUnsupported,
)
from loopx_sqlite.contract.maintenance import LAST_CURSOR, Owner, StateAt
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Commit, Entry, Head
from loopx_sqlite.dba.replace.provable_history import ProvableHistory, retention_of
from loopx_sqlite.dba.target import file_target
from loopx_sqlite.goals import selector
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.retention import DEFAULT_KEEP_FINISHED
from loopx_sqlite.leases.state import State, first_projection

CURRENT = "current"
EMPTY = "empty"


class Request(NamedTuple):
    goal_id: str
    source: str
    """An absolute path, `CURRENT` or `EMPTY`."""
    head_only: bool = False
    salvage: bool = False
    cursor: int | None = None

    def command(self) -> str:
        flags = " --head-only" * self.head_only + " --salvage" * self.salvage
        cursor = f" --cursor {self.cursor}" if self.cursor else ""
        return restore_command(self.goal_id, self.source) + flags + cursor


class Taken(NamedTuple):
    """The source's `state` at `cursor`. From no source it is a new Goal's, at 0."""

    cursor: int
    state: State
    gaps: list[range]
    """The cursors, up to `cursor`, whose commits are left behind."""


class Source:
    """A backup, the Goal's own store (`current`, kept at `own_path`), or nothing."""

    def __init__(
        self, request: Request, owner: Owner, current: ProvableHistory | None, own_path: str | None
    ) -> None:
        self.request, self._current = request, current
        self.history: ProvableHistory | None = None
        self.fault: str | None = None
        """The first damage that was found in it."""
        name = request.source
        names_own_file = own_path and os.path.realpath(name) == os.path.realpath(own_path)
        if name == EMPTY:
            if advice := self._way_on(current, CURRENT):
                raise Refused(
                    "store_not_lost",
                    "the Goal's store still proves a state, which starting from nothing would "
                    f"drop. Nothing was written. {advice}",
                )
        elif current and (name == CURRENT or names_own_file):
            self.history = current
        elif name == CURRENT:
            raise self._nothing_to_restore("the Goal's store is missing or empty")
        else:
            self.history = ProvableHistory(file_target(name).store, owner)
        self.is_own = self.history is current

    @property
    def is_taken_whole(self) -> bool:
        """Whether it is expected to be sound, and is copied from end to end."""
        return not (self.request.head_only or self.request.salvage or self.request.cursor)

    def take(self, head: Head | None = None) -> Taken:
        """The state to go on from, which must be this Goal's. `head` is that of a whole copy."""
        history, goal_id = self.history, self.request.goal_id
        if history is None:
            first = first_projection(goal_id, keep_finished=self._keep_finished())
            return Taken(0, State(goal_id, first), [])
        name = "the Goal's store" if self.is_own else self.request.source
        found: StateAt | None
        if self.request.cursor:
            found = self._state_at(history, self.request.cursor, name)
        elif self.is_taken_whole:
            head = head or history.store.head()
            found = (head.cursor, head.projection) if head else None
        else:
            found = history.newest()
        if found is None:
            raise self._nothing_to_restore(f"no state can be proved in {name}")
        cursor, projection = found
        try:
            state = State(goal_id, projection)
        except BadState as error:
            reason = f"{name} has no valid state of {goal_id!r} at cursor {cursor}: {error}"
            raise self._nothing_to_restore(reason) from None
        return Taken(cursor, state, [range(1, cursor + 1)] if self.request.head_only else [])

    def provable_commits(self, taken: Taken) -> Iterator[Commit]:
        """Each commit that proves keeps its cursor, and a placeholder takes that of any other.

        It adds those others to `taken.gaps`. Call `require_gaps_allowed` afterwards.
        """
        assert self.history
        next_cursor, before = 1, None
        for entry, state in self.history.commits(1, taken.cursor):
            if gap := range(next_cursor, entry.cursor):
                taken.gaps.append(gap)
                yield from (_placeholder(cursor, before or state) for cursor in gap)
            yield entry.as_commit(state)
            next_cursor, before = entry.cursor + 1, state
        if gap := range(next_cursor, taken.cursor + 1):
            taken.gaps.append(gap)

    def require_gaps_allowed(self, taken: Taken) -> None:
        if taken.gaps:
            self.fault = self.fault or f"cursor {taken.gaps[0][0]} cannot be proved"
            if not (self.request.salvage or self.is_own):
                raise self._backup_damaged()

    def salvage_or_refuse(self, damage: StoreDamaged | StoreUnsupported) -> None:
        """Go on with what still proves, if this is the Goal's own store. A backup is refused."""
        salvaging = self.request._replace(salvage=True)
        if isinstance(damage, StoreUnsupported):  # It may be sound, and a newer release's.
            if damage.code != "provider_protocol_violation":
                raise damage
            advice = f"If it is damaged instead, take what still proves:{salvaging.command()}"
            raise StoreUnsupported(f"{damage.message}\n{advice}") from damage
        self.fault = str(damage.faults[0])
        if not self.is_own:
            raise self._backup_damaged(**damage.facts) from damage
        self.request = salvaging

    def _state_at(self, history: ProvableHistory, cursor: int, name: str) -> StateAt:
        if proved := history.commit_at(cursor):
            return cursor, proved[1]
        newest = history.newest()
        if newest and newest[0] == cursor:
            return newest
        if newest and newest[0] < cursor:
            raise self._nothing_to_restore(f"{name} ends at cursor {newest[0]}")
        raise self._nothing_to_restore(f"cursor {cursor} of {name} cannot be proved")

    def _keep_finished(self) -> int | None:
        """A state that is not valid may still say how many finished Todos the Goal kept."""
        newest = self._current.newest() if self._current else None
        retention = retention_of(newest[1]) if newest else None
        return retention.keep_finished if retention else DEFAULT_KEEP_FINISHED

    def _backup_damaged(self, **facts: object) -> Error:
        return InvalidInput(
            "backup_damaged",
            f"{self.request.source} is damaged: {self.fault}. Nothing was written. Use another "
            "backup, or take what still proves in this one:"
            + self.request._replace(salvage=True).command(),
            **facts,
        )

    def _way_on(self, history: ProvableHistory | None, name: str) -> str:
        """Advice to take the newest valid state that `history` proves, if it has one."""
        if history is None:
            return ""
        if not (cursor := history.last_valid_cursor(self.request.cursor or LAST_CURSOR)):
            return ""
        is_newest = cursor == history.newest_cursor()
        request = self.request._replace(source=name, cursor=None if is_newest else cursor)
        return f"To go on from cursor {cursor}, ending every lease:{request.command()}"

    def _nothing_to_restore(self, reason: str) -> Error:
        advice = self._way_on(self.history, self.request.source) or self._other_ways_on()
        return Refused("nothing_to_restore", f"{reason}. Nothing was written. {advice}")

    def _other_ways_on(self) -> str:
        current, goal_id = self._current, self.request.goal_id
        if current and current.last_valid_cursor():
            return "The Goal is as it was. Give another of its own backups, or another cursor."
        if current and current.can_be_repaired():
            verify = command("db verify", goal_id=goal_id)
            return f"See whether a repair can mend it:{verify}\n{selector.from_backup(goal_id)}"
        return selector.from_backup(goal_id)


def _placeholder(cursor: int, state: Projection) -> Commit:
    receipt = lost.receipt(has_own_id=False, has_own_state=False)
    return Entry(cursor, "", f"lost:{cursor}", [], [receipt]).as_commit(state)
