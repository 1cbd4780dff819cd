"""The requests about a Goal's Todos."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import BinaryIO, cast, get_args

from loopx_sqlite.client.base import BaseClient, across_moves, worktree_at
from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.goals.registry import Path
from loopx_sqlite.leases import drafts, members, names, picking, retention, todo_file
from loopx_sqlite.leases.adding import Addition, Import
from loopx_sqlite.leases.backlog import Backlog, Standing, Survey
from loopx_sqlite.leases.completion import Completion
from loopx_sqlite.leases.editing import Cancellation, Reopening, Update
from loopx_sqlite.leases.failures import Failure
from loopx_sqlite.leases.obstacle import Obstacle
from loopx_sqlite.leases.retention import DEFAULT_KEEP_FINISHED, Prune, Retention
from loopx_sqlite.results import ImportResult, TodoResult, TodoView

STATUSES = ("open", *get_args(Standing))
"""What a list of Todos can be narrowed to: a stored status, or a state."""


class TodoClient(BaseClient):
    @across_moves
    def todos(self) -> list[JsonObject]:
        """Copies of the Todo records, archived ones too, in order of id."""
        copies: list[JsonObject] = canonical.decode(
            canonical.encode(list(self._read().facts.todos.values()))
        )
        return copies

    @across_moves
    def list_todos(
        self,
        *,
        ready: bool = False,
        status: str | None = None,
        limit: int | None = None,
        owner: str | None = None,
        archived: bool = False,
    ) -> list[TodoView]:
        """In order of id; with `ready`, those that can be taken now, as `acquire_next` would."""
        if status not in (None, *STATUSES):
            raise names.invalid("invalid_status", "status", status, f"one of {', '.join(STATUSES)}")
        if limit is not None:
            names.whole_number("invalid_limit", "limit", limit, 1, MAX_SAFE_INTEGER)
        facts = self._read().facts
        survey = Survey(facts, None if owner is None else names.agent(owner))
        every = map(facts.any_todo if archived else facts.todo, facts.todos)
        todos = survey.ready() if ready else filter(None, every)
        views = (TodoView(facts, todo, survey.standing(todo)) for todo in todos)
        return list(islice((v for v in views if status in (None, v.status, v.state)), limit))

    @across_moves
    def show_todo(self, todo_id: str) -> TodoView:
        """The Todo with its waits and failed attempts, even if it has been pruned."""
        todo_id, facts = names.todo_id(todo_id), self._read().facts
        then = facts if todo_id in facts.todos else facts.before_pruning(todo_id)
        if not (then and (todo := then.any_todo(todo_id))):
            absent = Obstacle("todo_not_found", "the Goal has no such Todo")
            raise facts.refusal("show", todo_id, absent)
        return TodoView(then, todo, Survey(then).standing(todo), is_pruned=then is not facts)

    @across_moves
    def backlog(self, owner: str, *, write_worktree: Path | None = None) -> Backlog:
        """How much is left that `owner` could take. Takes no lock and writes nothing."""
        workspace = worktree_at(write_worktree)
        owner, facts = names.agent(owner), self._read().facts
        picking.require_worker(facts, owner)
        return Survey(facts, owner, workspace).backlog()

    def add_todo(
        self,
        text: str,
        *,
        todo_id: str | None = None,
        claimed_by: str | None = None,
        excluded_agents: Sequence[str] = (),
        resume_when: str | Sequence[str] | None = None,
        after: str | Sequence[str] = (),
        priority: str | None = None,
        write_scopes: Sequence[str] = (),
        task_repository: str | None = None,
        max_attempts: int | None = None,
        idempotency_key: str | None = None,
    ) -> TodoResult:
        """Add an open Todo, unless the same one is there. `text` may start with `[P0]`-`[P4]`."""
        draft = drafts.draft(
            text,
            todo_id=todo_id,
            claimed_by=claimed_by,
            excluded_agents=excluded_agents,
            resume_when=resume_when,
            after=after,
            priority=priority,
            write_scopes=write_scopes,
            task_repository=task_repository,
            max_attempts=max_attempts,
        )
        return TodoResult(
            self._require_promoted().run(Addition(self.goal_id, draft, idempotency_key))
        )

    def import_todos(
        self,
        source: Path | BinaryIO | Iterable[Mapping[str, object]],
        *,
        idempotency_key: str | None = None,
    ) -> ImportResult:
        """Add all of a JSON Lines file, or of these objects, or none. The keys are `add_todo`'s."""
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                found = todo_file.read(file)
        elif hasattr(source, "read"):
            found = todo_file.read(cast(BinaryIO, source))
        else:
            found = todo_file.of_records(source)
        return ImportResult(
            self._require_promoted().run(Import(self.goal_id, *found, idempotency_key))
        )

    def update_todo(
        self,
        todo_id: str,
        *,
        text: str | None = None,
        priority: str | None = None,
        after: str | Sequence[str] | None = None,
        resume_when: str | Sequence[str] | None = None,
        write_scopes: Sequence[str] | None = None,
        task_repository: str | None = None,
        max_attempts: int | None = None,
        idempotency_key: str | None = None,
    ) -> TodoResult:
        """None leaves a thing as it is, and an empty value clears it.

        `after` and `resume_when` together replace all of the Todo's waits.
        """
        update = Update(
            self.goal_id,
            todo_id,
            key=idempotency_key,
            text=text,
            priority=priority,
            after=after,
            resume_when=resume_when,
            write_scopes=write_scopes,
            task_repository=task_repository,
            max_attempts=max_attempts,
        )
        return TodoResult(self._require_promoted().run(update))

    def complete_todo(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str | None = None,
        expected_version: int | None = None,
        current_version: bool = False,
        evidence: str | None = None,
        no_followup: bool = False,
    ) -> TodoResult:
        """Close the Todo and release its lease in one commit, on proof of that lease.

        With `current_version`, the key is proof enough, at whatever version the lease has.
        """
        completion = Completion(
            self.goal_id,
            todo_id,
            owner=owner,
            key=idempotency_key,
            expected_version=expected_version,
            current_version=current_version,
            evidence=evidence,
            no_followup=no_followup,
        )
        return TodoResult(self._require_promoted().run(completion))

    def fail_todo(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        reason: str,
        expected_version: int | None = None,
    ) -> TodoResult:
        """End the lease and record why. The Todo is blocked once it has used up its attempts."""
        failure = Failure(
            self.goal_id,
            todo_id,
            owner=owner,
            key=idempotency_key,
            reason=reason,
            expected_version=expected_version,
        )
        return TodoResult(self._require_promoted().run(failure))

    def cancel_todo(
        self, todo_id: str, *, reason: str | None = None, idempotency_key: str | None = None
    ) -> TodoResult:
        """Give the Todo up. Those that wait for it go on waiting."""
        cancellation = Cancellation(self.goal_id, todo_id, key=idempotency_key, reason=reason)
        return TodoResult(self._require_promoted().run(cancellation))

    def reopen_todo(self, todo_id: str, *, idempotency_key: str | None = None) -> TodoResult:
        """Open a blocked or cancelled Todo, with all its attempts before it."""
        reopening = Reopening(self.goal_id, todo_id, key=idempotency_key)
        return TodoResult(self._require_promoted().run(reopening))

    @across_moves
    def prune_todos(self, keep_finished: int | None = None, *, execute: bool = False) -> JsonObject:
        """Plan to take the older finished Todos out of the state, once; with `execute`, do it."""
        promoted, keep = self._require_promoted(), retention.checked_keep(keep_finished)
        while True:
            facts = promoted.read().facts
            policy = Retention.of(facts.member(members.RETENTION))
            if keep is None:
                keep = (
                    DEFAULT_KEEP_FINISHED if policy.keep_finished is None else policy.keep_finished
                )
            count = len(retention.prunable(facts, keep))
            status = "planned" if count else "unchanged"
            if not (execute and count):
                break
            try:
                outcome = promoted.run(Prune(self.goal_id, policy.prunes + 1, keep))
            except Refused as refusal:
                if refusal.code != "nothing_to_prune":
                    raise
                continue
            if outcome.status != "replayed":  # Otherwise another process has just pruned.
                status, count = "pruned", len(outcome.result["pruned"])
                break
        return {
            "status": status,
            "goal_id": self.goal_id,
            "keep_finished": keep,
            "pruned_count": count,
            "todo_count": len(facts.todos) - count,
            "prunes_by_itself": policy.keep_finished is not None,
        }
