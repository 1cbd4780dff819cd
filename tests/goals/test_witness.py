import shutil

import apsw
import pytest

from loopx_sqlite import StoreDamaged
from tests.support.goals import refusal


def witness_of(project):
    [path] = (project.root / "loopx-sqlite").glob("witness-*")
    return path


def rolled_back(project):
    """Release the lease, then put back a copy of the store in which it is still held."""
    project.acquire()
    project.goal.close()
    shutil.copytree(project.root / "authority", project.directory / "copy")
    project.release(1)
    project.goal.close()
    shutil.rmtree(project.root / "authority")
    shutil.copytree(project.directory / "copy", project.root / "authority")


def test_an_older_copy_cannot_revive_a_released_lease(any_project):
    project = any_project
    rolled_back(project)
    for attempt in (lambda: project.renew(1), project.goal.leases, project.goal.history):
        with project.refuses("store_rolled_back"):
            attempt()
    assert project.goal.authority.raw_store().head() == project.head()


@pytest.mark.parametrize("commits", [1, 3])
def test_a_fork_is_refused_even_once_it_has_caught_up(any_project, commits):
    rolled_back(any_project)
    for _ in range(commits):
        any_project.edit(lambda value: None)
    with any_project.refuses("store_rolled_back"):
        any_project.renew(1)


def test_other_writers_may_run_ahead_of_the_witness(any_project):
    any_project.acquire()
    any_project.edit_todo(note="by another tool")
    assert any_project.renew(1).status == "applied"


@pytest.mark.parametrize(
    "tear", [lambda note: b"", lambda note: note[:20], lambda note: b"9" + note[1:] + b"\xff" * 99]
)
def test_a_torn_witness_is_ignored_and_then_rewritten(project, tear):
    path = witness_of(project)
    path.write_bytes(tear(path.read_bytes()))
    rolled_back(project)
    with project.refuses("store_rolled_back"):
        project.renew(1)


def test_a_witness_that_cannot_be_written_never_fails_a_commit(project):
    shutil.rmtree(project.root / "loopx-sqlite")
    (project.root / "loopx-sqlite").touch()
    assert project.acquire().status == "applied"


def test_a_replay_does_not_move_the_witness_back(project):
    project.acquire()
    project.renew(1)
    project.renew(2)
    note = witness_of(project).read_bytes()
    project.renew(1)
    assert witness_of(project).read_bytes() == note


def test_damage_to_the_witnessed_commit_is_reported_as_damage(project):
    cursor = project.acquire().cursor
    project.edit_todo(note="later")
    connection = apsw.Connection(project.store_path)
    connection.execute("UPDATE commits SET commit_digest = ? WHERE cursor = ?", ("0" * 64, cursor))
    connection.close()
    with pytest.raises(StoreDamaged):
        project.renew(1)
    with refusal("local_authority_snapshot_unavailable"):
        project.goal.inspect("todo_work")


def test_a_commit_is_witnessed_once_its_receipt_has_been_reported(any_project):
    project = any_project
    project.acquire()
    before = witness_of(project).read_bytes()
    project.renew(1)
    after = witness_of(project).read_bytes()
    witness_of(project).write_bytes(before)  # As if the writer had died just after its commit.
    assert project.renew(1).status == "replayed"
    assert witness_of(project).read_bytes() == after


def test_another_writers_commit_is_witnessed_once_a_refusal_has_rested_on_it(any_project):
    project = any_project
    project.goal.close()
    shutil.copytree(project.root / "authority", project.directory / "copy")
    before = witness_of(project).read_bytes()
    project.acquire()
    witness_of(project).write_bytes(before)  # As LoopX leaves it.
    with project.refuses("todo_lease_conflict"):
        project.acquire(owner="agent-b")
    project.goal.close()
    shutil.rmtree(project.root / "authority")
    shutil.copytree(project.directory / "copy", project.root / "authority")

    with project.refuses("store_rolled_back"):
        project.acquire(owner="agent-b")
