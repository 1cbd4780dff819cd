"""The recipe of docs/backup.md, with the real Litestream and a replica in a directory.

It listens and connects nowhere unless its configuration says so, and this one does not.
"""

import json
import os
import subprocess
import time
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.dba.target import file_target
from tests.dba.replace.support import history, history_of, move, ok, refused, restore
from tests.dba.replace.test_restore import works

pytestmark = pytest.mark.system

PAGE_BYTES = 4096
PATIENCE_SECONDS = 180  # Only so that a failure ends.


def wait_until(condition, complaint):
    """Returns what `condition` gave."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, complaint
        time.sleep(0.05)
    return found


class Litestream:
    def __init__(self, project):
        self._project, self._path, self._process = project, project.store_path, None
        self._config = project.directory / "litestream.yml"

    def start(self, replica="replica"):
        database = {"path": self._path, "replica": {"path": f"{self._project.directory}/{replica}"}}
        database["monitor-interval"] = database["replica"]["sync-interval"] = "50ms"
        database["checkpoint-interval"] = "24h"  # The WAL keeps its commits, however slow a test.
        self._config.write_text(json.dumps({"dbs": [database]}))
        self._process = subprocess.Popen(self._command("replicate"), env={})

    def stop(self):
        """It syncs once more before it exits, so it has then tried whatever it does to a store."""
        self._process.terminate()
        self._process.wait()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def run(self, *words):
        return subprocess.run(self._command(*words, self._path), env={}, check=False).returncode

    def copy(self):
        """A file made from the replica, once that has every commit."""
        wanted = history(self._project)

        def restored():
            path = f"{self._project.directory}/copy-{time.monotonic_ns()}.sqlite"
            if self.run("restore", "-o", path) != 0:
                return None
            with closing(file_target(path).store) as store:
                # The replica passes through any damage that a test has done and mended.
                return not list(store.audit()) and history_of(store) == wanted and path

        return wait_until(restored, "the replica never caught up")

    def _command(self, name, *more):
        assert "LITESTREAM" in os.environ, 'run: eval "$(tools/litestream/setup)"'
        return [os.environ["LITESTREAM"], name, "-config", self._config, *more]


@pytest.fixture
def litestream(project):
    """Following a Goal whose agent holds todo_work at version 6."""
    program = Litestream(project)
    try:
        project.goal.close()
        program.start()
        program.copy()
        project.acquire()
        for version in range(1, 6):
            project.renew(version)
        yield program
    finally:
        program.kill()


def tables(path):
    with closing(apsw.Connection(path, apsw.SQLITE_OPEN_READONLY)) as database:
        return {name for (name,) in database.execute("SELECT name FROM sqlite_schema")}


def lose_the_wal(project, litestream):
    """The machine dies, and comes back without the commits that only the WAL held."""
    copy = litestream.copy()
    project.goal.close()
    litestream.kill()
    for suffix in ("-wal", "-shm"):
        os.unlink(project.store_path + suffix)
    assert refused(project.call("task-lease list")) == "store_rolled_back"
    return copy


def test_the_replica_put_in_the_store_s_place_loses_nothing_and_keeps_the_lease(
    project, litestream
):
    os.replace(lose_the_wal(project, litestream), project.store_path)

    ok(project.call("db verify"))
    assert project.renew(6).status == "applied"
    assert litestream.run("reset") == 0
    litestream.start("second")
    litestream.copy()


def test_a_restore_from_the_replica_loses_no_commit(project, litestream):
    done = restore(project, lose_the_wal(project, litestream))
    assert (done["commits_lost"], done["todos_lost"], done["history_kept"]) == (0, [], True)
    assert works(project)


def test_a_repair_from_the_replica_mends_a_lost_page_and_keeps_its_tables(project, litestream):
    copy, before, path = litestream.copy(), history(project), project.store_path
    project.goal.close()
    litestream.kill()
    with closing(apsw.Connection(path)) as database:
        database.pragma("wal_checkpoint", "truncate")
    content, needle = Path(path).read_bytes(), before[-1][0].operation_id.encode()
    starts = range(0, len(content), PAGE_BYTES)
    page = next(at for at in starts if content[at] == 13 and needle in content[at:][:PAGE_BYTES])
    testing.overwrite(path, page, bytes(PAGE_BYTES))
    assert project.call("db verify").status == 1

    ok(project.call("db repair", "--from", copy, "--execute"))

    assert history(project) == before
    assert project.renew(6).status == "applied"
    assert {"_litestream_seq", "_litestream_lock"} <= tables(path)
    litestream.start()
    litestream.copy()


def test_it_follows_a_repair_without_a_restart(project, litestream):
    copy = litestream.copy()
    with closing(apsw.Connection(project.store_path)) as database:
        database.set_busy_timeout(PATIENCE_SECONDS * 1000)
        database.execute("UPDATE commits SET receipts = '[]' WHERE cursor > 5")

    ok(project.call("db repair", "--from", copy, "--execute"))

    assert project.renew(6).status == "applied"
    assert {"_litestream_seq", "_litestream_lock"} <= tables(litestream.copy())


def test_a_restore_says_to_start_it_afresh_and_is_unharmed_until_then(project, litestream):
    litestream.copy()
    text = project.call("db restore", "--from", "current", output="markdown").stdout
    assert "Litestream does not follow" in text

    assert restore(project, "current")["replicated_by"] == "Litestream"
    assert works(project)
    litestream.stop()
    ok(project.call("db verify"))

    assert litestream.run("reset") == 0
    litestream.start("second")
    project.goal.add_todo("After", todo_id="todo_after")
    litestream.copy()


def test_a_move_says_to_stop_it(project, litestream):
    litestream.copy()
    before = history(project)
    assert move(project, "file")["replicated_by"] == "Litestream"
    assert history(project) == before
    assert project.renew(6).status == "applied"
    litestream.stop()
    assert project.layout.local_stores().keys() == {"file"}
