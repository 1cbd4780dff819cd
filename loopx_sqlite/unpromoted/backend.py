"""The frame around every call on an unpromoted Goal: locks, fence, files, rules, receipt."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from loopx_sqlite import responses
from loopx_sqlite.contract import files
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    Error,
    GoalUnavailable,
    OutcomeUnknown,
    Refused,
    StoreUnavailable,
)
from loopx_sqlite.goals.registry import Registry, decision_attempts
from loopx_sqlite.leases.acquisition import spent_key
from loopx_sqlite.leases.checks import require
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Outcome
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.revocation import Revocation
from loopx_sqlite.leases.rules import LeaseChange
from loopx_sqlite.leases.state import MODES
from loopx_sqlite.leases.times import Clock
from loopx_sqlite.leases.todo import Todo
from loopx_sqlite.promoted.backend import PromotedGoal
from loopx_sqlite.results import Reading
from loopx_sqlite.unpromoted import legacy
from loopx_sqlite.unpromoted.lease_files import LeaseFiles, ReceiptFile
from loopx_sqlite.unpromoted.markdown import Document


class FileFacts(Facts):
    """Facts as LoopX 1.1.0 weighs them, since it may be serving the same files.

    It has leases in the mode `legacy`, and they heed no wait, task class or repository.
    """

    __slots__ = ("_source", "files")

    def __init__(
        self, source: Document | Error, leases: LeaseFiles, agents: Sequence[str], now: float
    ) -> None:
        self._source, self.files = source, leases
        if isinstance(source, Document):
            super().__init__(leases.goal_id, source.mode, source.todos, leases, agents, now)
        else:
            super().__init__(leases.goal_id, "legacy", _Unreadable(source), leases, agents, now)

    def ineligibility(self, agent: str, todo: Todo | None) -> Obstacle | None:
        if isinstance(self._source, Error):
            return Obstacle(self._source.code, self._source.message.partition(". Nothing")[0])
        obstacle = super().ineligibility(agent, todo)
        return None if obstacle and obstacle.code == "todo_not_executable" else obstacle

    def mode_obstacle(self, *modes: str) -> Obstacle | None:
        return None if self.mode == "legacy" else super().mode_obstacle(*modes)

    def wait(self, todo_id: str) -> Obstacle | None:
        return None

    def repository(self, todo_id: str) -> str | None:
        return None

    def lease_path(self, todo_id: str) -> str | None:
        return self.files.path(todo_id)


class _Unreadable(Mapping[str, JsonObject]):
    """Todos that cannot be listed. A holder can still inspect its lease and give it up."""

    def __init__(self, error: Error) -> None:
        self._error = error

    def __getitem__(self, todo_id: str) -> JsonObject:
        raise KeyError(todo_id)

    def __iter__(self) -> Iterator[str]:
        raise self._error

    def __len__(self) -> int:
        raise self._error


class UnpromotedGoal:
    """A Goal whose authority is its Markdown and lease files, until a fence appears."""

    def __init__(self, promoted: PromotedGoal, clock: Clock | None) -> None:
        self.promoted = promoted
        self._layout = promoted.authority.layout
        self._registry = promoted.registry
        self._clock = clock or time.time
        self._document: Document | None = None

    def read(self) -> Reading:
        """The Goal now, without a lock. Lease files are read as they are asked for."""
        goal_id, registry = self._layout.goal_id, self._registry()
        source, agents = self._source(registry), registry.agents(goal_id)
        if self._is_fenced():
            return self.promoted.read()
        return Reading(FileFacts(source, LeaseFiles(self._layout), agents, self._clock()))

    def run(self, operation: LeaseChange | Revocation) -> Outcome:
        if self._is_fenced():
            return self.promoted.run(operation)
        if isinstance(operation, LeaseChange):
            self._require_no_store_needed(operation.request)
        self._source(self._registry())  # Parsed now, so that the locks are held for less time.
        leases = LeaseFiles(self._layout)
        with legacy.lease_locks(self._layout):
            # Promotion raises the fence under these locks, so it cannot appear while we hold them.
            if not os.path.lexists(self._layout.fence):
                legacy.require_no_shadow(self.promoted.authority)
                try:
                    if isinstance(operation, Revocation):
                        return self._revoke(operation, leases)
                    return self._change(operation, leases)
                except Error as error:
                    path = leases.path(operation.todo_id)
                    raise error.amended(lease_path=path) from error.__cause__
        return self.promoted.run(operation)

    def _require_no_store_needed(self, request: Request) -> None:
        error = self.promoted.authority.not_promoted()
        if request.transfer_claim:
            code = "claim_transfer_requires_canonical_authority"
            raise Refused(code, error.message, **error.facts)
        if request.write_workspace:
            raise error

    def _revoke(self, revocation: Revocation, leases: LeaseFiles) -> Outcome:
        """It needs no receipt file: the lease's own record shows that its epoch was revoked."""
        facts = FileFacts(self._source(self._registry()), leases, [], self._clock())
        decision = revocation.decide(facts)
        _write_leases(leases, decision.leases)
        return Outcome("applied" if decision.leases else "no_change", decision.result)

    def _is_fenced(self) -> bool:
        try:
            legacy.require_never_promoted(self._registry(), self._layout)
        except GoalUnavailable:
            if not os.path.lexists(self._layout.fence):  # Else it was promoted just now.
                raise
        return os.path.lexists(self._layout.fence)

    def _change(self, operation: LeaseChange, leases: LeaseFiles) -> Outcome:
        request = operation.request
        action, path = request.action, leases.path(request.todo_id)
        receipt = None if action == "acquire" else ReceiptFile(leases, request)
        if receipt and (original := _replay(request, leases, receipt)):
            return Outcome("replayed", original)
        decision = self._decide(operation, leases)
        result, changed = decision.result, decision.result["changed"]
        repeated = not changed and "lease" in result
        # A receipt file holds the whole response, with its keys in LoopX's order.
        response = responses.heading(action)
        response |= {k: result[k] for k in result if k not in ("changed", "handoff_mode", "lease")}
        response |= {"lease": result["lease"]} if "lease" in result else {}
        response |= {
            "lease_path": path,
            "handoff_mode": result["handoff_mode"],
            "idempotent": repeated,
            "settlement": responses.settlement(request, "replayed" if repeated else "applied"),
        }
        if changed:
            _commit(leases, decision.leases, receipt, response)
        elif repeated:
            _write_leases(leases, ())
        return Outcome("applied" if changed else "no_change", response)

    def _decide(self, operation: LeaseChange, leases: LeaseFiles) -> Decision:
        request = operation.request
        for _ in decision_attempts("the registry or the Markdown"):
            registry = self._registry()
            source = self._source(registry)
            if isinstance(source, Document):
                _require_clear(source, request, registry)
            if request.action == "release":  # Giving a lease up needs nobody's permission.
                return _admit(FileFacts(source, leases, [], self._clock()), operation)
            if isinstance(source, Error):
                raise source
            agents = registry.agents(request.goal_id)
            decision = _admit(FileFacts(source, leases, agents, self._clock()), operation)
            if self._registry().text == registry.text and self._source(registry) is source:
                break
        return decision

    def _source(self, registry: Registry) -> Document | Error:
        try:
            document = legacy.read_markdown(registry, self._layout.goal_id, self._document)
        except (GoalUnavailable, Refused) as error:
            return error
        self._document = document
        return document


def _admit(facts: FileFacts, operation: LeaseChange) -> Decision:
    """The rules' decision. A refusal gains the keys that LoopX 1.1.0 gives it."""
    request, leases = operation.request, facts.files
    try:
        decision = operation.decide(facts)
        if request.action == "acquire" and decision.leases and leases.is_spent(decision.leases[-1]):
            require(facts, request, spent_key(request))
        return decision
    except Refused as error:
        todo_id = request.todo_id
        found: JsonObject = {"goal_id": request.goal_id, "todo_id": todo_id, "owner": request.owner}
        if error.code.startswith(("todo_not_", "owner_")):
            found |= {"effective": False, "reason": error.code}
        elif error.code.startswith(("todo_lease_", "lease_", "idempotency_")):
            found["lease"] = facts.leases.get(todo_id)
        if error.code == "idempotency_key_reuse" and request.action == "acquire":
            found["requested_write_scopes"] = list(request.write_scopes)
            found["requested_ttl_seconds"] = request.ttl_seconds
        for conflict in error.facts.get("conflicts", ()):
            other = Lease(facts.leases[conflict["todo_id"]])
            more = {"version": other.version, "lease_epoch": other.lease_epoch}
            path = {"lease_path": facts.lease_path(other.todo_id)}
            found.setdefault("conflicts", []).append(conflict | more | path)
        raise error.amended(**found) from None


def _require_clear(document: Document, request: Request, registry: Registry) -> None:
    details: JsonObject = {}
    if document.mode not in MODES:
        details = {"handoff_mode": document.mode, "supported": list(MODES)}
        code, remedy = "invalid_handoff_mode", f"Make it one of {', '.join(MODES)}."
        reason = f"the unknown handoff_mode {document.mode!r:.80} on line {document.mode_line}"
    elif request.action != "release" and (lines := document.repeated.get(request.todo_id)):
        code, remedy = legacy.UNREADABLE, "Give each its own id."
        reason = f"Todos with the same id, {request.todo_id}, on lines {lines[0]} and {lines[1]}"
    elif request.action in ("acquire", "transfer") and request.todo_id in document.doubts:
        line, why = document.doubts[request.todo_id]
        code, remedy = legacy.UNREADABLE, "Correct that line."
        reason = f"on line {line} a comment that leaves it unclear who may lease the Todo: {why}"
    else:
        return
    path = legacy.markdown_path(registry, request.goal_id)
    raise GoalUnavailable(code, f"{path} has {reason}. Nothing was written. {remedy}", **details)


def _replay(request: Request, leases: LeaseFiles, receipt: ReceiptFile) -> JsonObject | None:
    """The original response, if the lease file shows that this request was carried out."""
    current, found = leases.get(request.todo_id), receipt.read()
    if found is None:
        return None
    if found["planned_lease"] != current:
        if found["state"] == "prepared":  # If it did land, the rules find its version stale.
            return None
        raise Refused(
            "lifecycle_receipt_state_mismatch",
            f"this {request.action} was carried out, and the lease has changed since. Nothing was "
            "written now. See where the lease stands before sending another request:"
            + command("task-lease inspect", goal_id=request.goal_id, todo_id=request.todo_id),
            original_lease=found["planned_lease"],
        )
    replayed = {"idempotent": True, "settlement": responses.settlement(request, "replayed")}
    response: JsonObject = found["response"] | replayed
    if found["state"] == "prepared":
        files.sync_directory(leases.directory)
        with suppress(OSError):
            receipt.write("committed", response)
    return response


def _commit(
    leases: LeaseFiles,
    records: Sequence[JsonObject],
    receipt: ReceiptFile | None,
    response: JsonObject,
) -> None:
    old = leases.get(records[-1]["todo_id"])
    try:
        if old and not Lease(old).had_key(records[-1]["idempotency_key"]):
            leases.note_spent(old)
        if receipt:
            receipt.write("prepared", response)
    except OSError as error:
        raise StoreUnavailable(
            "provider_write_unavailable",
            f"cannot write a receipt under {leases.directory}: {error.strerror}. The lease was "
            "not changed. Check permissions and free space, then send the same request again.",
        ) from error
    _write_leases(leases, records)
    if receipt:
        with suppress(OSError):  # The lease is durable, and a prepared receipt replays as well.
            receipt.write("committed", response)


def _write_leases(leases: LeaseFiles, records: Sequence[JsonObject]) -> None:
    """In order, so that the leases that a grant ends are ended before it."""
    if not records:
        files.sync_directory(leases.directory)  # An earlier attempt may have died before this.
    for record in records:
        path = leases.path(record["todo_id"])
        try:
            leases.write(path, record)
        except OSError as error:
            raise OutcomeUnknown(
                "commit_outcome_unknown",
                f"the request may or may not have been carried out: writing {path} failed "
                f"({error.strerror}).\nResend exactly the same request to find out; it will "
                "not act twice.",
            ) from error
