"""`acquire --next`: picking a Todo and leasing it, in one commit."""

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.leases import acquisition, claims, failures, names, request
from loopx_sqlite.leases.backlog import Survey
from loopx_sqlite.leases.facts import Decision, Facts
from loopx_sqlite.leases.operation import Operation
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.todo import Todo
from loopx_sqlite.leases.workspace import Workspace

NO_TODO_READY = "no_todo_ready"


class LapsesFirst(Refused):
    """Leases have run out, and which Todo is next depends on their being recorded."""


class NextAcquisition(Operation):
    """The Goal, the owner and the key name it, so a resend never yields a second Todo."""

    action = "acquire"
    receipt_schema = "loopx_sqlite_lease_acquire_next_receipt_v1"
    takes_room = True

    def __init__(
        self,
        goal_id: str,
        *,
        owner: str,
        key: str,
        ttl_seconds: int | None,
        workspace: Workspace | None,
    ) -> None:
        self._goal_id, self._owner, self._key = goal_id, names.agent(owner), names.key(key)
        self._ttl_seconds = request.checked_ttl(ttl_seconds)
        self._workspace = workspace
        place = workspace.record if workspace else None
        identity = [goal_id, self._owner, self._key]
        self.operation_id = f"lease-acquire-next:{canonical.digest(identity)}"
        self.request_digest = canonical.digest([identity, self._ttl_seconds, place])

    def receipt(self, goal_id: str, result: JsonObject) -> JsonObject:
        return super().receipt(goal_id, result) | {"command": "acquire"}

    def answers(self, receipt: JsonObject) -> bool:
        return super().answers(receipt) and all(
            isinstance(receipt["result"].get(key), dict) for key in ("lease", "todo")
        )

    def decide(self, facts: Facts) -> Decision:
        require_worker(facts, self._owner)
        if failures.lapsed(facts):
            raise LapsesFirst("leases_ran_out", "leases have run out. Nothing was written.")
        survey = Survey(facts, self._owner, self._workspace)
        if todo := next(survey.ready(), None):
            return self._taking(facts, todo, survey.workspace_for(todo))
        _, held, waiting, blocked, *_ = survey.backlog()
        raise Refused(
            NO_TODO_READY,
            f"no Todo is ready for {self._owner}: {held} held, {waiting} waiting and {blocked} "
            "blocked. No lease was granted. See them:"
            + command("todo list", goal_id=self._goal_id),
            held=held,
            waiting=waiting,
            blocked=blocked,
        )

    def request_for(self, todo_id: str, write_scopes: list[str] | None = None) -> Request:
        return Request(
            "acquire",
            self._goal_id,
            todo_id,
            self._owner,
            self._key,
            ttl_seconds=self._ttl_seconds,
            write_scopes=write_scopes or (),
        )

    def _taking(self, facts: Facts, todo: Todo, workspace: JsonObject | None) -> Decision:
        wanted = self.request_for(todo.todo_id, todo.write_scopes)
        wanted.write_workspace = workspace
        decision = acquisition.decide(facts, wanted)
        *ended, granted = decision.leases
        lease = granted | {failures.TAKEN_BY_NEXT: True}
        result = decision.result | {"lease": lease, "todo_id": todo.todo_id, "todo": todo.record}
        return Decision(result, [*ended, lease])


def require_worker(facts: Facts, owner: str) -> None:
    """Refuse an agent that could take no Todo, whatever there were."""
    obstacle = facts.mode_obstacle("soft_claim", "legacy") or claims.unregistered_owner(
        facts, owner
    )
    if obstacle:
        raise facts.refusal("acquire", "a Todo", obstacle, owner)
