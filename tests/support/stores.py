"""A place for one Goal's store on each provider, and short ways to fill and read one."""

import os
from pathlib import Path

import apsw
import pytest

from file_provider import store as file
from loopx_sqlite.contract.store import Applied, Commit
from loopx_sqlite.nokv.envelope import envelope_path
from loopx_sqlite.nokv.store import NoKVStore
from loopx_sqlite.sqlite import paths
from loopx_sqlite.sqlite import store as sqlite
from tests.nokv import servers as nokv
from tests.support import postgres

GOAL = "example-goal"
PROVIDERS = ["sqlite", "file", "postgresql", *nokv.KINDS]


class Site:
    """Opens stores of one provider in one place, and closes them after the test."""

    def __init__(self, provider, directory):
        self.provider = provider
        self.directory = Path(directory)
        self.server = postgres.empty_server() if provider == "postgresql" else None
        self.replays = provider in ("sqlite", "file")
        self._opened = []

    def open(self, goal_id=GOAL, **options):
        if self.server:
            from loopx_sqlite.postgresql.store import PostgresStore

            store = PostgresStore(options.pop("dsn", self.server.dsn), goal_id, **options)
        elif self.provider == "file":
            store = file.FileStore(file.store_path(self.directory, goal_id), goal_id, **options)
        else:
            path = paths.store_path(self.directory, goal_id)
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
            paths.store_path(self.directory, GOAL), flags=apsw.SQLITE_OPEN_READWRITE
        )
        try:
            tables = "metadata", "commits", "checkpoints", "head"
            return [database.execute(f"SELECT * FROM {table}").fetchall() for table in tables]
        finally:
            database.close()

    def to_reach_a_checkpoint(self, commits):
        """`commits`, or just one on NoKV: it has no checkpoints, and each commit is a write."""
        return 1 if self.provider == "nokv" else commits

    def close(self):
        for store in self._opened:
            store.close()


class NoKVSite(Site):
    """A new workbench, on the stand-in or on a real server."""

    def __init__(self, kind, directory, monkeypatch):
        super().__init__("nokv", directory)
        self.server = nokv.KINDS[kind](directory, monkeypatch)

    def open(self, goal_id=GOAL, **options):
        options.setdefault("workbench", self.server.workbench)
        return NoKVStore(self.server.client, goal_id, **options)

    @property
    def environment(self):
        return self.server.environment

    def durable(self):
        return self.server.stored(envelope_path(GOAL, "default"))


@pytest.fixture(params=PROVIDERS)
def site(request, tmp_path, monkeypatch):
    if request.param in nokv.KINDS:
        site = NoKVSite(request.param, tmp_path / "stores", monkeypatch)
    else:
        site = Site(request.param, tmp_path / "stores")
    for name, value in site.environment.items():
        monkeypatch.setenv(name, value)
    yield site
    site.close()


def only(*providers):
    """Run a test's `site` on these providers alone."""
    return pytest.mark.parametrize("site", providers, indirect=True)


on_nokv = only(*nokv.KINDS)
# NoKV has no empty store, no `fill` and no windows, and cannot be used after a fork.
except_on_nokv = only(*(name for name in PROVIDERS if name not in nokv.KINDS))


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
    if store.provider == "nokv":
        basis = None
        for number in range(1, commits + 1):
            basis = store.commit(request(number, basis)).revision
    else:
        store.fill(request(number) for number in range(1, commits + 1))
    return store


def everything(store):
    """The whole head, history and every receipt, as the store proves them."""
    history = store.scan(0, 10_000).transactions
    return store.head(), history, [store.receipt(entry.operation_id) for entry, _ in history]
