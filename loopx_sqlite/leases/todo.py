"""A stored Todo record, read as typed values."""

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import names


class Todo:
    """`record` has every field, those that only LoopX uses too. It is shared: never change it."""

    __slots__ = ("record", "status", "todo_id")

    def __init__(self, record: JsonObject) -> None:
        self.record = record
        self.todo_id: str = record["todo_id"]
        self.status: str = record["status"]

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    @property
    def is_done(self) -> bool:
        return self.status == "done"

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
    def repository(self) -> str | None:
        return self.record.get("task_repository")

    @property
    def claimed_by(self) -> str | None:
        claimant = self.record.get("claimed_by")
        return (names.agent_or_none(claimant) or str(claimant)) if claimant else None

    @property
    def excluded_agents(self) -> list[str]:
        excluded = self.record.get("excluded_agents")
        return names.agents(excluded) if excluded else []
