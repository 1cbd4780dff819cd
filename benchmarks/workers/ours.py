"""Our side of the benchmarks. It runs in the wheel's Python, and times calls in process."""

import json
import sys
import time
import traceback
from contextlib import closing
from uuid import uuid4

from loopx_sqlite import Goal
from loopx_sqlite.contract.store import Applied, Commit
from loopx_sqlite.sqlite.store import SqliteStore

GOAL_ID = "example-goal"


def holder(lease):
    return {"owner": lease["owner"], "idempotency_key": lease["idempotency_key"]}


def proof(lease):
    return holder(lease) | {"expected_version": lease["version"]}


def renew(goal, lease):
    result = goal.renew(lease["todo_id"], **proof(lease), ttl_seconds=86400)
    assert result.status == "applied"


class Steps:
    """Each method is timed whole. Commits start from a plain dict, and a load ends with one."""

    def __init__(self, directory, step):
        self.registry = f"{directory}/.loopx/registry.json"
        self.goal = Goal.open(GOAL_ID, self.registry)
        self.store = self.goal.authority.raw_store()
        head = self.store.head()
        if step in ("commit", "replay", "replay_first", "receipt"):
            self.cursor = 64 if step == "replay_first" else 128
            self.head, self.revision = head.projection.value(), head.revision
            (before, _), (old, projection) = self.store.scan(self.cursor - 2, 2).transactions
            self.old = {
                "expected_revision": before.revision,
                "operation_id": old.operation_id,
                "projection": projection.value(),
                "events": old.events,
                "receipts": old.receipts,
            }

    def renew(self, lease):
        renew(self.goal, lease)

    def commit(self):
        self.head["leases"][0]["version"] += 1
        new = {"expected_revision": self.revision, "operation_id": str(uuid4())}
        result = self.store.commit(Commit(**self.old | new | {"projection": self.head}))
        self.revision = result.revision

    def load(self):
        return self.store.head().projection.value()

    def load_afresh(self):
        with closing(SqliteStore(self.store.path, GOAL_ID, existing_only=True)) as store:
            return store.head().projection.value()

    def scan_text(self):
        return [projection.text for _, projection in self.store.scan(30, 100).transactions]

    def scan_parsed(self):
        return [projection.value() for _, projection in self.store.scan(30, 100).transactions]

    def replay(self):
        result = self.store.commit(Commit(**self.old))
        assert isinstance(result, Applied)
        assert result.cursor == self.cursor

    replay_first = replay

    def receipt(self):
        assert self.store.receipt(self.old["operation_id"]).cursor == self.cursor

    def audit(self):
        assert not list(self.store.audit())

    def library(self, name, lease, free_todo):
        goal, todo_id = self.goal, lease["todo_id"]
        heir = {"new_owner": lease["owner"], "new_idempotency_key": "heir"}

        def hold():
            with goal.hold(free_todo, owner="agent-a"):
                pass

        return {
            "open": lambda: Goal.open(GOAL_ID, self.registry).close(),
            "inspect": lambda: goal.inspect(todo_id),
            "acquire": lambda: goal.acquire(free_todo, **holder(lease), write_scopes=["new/"]),
            "transfer": lambda: goal.transfer(todo_id, **proof(lease), **heir),
            "release": lambda: goal.release(todo_id, **proof(lease)),
            "hold": hold,
            "leases": goal.leases,
            "history": goal.history,
            "todos": goal.todos,
            "add_todo": lambda: goal.add_todo("More work"),
            "complete_todo": lambda: goal.complete_todo(todo_id, **proof(lease)),
            "add_agents": lambda: goal.add_agents("agent-z"),
            "describe": goal.describe,
        }[name]()


class Calls:
    steps = None

    def open(self, directory, step):
        if self.steps:
            self.steps.goal.close()
        self.steps = Steps(directory, step)
        if step == "load_afresh":  # An open connection would keep the WAL ready for the next.
            self.steps.store.close()

    def time(self, step, **arguments):
        timed = getattr(self.steps, step)
        start = time.perf_counter()
        kept = timed(**arguments)  # Freed after the clock stops, as Node's garbage is.
        elapsed = time.perf_counter() - start
        del kept
        return elapsed * 1000

    def advance(self, directory, leases):
        with Goal.open(GOAL_ID, f"{directory}/.loopx/registry.json") as goal:
            for lease in leases:
                renew(goal, lease)

    def join(self, registry, goal_id, todo_id):
        """Become a PostgreSQL client that holds a lease of its own."""
        self.goal = Goal.create(goal_id, registry, provider="postgresql", agents=["agent-a"])
        self.goal.add_todo("Do the work", todo_id=todo_id)
        taken = self.goal.acquire(todo_id, owner="agent-a", idempotency_key="execution")
        self.lease = taken.lease.as_json()

    def renew_for(self, seconds):
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            renew(self.goal, self.lease)
            self.lease["version"] += 1
            times.append((time.perf_counter() - start) * 1000)
        return times


calls = Calls()
for line in sys.stdin:
    request = json.loads(line)
    try:
        answer = {"result": getattr(calls, request.pop("call"))(**request)}
    except Exception:
        answer = {"error": traceback.format_exc()}
    print(json.dumps(answer), flush=True)
