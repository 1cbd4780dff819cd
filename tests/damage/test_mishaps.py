"""Faults that users of other lease tools have met. A disk that fills is in test_faults.py."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import apsw
import pytest

from loopx_sqlite import Busy, Goal, StoreUnavailable, testing
from loopx_sqlite.contract.lock import FileLock
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.sqlite import connection
from tests.damage.children import finish, start
from tests.damage.specimen import attempt
from tests.support import cli
from tests.support.goals import Project


@contextmanager
def stalled_inside(context):
    """A live process that has entered `context()`, and stays there. Yields its pid."""

    def work(acknowledge):
        with context():
            acknowledge()
            signal.pause()

    pid, pipe = start(work)
    try:
        assert pipe.read(1)
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        finish(pid, pipe)


@pytest.mark.parametrize(
    ("provider", "lock"), [("sqlite", "goal"), ("file", "goal"), ("file", "document")]
)
def test_a_stalled_lock_holder_is_named_and_left_alone(specimen_of, provider, lock, monkeypatch):
    specimen = specimen_of(provider)
    monkeypatch.setattr(Layout.maintenance_lock, "__defaults__", (0.05,))
    monkeypatch.setattr("file_provider.store.LOCK_WAIT_SECONDS", 0.05)
    goal, before = specimen.open(), testing.snapshot(specimen.path)
    held = goal.authority.lock if lock == "goal" else FileLock(specimen.path, 1)

    with stalled_inside(lambda: held) as pid:
        with pytest.raises(Busy, match=f"process {pid} held"):
            specimen.renew(goal)
        assert f'"pid":{pid},' in Path(held.path).read_text()
        assert testing.snapshot(specimen.path) == before
        assert goal.inspect("todo_work").active

    assert specimen.renew(goal).status == "applied"


def test_a_busy_store_is_reported_as_busy_and_the_lease_is_kept(specimen, monkeypatch):
    monkeypatch.setattr(connection, "BUSY_SECONDS", 0)
    goal = specimen.open()

    @contextmanager
    def writing():
        with closing(apsw.Connection(specimen.path)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            yield

    with stalled_inside(writing):
        with pytest.raises(Busy, match="Nothing was written"):
            specimen.renew(goal)
        assert goal.inspect("todo_work").active

    assert specimen.renew(goal).status == "applied"


VISITOR = """
import apsw, fcntl, sys
for line in sys.stdin:
    visit = apsw.Connection(sys.argv[1])
    visit.set_busy_timeout(120_000)  # Another process may be opening or closing the store.
    cursor = visit.execute("SELECT cursor FROM head").get
    visit.close()
    with open(sys.argv[1], "r+b") as file:
        try:  # The bytes that each connection to a WAL database keeps a shared lock on.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 510, 0x40000002)
            print(cursor, "unlocked", flush=True)
        except OSError:
            print(cursor, "locked", flush=True)
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@contextmanager
def visitor(path):
    """Each call has another process read the head's cursor, and see whether the file is locked."""

    def visit():
        print(file=process.stdin, flush=True)
        cursor, lock = process.stdout.readline().split()
        return int(cursor), lock

    with subprocess.Popen([sys.executable, "-c", VISITOR, path], **PIPES) as process:
        yield visit


def test_a_process_that_opens_and_closes_the_store_sees_every_commit(specimen, tmp_path):
    """If a feature dropped our locks, a visitor could think itself last, and delete the WAL."""
    goal, path = specimen.open(warm=True), specimen.path

    def run(*arguments):
        assert specimen.project.call(*arguments).status == 0, arguments

    features = {
        "inspect": lambda: goal.inspect("todo_work"),
        "history": goal.history,
        "describe": goal.describe,
        "audit": lambda: list(goal.authority.store().audit()),
        "another Goal": lambda: specimen.open(warm=True).close(),
        "task-lease list": lambda: run("task-lease list"),
        "db verify": lambda: run("db verify"),
        "db stats": lambda: run("db stats"),
        "db log": lambda: run("db log"),
        "db repair": lambda: run("db repair"),
        "db query": lambda: run("db query", "SELECT count(*) FROM commits"),
        "db backup": lambda: run("db backup", "--to", tmp_path / "backup.sqlite"),
        "db restore, planned": lambda: run("db restore", "--from", tmp_path / "backup.sqlite"),
        "db restore from itself, planned": lambda: run("db restore", "--from", path),
        "db restore from current, planned": lambda: run("db restore", "--from", "current"),
        "db drill": lambda: run("db drill", "--only", "head.cursor"),
        "db report": lambda: run("db report", "--to", tmp_path / "report.html"),
        "snapshot": lambda: testing.snapshot(path),
        "copy": lambda: testing.copy(path, tmp_path / "copy"),
        "damages": lambda: testing.damages(path),
        "flip_byte": lambda: [testing.flip_byte(path, 2000) for _ in range(2)],
    }
    with visitor(path) as visit:
        for version, (name, feature) in enumerate(features.items(), specimen.version):
            cursor = specimen.renew(goal, version).cursor
            feature()
            assert visit() == (cursor, "locked"), name


def test_a_visitor_sees_every_commit_after_a_restore(specimen, tmp_path):
    goal, call = specimen.open(warm=True), specimen.project.call
    assert call("db backup", "--to", tmp_path / "backup.sqlite").status == 0
    with visitor(specimen.path) as visit:
        assert visit() == (specimen.newest, "locked")
        goal.close()
        assert call("db restore", "--from", tmp_path / "backup.sqlite", "--execute").status == 0
        for text in ("One", "Two"):
            assert (goal.add_todo(text).cursor, "locked") == visit()


def test_a_visitor_sees_every_commit_while_a_command_runs_under_a_lease(tmp_path):
    holder = ("--todo-id", "todo_work", "--owner", "agent-a")
    with Project(tmp_path, real_time=True) as project, visitor(project.store_path) as visit:
        project.goal.close()
        arguments = project.arguments("task-lease run", *holder, "--", "sh", "-c", "echo; cat")
        with subprocess.Popen([*cli.EXECUTABLE, *map(str, arguments)], **PIPES) as run:
            assert run.stdout.readline() == "\n"
            acquired, _ = visit()
            added = project.call("todo add", "--text", "Meanwhile").json["cursor"]
            assert visit()[0] == int(added) == acquired + 1
        assert (run.returncode, visit()[0]) == (0, acquired + 2)
        assert project.goal.inspect("todo_work").status == "released"


@contextmanager
def without_shared_memory():
    """SQLite's own VFS for file systems that have no shared memory."""
    default = apsw.vfs_names()[0]
    apsw.set_default_vfs("unix-dotfile")
    try:
        yield
    finally:
        apsw.set_default_vfs(default)


def test_where_wal_cannot_work_a_renewal_names_that_cause(specimen):
    before = {path: path.read_bytes() for path in specimen.files()}

    with without_shared_memory():
        refusal = attempt(specimen.renew, specimen.open())

    assert "WAL mode does not work" in refusal.message
    assert {path: path.read_bytes() for path in specimen.files()} == before


def test_where_wal_cannot_work_no_other_provider_is_made_instead(tmp_path):
    with without_shared_memory(), pytest.raises(StoreUnavailable, match="WAL mode does not work"):
        Goal.create("example-goal", tmp_path / "registry.json", tmp_path / "root")

    assert [path for path in tmp_path.rglob("authority-*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("commits", "size"), [(100, 200_000), pytest.param(3000, 100, marks=pytest.mark.soak)]
)
def test_commits_go_on_behind_a_long_reader_and_the_wal_shrinks_afterwards(tmp_path, commits, size):
    path = testing.build(tmp_path / "store.sqlite", 1)

    def commit(number):
        basis, events = store.head().revision, [{"padding": "x" * size}]
        request = Commit(
            expected_revision=basis, operation_id=f"n-{number}", projection={}, events=events
        )
        assert store.commit(request).cursor == number

    with closing(testing.open_store(path)) as store, closing(apsw.Connection(path)) as reader:
        with reader:
            assert reader.execute("SELECT cursor FROM head").get == 1
            for number in range(2, commits + 2):
                commit(number)
            assert reader.execute("SELECT cursor FROM head").get == 1
        assert os.path.getsize(f"{path}-wal") > 16 << 20

        commit(commits + 2)
        commit(commits + 3)

        assert os.path.getsize(f"{path}-wal") <= 8 << 20
