"""Adding Todos: one, or all those of a file."""

import os
from collections.abc import Container, Mapping, Sequence
from hashlib import sha256

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.leases import backlog, claims, dependencies, names, read_model, times, todo_file
from loopx_sqlite.leases.drafts import Draft
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.retention import text_checksum
from loopx_sqlite.leases.todo import Todo
from loopx_sqlite.leases.todo_file import Problem


class Addition(Operation):
    """A request to add a Todo. Sending it again finds the Todo that it added."""

    action = "todo"
    receipt_schema = "loopx_coordination_todo_create_receipt_v0"
    takes_room = True

    def __init__(self, goal_id: str, draft: Draft, key: str | None = None) -> None:
        self.operation_id = f"todo-create:{_name(goal_id, key) or os.urandom(16).hex()}"
        self._todo_id = draft.todo_id or _made_up_id(self.operation_id.encode())
        # A key, like an id, tells this Todo from another with its text.
        self._draft = draft if key is None else draft._replace(todo_id=self._todo_id)
        self.request_digest = canonical.digest([goal_id, self._todo_id, draft])

    def receipt(self, goal_id: str, result: JsonObject) -> JsonObject:
        return self.header(goal_id) | result

    def answers(self, receipt: JsonObject) -> bool:
        return isinstance(receipt.get("todo"), dict)

    def decide(self, facts: Facts) -> Decision:
        draft, todo_id = self._draft, self._todo_id
        if twin := self._twin(facts):
            if not _is_same(facts, draft, twin):
                raise Refused(
                    "todo_already_exists" if draft.todo_id else "todo_semantic_duplicate_conflict",
                    f"the Todo {twin.todo_id} exists already, and differs from this one. Nothing "
                    "was written. See it:"
                    + command("todo show", goal_id=facts.goal_id, todo_id=twin.todo_id),
                    todo_id=twin.todo_id,
                )
            return Decision({"todo_id": twin.todo_id, "todo": twin.record})
        todo = _new_todo(facts, todo_id, draft)
        if obstacle := _obstacle(facts, todo, draft, [todo_id]):
            raise facts.refusal("add", todo_id, obstacle, obstacle.details.get("agent", ""))
        if cycle := dependencies.cycle(facts, {todo_id: todo}) if draft.waits else []:
            raise facts.refusal("add", todo_id, dependencies.cycle_obstacle(cycle))
        return _adding(facts, {"todo_id": todo_id, "todo": todo.record}, [todo])

    def _twin(self, facts: Facts) -> Todo | None:
        """The Todo with this id; or, if none was given, an unfinished one with this text."""
        if todo_id := self._draft.todo_id:
            then = facts if todo_id in facts.todos else facts.before_pruning(todo_id)
            return then.any_todo(todo_id) if then else None
        text = self._draft.fields["text"]
        alike = [key for key, record in facts.todos.items() if record["text"] == text]
        todos = filter(None, map(facts.todo, alike))
        return next(
            (todo for todo in todos if todo.is_for_agents and not todo.record["done"]), None
        )


class Import(Operation):
    """All the lines or none. Its key, or else its content, names it, so a resend is a replay."""

    action = "todo"
    receipt_schema = "loopx_sqlite_todo_import_receipt_v1"
    takes_room = True

    def __init__(
        self,
        goal_id: str,
        drafts: Mapping[int, Draft],
        problems: list[Problem],
        key: str | None = None,
    ) -> None:
        """`problems` are those of the other lines. They are reported with any that these have."""
        self._drafts, self._problems = drafts, problems
        self.request_digest = canonical.digest([goal_id, list(drafts.values()), problems])
        self.operation_id = f"todo-import:{_name(goal_id, key) or self.request_digest}"

    def decide(self, facts: Facts) -> Decision:
        problems = list(self._problems)
        lines: dict[str, int] = {}
        new: dict[str, Todo] = {}
        for line, draft in self._drafts.items():
            todo_id = draft.todo_id or _made_up_id(canonical.encode(draft))
            first = lines.setdefault(todo_id, line)
            if self._drafts[first] != draft:
                problems.append(Problem(line, f"line {first} has the id {todo_id} too."))
            elif (is_same := _is_same_as_existing(facts, todo_id, draft)) is None:
                new[todo_id] = _new_todo(facts, todo_id, draft)
            elif not is_same:
                reason = (
                    f"the Goal's {todo_id} differs from it. If they are the same work, remove the "
                    "line, and make any change with `todo update`. If not, use another id."
                )
                problems.append(Problem(line, reason))
        for todo_id, todo in new.items():
            obstacle = _obstacle(facts, todo, self._drafts[lines[todo_id]], new)
            # It may be waiting for one of the lines that could not be read.
            if obstacle and not (self._problems and obstacle.code == "todo_dependency_unknown"):
                problems.append(Problem(lines[todo_id], f"{obstacle.reason}."))
        if cycle := dependencies.cycle(facts, new):
            line = min((lines[each] for each in cycle if each in new), default=min(self._drafts))
            problems.append(Problem(line, f"{dependencies.cycle_obstacle(cycle).reason}."))
        if problems:
            raise todo_file.refusal(problems)
        result = {"todo_ids": list(lines), "added_count": len(new)}
        return _adding(facts, result, list(new.values()))


def _adding(facts: Facts, result: JsonObject, todos: Sequence[Todo]) -> Decision:
    # Those that LoopX has added meanwhile go first, because they were there first.
    added = [*backlog.unlisted(facts), *(todo.todo_id for todo in todos)] if todos else []
    return Decision(result, todos=todos, added=added)


def _name(goal_id: str, key: str | None) -> str | None:
    return None if key is None else canonical.digest([goal_id, names.key(key)])


def _made_up_id(seed: bytes) -> str:
    return "todo_" + sha256(seed).hexdigest()[:24]


def _new_todo(facts: Facts, todo_id: str, draft: Draft) -> Todo:
    claimant = draft.fields.get("claimed_by")
    record = {
        "schema_version": read_model.DOMAIN_RECORD,
        "todo_id": todo_id,
        "role": "agent",
        "status": "open",
        "done": False,
        "archive_state": "active",
        "task_class": "advancement_task",
        "created_by": claimant,
        "last_actor_agent_id": claimant,
        "updated_at": times.stamp(facts.now),
        **draft.fields,
    }
    if facts.member("todo_read_model")["schema_version"] == read_model.MARKDOWN_MODEL:
        record |= {"schema_version": read_model.MARKDOWN_RECORD, "source_section": "Agent Todo"}
    todo = Todo(record).with_details(max_attempts=draft.max_attempts)
    return dependencies.waiting_for(facts, todo, draft.waits) if draft.waits else todo


def _obstacle(facts: Facts, todo: Todo, draft: Draft, written: Container[str]) -> Obstacle | None:
    for agent in filter(None, [todo.claimed_by, *todo.excluded_agents]):
        if barred := claims.barred_actor(facts, todo if agent == todo.claimed_by else None, agent):
            return Obstacle(barred.code, barred.reason, agent=agent)
    return dependencies.unsound(facts, todo, draft.after, written)


def _is_same(facts: Facts, draft: Draft, todo: Todo) -> bool:
    others = set(draft.waits).difference(todo.waits)
    return (
        draft.fields.items() <= todo.record.items()
        and draft.max_attempts in (None, todo.max_attempts)
        and all(dependencies.is_pruned_and_done(facts, wait) for wait in others)
    )


def _has_more(todo: Todo, draft: Draft) -> bool:
    """Whether a wait, the scopes or the repository were taken off the Todo's line."""
    placed = todo.record.keys() & {"required_write_scopes", "task_repository"}
    lacking = [field for field in placed - draft.fields.keys() if todo.record[field]]
    return bool(lacking or set(todo.waits).difference(draft.waits))


def _is_same_as_existing(facts: Facts, todo_id: str, draft: Draft) -> bool | None:
    """None if the id is new. An id that was made from the line is that line's, even if edited."""
    if todo := facts.any_todo(todo_id):
        return draft.todo_id is None or (
            _is_same(facts, draft, todo) and not _has_more(todo, draft)
        )
    if pruned := facts.pruned(todo_id):
        return draft.todo_id is None or pruned.text_checksum == text_checksum(draft.fields["text"])
    return None
