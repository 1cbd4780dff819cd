"""Changing a Todo without holding its lease: update, cancel and reopen."""

import os
from abc import abstractmethod
from collections.abc import Sequence

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import InvalidInput, Refused
from loopx_sqlite.leases import dependencies, drafts, gates, names, times
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.failures import BLOCKED_NOTE, TAKEN_BY_NEXT, unmarked
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.todo import Todo
from loopx_sqlite.leases.workspace import checked_repository


class _Edit(Operation):
    """With a key, sending it again is a replay. Without one, it acts on the Todo as it is then."""

    action = "todo"
    command: str

    def __init__(self, goal_id: str, todo_id: str, key: str | None, options: object) -> None:
        self._todo_id = names.todo_id(todo_id)
        identity = [goal_id, self._todo_id, os.urandom(16).hex() if key is None else names.key(key)]
        self.receipt_schema = f"loopx_sqlite_todo_{self.command}_receipt_v1"
        self.operation_id = f"todo-{self.command}:{canonical.digest(identity)}"
        self.request_digest = canonical.digest([identity, options])

    @abstractmethod
    def edited(self, facts: Facts, todo: Todo) -> Todo:
        """What the Todo becomes, or raise `Refused`."""

    def decide(self, facts: Facts) -> Decision:
        todo = facts.todo(self._todo_id)
        if todo is None:
            raise self._refusal(facts, Obstacle("todo_not_found", "there is no such active Todo"))
        if not todo.is_plain_work:
            reason = "it is a gate, a monitor, a blocker or a user's Todo"
            raise self._refusal(facts, Obstacle("todo_requires_loopx", reason))
        edited = self.edited(facts, todo)
        changed = (edited.record, edited.details) != (todo.record, todo.details)
        if changed:
            edited = edited.with_fields(updated_at=times.stamp(facts.now))
        result = {"command": self.command, "todo_id": todo.todo_id, "changed": changed}
        return Decision(result | {"todo": edited.record}, todos=[edited] if changed else [])

    def _with_waits(
        self, facts: Facts, todo: Todo, wanted: Sequence[str], after: Sequence[str] = ()
    ) -> Todo:
        todo = dependencies.waiting_for(facts, todo, wanted)
        if obstacle := dependencies.unsound(facts, todo, after, ()):
            raise self._refusal(facts, obstacle)
        if cycle := dependencies.cycle(facts, {todo.todo_id: todo}):
            raise self._refusal(facts, dependencies.cycle_obstacle(cycle))
        return _with_waits_hidden(todo) if todo.is_cancelled else todo

    def _refusal(self, facts: Facts, obstacle: Obstacle) -> Refused:
        return facts.refusal(self.command, self._todo_id, obstacle)


class Update(_Edit):
    """None leaves a thing as it is, and an empty value clears it."""

    command = "update"
    takes_room = True

    def __init__(
        self,
        goal_id: str,
        todo_id: str,
        *,
        key: str | None,
        text: str | None,
        priority: str | None,
        after: str | Sequence[str] | None,
        resume_when: str | Sequence[str] | None,
        write_scopes: Sequence[str] | None,
        task_repository: str | None,
        max_attempts: int | None,
    ) -> None:
        self._priority, self._title = drafts.checked_priority(priority), None
        if text is not None:
            self._priority, self._title = drafts.split_text(text, priority)
        self._waits = None
        if after is not None or resume_when is not None:
            self._waits = drafts.checked_waits(() if after is None else after, resume_when)
        self._reserved: JsonObject = {}
        if write_scopes is not None:
            self._reserved["required_write_scopes"] = drafts.checked_scopes(write_scopes) or None
        if task_repository is not None:
            checked = checked_repository(task_repository) if task_repository else None
            self._reserved["task_repository"] = checked
        self._max_attempts = drafts.checked_attempts(max_attempts)
        options = [self._priority, self._title, self._waits, self._reserved, self._max_attempts]
        if not any(options):
            raise InvalidInput(
                "nothing_to_update",
                "the update names nothing to change. Nothing was written. "
                "`loopx-sqlite todo update --help` lists what can be.",
            )
        super().__init__(goal_id, todo_id, key, options)

    def edited(self, facts: Facts, todo: Todo) -> Todo:
        if todo.is_done:
            raise self._refusal(facts, Obstacle("todo_not_open", "the Todo is done"))
        edited = todo.with_fields(**self._reserved)
        if self._waits and self._waits[0] != todo.waits:
            edited = self._with_waits(facts, edited, *self._waits)
        lease = facts.lease(todo.todo_id)
        if (edited.record, edited.details) != (todo.record, todo.details) and (
            lease and lease.is_live(facts.now)
        ):
            reason = (
                f"{lease.owner} holds it until {lease.expires_at}, on its present waits, scopes "
                "and repository"
            )
            raise self._refusal(facts, Obstacle("todo_lease_conflict", reason))
        if self._priority or self._title:
            title = self._title or todo.record.get("title") or drafts.without_priority(todo.text)
            edited = edited.with_fields(
                **drafts.text_fields(self._priority or todo.priority, title)
            )
        return (
            edited.with_details(max_attempts=self._max_attempts) if self._max_attempts else edited
        )


class Cancellation(_Edit):
    """Its holder can no longer renew or complete it, and keeps others out until its lease ends."""

    command = "cancel"
    finishes_a_todo = True

    def __init__(self, goal_id: str, todo_id: str, *, key: str | None, reason: str | None) -> None:
        self._reason = None if reason is None else names.line("invalid_reason", "reason", reason)
        super().__init__(goal_id, todo_id, key, self._reason)

    def decide(self, facts: Facts) -> Decision:
        pruned = None if self._todo_id in facts.todos else facts.pruned(self._todo_id)
        if pruned and not pruned.is_done:
            return Decision({"command": self.command, "todo_id": self._todo_id, "changed": False})
        decision = super().decide(facts)
        return decision._replace(result=decision.result | {"reason": self._reason})

    def edited(self, facts: Facts, todo: Todo) -> Todo:
        if todo.is_cancelled:
            return todo
        if todo.is_done:
            raise self._refusal(facts, Obstacle("todo_not_open", "the Todo is done"))
        if obstacle := gates.completion(facts, todo):
            raise self._refusal(facts, obstacle)
        reason = f"Cancelled: {names.shortened(self._reason)}" if self._reason else "Cancelled"
        cancelled = todo.with_fields(status="deferred", done=True, reason=reason)
        return _with_waits_hidden(cancelled.with_details(cancelled=True))


class Reopening(_Edit):
    """Opens a blocked or cancelled Todo, and starts its count of attempts again."""

    command = "reopen"
    takes_room = True

    def __init__(self, goal_id: str, todo_id: str, *, key: str | None) -> None:
        super().__init__(goal_id, todo_id, key, None)

    def decide(self, facts: Facts) -> Decision:
        decision, lease = super().decide(facts), facts.lease(self._todo_id)
        if not (decision.todos and lease and TAKEN_BY_NEXT in lease.record):
            return decision
        # The next `--next` would count a lease that ran out earlier as the first new attempt.
        return (
            decision
            if lease.is_live(facts.now)
            else decision._replace(leases=[unmarked(lease.record)])
        )

    def edited(self, facts: Facts, todo: Todo) -> Todo:
        if todo.is_done:
            reason = "it is done, and other work may have built on that. Add a new Todo instead"
            raise self._refusal(facts, Obstacle("todo_not_reopenable", reason))
        edited = todo.with_details(attempts=None, cancelled=None)
        if todo.is_open:
            return edited
        edited = edited.with_fields(status="open", done=False, reason=None, completed_at=None)
        if todo.record.get("note") == BLOCKED_NOTE:
            edited = edited.with_fields(note=None)
        return self._with_waits(facts, edited, todo.waits) if todo.is_cancelled else edited


def _with_waits_hidden(todo: Todo) -> Todo:
    """LoopX would offer to resume a cancelled Todo whose `resume_when` came true."""
    return todo.with_fields(resume_when=None).with_details(waits=todo.waits or None)
