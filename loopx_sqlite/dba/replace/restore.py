"""Restoring a Goal: from a backup, from what is left of its own store, or from nothing."""

import os
import time
from collections import deque
from contextlib import closing, suppress

from loopx_sqlite.client import Client
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    GoalUnavailable,
    InvalidInput,
    StoreDamaged,
    StoreUnsupported,
)
from loopx_sqlite.contract.maintenance import LAST_CURSOR
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Progress, Store
from loopx_sqlite.contract.verdict import Expectation
from loopx_sqlite.dba.replace import (
    history_copy,
    locating,
    losses,
    replacement,
    restore_commit,
)
from loopx_sqlite.dba.replace.history_copy import HistoryCopy
from loopx_sqlite.dba.replace.losses import Replaced
from loopx_sqlite.dba.replace.replacement import Replacement
from loopx_sqlite.dba.replace.restore_source import CURRENT, EMPTY, Request, Source, Taken
from loopx_sqlite.dba.target import owner_of
from loopx_sqlite.goals import creation, fence, witness
from loopx_sqlite.leases import names
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.promoted import pruned_index
from loopx_sqlite.unpromoted import promotion
from loopx_sqlite.unpromoted.lease_files import LeaseFiles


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
    request = Request(goal.goal_id, source, head_only, salvage, cursor)
    if not execute:
        if unfinished := replacement.unfinished(layout):
            return unfinished
        with closing(_Restore(goal, request, tenant_id)) as job:
            return job.plan()
    # Finishing a switch loses nothing more, so this suggestion may carry --execute.
    again = request.command() + " --execute"
    with replacement.lock(layout):
        if resumed := replacement.resume(goal.authority, again, server_is_lost=source != CURRENT):
            return resumed
        with closing(_Restore(goal, request, tenant_id)) as job:
            return job.execute(again, progress)


class _Restore:
    def __init__(self, goal: Client, request: Request, tenant_id: str | None) -> None:
        promotion.await_end(goal.authority)
        self._goal, self._layout = goal, (layout := goal.authority.layout)
        self._place = place = locating.locate(goal.registry(), layout, tenant_id)
        self._current = locating.history_at(layout, place)
        try:
            self._new_fence = self._fence_to_raise(request)
            own_path = layout.store_path(place.provider)
            self._source = Source(request, owner_of(layout), self._current, own_path)
        except BaseException:
            if self._current:
                self._current.close()
            raise

    def close(self) -> None:
        for history in filter(None, (self._current, self._source.history)):
            history.close()

    def plan(self) -> JsonObject:
        """Reads all that `execute` would, so that it meets the same damage."""
        source, history = self._source, self._source.history
        try:
            taken = source.take()
            if history and source.is_taken_whole and (head := history.store.head()):
                deque(history_copy.commits(history.store, 0, head), maxlen=0)
        except (StoreDamaged, StoreUnsupported) as damage:
            source.salvage_or_refuse(damage)
            taken = source.take()
        if history and not (source.is_taken_whole or source.request.head_only):
            deque(source.provable_commits(taken), maxlen=0)
            source.require_gaps_allowed(taken)
        summary = self._outcome(taken, time.time(), _new_key())[0]
        return summary | {"repair_may_lose_less": self._needs_repair(), "status": "planned"}

    def execute(self, again: str, progress: Progress | None) -> JsonObject:
        try:
            return self._replace(again, progress)
        except (StoreDamaged, StoreUnsupported) as damage:
            if not self._source.is_taken_whole:
                raise
            self._source.salvage_or_refuse(damage)
        return self._replace(again, progress)

    def _replace(self, again: str, progress: Progress | None) -> JsonObject:
        source, history = self._source, self._source.history
        source.take()  # Refuse the wrong source before copying it.
        old, new = self._place, self._place._replace(identity=None)
        incoming = Replacement(
            self._goal.authority, again, old, new, old_exists=bool(self._current)
        )
        with closing(incoming):
            store, copy = incoming.store, None
            if history and source.is_taken_whole:
                copy = HistoryCopy(history.store, store)
                copy.fill(progress)
                copy.catch_up_early()
            with incoming.writers_stopped(self._new_fence):
                if copy:
                    copy.catch_up()
                taken = source.take(copy.head if copy else None)
                if history and not (copy or source.request.head_only):
                    history_copy.fill(store, source.provable_commits(taken), taken.cursor, progress)
                    source.require_gaps_allowed(taken)
                summary = self._end_leases(taken, store)
                self.close()
        return summary | replacement.report(self._layout, incoming.switch, "restored")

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
        source, history, state = self._source, self._source.history, taken.state
        replaced = Replaced(self._layout, self._place, self._current)
        later = history.newest() if history and source.request.cursor else None
        given_up = [found[1] for found in (replaced.newest, later) if found]
        after = restore_commit.next_state(state, given_up, now, key)
        summary = {
            "goal_id": state.goal_id,
            "provider": self._place.provider,
            "source": source.request.source,
            "source_cursor": str(taken.cursor) if taken.cursor else None,
            "replaced_cursor": str(replaced.readable) if replaced.newest else None,
            "history_kept": bool(history) and not taken.gaps,
            "fault": source.fault,
            "store_rolled_back": replaced.is_rolled_back,
            **losses.count(history, taken, replaced),
            "todo_count": len(state.todos),
            "leases_ended": restore_commit.active_todos(state, replaced.state or state),
            "todos_without_lease_record": len(state.todos) - len(after.member("leases")),
            "replicated_by": replacement.replicator(self._layout, self._place),
            "fence_raised": self._new_fence is not None,
        }
        return summary, after

    def _fence_to_raise(self, request: Request) -> JsonObject | None:
        """The fields of a new fence, if the Goal's own is lost or not valid."""
        layout = self._layout
        with suppress(GoalUnavailable):
            if fence.read(layout):
                return None
        # Lease files are the authority of a Goal that was never promoted, and a fence ends that.
        had_store = os.path.lexists(layout.fence) or witness.all_of(layout)
        has_store = had_store or (self._current and self._current.newest())
        if not has_store and (request.source in (CURRENT, EMPTY) or len(LeaseFiles(layout))):
            raise self._goal.authority.not_promoted()
        fields = creation.creation_fields(self._goal.registry(), layout.goal_id)
        return fields | {"creation_completed": True}

    def _needs_repair(self) -> bool:
        """Whether the Goal's store has faults, and none that calls for a restore."""
        current, layout, place = self._current, self._layout, self._place
        if not (current and current.can_be_repaired()):
            return False
        if self._source.is_own and self._source.is_taken_whole:
            return False  # It has just been read from end to end.
        expected = Expectation(
            layout.goal_id, place.identity, losses.witnessed(layout, place), True
        )
        try:
            verdict = current.maintenance.verify(current.store, expected, None)
        except (StoreDamaged, StoreUnsupported):
            return False
        remedies = {remedy for _, remedy in verdict.faults}
        return bool(remedies) and "restore" not in remedies


def _new_key() -> str:
    return f"restore:{os.urandom(16).hex()}"
