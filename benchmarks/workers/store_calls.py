"""Our side of the comparison with LoopX, timed in process. loopx.mjs is the other side."""

from contextlib import closing
from functools import partial
from uuid import uuid4

from serving import serve, timed

from loopx_sqlite import Goal
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite.store import SqliteStore

GOAL_ID = "example-goal"
OLD_CURSORS = {"replay": 64, "receipt": 128}
"""Each ends an old window, where a proof is longest. The first window also added the Todos."""


def open_goal(directory):
    return Goal.open(GOAL_ID, f"{directory}/.loopx/registry.json")


def renew(goal, lease):
    holder = {"owner": lease["owner"], "idempotency_key": lease["idempotency_key"]}
    proof = holder | {"expected_version": lease["version"]}
    assert goal.renew(lease["todo_id"], **proof, ttl_seconds=86400).status == "applied"


class Jobs:
    """Each method is timed whole. As in LoopX, states go in and come out as plain values."""

    def __init__(self, directory, job):
        self.goal = open_goal(directory)
        self._store = self.goal.authority.raw_store()
        if job in OLD_CURSORS:
            (before, _), (old, projection) = self._store.scan(OLD_CURSORS[job] - 2, 2).transactions
            self._old = {
                "expected_revision": before.revision,
                "operation_id": old.operation_id,
                "projection": projection.value(),
                "events": old.events,
                "receipts": old.receipts,
            }
        if job == "load":  # An open connection would keep the WAL ready for the next.
            self._store.close()

    def renew(self, lease):
        renew(self.goal, lease)

    def life(self):
        todo_id = f"todo_{uuid4().hex[:24]}"
        holder = {"owner": "agent-a", "idempotency_key": uuid4().hex}
        self.goal.add_todo(f"Task {todo_id}", todo_id=todo_id)
        version = self.goal.acquire(todo_id, **holder, ttl_seconds=86400).lease.version
        done = self.goal.complete_todo(todo_id, **holder, expected_version=version)
        assert done.status == "applied"

    def load(self):
        with closing(SqliteStore(self._store.path, GOAL_ID, existing_only=True)) as store:
            return store.head().projection.value()

    def scan(self):
        return [projection.value() for _, projection in self._store.scan(30, 100).transactions]

    def replay(self):
        assert self._store.commit(Commit(**self._old)).cursor == OLD_CURSORS["replay"]

    def receipt(self):
        assert self._store.receipt(self._old["operation_id"]).cursor == OLD_CURSORS["receipt"]

    def audit(self):
        assert not list(self._store.audit())


class Calls:
    jobs = None

    def open(self, directory, job):
        self.close()
        self.jobs = Jobs(directory, job)

    def close(self):
        if self.jobs:
            self.jobs.goal.close()

    def time(self, job, **arguments):
        return timed(partial(getattr(self.jobs, job), **arguments))[0]

    def renew_all(self, directory, leases):
        with open_goal(directory) as goal:
            for lease in leases:
                renew(goal, lease)


calls = Calls()
serve(calls)
calls.close()
