"""Moves and restores of a Goal that has been pruned, or whose state is as large as it may be."""

import shutil
import time

import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.store import MAX_COMMIT_BYTES, Commit
from loopx_sqlite.dba.replace import restore_commit
from loopx_sqlite.leases import read_model
from tests.dba.replace.support import PROVIDERS, back_up, move, ok, restore
from tests.dba.replace.test_restore import works
from tests.dba.replace.test_salvage import plan, restored_as_planned
from tests.support.goals import refusal


def finish(project, todo_id):
    project.acquire(todo_id, idempotency_key="once")
    return project.complete(1, todo_id, idempotency_key="once")


def add_and_finish(project, todo_id):
    project.goal.add_todo(f"Do {todo_id}", todo_id=todo_id)
    finish(project, todo_id)


def pruning(project):
    project.goal.configure(keep_finished=0)
    add_and_finish(project, "todo_pruned")
    assert b'"todo_pruned"' not in project.head().projection.text
    return project


def remembers(project, todo_id):
    shutil.rmtree(next(project.root.glob("loopx-sqlite/pruned-*")))
    with project.open() as goal:
        return goal.show_todo(todo_id).status == "done"


def test_a_move_a_backup_and_a_restore_carry_the_pruned_todos(project):
    move(pruning(project), "file")
    assert remembers(project, "todo_pruned")
    backup = back_up(project)
    move(project, "sqlite")
    assert restored_as_planned(project, backup)["pruned_todos_lost"] == 0
    assert remembers(project, "todo_pruned")
    assert project.complete(1, "todo_pruned", idempotency_key="once").status == "replayed"


def test_a_todo_that_was_added_and_pruned_in_the_lost_commits_is_lost(any_project):
    project = pruning(any_project)
    backup = back_up(project)
    add_and_finish(project, "todo_brief")
    finish(project, "todo_other")

    assert restored_as_planned(project, backup)["todos_lost"] == ["todo_brief"]

    add_and_finish(project, "todo_next")  # Its prune has a number that a lost one had.
    assert project.goal.show_todo("todo_next").status == "done"
    assert project.goal.add_todo("Again", todo_id="todo_brief").status == "applied"


def test_a_todo_that_the_backup_has_pruned_is_not_lost(project):
    pruning(project).goal.close()
    older = project.directory / "older"
    shutil.copyfile(project.store_path, older)
    finish(project, "todo_other")
    backup = back_up(project)
    project.goal.close()
    shutil.copyfile(older, project.store_path)
    planned = plan(project, backup)
    assert (planned["commits_lost"], planned["todos_lost"]) == (0, [])


@pytest.mark.parametrize(("damaged", "lost"), [(False, 2), (True, "unknown")])
def test_pruned_todos_go_with_the_history_that_pruned_them(project, damaged, lost):
    prune_cursor = pruning(project).head().cursor
    add_and_finish(project, "todo_second")
    project.goal.close()
    if damaged:
        testing.set_cell(project.store_path, "commits", "receipts", "[]", prune_cursor)
    how = ["--salvage" if damaged else "--head-only"]
    text = project.call("db restore", "--from", "current", *how, output="markdown").stdout
    assert "Pruned Todos go with" in text

    assert restored_as_planned(project, "current", *how)["pruned_todos_lost"] == lost

    with refusal("todo_not_found"):
        project.goal.show_todo("todo_pruned")  # The cache beside the store no longer counts.
    add_and_finish(project, "todo_third")
    assert remembers(project, "todo_third")
    assert not damaged or remembers(project, "todo_second")


def test_a_lease_that_a_restore_ends_has_not_failed_and_keeps_nobody_out(project):
    project.clock.now = time.time() - 3600  # So the backup's leases have run out by now.
    project.goal.acquire_next(owner="agent-a", idempotency_key="next", ttl_seconds=60)
    epoch = project.acquire("todo_other", write_scopes=["src/"]).lease.lease_epoch
    project.goal.revoke("todo_other", epoch=epoch, delay_seconds=30)
    restore(project, back_up(project))
    project.clock.now = time.time()

    taken = project.goal.acquire_next(owner="agent-b", idempotency_key="after")

    assert (taken.lease.todo_id, project.goal.show_todo("todo_work").attempts) == ("todo_work", 0)
    project.acquire("todo_other", idempotency_key="after", write_scopes=["src/"])
    assert project.goal.inspect("todo_other").status == "active"


def test_every_command_reads_the_brief_lease_records_of_a_large_state(project, monkeypatch):
    monkeypatch.setattr(restore_commit, "_COMFORTABLE_BYTES", 0)
    project.acquire()
    restore(project, back_up(project))

    assert len(canonical.encode(project.goal.inspect("todo_other").lease.record)) < 140
    for words in [
        "task-lease list",
        "task-lease history",
        "task-lease inspect --todo-id todo_other",
        "todo list",
        "todo show --todo-id todo_other",
        "goal health",
        "db log",
        f"db report --to {project.directory}/report.html",
    ]:
        ok(project.call(words))
    with refusal("idempotency_key_reuse"):
        project.acquire()
    restore(project, "current")
    assert finish(project, "todo_other").status == "applied"


def fill_state(project, todos, *, leased=False, to_the_limit=False):
    """One commit, as another tool might make it, with more Todos like todo_work."""
    store = project.goal.authority.store()
    head = store.head()
    value = head.projection.value()
    ids = [f"todo_n{number:06}" for number in range(todos)]
    value["todos"] = [value["todos"][0] | {"todo_id": key} for key in ids] + value["todos"]
    if leased:
        value["leases"] = [value["leases"][0] | {"todo_id": key} for key in ids] + value["leases"]
    model, text = value["todo_read_model"], canonical.encode(value["todos"])
    model |= read_model.summary(model["schema_version"], len(value["todos"]), text)
    if to_the_limit:
        value["padding"] = ""
        value["padding"] = "x" * (MAX_COMMIT_BYTES - len(canonical.encode(value)) - len("[][]fill"))
    store.commit(Commit(expected_revision=head.revision, operation_id="fill", projection=value))


@pytest.mark.system
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_goal_of_27000_todos_is_restored_and_works(project_on, provider):
    project = project_on(provider)
    project.acquire()
    fill_state(project, 27_000)
    done = restore(project, back_up(project))
    assert (done["todo_count"], done["todos_without_lease_record"]) == (27_002, 0)
    assert works(project)
    assert project.acquire("todo_n000001").lease.lease_epoch > 10**12
    add_and_finish(project, "todo_new")


@pytest.mark.parametrize(
    "provider",
    [
        pytest.param("sqlite", marks=pytest.mark.system),
        pytest.param("file", marks=pytest.mark.soak),
        pytest.param("postgresql", marks=pytest.mark.soak),
    ],
)
def test_a_state_at_the_very_limit_gets_room_from_its_lease_records(project_on, provider):
    project = project_on(provider)
    project.acquire()
    fill_state(project, 5_000, leased=True, to_the_limit=True)
    assert len(restore(project, back_up(project))["leases_ended"]) == 5_001
    with refusal("idempotency_key_reuse"):
        project.acquire()
    assert works(project)
    add_and_finish(project, "todo_new")


@pytest.mark.system
def test_a_state_at_the_very_limit_with_no_lease_is_restored_and_can_be_copied_again(project):
    fill_state(project, 0, to_the_limit=True)
    assert restore(project, back_up(project))["todo_count"] == 2
    assert move(project, "file")["cursor"] == "5"
    ok(project.call("db verify"))
