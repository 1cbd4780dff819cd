"""The `todo` commands, and `--next`, as a script uses them."""

import json
import subprocess

import pytest

from tests.support import cli
from tests.support.goals import GOAL_ID, Project

NEXT = "task-lease acquire --next --owner agent-a --idempotency-key"


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path, real_time=True) as made:
        yield made


@pytest.fixture
def inside_run(project, monkeypatch):
    """The environment that `task-lease run` gives its command, once it has renewed."""
    project.acquire()
    project.renew(1)
    variables = {"REGISTRY": project.registry, "GOAL_ID": GOAL_ID, "TODO_ID": "todo_work"}
    for name, value in (variables | {"LEASE_OWNER": "agent-a", "LEASE_KEY": "execution-a"}).items():
        monkeypatch.setenv(f"LOOPX_{name}", str(value))
    return project


def test_a_backlog_is_imported_listed_taken_and_shown(project):
    lines = '{"text": "Urgent", "priority": "P0", "todo_id": "todo_now", "max_attempts": 1}\n'
    assert cli.call(*project.arguments("todo import", "-"), stdin=lines).json["added_count"] == 1
    project.call("todo add --todo-id todo_last --text Last --after todo_now --after todo_work")

    listed = project.call("todo list --ready --limit 2").json
    assert [todo["todo_id"] for todo in listed["todos"]] == ["todo_now", "todo_work"]
    assert listed["has_more"]
    [waiting] = project.call("todo list --status waiting").json["todos"]
    assert waiting["waits_for"] == ["todo_done:todo_now", "todo_done:todo_work"]

    assert project.call(f"{NEXT} a").json["todo"]["text"] == "[P0] Urgent"
    [held] = project.call("task-lease list --active").json["leases"]
    assert held["text"] == "[P0] Urgent"
    project.call("todo fail --todo-id todo_now --owner agent-a --idempotency-key a --reason Boom")
    shown = project.call("todo show --todo-id todo_now", output="markdown").stdout
    assert "Boom" in shown
    assert "todo reopen --goal-id example-goal --todo-id todo_now" in shown


def test_with_a_key_adding_again_is_a_replay_even_after_the_work_is_pruned(project):
    add = "todo add --text Once --idempotency-key add-1"
    todo_id = project.call(add).json["todo_id"]
    project.acquire(todo_id)
    project.complete(1, todo_id)
    project.goal.prune_todos(0, execute=True)

    again = project.call(add).json
    assert (again["status"], again["todo_id"]) == ("replayed", todo_id)
    assert len(project.goal.todos()) == 2


def test_a_key_imports_one_file(project):
    arguments = project.arguments("todo import --idempotency-key import-1", "-")
    sent = [cli.call(*arguments, stdin=json.dumps({"text": text})).json for text in "AAB"]
    assert [each["status"] for each in sent[:2]] == ["applied", "replayed"]
    assert sent[2]["error_code"] == "coordination_operation_identity_mismatch"
    assert len(project.goal.todos()) == 3


def test_both_of_two_resume_when_options_are_enforced(project):
    waits = "--resume-when todo_done:todo_work --resume-when resume_at:2999-01-01T00:00:00Z"
    project.call(f"todo add --todo-id todo_last --text Last {waits}")
    project.acquire()
    project.complete(1)
    with project.refuses("todo_dependency_pending"):
        project.acquire("todo_last")

    project.call("todo update --todo-id todo_last --clear waits")
    assert project.acquire("todo_last").status == "applied"


def test_next_takes_neither_a_todo_nor_scopes(project):
    assert project.call(f"{NEXT} a --todo-id todo_work").status == 2
    assert project.call(f"{NEXT} a --write-scope src/").json["error_code"] == "ValueError"


@pytest.mark.parametrize(("words", "status"), [("complete", "done"), ("fail --reason No", "open")])
def test_inside_run_a_todo_is_ended_with_no_other_option(inside_run, words, status):
    assert cli.call("todo", *words.split()).status == 0
    assert inside_run.goal.show_todo("todo_work").status == status
    assert inside_run.goal.inspect("todo_work").status == "released"


@pytest.mark.parametrize(
    "words",
    ["todo cancel", "todo complete --todo-id todo_other", "todo complete --goal-id other-goal"],
)
def test_inside_run_nothing_else_borrows_its_lease(inside_run, words):
    assert cli.call(*words.split()).status == 2


def test_pruning_shows_its_plan_first_and_the_setting_can_be_changed(project):
    project.goal.cancel_todo("todo_other")
    assert project.call("todo prune --keep-finished 0").json["status"] == "planned"
    assert project.call("todo prune --keep-finished 0 --execute").json["pruned_count"] == 1
    assert project.call("goal configure").status == 2
    project.call("goal configure --keep-finished all")
    assert project.call("goal show").json["keep_finished"] is None


def test_follow_streams_from_a_cursor_into_a_pipe(project):
    first = project.acquire()
    arguments = project.arguments(f"task-lease history --follow --after {first.cursor - 1}")
    with subprocess.Popen([*cli.EXECUTABLE, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        try:
            seen = [json.loads(child.stdout.readline())]
            project.renew(1)
            seen.append(json.loads(child.stdout.readline()))
        finally:
            child.terminate()
    assert [event["action"] for event in seen] == ["acquire", "renew"]
