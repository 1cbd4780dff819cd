"""The calls of `Goal` that a hold rests on. `Goal` makes holds, so they cannot import it."""

from collections.abc import Sequence
from typing import Protocol

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.goals.registry import Path
from loopx_sqlite.leases.history import LeaseEvent
from loopx_sqlite.leases.results import Inspection, LeaseResult, ReleaseResult, TodoResult


class Holdable(Protocol):
    goal_id: str

    def inspect(self, todo_id: str) -> Inspection: ...

    def acquire(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        ttl_seconds: int,
        write_scopes: Sequence[str],
        write_worktree: Path | None,
    ) -> LeaseResult: ...

    def renew(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        expected_version: int,
        ttl_seconds: int,
    ) -> LeaseResult: ...

    def transfer(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        expected_version: int,
        new_owner: str,
        new_idempotency_key: str,
        ttl_seconds: int,
    ) -> LeaseResult: ...

    def release(
        self, todo_id: str, *, owner: str, idempotency_key: str, expected_version: int
    ) -> ReleaseResult: ...

    def complete_todo(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        expected_version: int,
        evidence: str | None,
        no_followup: bool,
    ) -> TodoResult: ...

    def todos(self) -> list[JsonObject]: ...

    def history(self, todo_id: str, *, limit: int) -> list[LeaseEvent]: ...

    def close(self) -> None: ...
