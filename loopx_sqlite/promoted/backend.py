"""Every call on a promoted Goal: lock, fence, store, rules, commit, receipt."""

import random
import time
from contextlib import suppress
from functools import partial

from loopx_sqlite import responses
from loopx_sqlite.contract import memory
from loopx_sqlite.contract.advice import command, restore_command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    Busy,
    Error,
    GoalUnavailable,
    InvalidInput,
    NoCommit,
)
from loopx_sqlite.contract.store import FULL, Commit, Conflict, Head, Store
from loopx_sqlite.goals import fence, gitignore, selector
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.registry import Registry, decision_attempts
from loopx_sqlite.goals.witness import WitnessedStore
from loopx_sqlite.leases import acquisition, members, room
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.operation import Operation, Outcome
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.retention import Prune, Retention
from loopx_sqlite.leases.state import State
from loopx_sqlite.leases.times import Clock
from loopx_sqlite.promoted import receipts
from loopx_sqlite.promoted.pruned_index import IndexBehind, PrunedIndex
from loopx_sqlite.promoted.stored_facts import StoredFacts
from loopx_sqlite.results import Reading

RETRY_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 0.05


class PromotedGoal:
    """A Goal whose store is its only authority."""

    def __init__(self, authority: Authority, registry: Registry, clock: Clock | None) -> None:
        self.authority = authority
        self._goal_id = authority.layout.goal_id
        self._registry = registry
        self._clock = clock
        self._state: State | None = None
        self._index = PrunedIndex(authority.layout)
        self._is_hidden = False
        memory.reuse_freed_blocks()

    def registry(self) -> Registry:
        """The registry as it is now."""
        registry = self._registry = self._registry.reread()
        return registry

    def run(self, operation: Operation) -> Outcome:
        """Carry the operation out, or find that it was. Either way the receipt is the answer."""
        try:
            try:
                outcome = self._run_under_lock(operation)
            except IndexBehind:
                self.authority.across_moves(self._catch_up_index)
                outcome = self._run_under_lock(operation)
            if operation.action == "acquire" and outcome.is_from_history:
                return self.authority.across_moves(partial(self._still_held, operation, outcome))
            return outcome
        except BadState as error:
            raise self._bad_state(error, operation.action) from None
        except Error as error:
            raise error.amended(**self._source()) from error.__cause__

    def read(self) -> Reading:
        """The Goal now, without a lock. If a move takes its store away meanwhile, this raises."""
        try:
            return self._read()
        except Error as error:
            if error.code != selector.UNFINISHED:
                raise
        with self.authority.lock:  # A move or a restore holds it until the Goal has a store again.
            return self._read()

    def store(self) -> Store:
        """For reading the history. It waits for a move or a restore that is switching stores."""
        self.authority.fence_text()
        with suppress(GoalUnavailable):
            return self.authority.store()
        with self.authority.lock:
            return self.authority.store()

    def _catch_up_index(self) -> None:
        retention = Retention.of(self.read().facts.member(members.RETENTION))
        self._index.catch_up(self.store(), retention, in_a_hurry=False)

    def _run_under_lock(self, operation: Operation) -> Outcome:
        with self.authority.lock:
            self.authority.require_writable()
            self._hide_from_git()
            fence_text = self.authority.fence_text()
            outcome = self._attempt_until_settled(operation, fence_text)
            if operation.finishes_a_todo and outcome.status == "applied":
                self._prune_if_due(fence_text)
            return outcome

    def _prune_if_due(self, fence_text: bytes) -> None:
        """The Todo is finished whatever comes of this, and the next batch tries again."""
        state = self._state  # As it was just before that Todo was finished.
        with suppress(Error, BadState, OSError):
            retention = Retention.of(state and state.projection.member(members.RETENTION))
            keep = retention.keep_finished
            if state and keep is not None and retention.is_due(state.closed_count() + 1):
                prune = Prune(self._goal_id, retention.prunes + 1, keep)
                self._attempt_until_settled(prune, fence_text)

    def _hide_from_git(self) -> None:
        """The store may have been made by LoopX, or by a release that did not do this."""
        if not self._is_hidden:
            gitignore.hide_stores_if_in_git(self.authority.layout.root)
            self._is_hidden = True

    def _attempt_until_settled(self, operation: Operation, fence_text: bytes) -> Outcome:
        """Writers on other hosts share no lock file with us, so the CAS can be lost to them."""
        deadline, pause_seconds = time.monotonic() + RETRY_SECONDS, 0.001
        while isinstance(outcome := self._attempt(operation, fence_text), Conflict):
            if outcome.kind != "provider_revision_mismatch" or time.monotonic() >= deadline:
                raise receipts.contended(outcome)
            time.sleep(pause_seconds * random.random())
            pause_seconds = min(pause_seconds * 2, _LONGEST_PAUSE_SECONDS)
        return outcome

    def _attempt(self, operation: Operation, fence_text: bytes) -> Outcome | Conflict:
        with self.authority.writing() as store:
            head = self._require_head(store.head(), operation.action)
            try:
                request = self._plan(store, operation, head, fence_text)
            except (Error, BadState):
                # A resend needs no lookup of its own: either the rules or the store turn it away.
                if entry := store.receipt(operation.operation_id):
                    return _witness(store, receipts.outcome_of(store, operation, entry, "replayed"))
                raise
            answer = receipts.send(store, request)
        settled = receipts.settle(store, operation, answer, head.cursor)
        if isinstance(settled, Outcome) and settled.is_from_history:
            _witness(store, settled)
        elif isinstance(settled, Outcome) and isinstance(operation, Prune):
            self._index.add(settled.result)
        return settled

    def _plan(self, store: Store, operation: Operation, head: Head, fence_text: bytes) -> Commit:
        state = self._state_at(head)
        # Ending a lease needs nobody's permission.
        needs_agents = operation.action not in ("release", "revoke")
        for _ in decision_attempts("the registry"):  # An agent may be removed while we decide.
            registry = self.registry() if needs_agents else self._registry
            agents = registry.agents(self._goal_id) if needs_agents else []
            decision = operation.decide(self._facts(store, state, agents, is_under_lock=True))
            if not needs_agents or self.registry().text == registry.text:
                break
        projection, events = state.after(operation.operation_id, decision)
        if events and operation.takes_room:
            room.require(self._goal_id, len(projection.text), state.leases, len(decision.leases))
        if fence.read_text(self.authority.layout) != fence_text:
            raise Busy(
                f"canonical_{operation.action}_fence_changed",
                "the Goal's fence changed while deciding. Nothing was written. Try again.",
            )
        try:
            return Commit(
                expected_revision=head.revision,
                operation_id=operation.operation_id,
                projection=projection,
                events=events,
                receipts=[operation.receipt(self._goal_id, decision.result)],
            )
        except InvalidInput as error:
            raise room.full(self._goal_id) if error.code == FULL else error from None

    def _still_held(self, operation: Operation, outcome: Outcome) -> Outcome:
        """An acquire that succeeds always means "held now", so a resend gets the current lease."""
        try:
            head, facts = self._current(self.store(), "acquire")
        except (Error, BadState) as error:
            reason = "it has a receipt, but the lease as it is now cannot be read."
            code = "canonical_acquire_readback_required"
            raise receipts.unknown(operation, code, reason, cause=str(error)) from error
        outcome = outcome._replace(current=(head.cursor, head.revision))
        try:
            lease = acquisition.still_held(facts, Lease(outcome.result["lease"]))
        except Error as error:
            raise error.amended(**responses.earlier_grant(outcome)) from None
        return outcome._replace(result=outcome.result | {"lease": lease.as_json()})

    def _read(self) -> Reading:
        try:
            self.authority.fence_text()
            store = self.authority.store()
            head, facts = self._current(store, "read")
        except BadState as error:
            raise self._bad_state(error, "read") from None
        except Error as error:
            raise responses.for_a_read(error).amended(**self._source()) from error.__cause__
        return Reading(facts, store.provider, head.revision)

    def _current(self, store: Store, action: str) -> tuple[Head, StoredFacts]:
        head = self._require_head(store.head(), action)
        return head, self._facts(store, self._state_at(head), self.registry().agents(self._goal_id))

    def _source(self) -> JsonObject:
        return responses.source(*self.authority.last_used())

    def _state_at(self, head: Head) -> State:
        state = self._state
        if state is None or state.projection is not head.projection:
            state = self._state = State(self._goal_id, head.projection, state)
        return state

    def _facts(
        self, store: Store, state: State, agents: list[str], *, is_under_lock: bool = False
    ) -> StoredFacts:
        now = (self._clock or store.now)()
        return StoredFacts(
            state, store, self._index, agents=agents, now=now, is_under_lock=is_under_lock
        )

    def _require_head(self, head: Head | None, action: str) -> Head:
        if head is None:
            raise NoCommit(
                responses.no_commit_code(action),
                "the Goal has a fence, but its store has no commit. Nothing was written. If "
                "`goal init` or `goal promote` was cut short, run it again. If the Goal is on "
                "PostgreSQL, `goal init --provider postgresql --join` selects it again. Otherwise "
                f"its store is lost. {selector.from_backup(self._goal_id)}",
            )
        return head

    def _bad_state(self, error: BadState, action: str) -> GoalUnavailable:
        return GoalUnavailable(
            responses.bad_state_code(action),
            f"the store's newest commit is not a valid Goal: {error}. Nothing was written. "
            f"See what wrote it:{command('db log', goal_id=self._goal_id)}\n"
            f"Or go back to a backup:{restore_command(self._goal_id, 'FILE')}",
            **self._source(),
        )


def _witness(store: Store, outcome: Outcome) -> Outcome:
    if outcome.entry and isinstance(store, WitnessedStore):
        store.acknowledge(outcome.entry.cursor)
    return outcome
