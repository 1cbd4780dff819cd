"""A stored Todo, read as typed values."""

from typing import NamedTuple

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import names

PRIORITIES = ("P0", "P1", "P2", "P3", "P4")
DEFAULT_PRIORITY = "P1"
DEFAULT_MAX_ATTEMPTS = 3


class Todo:
    """`record` is LoopX's, with the fields that only it uses too, and `details` is ours.

    Both are shared with the Goal's state, so never change them.
    """

    __slots__ = ("details", "record", "status", "todo_id")

    def __init__(self, record: JsonObject, details: JsonObject | None = None) -> None:
        self.record = record
        self.todo_id: str = record["todo_id"]
        self.status: str = record["status"]
        self.details = details or {"todo_id": self.todo_id}

    @property
    def text(self) -> str:
        return str(self.record["text"])

    @property
    def priority(self) -> str:
        return str(self.record.get("priority") or DEFAULT_PRIORITY)

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    @property
    def is_done(self) -> bool:
        return self.status == "done"

    @property
    def is_cancelled(self) -> bool:
        """LoopX has no such status. To it the Todo is deferred, which starts no dependant."""
        return self.status == "deferred" and bool(self.details.get("cancelled"))

    @property
    def is_finished(self) -> bool:
        return self.is_done or self.is_cancelled

    @property
    def is_archived(self) -> bool:
        return self.record.get("archive_state") == "archive"

    @property
    def is_for_agents(self) -> bool:
        return self.record.get("role") == "agent"

    @property
    def task_class(self) -> str:
        return self.record.get("task_class") or "advancement_task"

    @property
    def is_plain_work(self) -> bool:
        """False of LoopX's gates, monitors and blockers, and of what a user has to do."""
        return self.is_for_agents and self.task_class == "advancement_task"

    @property
    def repository(self) -> str | None:
        return self.record.get("task_repository")

    @property
    def write_scopes(self) -> list[str]:
        scopes = self.record.get("required_write_scopes") or []
        return list(map(str, scopes if isinstance(scopes, list) else [scopes]))

    @property
    def claimed_by(self) -> str | None:
        claimant = self.record.get("claimed_by")
        return (names.agent_or_none(claimant) or str(claimant)) if claimant else None

    @property
    def excluded_agents(self) -> list[str]:
        excluded = self.record.get("excluded_agents")
        return names.agents(excluded) if excluded else []

    @property
    def waits(self) -> list[str]:
        """All that must happen before it is worked on. LoopX sees only its `resume_when`."""
        shown, others = names.trimmed(self.record.get("resume_when")), self.details.get("waits", [])
        return [shown, *others] if shown and shown not in others else list(others)

    @property
    def attempts(self) -> int:
        """How often it has failed since it was added or reopened."""
        return int(self.details.get("attempts", 0))

    @property
    def max_attempts(self) -> int:
        return int(self.details.get("max_attempts", DEFAULT_MAX_ATTEMPTS))

    @property
    def failures(self) -> list[JsonObject]:
        """The latest ones, oldest first: each has `owner`, `lease_epoch`, `at` and `reason`."""
        return list(self.details.get("failures", ()))

    def with_fields(self, **fields: object) -> "Todo":
        """A copy whose record has these fields. None takes one out."""
        return Todo(_changed(self.record, fields), self.details)

    def with_details(self, **fields: object) -> "Todo":
        return Todo(self.record, _changed(self.details, fields))


class PrunedTodo(NamedTuple):
    """What is known, without reading the history, of a finished Todo that has left the state."""

    todo_id: str
    is_done: bool
    """Otherwise it was cancelled."""
    text_checksum: str
    prune_number: int


def _changed(record: JsonObject, fields: JsonObject) -> JsonObject:
    merged = record | fields
    return {key: value for key, value in merged.items() if value is not None or key not in fields}
