"""The API on real stores."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopx_sqlite import Busy
from loopx_sqlite.contract.canonical import digest
from loopx_sqlite.goals import worktree
from tests.support.goals import START, refusal


def test_a_renewal_commits_its_lease_event_and_receipt_together(any_project):
    project = any_project
    project.acquire(write_scopes=["src/"])
    before = project.head()
    project.clock.now += 100.9

    result = project.renew(1)

    lease = result.lease
    assert (result.status, result.is_history) == ("applied", False)
    assert (lease.version, lease.lease_epoch, lease.write_scopes) == (2, 1, ["src/"])
    assert (lease.expires_at, lease.expiry) == ("2030-01-01T00:11:40Z", START + 700)
    [(entry, projection)] = project.goal.authority.store().scan(before.cursor).transactions
    assert projection.value() == before.projection.value() | {"leases": [lease.as_json()]}
    assert entry.receipts == [result.as_json()["original_receipt"]]
    [event] = entry.events
    assert event["mutation_sha256"] == digest([{"kind": "lease_upsert", "lease": lease.as_json()}])
    assert event["previous_projection_sha256"] == digest(before.projection.value())
    assert event["next_projection_sha256"] == digest(projection.value())


def test_a_replay_returns_the_original_whatever_happened_since(any_project):
    project = any_project
    project.acquire()
    first = project.renew(1)
    project.transfer(2)
    project.clock.now += 10**6
    project.edit_todo(resume_when="todo_done:todo_other")
    project.edit(lambda value: value.update(handoff_mode="legacy", goal_id="other"))
    project.registry.write_text('{"common_runtime_root": ".loopx/runtime"}')
    head = project.head()

    again = project.renew(1)

    assert (again.status, again.is_history) == ("replayed", True)
    assert (again.lease, again.cursor) == (first.lease, first.cursor)
    assert project.head() == head


def test_the_same_identity_with_another_ttl_is_refused(project):
    project.acquire()
    project.renew(1)
    with project.refuses("coordination_operation_identity_mismatch"):
        project.renew(1, ttl_seconds=601)


def test_a_resent_acquire_gives_the_current_lease_and_only_while_it_is_held(project):
    project.acquire()
    project.renew(1)
    again = project.acquire()
    assert (again.status, again.lease.version, again.is_history) == ("replayed", 2, False)
    project.clock.now += 600
    with project.refuses("idempotency_key_reuse"):
        project.acquire()


@pytest.mark.parametrize("expiry", [None, "soon", "2099-02-30T00:00:00Z", 4102444800])
def test_an_unreadable_expiry_is_corrupt_and_never_expired(project, expiry):
    project.acquire()
    project.edit_lease(expires_at=expiry)
    for attempt in (
        lambda: project.acquire(owner="agent-b", idempotency_key="b"),
        lambda: project.renew(1),
        lambda: project.goal.inspect("todo_work"),
    ):
        with project.refuses("corrupt_lease"):
            attempt()
    assert [entry.status for entry in project.goal.leases()] == ["corrupt_lease"]


def test_a_lease_has_expired_when_the_clock_equals_its_expiry(project):
    project.acquire()
    project.clock.now += 599.999
    assert project.goal.inspect("todo_work").active
    project.clock.now = START + 600
    assert project.goal.inspect("todo_work").status == "expired"
    with project.refuses("lease_not_active"):
        project.renew(1)
    assert project.acquire(owner="agent-b", idempotency_key="b").lease.lease_epoch == 2


def test_after_a_reacquire_the_old_key_only_replays(any_project):
    project = any_project
    project.acquire()
    project.renew(1)
    project.release(2)
    current = project.acquire(idempotency_key="second").lease

    with project.refuses("version_mismatch"):
        project.renew(2)
    with project.refuses("lease_cas_mismatch"):
        project.renew(3)
    assert [project.renew(1).status, project.release(2).status] == ["replayed"] * 2
    assert project.goal.inspect("todo_work").lease == current


def test_a_stalled_lock_holder_is_named_as_busy_and_the_lease_is_kept(project):
    project.acquire()
    lock = project.goal.authority.lock = project.layout.maintenance_lock(0.05)
    content = f'{{"pid":{os.getppid()},"token":"stalled"}}'
    with open(lock.path, "x") as file:
        file.write(content)

    with project.refuses("lock_acquire_timeout") as raised:
        project.renew(1)

    assert isinstance(raised.value, Busy)
    assert f"process {os.getppid()}" in raised.value.message
    with open(lock.path) as file:
        assert file.read() == content
    assert project.goal.inspect("todo_work").active
    os.unlink(lock.path)
    assert project.renew(1).status == "applied"


def test_the_clock_is_read_under_the_lock(project):
    held = []

    def clock():
        held.append(os.path.exists(project.goal.authority.lock.path))
        return START

    project.clock = clock
    with project.open() as goal:
        goal.acquire("todo_work", owner="agent-a", idempotency_key="a")
    assert held == [True]


def test_an_agent_removed_while_deciding_gets_no_lease(project):
    def clock():
        project.registry.write_text(project.registry.read_text().replace("agent-a", "agent-z"))
        return START

    project.clock = clock
    with project.open() as goal, project.refuses("owner_not_registered"):
        goal.acquire("todo_work", owner="agent-a", idempotency_key="a")


def test_a_refusal_names_the_holder_the_expiry_and_the_next_command(project):
    project.acquire()
    with project.refuses("todo_lease_conflict") as raised:
        project.acquire(owner="agent-b")
    facts = {"holder": "agent-a", "expires_at": "2030-01-01T00:10:00Z", "actual_version": 1}
    assert facts.items() <= raised.value.facts.items()
    assert "task-lease inspect --goal-id example-goal --todo-id todo_work" in str(raised.value)


def test_threads_sharing_a_goal_make_one_step_for_each_version(any_project):
    any_project.acquire()
    with ThreadPoolExecutor(4) as pool:
        for version in range(1, 6):
            statuses = sorted(
                result.status for result in pool.map(any_project.renew, [version] * 4)
            )
            assert statuses == ["applied", "replayed", "replayed", "replayed"]
    assert any_project.goal.inspect("todo_work").lease.version == 6


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_open_goal_works_on_both_sides_of_a_fork(any_project):
    any_project.acquire()
    if (child := os.fork()) == 0:
        try:
            any_project.renew(1)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert any_project.renew(2).lease.version == 3


def test_changing_what_a_call_returned_changes_nothing_in_the_goal(any_project):
    project = any_project
    project.acquire(write_scopes=["src/"]).as_json()["lease"]["write_scopes"].clear()
    project.renew(1).as_json()["lease"]["write_scopes"].clear()
    project.goal.inspect("todo_work").as_json()["lease"].clear()
    project.goal.todos()[1]["status"] = "done"
    assert project.renew(1).lease.write_scopes == project.renew(2).lease.write_scopes == ["src/"]


def test_history_lists_each_change_newest_first_and_pages(any_project):
    project = any_project
    project.acquire()
    project.acquire("todo_other", idempotency_key="todo_work")
    project.renew(1)
    project.transfer(2)
    project.complete(3, owner="agent-b", idempotency_key="execution-b")

    events = project.goal.history("todo_work")

    assert [(event.action, event.owner, event.version) for event in events] == [
        ("complete", "agent-b", 3),
        ("transfer", "agent-b", 3),
        ("renew", "agent-a", 2),
        ("acquire", "agent-a", 1),
    ]
    assert project.goal.history("todo_work", limit=1, before=events[2].cursor) == events[3:]
    assert len(project.goal.history()) == 5


@pytest.fixture
def checkouts(tmp_path, monkeypatch):
    monkeypatch.setattr(worktree, "_machine_id", lambda: "one-host")  # Containers have none.
    main = tmp_path / "main"
    main.mkdir()
    for step in (
        "init",
        "-c user.name=test -c user.email=test@example.org commit --allow-empty -m start",
        "remote add origin git@Example.org:team/one.git",
        "worktree add ../left",
        "worktree add ../right",
    ):
        subprocess.run(["git", *step.split()], cwd=main, check=True, capture_output=True)
    return main, tmp_path / "left", tmp_path / "right"


def test_the_same_scope_can_be_leased_once_in_each_worktree(project, checkouts):
    _, left, right = checkouts
    for todo_id in ("todo_work", "todo_other"):
        project.edit_todo(todo_id, task_repository="git:example.org/team/one")
    project.acquire(write_scopes=["src/"], write_worktree=left)
    with project.refuses("write_scope_conflict"):
        project.acquire("todo_other", write_scopes=["src/"], write_worktree=left)
    second = project.acquire("todo_other", write_scopes=["src/"], write_worktree=right).as_json()
    assert second["integration_overlap_advisories"][0]["todo_id"] == "todo_work"


def test_a_worktree_must_be_linked_and_keep_its_scopes_inside_it(checkouts):
    main, left, right = checkouts
    (left / "src").symlink_to(right)
    for path, scopes in (
        (main, ["a"]),
        (left, []),
        (right, ["**"]),
        (left, ["src/x.py"]),
        (left / "absent", ["a"]),
        (main.parent, ["a"]),
    ):
        with refusal("invalid_worktree_lease_request"):
            worktree.Worktree(path).check_scopes(scopes)
    worktree.Worktree(left).check_scopes(["docs/"])
    assert worktree.Worktree(left).record["repository"] == "git:example.org/team/one"


def test_a_git_that_is_killed_is_not_taken_for_a_bad_worktree(project, tmp_path, monkeypatch):
    git = tmp_path / "git"
    git.write_text("#!/bin/sh\nkill -KILL $$\n")
    git.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Busy, match="git was killed") as refused:
        project.acquire(write_scopes=["src/"], write_worktree=tmp_path)
    assert refused.value.code == "worktree_check_unfinished"
