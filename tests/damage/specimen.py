"""A real Goal whose true answers are known, and that can be put back as it was."""

import os
from contextlib import closing

from loopx_sqlite import Error, testing
from loopx_sqlite.contract.store import Commit
from tests.support.goals import Project

HOLDER = {"owner": "agent-a", "idempotency_key": "execution-a", "ttl_seconds": 600}
NEWEST = 70  # One full window, and a live one of six commits.


class Specimen:
    """Its last commits are renewals. It is closed between tests, so its files can be copied."""

    def __init__(self, directory, provider, newest=NEWEST):
        self.newest = newest
        self.provider = provider
        self.renewals = {}
        self._goals = []
        with Project(directory / "goal", provider) as self.project:
            result = self.project.acquire()
            while result.cursor < newest:
                self.project.clock.now += 1
                result = self.project.renew(result.lease.version)
                self.renewals[result.cursor] = result.lease.as_json()
            self.version = result.lease.version
            self.path = self.project.store_path
            self.page = self.project.goal.authority.raw_store().scan(0, newest)
        self.requests, self.applied = {}, {}
        with closing(testing.open_store(self.path)) as store:
            self.head, basis = store.head(), None
            for entry, projection in self.page.transactions:
                self.requests[entry.cursor] = request_of(entry, projection, basis)
                self.applied[entry.cursor] = store.commit(self.requests[entry.cursor])
                basis = entry.revision
        self._files = {path: path.read_bytes() for path in self.files()}
        self.size = os.path.getsize(self.path)
        with self.open() as goal:
            self.next_lease = self.renew(goal).lease.as_json()
        self.reset()

    def files(self):
        return [path for path in self.project.root.rglob("*") if path.is_file()]

    def close(self):
        while self._goals:
            self._goals.pop().close()

    def reset(self):
        self.close()
        for path in self.files():
            path.unlink()
        for path, data in self._files.items():
            path.write_bytes(data)
            os.utime(path, (0, 0))  # So that a change shows however coarse the file system's clock.

    def open(self, warm=False):
        """With `warm`, it has proved and remembered all that an open Goal can."""
        goal = self.project.open()
        self._goals.append(goal)
        if warm:
            goal.inspect("todo_work")
            assert goal.authority.store().receipt("never-sent") is None
        return goal

    def renew(self, goal, version=None):
        return goal.renew("todo_work", expected_version=version or self.version, **HOLDER)

    def calls(self, cursor):
        """Name -> (call on a Goal, its true answer), about the commit at `cursor`."""
        entry, _ = self.page.transactions[cursor - 1]
        request = self.requests[cursor]
        one = self.page.transactions[cursor - 1 : cursor], cursor < self.newest
        calls = {
            "load": (lambda goal: goal.authority.store().head(), self.head),
            "replay": (lambda goal: goal.authority.store().commit(request), self.applied[cursor]),
            "receipt": (lambda goal: _receipt(goal, entry.operation_id), entry),
            "scan": (lambda goal: goal.authority.store().scan(cursor - 1, 1), one),
        }
        if lease := self.renewals.get(cursor):
            version = lease["version"] - 1
            calls["resend"] = lambda goal: _told(self.renew(goal, version)), ("replayed", lease)
        calls["renew"] = lambda goal: _told(self.renew(goal)), ("applied", self.next_lease)
        return calls

    def assert_renewed_once(self):
        """As a new process would find it."""
        with self.open() as goal:
            assert _told(self.renew(goal)) == ("replayed", self.next_lease)
            assert goal.inspect("todo_work").lease.as_json() == self.next_lease
            assert goal.authority.store().head().cursor == self.newest + 1

    def assert_clean(self):
        """No fault in the store, and no lock or half-written file beside it."""
        with closing(testing.open_store(self.path)) as store:
            assert list(store.audit()) == []
        assert [p.name for p in self.files() if p.suffix in (".lock", ".tmp")] == []


def request_of(entry, projection, basis):
    return Commit(
        expected_revision=basis,
        operation_id=entry.operation_id,
        projection=projection,
        events=entry.events,
        receipts=entry.receipts,
    )


def attempt(call, *arguments):
    """The answer or the refusal. Anything else that is raised would be a traceback."""
    try:
        return call(*arguments)
    except Error as refusal:
        return refusal


def faults_of(refusal):
    """The `(fault, cursor)` pairs that a refusal names."""
    faults = refusal.facts.get("faults", [])
    return [(fault["fault"], fault["cursor"] and int(fault["cursor"])) for fault in faults]


def damage_named(path, name):
    cursor = name.partition("@")[2].partition(":")[0]
    cursors = None if not cursor or name.endswith(":stray") else [int(cursor)]
    return next(damage for damage in testing.damages(path, cursors) if damage.name == name)


def _receipt(goal, operation_id):
    store = goal.authority.store()
    store.head()  # As every caller does, for the witness.
    return store.receipt(operation_id)


def _told(result):
    return result.status, result.lease.as_json()
