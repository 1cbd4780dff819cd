"""Reads that hold no lock, when the Goal is moved to another store in the middle of them."""

import shutil

import pytest

from loopx_sqlite import Refused
from loopx_sqlite.promoted import history
from loopx_sqlite.promoted.pruned_index import PrunedIndex
from tests.support.goals import Project
from tests.support.postgres import postgres_dsn, postgres_server  # noqa: F401

TODOS = [f"todo_{number:03}" for number in range(12)]


@pytest.fixture(params=["postgresql", "sqlite"])
def project(request, tmp_path):
    """Every Todo is pruned, and the index that finds them is gone."""
    if request.param == "postgresql":
        request.getfixturevalue("postgres_dsn")
    with Project(tmp_path, request.param, todos=TODOS, real_time=True) as project:
        project.goal.configure(keep_finished=0)
        for todo_id in TODOS:
            project.acquire(todo_id), project.renew(1, todo_id), project.complete(2, todo_id)
        shutil.rmtree(next((project.root / "loopx-sqlite").glob("pruned-*")))
        yield project
        assert project.goal.describe()["provider"] == "file"


def move_before(project, monkeypatch, owner, name):
    original = getattr(owner, name)

    def moved_meanwhile(*args, **kwargs):
        if not kwargs.get("in_a_hurry"):  # Only a caller in a hurry holds the lock.
            monkeypatch.setattr(owner, name, original)
            assert project.call("goal move", "--to", "file", "--execute").status == 0
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, moved_meanwhile)


def test_a_request_about_a_pruned_todo_gets_the_rules_answer(project, monkeypatch):
    move_before(project, monkeypatch, PrunedIndex, "catch_up")
    with pytest.raises(Refused):
        project.renew(2, TODOS[0])


def test_a_pruned_todo_is_shown(project, monkeypatch):
    move_before(project, monkeypatch, PrunedIndex, "catch_up")
    assert project.goal.show_todo(TODOS[0]).status == "done"


def test_the_history_is_read(project, monkeypatch):
    expected = project.goal.history(TODOS[0])
    move_before(project, monkeypatch, history, "events")
    assert project.goal.history(TODOS[0]) == expected
