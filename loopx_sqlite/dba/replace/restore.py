"""Restoring a Goal: from a backup, from what is left of its own store, or from nothing."""

import os
import time
from collections import deque
from contextlib import closing, suppress
from typing import NamedTuple

from loopx_sqlite.client import Client
from loopx_sqlite.contract.advice import command, restore_command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    Error,
    GoalUnavailable,
    InvalidInput,
    Refused,
    StoreDamaged,
    StoreUnsupported,
)
from loopx_sqlite.contract.maintenance import LAST_CURSOR, StateAt
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Progress, Store
from loopx_sqlite.contract.verdict import Expectation
from loopx_sqlite.dba.replace import (
    history_copy,
    locating,
    losses,
    replacement,
    restore_commit,
    switch,
)
from loopx_sqlite.dba.replace.history_copy import HistoryCopy
from loopx_sqlite.dba.replace.losses import Replaced
from loopx_sqlite.dba.replace.provable_history import ProvableHistory
from loopx_sqlite.dba.replace.replacement import Replacement
from loopx_sqlite.dba.replace.restore_source import Taken
from loopx_sqlite.dba.target import file_target
from loopx_sqlite.goals import creation, fence, selector, witness
from loopx_sqlite.leases import members, names
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.retention import DEFAULT_KEEP_FINISHED, Retention
from loopx_sqlite.leases.state import State, first_projection
from loopx_sqlite.promoted import pruned_index
from loopx_sqlite.unpromoted import promotion
from loopx_sqlite.unpromoted.lease_files import LeaseFiles

CURRENT = "current"
EMPTY = "empty"


class _Request(NamedTuple):
    goal_id: str
    source: str
    head_only: bool = False
    salvage: bool = False
    cursor: int | None = None

    def command(self) -> str:
        flags = " --head-only" * self.head_only + " --salvage" * self.salvage
        cursor = f" --cursor {self.cursor}" if self.cursor else ""
        return restore_command(self.goal_id, self.source) + flags + cursor


def restore(
    goal: Client,
    source: str,
    *,
    head_only: bool = False,
    salvage: bool = False,
    cursor: int | None = None,
    tenant_id: str | None = None,
    execute: bool = False,
    progress: Progress | None = None,
) -> JsonObject:
    """Returns the plan or, with `execute`, what was done. After a crash, call it again.

    `source` is a file, `CURRENT` or `EMPTY`. A damaged file needs `salvage` or `head_only`.
    `cursor` is the last commit to take. `tenant_id` stands in for a lost selector's.
    """
    layout = goal.authority.layout
    goal.registry().require(goal.goal_id)
    if cursor is not None:
        names.whole_number("invalid_cursor", "cursor", cursor, 1, LAST_CURSOR)
        if source == EMPTY:
            raise names.invalid("invalid_cursor", "cursor", cursor, "none with --from empty")
    if source in (CURRENT, EMPTY) and os.path.isfile(source):
        raise InvalidInput(
            "ambiguous_source",
            f"there is a file named {source} here. Nothing was written. Give ./{source} to restore "
            "it; for the word's own meaning, rename the file.",
        )
    source = source if source in (CURRENT, EMPTY) else os.path.abspath(source)
    request = _Request(goal.goal_id, source, head_only, salvage, cursor)
    if not execute:
        if pending := switch.pending(layout):
            return replacement.report(layout, pending) | {"status": "unfinished"}
        with closing(_Restore(goal, request, tenant_id)) as job:
            return job.plan()
    # Finishing a switch loses nothing more, so this suggestion may carry --execute.
    again = request.command() + " --execute"
    with replacement.replacement_lock(layout):
        finished = replacement.resolve_pending(goal.authority, server_is_lost=source != CURRENT)
        if finished and sorted(finished.command.split()) == sorted(again.split()):
            return replacement.report(layout, finished) | {"status": "resumed"}
        with closing(_Restore(goal, request, tenant_id)) as job:
            return job.execute(again, progress)


class _Restore:
    def __init__(self, goal: Client, request: _Request, tenant_id: str | None) -> None:
        promotion.await_end(goal.authority)
        self._goal, self._request, self._layout = goal, request, (layout := goal.authority.layout)
        self._fault: str | None = None
        self._place = place = locating.locate(goal.registry(), layout, tenant_id)
        store = locating.open_store(layout, place)
        self._current = ProvableHistory(store, layout.goal_id) if store else None
        self._source: ProvableHistory | None = None
        try:
            self._new_fence = self._fence_to_raise()
            self._source = self._open_source()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for history in filter(None, (self._current, self._source)):
            history.store.close()

    def plan(self) -> JsonObject:
        try:
            taken = self._take()
            if self._source and self._is_whole_copy and (head := self._source.store.head()):
                deque(history_copy.commits(self._source.store, 0, head), maxlen=0)
        except (StoreDamaged, StoreUnsupported) as damage:
            self._salvage_or_refuse(damage)
            taken = self._take()
        if self._source and not (self._is_whole_copy or self._request.head_only):
            taken.find_gaps()
            self._require_gaps_allowed(taken)
        summary = self._outcome(taken, time.time(), _new_key())[0]
        return summary | {"repair_may_lose_less": self._needs_repair(), "status": "planned"}

    def execute(self, again: str, progress: Progress | None) -> JsonObject:
        try:
            return self._replace(again, progress)
        except (StoreDamaged, StoreUnsupported) as damage:
            if not self._is_whole_copy:
                raise
            self._salvage_or_refuse(damage)
        return self._replace(again, progress)

    @property
    def _is_whole_copy(self) -> bool:
        """Whether the source is expected to be sound, and all of it is taken."""
        request = self._request
        return not (request.head_only or request.salvage or request.cursor)

    def _open_source(self) -> ProvableHistory | None:
        name, current = self._request.source, self._current
        if name == EMPTY:
            if advice := self._go_on_from(current, CURRENT):
                raise Refused(
                    "store_not_lost",
                    "the Goal's store still proves a state, which starting from nothing would "
                    f"drop. Nothing was written. {advice}",
                )
            return None
        own = self._layout.store_path(self._place.provider) if current else None
        if name != CURRENT and not (own and os.path.realpath(name) == os.path.realpath(own)):
            return ProvableHistory(file_target(name).store, self._layout.goal_id)
        if current is None:
            raise self._nothing_to_restore("the Goal's store is missing or empty")
        return current

    def _replace(self, again: str, progress: Progress | None) -> JsonObject:
        self._take()  # Refuse the wrong source before copying it.
        new = self._place._replace(identity=None)
        old_exists = self._current is not None
        incoming = Replacement(self._goal.authority, again, self._place, new, old_exists=old_exists)
        with closing(incoming):
            store, copy = incoming.store, None
            if self._source and self._is_whole_copy:
                copy = HistoryCopy(self._source.store, store)
                copy.fill(progress)
                copy.catch_up_early()
            with incoming.writers_stopped(self._new_fence):
                if copy:
                    copy.catch_up()
                    taken = self._take(copy.head and (copy.head.cursor, copy.head.projection))
                else:
                    taken = self._take()
                    if self._source and not self._request.head_only:
                        history_copy.fill(store, taken.provable_history(), taken.cursor, progress)
                        self._require_gaps_allowed(taken)
                summary = self._end_leases(taken, store)
                self.close()
        return summary | replacement.report(self._layout, incoming.switch) | {"status": "restored"}

    def _end_leases(self, taken: Taken, store: Store) -> JsonObject:
        key = _new_key()
        summary, after = self._outcome(taken, store.now(), key)
        if taken.gaps:
            with suppress(BadState):
                after = after.edited(pruned_index.edits_after_loss(store, after), same_delta=True)
        on_record = ("source_cursor", "history_kept", "commits_lost", "cursors_left_behind")
        origin = {name: summary[name] for name in on_record}
        history_copy.append(store, restore_commit.closing_commit(taken.state, after, key, origin))
        return summary

    def _outcome(self, taken: Taken, now: float, key: str) -> tuple[JsonObject, Projection]:
        """The plan, and the state in which the restore leaves the Goal."""
        replaced, state = Replaced(self._layout, self._place, self._current), taken.state
        later = self._source.newest() if self._source and self._request.cursor else None
        given_up = [found[1] for found in (replaced.newest, later) if found]
        after = restore_commit.next_state(state, given_up, now, key)
        summary = {
            "goal_id": state.goal_id,
            "provider": self._place.provider,
            "source": self._request.source,
            "source_cursor": str(taken.cursor) if taken.cursor else None,
            "replaced_cursor": str(replaced.readable) if replaced.newest else None,
            "history_kept": bool(self._source) and not taken.gaps,
            "fault": self._fault,
            "store_rolled_back": replaced.is_rolled_back,
            **losses.count(taken, replaced),
            "todo_count": len(state.todos),
            "leases_ended": restore_commit.active_todos(state, replaced.state or state),
            "todos_without_lease_record": len(state.todos) - len(after.member("leases")),
            "replicated_by": replacement.replicator(self._layout, self._place),
            "fence_raised": self._new_fence is not None,
        }
        return summary, after

    def _take(self, found: StateAt | None = None) -> Taken:
        """The state to go on from, which must be this Goal's."""
        source, goal_id = self._source, self._layout.goal_id
        if source is None:
            first = first_projection(goal_id, keep_finished=self._keep_finished())
            return Taken(None, 0, State(goal_id, first))
        if cursor := self._request.cursor:
            found = self._state_at(source, cursor)
        elif not self._is_whole_copy:
            found = source.newest()
        elif found is None and (head := source.store.head()):
            found = head.cursor, head.projection
        if found is None:
            raise self._nothing_to_restore(f"no state can be proved in {self._described()}")
        try:
            taken = Taken(source, found[0], State(goal_id, found[1]))
        except BadState as error:
            reason = f"{self._described()} has no valid state of {goal_id!r} at cursor {found[0]}"
            raise self._nothing_to_restore(f"{reason}: {error}") from None
        if self._request.head_only:
            taken.drop_history()
        return taken

    def _state_at(self, source: ProvableHistory, cursor: int) -> StateAt:
        if proved := source.commit_at(cursor):
            return cursor, proved[1]
        newest = source.newest()
        if newest and newest[0] == cursor:
            return newest
        if newest and newest[0] < cursor:
            raise self._nothing_to_restore(f"{self._described()} ends at cursor {newest[0]}")
        raise self._nothing_to_restore(f"cursor {cursor} of {self._described()} cannot be proved")

    def _keep_finished(self) -> int | None:
        """A state that is not valid may still say how many finished Todos the Goal kept."""
        with suppress(BadState):
            if self._current and (newest := self._current.newest()):
                return Retention.of(newest[1].member(members.RETENTION)).keep_finished
        return DEFAULT_KEEP_FINISHED

    def _salvage_or_refuse(self, damage: StoreDamaged | StoreUnsupported) -> None:
        """Go on with what still proves, if the source is the Goal's own store."""
        salvaging = self._request._replace(salvage=True)
        if isinstance(damage, StoreUnsupported):  # It may be sound, and a newer release's.
            if damage.code != "provider_protocol_violation":
                raise damage
            advice = f"If it is damaged instead, take what still proves:{salvaging.command()}"
            raise StoreUnsupported(f"{damage.message}\n{advice}") from damage
        self._fault = str(damage.faults[0])
        if self._source is not self._current:
            raise self._backup_damaged(self._fault, **damage.facts) from damage
        self._request = salvaging

    def _require_gaps_allowed(self, taken: Taken) -> None:
        if taken.gaps:
            self._fault = self._fault or f"cursor {taken.gaps[0][0]} cannot be proved"
            if not (self._request.salvage or self._source is self._current):
                raise self._backup_damaged(self._fault)

    def _backup_damaged(self, fault: str, **facts: object) -> Error:
        return InvalidInput(
            "backup_damaged",
            f"{self._request.source} is damaged: {fault}. Nothing was written. Use another backup, "
            "or take what still proves in this one:"
            + self._request._replace(salvage=True).command(),
            **facts,
        )

    def _fence_to_raise(self) -> JsonObject | None:
        layout = self._layout
        with suppress(GoalUnavailable):
            if fence.read(layout):
                return None
        # Lease files are the authority of a Goal that was never promoted, and a fence ends that.
        had_store = os.path.lexists(layout.fence) or witness.all_of(layout)
        has_store = had_store or (self._current and self._current.newest())
        if not has_store and (self._request.source in (CURRENT, EMPTY) or len(LeaseFiles(layout))):
            raise self._goal.authority.not_promoted()
        fields = creation.creation_fields(self._goal.registry(), layout.goal_id)
        return fields | {"creation_completed": True}

    def _can_be_repaired(self) -> bool:
        return bool(self._current and self._current.maintenance.database(self._current.store))

    def _needs_repair(self) -> bool:
        if not (self._current and self._can_be_repaired()):
            return False
        if self._source is self._current and self._is_whole_copy:
            return False  # It has just been read from end to end.
        layout, identity = self._layout, self._place.identity
        expected = Expectation(
            layout.goal_id, identity, losses.witnessed(layout, self._place), True
        )
        try:
            verdict = self._current.maintenance.verify(self._current.store, expected, None)
        except (StoreDamaged, StoreUnsupported):
            return False
        remedies = {remedy for _, remedy in verdict.faults}
        return bool(remedies) and "restore" not in remedies

    def _described(self) -> str:
        return "the Goal's store" if self._source is self._current else self._request.source

    def _go_on_from(
        self, history: ProvableHistory | None, name: str, last: int = LAST_CURSOR
    ) -> str:
        """Advice to take the newest valid state that `history` proves, if it has one."""
        if history is None or not (cursor := history.last_valid_cursor(last)):
            return ""
        newest = history.newest()
        is_newest = newest is not None and newest[0] == cursor
        request = self._request._replace(source=name, cursor=None if is_newest else cursor)
        return f"To go on from cursor {cursor}, ending every lease:{request.command()}"

    def _nothing_to_restore(self, reason: str) -> Error:
        goal_id, last = self._layout.goal_id, self._request.cursor or LAST_CURSOR
        advice = self._go_on_from(self._source, self._request.source, last)
        if not advice and self._current and self._current.last_valid_cursor():
            advice = "The Goal is as it was. Give another of its own backups, or another cursor."
        elif not advice and self._can_be_repaired():
            verify = command("db verify", goal_id=goal_id)
            advice = f"See whether a repair can mend it:{verify}\n{selector.from_backup(goal_id)}"
        advice = advice or selector.from_backup(goal_id)
        return Refused("nothing_to_restore", f"{reason}. Nothing was written. {advice}")


def _new_key() -> str:
    return f"restore:{os.urandom(16).hex()}"
