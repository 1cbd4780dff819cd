"""A second SQLite in the process does our store no harm, and our descriptors do others none."""

import fcntl
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from loopx_sqlite import Error, testing
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite import in_use
from tests.support.goals import Project

# In a process of its own, since without the locks it ends in SIGBUS.
BESIDE_SQLITE3 = """
import sqlite3, sys, threading
from contextlib import closing, suppress
from loopx_sqlite import Goal

registry, goal_id, path, reopen = sys.argv[1:]
done, reads = threading.Event(), []

def read():
    while not done.is_set():
        with closing(sqlite3.connect(path)) as other, suppress(sqlite3.Error):
            reads.append(other.execute("SELECT cursor FROM head").fetchall())

threading.Thread(target=read, daemon=True).start()
holder = {"owner": "agent-a", "idempotency_key": "execution-a", "ttl_seconds": 600}
with Goal.open(goal_id, registry) as goal:
    for version in range(1, 61):
        goal.renew("todo_work", expected_version=version, **holder)
        if reopen == "True":
            goal.close()
    done.set()
    print(len(reads), flush=True)
    sys.stdin.read()
"""
AFTER_SQLITE3 = """
import os, sqlite3, sys
from loopx_sqlite.sqlite.store import SqliteStore

path = sys.argv[1]
with SqliteStore(path, None) as store:
    store.identity()
    before = [os.stat(path + suffix).st_ino for suffix in ("-wal", "-shm")]
    other = sqlite3.connect(path)
    other.execute("SELECT cursor FROM head").fetchall()
    other.close()
    assert [os.stat(path + suffix).st_ino for suffix in ("-wal", "-shm")] == before
"""
IS_LOCKED = """
import apsw, sys
try:
    apsw.Connection(sys.argv[1]).execute("BEGIN IMMEDIATE")
except apsw.BusyError:
    sys.exit(7)
"""
COMMIT = """
import sys
from loopx_sqlite import testing
from loopx_sqlite.contract.store import Commit

with testing.open_store(sys.argv[1]) as store:
    store.commit(Commit(expected_revision=store.head().revision, operation_id="its", projection={}))
"""


def commit(store, name):
    head = store.head()
    return store.commit(Commit(expected_revision=head.revision, operation_id=name, projection={}))


@pytest.mark.parametrize("reopen", [False, True], ids=["kept open", "opened each time"])
def test_a_goal_renews_while_a_thread_reads_its_store_with_sqlite3(tmp_path, reopen):
    with Project(tmp_path, "sqlite", real_time=True) as project:
        project.acquire()
        project.goal.close()
        arguments = [project.registry, project.goal.goal_id, project.store_path, reopen]
        with subprocess.Popen(
            [sys.executable, "-c", BESIDE_SQLITE3, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as child:
            reads = child.stdout.readline()
            assert reads, f"the child ended with {child.wait()}"
            assert project.goal.inspect("todo_work").lease.version == 61
        assert child.returncode == 0
        assert int(reads) > 0
        assert list(project.goal.authority.store().audit()) == []


def test_closing_sqlite3_does_not_take_the_wal_from_under_an_open_store(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 3)

    assert subprocess.run([sys.executable, "-c", AFTER_SQLITE3, path], check=False).returncode == 0


def test_closing_a_store_leaves_another_connection_its_write_lock(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 3)
    with closing(apsw.Connection(path)) as other:
        with closing(testing.open_store(path)) as store:
            store.identity()
            other.execute("BEGIN IMMEDIATE")

        assert subprocess.run([sys.executable, "-c", IS_LOCKED, path], check=False).returncode == 7


def test_the_last_store_to_close_leaves_no_wal_and_no_descriptor(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 3)
    with closing(testing.open_store(path)) as first:
        commit(first, "first")
        for number in range(20):
            with closing(testing.open_store(path)) as another:
                commit(another, f"another-{number}")
        assert len(open_files(tmp_path)) < 10

    assert os.listdir(tmp_path) == ["store.sqlite"]
    assert open_files(tmp_path) == []


def test_a_shm_that_a_crash_left_out_of_date_hides_no_commit(tmp_path):
    path, crashed = testing.build(tmp_path / "store.sqlite", 3), tmp_path / "crashed.sqlite"
    with closing(testing.open_store(path)) as store:
        commit(store, "earlier")
        subprocess.run(["cp", f"{path}-shm", f"{crashed}-shm"], check=True)
        last = commit(store, "last")
        for suffix in ("", "-wal"):
            subprocess.run(["cp", f"{path}{suffix}", f"{crashed}{suffix}"], check=True)

    with closing(testing.open_store(crashed)) as store:
        assert store.head().revision == last.revision


def test_a_stale_shm_is_not_trusted_after_the_first_to_open_it_is_killed(tmp_path, monkeypatch):
    path = testing.build(tmp_path / "store.sqlite", 3)
    shm = Path(f"{path}-shm")
    shm.write_bytes(b"stale" * 100)
    real = fcntl.fcntl
    with shm.open("r+b") as first:
        fcntl.lockf(first, fcntl.LOCK_EX, 1, 128)

        def and_then_it_dies(descriptor, *arguments):
            try:
                return real(descriptor, *arguments)
            finally:
                if os.path.sameopenfile(descriptor, first.fileno()):
                    fcntl.lockf(first, fcntl.LOCK_UN, 1, 128)

        monkeypatch.setattr(fcntl, "fcntl", and_then_it_dies)
        locks = in_use.InUse(str(path), 5)
        header = shm.read_bytes()[:136]
        locks.release()

    assert header == bytes(136)


@pytest.mark.parametrize("then", ["commit", "close", "open another"])
def test_deleting_the_shm_of_an_open_store_costs_no_other_process_its_commit(tmp_path, then):
    path = testing.build(tmp_path / "store.sqlite", 3)
    with testing.open_store(path) as store, testing.open_store(path) as another:
        commit(store, "before")
        os.remove(f"{path}-shm")
        subprocess.run([sys.executable, "-c", COMMIT, path], check=True)
        if then != "close":
            assert commit(store if then == "commit" else another, "after").cursor == 6

    with testing.open_store(path) as store:
        assert store.receipt("its").cursor == 5
        assert list(store.audit()) == []


def test_nothing_is_acknowledged_into_a_wal_that_was_emptied(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 3)
    with testing.open_store(path) as store:
        commit(store, "before")
        os.truncate(f"{path}-wal", 0)

        with pytest.raises(Error):
            commit(store, "after")

        assert (store.head().cursor, list(store.audit())) == (3, [])


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_that_is_forked_while_a_thread_opens_a_connection_can_open_its_own():
    has_begun = threading.Event()

    def open_slowly():
        with in_use.mutex:
            has_begun.set()
            time.sleep(0.05)

    (thread := threading.Thread(target=open_slowly)).start()
    has_begun.wait()
    if not (child := os.fork()):
        os._exit(0 if in_use.mutex.acquire(blocking=False) else 1)
    thread.join()

    assert os.waitpid(child, 0)[1] == 0


def test_a_store_behind_a_symbolic_link_is_read_whole_and_left_without_a_wal(tmp_path):
    path, link = testing.build(tmp_path / "store.sqlite", 3), tmp_path / "link.sqlite"
    link.symlink_to(path)
    with closing(testing.open_store(link)) as writer, closing(testing.open_store(link)) as reader:
        applied = commit(writer, "new")
        assert reader.head().revision == applied.revision

    assert sorted(os.listdir(tmp_path)) == ["link.sqlite", "store.sqlite"]


def open_files(directory):
    targets = map(os.path.realpath, Path("/proc/self/fd").iterdir())
    return [target for target in targets if target.startswith(os.path.realpath(directory))]
