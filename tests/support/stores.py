"""A place for one Goal's store on each provider, and short ways to fill and read one."""

import os
from pathlib import Path

import apsw
import pytest

from file_provider import store as file
from loopx_sqlite.contract.store import Applied, Commit
from loopx_sqlite.sqlite import store as sqlite
from tests.support import postgres

GOAL = "example-goal"
PROVIDERS = ["sqlite", "file", "postgresql"]


class Site:
    """Opens stores of one provider in one place, and closes them after the test."""

    def __init__(self, provider, directory):
        self.provider = provider
        self.directory = Path(directory)
        self.server = postgres.empty_server() if provider == "postgresql" else None
        self.replays = provider != "postgresql"
        self._opened = []

    def open(self, goal_id=GOAL, **options):
        if self.server:
            from loopx_sqlite.postgresql.store import PostgresStore

            store = PostgresStore(options.pop("dsn", self.server.dsn), goal_id, **options)
        elif self.provider == "file":
            store = file.FileStore(file.store_path(self.directory, goal_id), goal_id, **options)
        else:
            path = sqlite.store_path(self.directory, goal_id)
            store = sqlite.SqliteStore(path, goal_id, **options)
        self._opened.append(store)
        return store

    @property
    def arguments(self):
        """What the `store` commands need, beside `environment`."""
        where = [] if self.server else ["--directory", os.fspath(self.directory)]
        return ["--provider", self.provider, "--goal-id", GOAL, *where]

    @property
    def environment(self):
        return {"LOOPX_POSTGRES_DSN": self.server.dsn} if self.server else {}

    def durable(self):
        """Everything stored, read without the provider; None if nothing was ever created."""
        if self.server:
            if not self.server.sql("SELECT 1 FROM pg_namespace WHERE nspname = 'loopx_sqlite'"):
                return None
            tables = "loopx_sqlite.stores FULL JOIN loopx_sqlite.commits USING (store_id)"
            return self.server.sql(f"SELECT * FROM {tables} ORDER BY store_id, cursor")
        if not self.directory.exists():
            return None
        if self.provider == "file":
            return {path.name: path.read_bytes() for path in self.directory.iterdir()}
        database = apsw.Connection(
            sqlite.store_path(self.directory, GOAL), flags=apsw.SQLITE_OPEN_READWRITE
        )
        try:
            tables = "metadata", "commits", "checkpoints", "head"
            return [database.execute(f"SELECT * FROM {table}").fetchall() for table in tables]
        finally:
            database.close()

    def close(self):
        for store in self._opened:
            store.close()


@pytest.fixture(params=PROVIDERS)
def site(request, tmp_path, monkeypatch):
    site = Site(request.param, tmp_path / "stores")
    for name, value in site.environment.items():
        monkeypatch.setenv(name, value)
    yield site
    site.close()


def only(*providers):
    """Run a test's `site` on these providers alone."""
    return pytest.mark.parametrize("site", providers, indirect=True)


def request(number, basis=None, **changes):
    """The usual commit `op-<number>`; each differs from the last by a set and a splice."""
    body = {
        "operation_id": f"op-{number}",
        "projection": {
            "fixed": {"text": "unchanging"},
            "count": number,
            "items": [{"n": n} for n in range(max(0, number - 3), number + 1)],
        },
        "events": [{"event": number}],
        "receipts": [{"receipt": f"r-{number}-"}],
    }
    return Commit(expected_revision=basis, **body | changes)


def append(store, number, **changes):
    """Commit on top of the head. Returns the request and its result."""
    head = store.head()
    sent = request(number, head and head.revision, **changes)
    applied = store.commit(sent)
    assert isinstance(applied, Applied), applied
    return sent, applied


def grow(store, commits):
    store.fill(request(number) for number in range(1, commits + 1))
    return store


def everything(store):
    """The whole head, history and every receipt, as the store proves them."""
    history = store.scan(0, 10_000).transactions
    return store.head(), history, [store.receipt(entry.operation_id) for entry, _ in history]
