"""Restoring a Goal: from a backup, from what is left of its own store, or from nothing."""

import os
from collections import deque
from contextlib import closing, suppress

from loopx_sqlite import providers
from loopx_sqlite.client import Client
from loopx_sqlite.contract.advice import restore_command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    Error,
    GoalUnavailable,
    InvalidInput,
    Refused,
    StoreDamaged,
    StoreUnsupported,
)
from loopx_sqlite.contract.maintenance import StateAt
from loopx_sqlite.contract.store import Progress, Store
from loopx_sqlite.dba.replace import history_copy, locating, replacement, restore_commit, switch
from loopx_sqlite.dba.replace.history_copy import HistoryCopy
from loopx_sqlite.dba.replace.replacement import Replacement
from loopx_sqlite.dba.target import file_target
from loopx_sqlite.goals import creation, fence, selector, witness
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.state import State, first_projection
from loopx_sqlite.unpromoted import promotion
from loopx_sqlite.unpromoted.lease_files import LeaseFiles

CURRENT = "current"
EMPTY = "empty"


def restore(
    goal: Client,
    source: str,
    *,
    head_only: bool = False,
    tenant_id: str | None = None,
    execute: bool = False,
    progress: Progress | None = None,
) -> JsonObject:
    """Returns the plan or, with `execute`, what was done. After a crash, call it again.

    `source` is a file, `CURRENT` or `EMPTY`. `tenant_id` stands in for a lost selector's.
    """
    layout = goal.authority.layout
    goal.registry().require(goal.goal_id)
    if source in (CURRENT, EMPTY) and os.path.isfile(source):
        raise InvalidInput(
            "ambiguous_source",
            f"there is a file named {source} here. Nothing was written. Give ./{source} to restore "
            "it; for the word's own meaning, rename the file.",
        )
    source = source if source in (CURRENT, EMPTY) else os.path.abspath(source)
    again = restore_command(goal.goal_id, source) + " --head-only" * head_only
    if not execute:
        if pending := switch.pending(layout):
            return replacement.report(layout, pending) | {"status": "unfinished"}
        with closing(_Restore(goal, source, head_only, tenant_id)) as job:
            return job.plan()
    with replacement.replacement_lock(layout):
        finished = replacement.resolve_pending(goal.authority, server_is_lost=source != CURRENT)
        if finished and finished.command == again:
            return replacement.report(layout, finished) | {"status": "resumed"}
        with closing(_Restore(goal, source, head_only, tenant_id)) as job:
            return job.execute(again, progress)


class _Restore:
    def __init__(self, goal: Client, source: str, head_only: bool, tenant_id: str | None) -> None:
        promotion.await_end(goal.authority)
        self._goal, self._layout = goal, (layout := goal.authority.layout)
        self._source_name, self._head_only = source, head_only or source == EMPTY
        self._fault: str | None = None
        self._place = place = locating.locate(goal.registry(), layout, tenant_id)
        self._current = locating.open_store(layout, place)
        self._new_fence = self._fence_to_raise()
        own = layout.store_path(place.provider) if self._current else None
        is_own = own is not None and os.path.realpath(source) == os.path.realpath(own)
        self._from_current = source == CURRENT or is_own
        self._source: Store | None = self._current if self._from_current else None
        if self._from_current and self._current is None:
            raise self._nothing_left("the Goal's store is missing or empty")
        if source == EMPTY and (state := self._valid(self._replaced())) and state.todos:
            self.close()
            raise Refused(
                "store_not_lost",
                f"the Goal's store still proves {len(state.todos)} of its Todos, which starting "
                "from nothing would drop. Nothing was written. To go on from them, ending every "
                "lease:" + restore_command(layout.goal_id),
            )
        if not self._from_current and source != EMPTY:
            self._source = file_target(source).store

    def close(self) -> None:
        for store in filter(None, (self._current, self._source)):
            store.close()

    def plan(self) -> JsonObject:
        if self._source and not self._head_only:
            try:
                self._newest()
                if head := self._source.head():
                    deque(history_copy.commits(self._source, 0, head), maxlen=0)
            except (StoreDamaged, StoreUnsupported) as damage:
                self._give_up_history(damage)
        return self._summary(*self._newest(), self._replaced()) | {"status": "planned"}

    def execute(self, again: str, progress: Progress | None) -> JsonObject:
        try:
            return self._replace(again, progress)
        except (StoreDamaged, StoreUnsupported) as damage:
            if self._head_only:
                raise
            self._give_up_history(damage)
        return self._replace(again, progress)

    def _replace(self, again: str, progress: Progress | None) -> JsonObject:
        self._newest()  # Refuse the wrong source before copying it.
        new = self._place._replace(identity=None)
        with closing(Replacement(self._goal.authority, again, self._place, new)) as incoming:
            store, copy = incoming.store, None
            if self._source and not self._head_only:
                copy = HistoryCopy(self._source, store)
                copy.fill(progress)
                copy.catch_up_early()
            retire = self._place.is_shared and self._current is not None
            with incoming.writers_stopped(retire=retire, new_fence=self._new_fence):
                if copy:
                    copy.catch_up()
                last = (copy.head.cursor, copy.head.projection) if copy and copy.head else None
                cursor, state = self._newest(last)
                replaced = self._replaced()
                summary = self._summary(cursor, state, replaced)
                commit = restore_commit.closing_commit(
                    state,
                    replaced[1] if replaced else None,
                    store.now(),
                    f"restore:{os.urandom(16).hex()}",
                    {name: summary[name] for name in ("source_cursor", "history_kept")},
                )
                history_copy.append(store, commit)
                self.close()
        return summary | replacement.report(self._layout, incoming.switch) | {"status": "restored"}

    def _summary(self, cursor: int, state: State, replaced: StateAt | None) -> JsonObject:
        before = self._valid(replaced) or state
        return {
            "goal_id": state.goal_id,
            "provider": self._place.provider,
            "source": self._source_name,
            "source_cursor": str(cursor) if cursor else None,
            "replaced_cursor": str(replaced[0]) if replaced else None,
            "history_kept": not self._head_only,
            "fault": self._fault,
            "todo_count": len(state.todos),
            "todos_lost": sorted(before.todos.keys() - state.todos.keys()),
            "leases_ended": restore_commit.active_todos(state, before),
            "fence_raised": self._new_fence is not None,
        }

    def _newest(self, found: StateAt | None = None) -> tuple[int, State]:
        """The state to go on from, which must be this Goal's."""
        goal_id = self._layout.goal_id
        if self._source is None:
            return 0, State(goal_id, first_projection(goal_id))
        if found is None and self._head_only:
            found = self._salvage(self._source)
        elif found is None and (head := self._source.head()):
            found = head.cursor, head.projection
        if found is None:
            raise self._nothing_left(f"no state can be proved in {self._described()}")
        try:
            return found[0], State(goal_id, found[1])
        except BadState as error:
            reason = f"{self._described()} holds no valid state of {goal_id!r}: {error}"
            raise self._nothing_left(reason) from None

    def _valid(self, found: StateAt | None) -> State | None:
        with suppress(BadState):
            return State(self._layout.goal_id, found[1]) if found else None
        return None

    def _replaced(self) -> StateAt | None:
        return self._salvage(self._current) if self._current else None

    def _salvage(self, store: Store) -> StateAt | None:
        return providers.maintenance(store.provider).salvage(store, self._layout.goal_id)

    def _give_up_history(self, damage: StoreDamaged | StoreUnsupported) -> None:
        head_only = restore_command(self._layout.goal_id, self._source_name) + " --head-only"
        if isinstance(damage, StoreUnsupported):  # It may be sound, and a newer release's.
            if damage.code != "provider_protocol_violation":
                raise damage
            advice = "If it is damaged instead, take the newest state that it proves:"
            raise StoreUnsupported(f"{damage.message}\n{advice}{head_only}") from damage
        self._fault = str(damage.faults[0])
        if not self._from_current:
            raise InvalidInput(
                "backup_damaged",
                f"{self._source_name} is damaged: {self._fault}. Nothing was written. Use another "
                "backup, or take the newest state that this one proves, without its history:"
                + head_only,
                **damage.facts,
            ) from damage
        self._head_only = True

    def _fence_to_raise(self) -> JsonObject | None:
        layout = self._layout
        with suppress(GoalUnavailable):
            if fence.read(layout):
                return None
        # Lease files are the authority of a Goal that was never promoted, and a fence ends that.
        had_store = os.path.lexists(layout.fence) or witness.all_of(layout) or self._replaced()
        if not had_store and (self._source_name in (CURRENT, EMPTY) or len(LeaseFiles(layout))):
            raise self._goal.authority.not_promoted()
        fields = creation.creation_fields(self._goal.registry(), layout.goal_id)
        return fields | {"creation_completed": True}

    def _described(self) -> str:
        return "the Goal's store" if self._from_current else self._source_name

    def _nothing_left(self, reason: str) -> Error:
        if self._valid(self._replaced()):
            advice = "The Goal is as it was. Give one of its own backups."
        else:
            advice = selector.from_backup(self._layout.goal_id)
        return Refused("nothing_to_restore", f"{reason}. Nothing was written. {advice}")
