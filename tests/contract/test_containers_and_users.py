"""Writers that share a Goal's files, but not their pids or their user."""

import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import pytest

from loopx_sqlite import Goal, Refused
from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import Busy
from loopx_sqlite.contract.lock import FileLock
from tests.support import cli
from tests.support.goals import GOAL_ID, PROVIDERS, Project
from tests.support.isolation import ALICE, BOB, CAROL, TEAM, Sandbox

pytestmark = pytest.mark.system
on_each_provider = pytest.mark.parametrize("provider", PROVIDERS)


@pytest.fixture
def directory(public_path):
    return public_path


def make_goal(directory, provider, todos=("todo_work",)):
    with Project(directory, provider, todos=todos, real_time=True) as project:
        return project


def registry_in(directory):
    return directory / ".loopx" / "registry.json"


def add_todos(directory, prefix, count):
    """With a Goal opened for each, so that SQLite's -wal and -shm keep being made anew."""
    added = [f"todo_{prefix}_{number}" for number in range(count)]
    for todo_id in added:
        with Goal.open(GOAL_ID, registry_in(directory)) as goal:
            goal.add_todo("Work", todo_id=todo_id)
    return added


def stored_todos(project):
    return {todo["todo_id"] for todo in project.head().projection.value()["todos"]}


def until_there(path):
    deadline = time.monotonic() + 30
    while not os.path.exists(path):
        assert time.monotonic() < deadline
        time.sleep(0.005)


def access_of(directory):
    found = {path: path.stat() for path in directory.rglob("*")}
    return {path: (s.st_uid, s.st_gid, s.st_mode & 0o7777) for path, s in found.items()}


@on_each_provider
def test_two_containers_that_race_for_the_same_todos_get_each_once(directory, provider):
    todos = [f"todo_{number:03}" for number in range(60)]
    project = make_goal(directory, provider, todos)

    def acquire_all(owner):
        granted = []
        with project.open() as goal:
            for todo_id in todos:
                with suppress(Refused):
                    goal.acquire(todo_id, owner=owner, idempotency_key=owner)
                    granted.append(todo_id)
        return granted

    calls = (
        Sandbox(pid=5).start(acquire_all, "agent-a"),
        Sandbox(pid=9).start(acquire_all, "agent-b"),
    )

    assert Counter(todo for call in calls for todo in call.result()) == Counter(todos)


def test_nothing_that_a_container_adds_while_the_host_moves_the_goal_is_lost(directory):
    project = make_goal(directory, "sqlite", [])
    adding = Sandbox(pid=5).start(add_todos, directory, "new", 150)
    for provider in "file", "sqlite", "file":
        assert project.call("goal move", "--to", provider, "--execute").status == 0

    assert set(adding.result()) == stored_todos(project)


@on_each_provider
def test_a_container_that_was_killed_inside_the_locks_restarts_at_once(directory, provider):
    project = make_goal(directory, provider)

    def hold():
        authority = project.open().authority
        with authority.lock, authority.store().writing():
            (directory / "holding").touch()
            time.sleep(60)

    def acquire():
        project.goal.authority.lock = project.layout.maintenance_lock(0)
        return project.acquire().status

    holder = Sandbox(pid=1).start(hold)
    try:
        until_there(directory / "holding")
        with pytest.raises(Busy, match=r"another pid namespace \(process 1 there\)") as raised:
            acquire()
        assert "end it" not in str(raised.value)
    finally:
        holder.kill()

    assert Sandbox(pid=1).call(acquire) == "applied"


def test_what_a_live_writer_in_another_container_has_staged_is_not_swept(directory):
    path = str(directory / "file")

    def stage_and_wait():
        staged = files.stage(path, b"theirs")
        (directory / "staged").touch()
        until_there(directory / "swept")
        return files.read(staged)

    writer = Sandbox(pid=9).start(stage_and_wait)
    until_there(directory / "staged")
    for pid in 1, 9:
        Sandbox(pid=pid).call(files.replace, path, b"ours")
    (directory / "swept").touch()

    assert writer.result() == b"theirs"


@on_each_provider
def test_root_leaves_a_users_goal_theirs(directory, provider):
    os.chown(directory, ALICE, ALICE)
    alice = Sandbox(uid=ALICE)
    alice.call(lambda: make_goal(directory, provider) and None)
    os.chown(registry_in(directory), ALICE, TEAM)
    registry_in(directory).chmod(0o640)
    before = access_of(directory)

    def as_root(words, *more):
        options = "--registry", registry_in(directory)
        done = cli.call(*options, *words.split(), "--goal-id", GOAL_ID, *more)
        assert done.status == 0, done

    as_root("goal add-agent", "--agent", "agent-d")
    with Goal.open(
        GOAL_ID, registry_in(directory)
    ) as goal:  # So that the -wal and -shm are root's.
        goal.acquire("todo_work", owner="agent-d", idempotency_key="root")
        alice.call(add_todos, directory, "beside", 1)
    assert access_of(directory).items() >= before.items()
    as_root("goal move", "--to", "file" if provider == "sqlite" else "sqlite", "--execute")

    assert {owner for owner, _, _ in access_of(directory).values()} == {ALICE}
    alice.call(add_todos, directory, "after", 1)


@on_each_provider
@pytest.mark.parametrize("shared", ["from_the_start", "afterwards"])
def test_two_users_share_a_goal_through_a_group_and_a_third_is_kept_out(
    directory, provider, shared
):
    users = {uid: Sandbox(uid=uid, groups=[TEAM], umask=0o077) for uid in (ALICE, BOB)}
    os.chown(directory, ALICE, TEAM)
    directory.chmod(0o775 if shared == "from_the_start" else 0o755)
    users[ALICE].call(lambda: make_goal(directory, provider, []) and None)
    if shared == "afterwards":  # As by chgrp -R and chmod -R g+rwX, with no set-group-id.
        for path in directory.rglob("*"):
            os.chown(path, -1, TEAM)
            path.chmod(0o770 if path.is_dir() else 0o660)

    calls = [user.start(add_todos, directory, uid, 40) for uid, user in users.items()]
    added = {todo_id for call in calls for todo_id in call.result()}

    with Goal.open(GOAL_ID, registry_in(directory)) as goal:
        todos = goal.authority.store().head().projection.value()["todos"]
    assert {todo["todo_id"] for todo in todos} == added
    assert not Sandbox(uid=CAROL).call(os.access, registry_in(directory), os.R_OK)
    assert {mode & 0o007 for _, _, mode in access_of(directory).values()} == {0}


def test_a_group_that_cannot_be_kept_does_not_pass_its_rights_to_another(directory):
    path = directory / "file"
    path.touch()
    for owned in directory, path:
        os.chown(owned, ALICE, TEAM)
    path.chmod(0o660)

    Sandbox(uid=ALICE).call(files.replace, str(path), b"new")

    assert access_of(directory) == {path: (ALICE, ALICE, 0o600)}


def test_ctrl_z_stops_the_command_only_once_it_has_unlocked(directory):
    project = make_goal(directory, "file")
    project.acquire()
    holder = "--owner", "agent-a", "--idempotency-key", "execution-a", "--expected-version", "1"
    arguments = project.arguments("task-lease renew", "--todo-id", "todo_work", *holder)
    maintenance = project.layout.maintenance_lock(0)

    with FileLock(project.store_path, 0):  # The command waits for this, holding the other lock.
        command = subprocess.Popen([*cli.EXECUTABLE, *arguments], process_group=0)
        until_there(f"{FileLock(project.store_path, 0).path}.queue")
        command.send_signal(signal.SIGTSTP)
    try:
        assert os.WIFSTOPPED(os.waitpid(command.pid, os.WUNTRACED)[1])
        with maintenance:
            assert project.goal.inspect("todo_work").lease.version == 2
    finally:
        command.send_signal(signal.SIGCONT)
    assert command.wait(30) == 0
