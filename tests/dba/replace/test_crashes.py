"""A real process is killed before each change that a move or a restore makes, one after another."""

import os
import shutil
import signal
import sys
from contextlib import closing
from itertools import count

import apsw
import pytest

from loopx_sqlite import Error, testing
from loopx_sqlite.dba.target import file_target
from loopx_sqlite.postgresql.connection import Server
from loopx_sqlite.postgresql.record import StoreRecord
from tests.dba.replace.support import back_up, follow_advice, history, history_of, ok, refused
from tests.support.goals import refusal
from tests.support.postgres import CuttingProxy

UNFINISHED = "authority_replacement_unfinished"
soak = pytest.mark.soak


def killed_at(step, project, words, renews=True):
    """Renew, then run the command in a child that dies at that step. False if it has no such."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    try:
        if renews and (path := project.store_path) and path.endswith(".sqlite"):
            reader = apsw.Connection(path)  # Its snapshot keeps the renewal in the WAL alone.
            reader.execute("BEGIN")
            reader.pragma("user_version")
        if renews:
            project.renew(1)
        steps, run = count(), Server._run

        def change():
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        def on_files(event, arguments):
            if event in ("os.rename", "os.link", "os.remove", "os.rmdir"):
                name = os.fspath(arguments[0])
                if ".ts-effect.lock" not in name and os.path.lexists(name):
                    change()

        def on_server(server, connection, name, parameters, commits=False):
            if commits:
                change()
            return run(server, connection, name, parameters, commits)

        sys.addaudithook(on_files)
        Server._run = on_server
        os._exit(project.call(*words).status)
    finally:
        os._exit(99)


def each_crash(project_on, request, old, new, words):
    """Yields a fresh Goal, holding a lease at version 2, that was left by each crash in turn."""
    for step in count():
        if "postgresql" in (old, new):
            server = request.getfixturevalue("postgres_server")
            server.sql("DROP SCHEMA IF EXISTS loopx_sqlite CASCADE")
        project = project_on(old, new, todos=["todo_work"], real_time=True)
        project.acquire()
        command = [*words(project), "--execute"]
        if not killed_at(step, project, command):
            assert step > 5
            return
        yield project, command


def unfinished(project):
    """The refusal that every request gets, or None if the Goal has an authority."""
    try:
        project.goal.inspect("todo_work")
    except Error as error:
        assert error.code == UNFINISHED  # noqa: PT017
        with refusal(UNFINISHED):
            project.release(2)
        return error.message
    return None


def whole_copies(project, cursor):
    """How many databases there are with this head, each read as it lies, with its own WAL."""
    found = 0
    for number, path in enumerate(project.root.rglob("*.sqlite")):
        scratch = project.directory / f"look-{number}"
        shutil.copytree(path.parent, scratch)
        with closing(file_target(str(scratch / path.name)).store) as store:
            found += "incoming" not in path.parts and len(history_of(store)) == cursor
        shutil.rmtree(scratch)
    return found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("sqlite", "file", marks=soak),
        pytest.param("file", "sqlite", marks=soak),
        pytest.param("file", "postgresql", marks=soak),
        pytest.param("sqlite", "postgresql", marks=soak),
        pytest.param("postgresql", "file", marks=soak),
        ("postgresql", "sqlite"),
    ],
)
def test_a_killed_move_leaves_one_authority_or_the_command_that_finishes_it(
    project_on, request, old, new
):
    seen = set()
    for project, command in each_crash(
        project_on, request, old, new, lambda _: ["goal move", "--to", new]
    ):
        if old == "sqlite":
            assert whole_copies(project, 4)
        if message := unfinished(project):
            seen.add("refused")
            assert ok(project.call(*command[:-1]))["status"] == "unfinished"
            follow_advice(project, message)
        else:
            seen.add(project.goal.describe()["provider"])
        assert project.renew(2).status == "applied"
        before = history(project)
        ok(project.call(*command))
        assert (project.goal.describe()["provider"], history(project)) == (new, before)
        assert len(before) == 5
        assert not list(project.root.rglob("incoming"))
        if "postgresql" in (old, new):
            stores = "SELECT retired_to IS NULL FROM loopx_sqlite.stores"
            server = request.getfixturevalue("postgres_server")
            assert server.sql(stores) == [(new == "postgresql",)]
    assert seen == {old, "refused", new}


@pytest.mark.parametrize(
    "provider", ["sqlite", pytest.param("file", marks=soak), pytest.param("postgresql", marks=soak)]
)
def test_a_killed_restore_leaves_the_old_store_the_new_one_or_the_command_that_finishes_it(
    project_on, request, provider
):
    seen = set()
    for project, command in each_crash(
        project_on,
        request,
        provider,
        provider,
        lambda made: ["db restore", "--from", back_up(made)],
    ):
        if provider == "sqlite":
            assert whole_copies(project, 4)
        if message := unfinished(project):
            seen.add("refused")
            follow_advice(project, message)
        lease = project.goal.inspect("todo_work").lease
        assert (lease.status, lease.version) in (("active", 2), ("released", 1))
        seen.add(lease.status)
        ok(project.call(*command))
        assert project.acquire(idempotency_key="new").lease.lease_epoch > 10**12
        assert len(history(project)) == 5
    assert seen == {"active", "refused", "released"}


def damaged_backup(project):
    testing.set_cell(backup := back_up(project), "commits", "events", "[]", 2)
    return ["--from", backup, "--salvage"]


@pytest.mark.parametrize(
    ("provider", "options"),
    [
        pytest.param("sqlite", damaged_backup, marks=pytest.mark.system),
        pytest.param("sqlite", lambda _: ["--from", "current", "--cursor", "3"], marks=soak),
        pytest.param("file", lambda _: ["--from", "current", "--cursor", "3"], marks=soak),
        pytest.param(
            "postgresql", lambda _: ["--from", "current", "--cursor", "3"], marks=pytest.mark.system
        ),
    ],
)
def test_a_killed_salvage_or_return_to_a_cursor_is_finished_by_the_same_command(
    project_on, request, provider, options
):
    seen = set()
    for project, command in each_crash(
        project_on, request, provider, provider, lambda made: ["db restore", *options(made)]
    ):
        seen.add(ok(project.call(*command))["status"])
        assert project.acquire(idempotency_key="new").lease.lease_epoch > 10**12
        kinds = [entry.operation_id.partition(":")[0] for entry, _ in history(project)]
        assert kinds[2:] == ["lease-acquire", "restore", "lease-acquire"]
    assert seen == {"restored", "resumed"}


@pytest.mark.system
def test_a_killed_restore_of_a_store_that_was_cut_short_loses_no_more(project_on):
    for step in count():
        project = project_on("sqlite", todos=["todo_work"], real_time=True)
        project.acquire()
        for version in range(1, 20):
            project.renew(version)
        before = history(project)
        project.goal.close()
        testing.truncate(project.store_path, os.path.getsize(project.store_path) - 8192)
        command = ["db restore", "--from", "current"]
        kept = ok(project.call(*command))["commits_kept"]
        assert 10 < kept < len(before)
        if not killed_at(step, project, [*command, "--execute"], renews=False):
            break
        ok(project.call(*command, "--execute"))
        assert history(project)[:kept] == before[:kept]
        assert project.acquire(idempotency_key="new").lease.lease_epoch > 10**12
    assert step > 5


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_lost_answer_to_the_retirement_puts_the_old_store_back_in_service(
    project_on, postgres_server, monkeypatch, moment
):
    project = project_on("postgresql")
    with CuttingProxy(postgres_server) as proxy:
        monkeypatch.setenv("LOOPX_POSTGRES_DSN", proxy.dsn)
        proxy.cut(moment, b"SET retired_to")
        assert project.call("goal move", "--to", "sqlite", "--execute").status == 1
        assert proxy.cuts == 1
    assert project.acquire().status == "applied"
    assert project.goal.describe()["provider"] == "postgresql"


@soak
def test_a_server_that_dies_during_the_switch_holds_the_goal_until_it_is_back(
    project_on, postgres_server, monkeypatch
):
    project, put = project_on("sqlite", "postgresql", real_time=True), StoreRecord.put_in_service
    project.acquire()
    with monkeypatch.context() as patch:
        patch.setattr(
            StoreRecord,
            "put_in_service",
            lambda *call: (put(*call), postgres_server.kill(), put(*call)),
        )
        assert refused(project.call("goal move", "--to", "postgresql", "--execute")) == UNFINISHED
    message = unfinished(project)
    result = project.call("goal move", "--to", "postgresql", "--execute")
    assert refused(result) == "local_authority_provider_unavailable"
    postgres_server.start()
    assert follow_advice(project, message)["status"] == "resumed"
    assert project.renew(1).status == "applied"
