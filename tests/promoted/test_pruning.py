"""Finished Todos leave the state and stay in the history."""

import os
import shutil
from uuid import uuid4

import pytest

from loopx_sqlite import Goal
from loopx_sqlite.contract.store import MAX_COMMIT_BYTES
from loopx_sqlite.leases import room
from tests.support.goals import GOAL_ID, Project, refusal

HOLDER = {"owner": "agent-a", "idempotency_key": "execution-a"}


def finish(goal, *numbers):
    for number in numbers:
        todo_id = goal.add_todo(f"Task {number}", todo_id=f"todo_{number:03}").todo_id
        goal.acquire(todo_id, **HOLDER)
        goal.complete_todo(todo_id, **HOLDER, expected_version=1)


def in_state(goal):
    return [todo["todo_id"] for todo in goal.todos()]


@pytest.fixture
def pruned(tmp_path):
    """todo_000 to todo_011 are pruned, each by a commit of its own."""
    with Project(tmp_path, todos=()) as project:
        project.goal.configure(keep_finished=0)
        finish(project.goal, *range(12))
        yield project


def test_a_new_goal_keeps_its_newest_fifty(tmp_path):
    with Project(tmp_path, todos=()) as project:
        finish(project.goal, *range(75, 0, -1))
        assert in_state(project.goal) == [f"todo_{number:03}" for number in range(1, 51)]


def test_a_goal_that_was_not_told_to_prune_keeps_all_until_asked(tmp_path):
    with Goal.create(GOAL_ID, tmp_path / "r.json", agents=["agent-a"], keep_finished=None) as goal:
        finish(goal, *range(4))
        assert goal.prune_todos(1)["pruned_count"] == 3
        assert len(in_state(goal)) == 4
        assert goal.prune_todos(1, execute=True)["status"] == "pruned"
        assert goal.prune_todos(1, execute=True)["status"] == "unchanged"
        finish(goal, 4, 5)
        assert in_state(goal) == ["todo_003", "todo_004", "todo_005"]


def test_a_pruned_todo_still_answers_and_its_requests_still_replay(every_project):
    goal = every_project.goal
    goal.configure(keep_finished=0)
    finish(goal, 1, 2)
    assert in_state(goal) == []

    todo = goal.show_todo("todo_001")
    assert (todo.text, todo.state, todo.is_pruned) == ("[P1] Task 1", "done", True)
    assert goal.inspect("todo_001").status == "released"
    assert [event.action for event in goal.history("todo_001")] == ["complete", "acquire"]
    assert goal.complete_todo("todo_001", **HOLDER, expected_version=1).status == "replayed"
    with refusal("todo_not_open"):
        goal.acquire("todo_001", owner="agent-b", idempotency_key="new")
    with refusal("todo_already_exists"):
        goal.add_todo("Other work", todo_id="todo_001")
    assert goal.add_todo("Task 1", todo_id="todo_001").status == "no_change"
    assert list(goal.authority.store().audit()) == []


def test_ending_a_pruned_todo_s_lease_changes_nothing_and_agrees_with_inspect(project):
    goal = project.goal
    goal.configure(keep_finished=0)
    project.acquire(ttl_seconds=60)
    project.clock.now += 60
    goal.cancel_todo("todo_work")
    assert goal.show_todo("todo_work").is_pruned
    project.clock.now -= 30

    assert goal.inspect("todo_work").status == "expired"
    with refusal("version_mismatch") as raised:
        project.release(2)
    assert raised.value.facts["actual_version"] == 1
    assert project.release(1).status == goal.revoke("todo_work", epoch=1).status == "no_change"


def test_a_new_wait_on_a_pruned_todo_is_met_unless_it_was_cancelled(pruned):
    goal = pruned.goal
    goal.cancel_todo(goal.add_todo("Dropped", todo_id="todo_dropped").todo_id)
    goal.add_todo("Next", todo_id="todo_next", after="todo_003")

    todo = goal.show_todo("todo_next")
    assert (todo.state, "resume_when" in todo.record) == ("ready", False)
    for wait in ({"after": "todo_dropped"}, {"resume_when": "todo_done:todo_dropped"}):
        with pruned.refuses("todo_dependency_invalid"):
            goal.add_todo("Never", **wait)


def test_what_unfinished_work_or_a_gate_refers_to_is_kept(project):
    goal = project.goal
    finish(goal, *range(5))
    goal.add_todo("Waits", todo_id="todo_waits", after=["todo_work", "todo_000"])
    project.edit_todo("todo_other", successor_todo_ids=["todo_001"])
    gate = {"schema_version": "goal_objective_revision_v0", "note": {"about": "todo_002"}}
    project.edit(lambda state: state.update(goal_objective=gate))

    assert goal.prune_todos(0, execute=True)["pruned_count"] == 2
    assert in_state(goal)[:4] == ["todo_000", "todo_001", "todo_002", "todo_other"]


def test_no_epoch_repeats_even_if_another_program_gives_an_id_out_again(pruned):
    last = pruned.goal.inspect("todo_011").lease.lease_epoch
    record = pruned.goal.show_todo("todo_011").record | {"status": "open", "done": False}
    pruned.edit(lambda state: state["todos"].append(record))

    assert pruned.acquire("todo_011", idempotency_key="new").lease.lease_epoch > last
    assert pruned.goal.inspect("todo_011").epoch_floor == 0  # That is a restore's alone.


@pytest.mark.parametrize("harm", ["missing", "stale", "torn", "altered", "foreign", "unreadable"])
def test_an_index_that_is_not_the_goal_s_own_is_made_again(pruned, tmp_path_factory, harm):
    [index] = (pruned.root / "loopx-sqlite").glob("pruned-*")
    older = shutil.copytree(index, tmp_path_factory.mktemp("older") / "index")
    finish(pruned.goal, *range(12, 24))
    for bucket in index.iterdir():
        lines = bucket.read_bytes()
        bucket.unlink()
        if harm == "stale" and (older / bucket.name).exists():
            shutil.copy(older / bucket.name, bucket)
        elif harm == "torn":
            bucket.write_bytes(lines[:-9])
        elif harm == "altered":
            bucket.write_bytes(lines.replace(b"todo_0", b"todo_9"))
        elif harm == "foreign":
            bucket.write_bytes(b"\ntodo_new done 00000000 999\xff" + os.urandom(40))
        elif harm == "unreadable":
            bucket.mkdir()

    with pruned.open() as goal:
        for number in range(24):
            with refusal("todo_already_exists"):
                goal.add_todo("Other work", todo_id=f"todo_{number:03}")
        assert goal.add_todo("New", todo_id="todo_new").status == "applied"


def test_a_sound_index_is_found_without_reading_the_history(pruned, monkeypatch):
    with pruned.open() as goal:
        store, asked = goal.authority.raw_store(), []
        receipt = store.receipt
        monkeypatch.setattr(store, "receipt", lambda name: asked.append(name) or receipt(name))
        goal.add_todo("New", todo_id="todo_new", after=[f"todo_{n:03}" for n in range(12)])
    assert [name for name in asked if name.startswith("todo-prune")] == []


@pytest.mark.system
def test_new_work_stops_while_every_lease_can_still_be_ended(tmp_path):
    with Project(tmp_path, todos=[f"todo_{n:03}" for n in range(4)]) as project:
        goal = project.goal
        for number in range(3):
            project.acquire(f"todo_{number:03}")
        state = project.head().projection
        leases = {lease["todo_id"]: lease for lease in state.member("leases")}
        spare = MAX_COMMIT_BYTES - room.needed(len(state.text), leases)
        project.edit(lambda state: state.update(padding="x" * (spare - 100)))

        with refusal("store_capacity_exhausted") as raised:
            goal.add_todo("More")
        assert "todo prune" in raised.value.message
        with refusal("store_capacity_exhausted"):
            project.acquire("todo_003")

        project.renew(1, "todo_000")
        project.complete(2, "todo_000", evidence="e" * 1000)
        goal.fail_todo("todo_001", **HOLDER, reason="\x01" * 10_000)
        goal.revoke("todo_002", epoch=1, reason="é" * 10_000)
        assert goal.prune_todos(0, execute=True)["pruned_count"] == 1
        assert project.acquire("todo_003").status == "applied"


@pytest.mark.system
def test_a_goal_that_takes_no_more_todos_can_still_be_worked_off(tmp_path):
    with Project(tmp_path, todos=()) as project:
        goal = project.goal
        project.edit(lambda state: state.update(padding="x" * (MAX_COMMIT_BYTES - (1 << 20))))
        for count, length in ((8, 8000), (1, 8000), (1, 1000), (1, 1)):
            with refusal("store_capacity_exhausted"):
                while True:
                    goal.import_todos({"text": "x" * length + uuid4().hex} for _ in range(count))

        taken = goal.acquire_next(**HOLDER).lease
        assert goal.complete_todo(taken.todo_id, **HOLDER, expected_version=1).status == "applied"
