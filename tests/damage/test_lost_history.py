"""Damage that makes a commit look as if it had never happened."""

import os
import re
import subprocess
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from loopx_sqlite import StoreDamaged, StoreRolledBack, testing
from loopx_sqlite.contract.store import Commit
from tests.damage.specimen import HOLDER, attempt, damage_named, faults_of, request_of
from tests.support import cli


def release(specimen, goal):
    holder = {name: HOLDER[name] for name in ("owner", "idempotency_key")}
    goal.release("todo_work", expected_version=specimen.version, **holder)


def assert_refused_as_rolled_back(specimen, goal):
    before = testing.snapshot(specimen.path)
    assert isinstance(attempt(goal.inspect, "todo_work"), StoreRolledBack)
    for name, (call, _) in specimen.calls(67).items():
        assert isinstance(attempt(call, goal), StoreRolledBack), name
    assert testing.snapshot(specimen.path) == before


@pytest.mark.parametrize("cursor", [65, 67, 70])
@pytest.mark.parametrize(
    "name", ["index@{}:deleted", "index@{}:altered", "commits.operation_id@{}:altered"]
)
def test_a_hidden_live_operation_cannot_commit_twice_even_on_a_current_basis(
    specimen, name, cursor
):
    damage_named(specimen.path, name.format(cursor)).apply(specimen.path)
    before = testing.snapshot(specimen.path)
    again = request_of(*specimen.page.transactions[cursor - 1], specimen.head.revision)

    with pytest.raises(StoreDamaged, match=f"at cursor {cursor} "):
        specimen.open().authority.store().commit(again)

    assert testing.snapshot(specimen.path) == before


def test_a_commit_that_a_damaged_index_would_lose_is_not_made(tmp_path):
    def request(number, basis=None):
        operation_id = "id-" + sha256(b"%d" % number).hexdigest() * 4
        return Commit(expected_revision=basis, operation_id=operation_id, projection={})

    path = testing.build(tmp_path / "store.sqlite", map(request, range(20)))
    data = Path(path).read_bytes()
    for found in re.finditer(b"id-", data):
        is_in_index = data[found.start() // 4096 * 4096] == 0x0A
        if is_in_index and data[found.end()] % 2:
            testing.overwrite(path, found.start(), b"~")

    refusals = []
    with closing(testing.open_store(path)) as store:
        for number in range(20, 60):
            before, new = store.head(), request(number, store.head().revision)
            outcome = attempt(store.commit, new)
            if isinstance(outcome, StoreDamaged):
                refusals += faults_of(outcome)
                assert store.head() == before
            else:
                assert store.receipt(new.operation_id).cursor == outcome.cursor
    assert "operation_hidden" in dict(refusals)


def test_a_log_does_not_pass_over_a_lost_commit(specimen):
    testing.delete_row(specimen.path, "commits", 64, update_index=False)

    with pytest.raises(StoreDamaged, match="commit_missing at cursor 64"):
        specimen.open().authority.store().log()


def test_a_stray_checkpoint_stops_the_commit_that_would_meet_it(specimen_of):
    specimen = specimen_of("sqlite", 64)
    testing.add_row(specimen.path, "checkpoints", 65)
    before = testing.snapshot(specimen.path)

    with pytest.raises(StoreDamaged, match="checkpoints"):
        specimen.renew(specimen.open())

    assert testing.snapshot(specimen.path) == before


def test_a_dropped_wal_cannot_revive_a_released_lease(specimen):
    with testing.dropped_wal(specimen.path), specimen.open() as goal:
        release(specimen, goal)

    with closing(testing.open_store(specimen.path)) as bare:
        assert bare.head() == specimen.head
    assert_refused_as_rolled_back(specimen, specimen.open())


@pytest.mark.parametrize("cut", ["last_byte", "flipped", "header"])
def test_nor_can_a_wal_that_a_crash_left_and_that_was_then_damaged(specimen, cut):
    wal = Path(f"{specimen.path}-wal")
    with testing.dropped_wal(specimen.path):
        with specimen.open() as goal:
            release(specimen, goal)
        log = bytearray(wal.read_bytes())
    if cut == "last_byte":
        del log[-1]
    else:
        log[len(log) // 2 if cut == "flipped" else 16] ^= 1
    wal.write_bytes(log)

    assert_refused_as_rolled_back(specimen, specimen.open())


@pytest.mark.parametrize("command", ["cp", "mv"])
def test_nor_can_an_older_copy_put_under_an_open_goal(any_specimen, tmp_path, command):
    specimen = any_specimen
    older = testing.copy(specimen.path, tmp_path / "older")
    with specimen.open() as goal:
        release(specimen, goal)
    os.utime(specimen.path, (0, 0))
    goal = specimen.open(warm=True)

    subprocess.run([command, older, specimen.path], check=True)

    assert_refused_as_rolled_back(specimen, goal)


def test_an_open_goal_whose_wal_is_deleted_saves_its_commits_and_makes_no_more_there(specimen):
    goal = specimen.open()
    specimen.renew(goal)

    os.unlink(f"{specimen.path}-wal")
    specimen.renew(goal, specimen.version + 1)

    seen = cli.spawn(*specimen.project.arguments("task-lease inspect", "--todo-id", "todo_work"))
    assert seen.json["lease"]["version"] == specimen.version + 2
    specimen.assert_clean()
