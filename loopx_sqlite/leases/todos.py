"""Adding a Todo, and completing one on proof of its lease."""

import os
from collections.abc import Sequence
from hashlib import sha256

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.leases import checks, claims, gates, names, read_model, times, waits
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.request import check_version
from loopx_sqlite.leases.todo import Todo

PRIORITIES = ("P0", "P1", "P2", "P3", "P4")
_RESEARCH_FIELDS = ("explore_result_node_refs", "replan_obligation_id")


class Addition(Operation):
    """A request to add a Todo. Sending it again finds the Todo that it added."""

    action = "todo"
    receipt_schema = "loopx_coordination_todo_create_receipt_v0"

    def __init__(
        self,
        goal_id: str,
        text: str,
        *,
        todo_id: str | None,
        claimant: str | None,
        excluded_agents: Sequence[str],
        resume_when: str | None,
    ) -> None:
        priority, title = "P1", names.line("invalid_todo_text", "Todo text", text)
        if title[:4].upper() in [f"[{level}]" for level in PRIORITIES] and title[4:].strip():
            priority, title = title[1:3].upper(), title[4:].strip()
        self._fields: JsonObject = {
            "priority": priority,
            "title": title,
            "text": f"[{priority}] {title}",
        }
        if claimant is not None:
            self._fields["claimed_by"] = names.agent(claimant)
        if excluded_agents:
            self._fields["excluded_agents"] = sorted(names.agent_list(excluded_agents))
        if resume_when is not None:
            self._fields["resume_when"] = _wait(resume_when)
        operation_id = f"todo-create:{os.urandom(16).hex()}"
        self._is_named = todo_id is not None
        made_up = "todo_" + sha256(operation_id.encode()).hexdigest()[:24]
        self._todo_id = made_up if todo_id is None else names.todo_id(todo_id)
        self.operation_id = operation_id
        self.request_digest = canonical.digest(
            {"goal_id": goal_id, "todo_id": self._todo_id, **self._fields}
        )

    def receipt(self, goal_id: str, result: JsonObject) -> JsonObject:
        return self.header(goal_id) | result

    def answers(self, receipt: JsonObject) -> bool:
        return isinstance(receipt.get("todo"), dict)

    def decide(self, facts: Facts) -> Decision:
        fields, claimant = self._fields, self._fields.get("claimed_by")
        if twin := self._twin(facts):
            if not fields.items() <= twin.items():
                raise Refused(
                    "todo_already_exists" if self._is_named else "todo_semantic_duplicate_conflict",
                    f"the Todo {twin['todo_id']} exists already, and differs from this one. "
                    "Nothing was written. See it:" + command("todo list", goal_id=facts.goal_id),
                    todo_id=twin["todo_id"],
                )
            return Decision({"todo_id": twin["todo_id"], "todo": twin})
        todo = {
            "schema_version": read_model.DOMAIN_RECORD,
            "todo_id": self._todo_id,
            "role": "agent",
            "status": "open",
            "done": False,
            "archive_state": "active",
            "task_class": "advancement_task",
            "created_by": claimant,
            "last_actor_agent_id": claimant,
            "updated_at": times.stamp(facts.now),
            **fields,
        }
        if facts.member("todo_read_model")["schema_version"] == read_model.MARKDOWN_MODEL:
            todo |= {"schema_version": read_model.MARKDOWN_RECORD, "source_section": "Agent Todo"}
        for agent in filter(None, [claimant, *fields.get("excluded_agents", ())]):
            if obstacle := claims.barred_actor(
                facts, Todo(todo) if agent == claimant else None, agent
            ):
                raise facts.refusal("add", self._todo_id, obstacle, agent, None)
        wait = waits.unmet({**facts.todos, self._todo_id: todo}, self._todo_id, facts.now)
        if wait and wait.code == "todo_dependency_invalid":
            raise facts.refusal("add", self._todo_id, wait, "", None)
        return Decision({"todo_id": self._todo_id, "todo": todo}, todos=[todo])

    def _twin(self, facts: Facts) -> JsonObject | None:
        """The Todo with this id; or, if none was given, an unfinished one with this text."""
        if self._is_named:
            return facts.todos.get(self._todo_id)
        alike = {"text": self._fields["text"], "role": "agent", "done": False}.items()
        twins = (todo for todo in facts.todos.values() if alike <= todo.items())
        return next((todo for todo in twins if todo["archive_state"] == "active"), None)


class Completion(Operation):
    """A request to close a Todo and release its lease, in one commit."""

    action = "todo"
    receipt_schema = "loopx_coordination_todo_terminal_lifecycle_receipt_v0"

    def __init__(
        self,
        goal_id: str,
        todo_id: str,
        *,
        owner: str,
        key: str | None,
        expected_version: int | None,
        evidence: str | None,
        no_followup: bool,
    ) -> None:
        self._todo_id, self._owner = names.todo_id(todo_id), names.agent(owner)
        self._key = None if key is None else names.key(key)
        if expected_version is not None:
            check_version(expected_version, "complete")
        self._expected_version = expected_version
        self._outcome: JsonObject = {"no_followup": True} if no_followup else {}
        if evidence:
            self._outcome["evidence"] = names.line("invalid_evidence", "evidence", evidence)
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
        if todo is None:
            raise self._refusal(facts, Obstacle("todo_not_found", "there is no such active Todo"))
        body: JsonObject = {"command": "complete", "todo_id": todo_id}
        if obstacle := facts.mode_obstacle("legacy") or self._barred(facts, todo):
            raise self._refusal(facts, obstacle)
        if todo.is_done:
            return Decision(body | {"changed": False})
        held = lease if lease and _is_usable(facts, lease) else None
        obstacle = checks.revoked_from(lease, self._key) or (
            self._unproved(facts, held) if held else self._unleased(facts, lease)
        )
        if obstacle := obstacle or facts.wait(todo_id) or _needs_loopx(facts, todo):
            raise self._refusal(facts, obstacle)
        now = times.stamp(facts.now)
        closing = self._closing_fields(facts.goal_id, todo.record | self._outcome) | {
            "completed_at": now
        }
        done = {"status": "done", "done": True, "last_actor_agent_id": self._owner}
        released = held.record | {"status": "released", "updated_at": now} if held else None
        result = body | closing | {"changed": True, "lease": released}
        closed = todo.record | self._outcome | closing | done | {"updated_at": now}
        return Decision(result, [released] if released else [], [closed])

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
        if self._expected_version is None:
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


def _needs_loopx(facts: Facts, todo: Todo) -> Obstacle | None:
    """Completions that have checks or consequences which we do not model."""
    has = todo.record.get
    if has("completion_validation_required") or has("completion_validation_sha256"):
        reason = "its validation command must pass first"
    elif gates.acceptance_covers(facts, todo.todo_id):
        reason = "the Goal's acceptance criteria must pass first"
    elif not todo.is_for_agents or todo.task_class != "advancement_task":
        reason = "it is a gate, a monitor, a blocker or a user's Todo"
    elif has("unblocks_todo_id") or has("capability_binding_ref"):
        reason = "another Todo or a capability depends on how it ends"
    elif has("action_kind") == "joint_probe" or any(map(has, _RESEARCH_FIELDS)):
        reason = "LoopX's research gate must pass first"
    else:
        return None
    return Obstacle("completion_requires_loopx", reason)


def _wait(text: str) -> str:
    kind, _, target = names.trimmed(text).lower().partition(":")
    if kind == "resume_at" and waits.is_well_formed(kind, target):
        target = waits.precise_stamp(times.parse(target) or 0)  # In UTC, it may leave the range.
    if not waits.is_well_formed(kind, target):
        rule = "todo_done:TODO_ID, or resume_at: and a time such as 2030-01-01T09:00:00Z"
        raise names.invalid("invalid_resume_when", "wait", text, rule)
    return f"{kind}:{target}"
