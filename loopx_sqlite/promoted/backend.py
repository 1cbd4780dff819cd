"""The frame around every call on a promoted Goal: lock, fence, store, rules, commit, receipt."""

from collections.abc import Callable

from loopx_sqlite.contract.advice import command, restore_command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    Busy,
    Error,
    GoalUnavailable,
    StoreDamaged,
    StoreUnavailable,
)
from loopx_sqlite.contract.store import Commit, Head
from loopx_sqlite.goals import fence, selector
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.registry import Registry
from loopx_sqlite.goals.witness import WitnessedStore
from loopx_sqlite.leases import rules
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.state import State
from loopx_sqlite.leases.times import Clock
from loopx_sqlite.promoted import receipts
from loopx_sqlite.promoted.receipts import Settled
from loopx_sqlite.results import SCHEMA_VERSION

# LoopX names one fault differently for each kind of action: (no commit, not a Goal's state).
_READ_CODES = ("local_authority_snapshot_unavailable", "local_authority_snapshot_invalid")
_ACQUIRE_CODES = ("canonical_lease_authority_unavailable", "invalid_canonical_acquire_state")
_CHANGE_CODES = ("canonical_lease_failed", "invalid_canonical_lifecycle_state")
_DECISION_ATTEMPTS = 3
_FROM_HISTORY = ("replayed", "recovered")


class _SharedFacts(Facts):
    """Each host registers its own agents, so a holder that is unknown here is still a holder."""

    __slots__ = ()

    def is_effective(self, lease: Lease) -> bool:
        return self._on_its_host(lease).is_effective(lease)

    def constraint(self, lease: Lease | None) -> Obstacle | None:
        return self._on_its_host(lease).constraint(lease) if lease else super().constraint(None)

    def _on_its_host(self, lease: Lease) -> Facts:
        agents = [lease.owner]
        return Facts(
            self.goal_id, self.mode, self.todos, self.leases, agents, self.now, self.member
        )


class PromotedGoal:
    """A Goal whose store is its only authority."""

    def __init__(
        self, authority: Authority, registry: Callable[[], Registry], clock: Clock | None
    ) -> None:
        self.authority = authority
        self._goal_id = authority.layout.goal_id
        self._registry = registry
        self._clock = clock
        self._state: State | None = None

    def read(self) -> tuple[Facts, JsonObject]:
        """The Goal now, without a lock; and the response keys that say where it was read."""
        selected = self.authority.selected()
        try:
            return self._read_facts()
        except Error as error:
            if error.code != selector.UNFINISHED and self.authority.selected() == selected:
                raise
        with self.authority.lock:  # A move or a restore holds it until the Goal has a store again.
            return self._read_facts()

    def _read_facts(self) -> tuple[Facts, JsonObject]:
        try:
            self.authority.fence_text()
            store = self.authority.store()
            try:
                head = self._require_head(store.head(), _READ_CODES)
            except (StoreDamaged, StoreUnavailable) as error:
                if error.code != selector.UNAVAILABLE:
                    _rename(error, _READ_CODES[0])
                raise
            agents = self._registry().agents(self._goal_id)
            facts = self._facts(self._read(head), agents)
        except BadState as error:
            raise self._bad_state(error, _READ_CODES) from None
        except Error as error:
            if error.code == fence.INVALID:
                _rename(error, "legacy_writer_fence_read_failed")
            error.facts |= self.authority.evidence()
            raise
        return facts, {"provider_revision": head.revision, **self.authority.evidence()}

    def change(self, request: Request) -> tuple[str, JsonObject]:
        """Acquire, renew, transfer or release. Returns the status and the response's other keys."""
        action = request.action
        identity, request_digest = request.digests()
        operation = Operation(
            f"lease-{action}:{identity}",
            f"loopx_canonical_task_lease_{action}_receipt_v0",
            self._goal_id,
            request_digest,
            lambda receipt: _answers(receipt.get("result"), request),
        )

        def decide(facts: Facts) -> Decision:
            decision = rules.decide(facts, request)
            return Decision({"result": decision.result}, decision.lease, decision.todo)

        settled = self.commit(action, operation, decide)
        status, result = settled.status, settled.receipt["result"]
        fields = {"schema_version": SCHEMA_VERSION, "action": action, **result}
        fields |= self.provenance(settled)
        fields["settlement"] = settlement(request, status)
        if action == "acquire":
            fields |= self._acquired(request, operation, settled)
        else:
            del fields["changed"]
            fields["historical"] = status in _FROM_HISTORY
            if request.transfer_claim:
                fields |= delivery(result["todo_changed"])
        return status, fields

    def commit(
        self, action: str, operation: Operation, decide: Callable[[Facts], Decision]
    ) -> Settled:
        """Run one command under the lock. The decision's `result` is the body of its receipt."""
        authority = self.authority
        codes = _ACQUIRE_CODES if action == "acquire" else _CHANGE_CODES

        def plan(found: Head | None) -> Commit:
            head = self._require_head(found, codes)
            state = self._read(head)
            decision = self._decide(action, state, decide)
            projection, events = state.after(operation.operation_id, decision.lease, decision.todo)
            if fence.read_text(authority.layout) != fence_text:
                raise _changed(f"canonical_{action}_fence_changed", "the Goal's fence")
            return Commit(
                expected_revision=head.revision,
                operation_id=operation.operation_id,
                projection=projection,
                events=events,
                receipts=[operation.header | decision.result],
            )

        try:
            with authority.lock:
                authority.require_writable()
                fence_text = authority.fence_text()
                store = authority.store()
                with store.writing():
                    settled = receipts.execute(store, operation, plan)
                if settled.status in _FROM_HISTORY and isinstance(store, WitnessedStore):
                    store.acknowledge(settled.entry.cursor)
                return settled
        except BadState as error:
            raise self._bad_state(error, codes) from None
        except Error as error:
            error.facts |= authority.evidence()
            raise

    def provenance(self, settled: Settled) -> JsonObject:
        """The response keys that name a command's commit."""
        entry = settled.entry
        return {
            "idempotent": settled.status != "applied",
            "original_receipt": settled.receipt,
            "operation_id": entry.operation_id,
            "provider_revision": entry.revision,
            "cursor": str(entry.cursor),
            **self.authority.evidence(),
        }

    def _decide(self, action: str, state: State, decide: Callable[[Facts], Decision]) -> Decision:
        if action == "release":  # Giving a lease up needs nobody's permission.
            return decide(self._facts(state, []))
        # The registry is edited under another lock, so an agent may be removed while we decide.
        for _ in range(_DECISION_ATTEMPTS):
            registry = self._registry()
            decision = decide(self._facts(state, registry.agents(self._goal_id)))
            if self._registry().text == registry.text:
                return decision
        raise _changed("authority_source_changed", "the registry")

    def _acquired(self, request: Request, operation: Operation, settled: Settled) -> JsonObject:
        from loopx_sqlite.leases.acquisition import still_held

        result, status = settled.receipt["result"], settled.status
        lease, cursor, revision = result["lease"], settled.entry.cursor, settled.entry.revision
        if status in _FROM_HISTORY:
            try:
                head = self._require_head(self.authority.store().head(), _ACQUIRE_CODES)
                agents = self._registry().agents(self._goal_id)
                facts = self._facts(self._read(head), agents)
            except (Error, BadState) as error:
                reason = "it has a receipt, but the lease as it is now cannot be read."
                code = "canonical_acquire_readback_required"
                raise operation.unknown(code, reason, cause=str(error)) from error
            cursor, revision = head.cursor, head.revision
            try:
                lease = still_held(facts, request, Lease(lease)).as_json()
            except BadState as error:
                raise self._bad_state(error, _ACQUIRE_CODES) from None
            except Error as error:
                error.facts |= self.authority.evidence()
                error.facts["original_receipt"] = settled.receipt
                error.facts["current_provider_revision"] = revision
                error.facts["current_cursor"] = str(cursor)
                raise
        return {
            "lease": lease,
            "acquired": status == "applied",
            "changed": result["changed"] and status != "replayed",
            "current_provider_revision": revision,
            "current_cursor": str(cursor),
            **delivery(result["changed"]),
        }

    def _read(self, head: Head) -> State:
        state = self._state
        if state is None or state.projection is not head.projection:
            state = self._state = State(self._goal_id, head.projection, state)
        return state

    def _facts(self, state: State, agents: list[str]) -> Facts:
        now = (self._clock or self.authority.now)()
        member = state.projection.member
        kind = _SharedFacts if self.authority.is_shared() else Facts
        return kind(self._goal_id, state.mode, state.todos, state.leases, agents, now, member)

    def _require_head(self, head: Head | None, codes: tuple[str, str]) -> Head:
        if head is None:
            error = GoalUnavailable(
                codes[0],
                "the Goal has a fence, but its store has no commit. Nothing was written. If "
                "`goal init` or `goal promote` was cut short, run it again. If the Goal is on "
                "PostgreSQL, `goal init --provider postgresql --join` selects it again. Otherwise "
                f"its store is lost. {selector.from_backup(self._goal_id)}",
            )
            error.status = "missing"
            raise error
        return head

    def _bad_state(self, error: BadState, codes: tuple[str, str]) -> GoalUnavailable:
        return GoalUnavailable(
            codes[1],
            f"the store's newest commit is not a valid Goal: {error}. Nothing was written. "
            f"See what wrote it:{command('db log', goal_id=self._goal_id)}\n"
            f"Or go back to a backup:{restore_command(self._goal_id, 'FILE')}",
            **self.authority.evidence(),
        )


def delivery(changed: bool) -> JsonObject:
    """We never rewrite LoopX's Markdown view of a Goal; it catches up at LoopX's next edit."""
    return {
        "projection_delivery": "pending" if changed else "not_required",
        "projection_source": "committed_authority_journal",
    }


def _answers(result: object, request: Request) -> bool:
    """Whether a receipt's result is one that this request could have had."""
    if not isinstance(result, dict) or not isinstance(result.get("changed"), bool):
        return False
    action, expected, record = request.action, request.expected_version, result.get("lease")
    if not isinstance(record, dict):
        return action == "release" and expected == 0 and result.get("missing") is True
    lease = Lease(record)
    holder = (request.new_owner or request.owner, request.new_key or request.key)
    return (
        (lease.todo_id, lease.owner, lease.idempotency_key) == (request.todo_id, *holder)
        and lease.status == ("released" if action == "release" else "active")
        and (action == "acquire" or lease.version == (expected or 0) + (action != "release"))
        and (not request.transfer_claim or isinstance(result.get("todo_changed"), bool))
    )


def settlement(request: Request, status: str) -> JsonObject:
    effect_id = f"{request.goal_id}:{request.owner}:{request.todo_id}:{request.key}"
    steps, outcome = ["validation", "durable_writeback"], "committed"
    if request.action == "acquire" and status != "applied":
        outcome = "idempotent"
    elif status in _FROM_HISTORY:
        steps, outcome = ["validation"], "replayed"
    return {
        "effect_id": effect_id,
        "receipts": [{"step": step, "status": outcome, "effect_id": effect_id} for step in steps],
    }


def _rename(error: Error, code: str) -> None:
    error.facts["provider_reason_code"] = error.code
    error.code = code
    error.args = (f"{code}: {error.message}",)


def _changed(code: str, what: str) -> Busy:
    return Busy(code, f"{what} changed while deciding. Nothing was written. Try again.")
