"""Completing a Todo, on proof of its lease."""

import os
from hashlib import sha256

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.leases import checks, claims, dependencies, gates, names, room, times
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.request import check_version
from loopx_sqlite.leases.todo import Todo


class Completion(Operation):
    """A request to close a Todo and release its lease, in one commit."""

    action = "todo"
    receipt_schema = "loopx_coordination_todo_terminal_lifecycle_receipt_v0"
    finishes_a_todo = True

    def __init__(
        self,
        goal_id: str,
        todo_id: str,
        *,
        owner: str,
        key: str | None,
        expected_version: int | None,
        current_version: bool,
        evidence: str | None,
        no_followup: bool,
    ) -> None:
        self._todo_id, self._owner = names.todo_id(todo_id), names.agent(owner)
        self._key = None if key is None else names.key(key)
        if expected_version is not None:
            check_version(expected_version, "complete")
        self._expected_version, self._current_version = expected_version, current_version
        self._outcome: JsonObject = {"no_followup": True} if no_followup else {}
        if evidence:
            self._outcome["evidence"] = names.line("invalid_evidence", "evidence", evidence)
            self.takes_room = len(canonical.encode(self._outcome)) > room.FREE_TEXT_BYTES
        # A lease completes its Todo once, so it names the operation and a resend is a replay.
        identity = [goal_id, self._todo_id, self._owner, self._key, expected_version]
        name = canonical.digest(identity)[:32] if self._key else os.urandom(16).hex()
        self.operation_id = f"todo-terminal:{name}"
        self.request_digest = canonical.digest([identity, self._outcome])

    def receipt(self, goal_id: str, result: JsonObject) -> JsonObject:
        return super().receipt(goal_id, result) | {"command": "complete", "todo_id": self._todo_id}

    def answers(self, receipt: JsonObject) -> bool:
        return receipt.get("todo_id") == self._todo_id and isinstance(receipt.get("result"), dict)

    def decide(self, facts: Facts) -> Decision:
        todo_id = self._todo_id
        todo, lease = facts.todo(todo_id), facts.lease(todo_id)
        body: JsonObject = {"command": "complete", "todo_id": todo_id}
        if todo is None and (pruned := facts.pruned(todo_id)) and pruned.is_done:
            return Decision(body | {"changed": False})
        if todo is None:
            raise self._refusal(facts, Obstacle("todo_not_found", "there is no such active Todo"))
        if obstacle := facts.mode_obstacle("legacy") or self._barred(facts, todo):
            raise self._refusal(facts, obstacle)
        if todo.is_cancelled:
            raise self._refusal(facts, Obstacle("todo_not_open", "the Todo was cancelled"))
        if todo.is_done:
            return Decision(body | {"changed": False})
        held = lease if lease and _is_usable(facts, lease) else None
        obstacle = checks.revoked_from(lease, self._key) or (
            self._unproved(facts, held) if held else self._unleased(facts, lease)
        )
        if obstacle := obstacle or facts.wait(todo_id) or gates.completion(facts, todo):
            raise self._refusal(facts, obstacle)
        now = times.stamp(facts.now)
        closing = self._closing_fields(facts.goal_id, todo.record | self._outcome) | {
            "completed_at": now
        }
        done = {"status": "done", "done": True, "last_actor_agent_id": self._owner}
        released = held.record | {"status": "released", "updated_at": now} if held else None
        result = body | closing | {"changed": True, "lease": released}
        closed = todo.with_fields(**self._outcome, **closing, **done, updated_at=now)
        todos = [closed, *dependencies.moved_on(facts, todo_id)]
        return Decision(result, [released] if released else [], todos)

    def _barred(self, facts: Facts, todo: Todo) -> Obstacle | None:
        if obstacle := claims.barred_actor(facts, todo, self._owner):
            return obstacle
        if (claimant := todo.claimed_by) not in (None, self._owner):
            return Obstacle("claim_owner_mismatch", f"{claimant} has claimed the Todo")
        return None

    def _unproved(self, facts: Facts, lease: Lease) -> Obstacle | None:
        if void := facts.supersession(lease) or facts.divergence(lease):
            return void
        if self._key is None:
            return Obstacle("lease_fence_required", "it is leased, so give the lease's key")
        if other := checks.other_holder(lease, self._owner, self._key):
            return other
        if self._expected_version is None and not self._current_version:
            return Obstacle("version_required", "it is leased, so give the lease's version")
        return checks.stale_version(lease, self._expected_version)

    def _unleased(self, facts: Facts, lease: Lease | None) -> Obstacle | None:
        ended = checks.inactive(lease, facts.now)
        reason = ended.reason if ended else "the holder of its lease may no longer work on it"
        if facts.mode == "hard_lease":
            code = "handoff_mode_requires_lease" if ended else "handoff_mode_lease_claim_divergence"
            return Obstacle(code, f"that needs a live lease, and {reason}")
        if self._key is not None or self._expected_version is not None:
            return Obstacle("lease_not_active", reason)
        return None

    def _closing_fields(self, goal_id: str, todo: JsonObject) -> JsonObject:
        continuation = "successor" if todo.get("successor_todo_ids") else "active_goal"
        if todo.get("no_followup"):
            continuation = "no_followup"
        seed = f"loopx-local-todo-completion-v0\0{goal_id}\0{self._todo_id}"
        turn_key = "local_completion_" + sha256(seed.encode()).hexdigest()[:32]
        phase = {
            "goal_id": goal_id,
            "todo_id": self._todo_id,
            "completion_identity_key": turn_key,
            "continuation": continuation,
            "recovery": None,
        }
        return {
            "completion_continuation": continuation,
            "completion_turn_key": turn_key,
            "completion_receipt_id": f"tcw_{canonical.digest(phase)}",
        }

    def _refusal(self, facts: Facts, obstacle: Obstacle) -> Refused:
        return facts.refusal(
            "complete", self._todo_id, obstacle, self._owner, self._expected_version
        )


def _is_usable(facts: Facts, lease: Lease) -> bool:
    todo = facts.todo(lease.todo_id)
    return lease.is_live(facts.now) and not facts.holder_ineligibility(lease, todo)
