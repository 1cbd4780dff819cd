"""Taking the next Todo, failing it, and what is left."""

import subprocess

import pytest

from loopx_sqlite import Goal
from loopx_sqlite.goals import worktree
from loopx_sqlite.leases import times
from tests.support.goals import START, Project, refusal


@pytest.fixture
def goal(every_project):
    return every_project.goal


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path, todos=()) as made:
        yield made


def take(goal, key, owner="agent-a", **options):
    return goal.acquire_next(owner=owner, idempotency_key=key, ttl_seconds=600, **options)


def fail(goal, taken, reason="it broke"):
    lease = taken.lease
    holder = {"owner": lease.owner, "idempotency_key": lease.idempotency_key}
    return goal.fail_todo(lease.todo_id, **holder, reason=reason)


def complete(goal, taken):
    holder = {"owner": taken.lease.owner, "idempotency_key": taken.lease.idempotency_key}
    return goal.complete_todo(taken.lease.todo_id, **holder, current_version=True)


def add(goal, *names, **options):
    for name in names:
        goal.add_todo(f"Do {name}", todo_id=f"todo_{name}", **options)


def test_the_most_urgent_goes_first_and_then_the_earliest_added(goal):
    add(goal, "zzz", "mmm")
    add(goal, "low", priority="P4")
    add(goal, "aaa")
    add(goal, "top", priority="p0")
    goal.update_todo("todo_zzz", text="An edit does not lose its place")
    expected = ["todo_top", "todo_zzz", "todo_mmm", "todo_aaa", "todo_low"]

    assert [todo.todo_id for todo in goal.list_todos(ready=True)] == expected
    assert [take(goal, f"key-{n}").todo["todo_id"] for n in range(5)] == expected


def test_a_todo_that_another_program_added_keeps_its_turn(project):
    add(project.goal, "yyy")
    copy = project.goal.todos()[0] | {"todo_id": "todo_zzz"}
    project.edit(lambda state: state["todos"].append(copy))
    add(project.goal, "aaa")
    ready = project.goal.list_todos(ready=True)
    assert [todo.todo_id for todo in ready] == ["todo_yyy", "todo_zzz", "todo_aaa"]


def test_a_resend_never_yields_a_second_todo_and_is_refused_once_the_lease_is_over(goal):
    add(goal, "one", "two")
    first, again = take(goal, "key"), take(goal, "key")
    assert (again.status, again.lease, again.cursor) == ("replayed", first.lease, first.cursor)

    fail(goal, first)
    with refusal("idempotency_key_reuse"):
        take(goal, "key")
    assert goal.leases(active=True) == []


def test_it_takes_the_todo_s_scopes_and_passes_over_those_that_are_held(goal):
    add(goal, "one", "two", write_scopes=["src/"])
    add(goal, "docs", write_scopes=["docs/"])

    assert take(goal, "a").lease.write_scopes == ["src/"]
    assert take(goal, "b").lease.todo_id == "todo_docs"
    assert [lease.todo_id for lease in goal.leases(path="./src/main.py")] == ["todo_one"]
    assert goal.show_todo("todo_two").state == "held"


def test_with_nothing_ready_it_counts_what_this_agent_could_take(project):
    goal = project.goal
    add(goal, "held")
    add(goal, "poison", max_attempts=1)
    add(goal, "next", "later", after="todo_held")
    add(goal, "theirs", claimed_by="agent-b")
    add(goal, "not-mine", excluded_agents=["agent-a"])
    add(goal, "validated")
    project.edit_todo("todo_validated", completion_validation_required=True)
    held = take(goal, "a")
    fail(goal, take(goal, "b"))

    with project.refuses("no_todo_ready") as raised:
        take(goal, "c")
    assert {"held": 1, "waiting": 2, "blocked": 1}.items() <= raised.value.facts.items()
    assert goal.backlog("agent-a").will_change

    goal.cancel_todo("todo_held")
    fail(goal, held)
    assert goal.backlog("agent-a") == (0, 0, 2, 1, False, None)


def test_an_unregistered_agent_is_told_so_rather_than_that_nothing_is_ready(project):
    with project.refuses("owner_not_registered"):
        take(project.goal, "key", "agent-z")
    with project.refuses("owner_not_registered"):
        project.goal.list_todos(ready=True, owner="agent-z")


def test_a_todo_starts_only_after_all_that_it_waits_for(project):
    goal, soon = project.goal, f"resume_at:{times.stamp(START + 60)}"
    add(goal, "one", "two")
    add(goal, "last", after=["todo_one", "todo_two"], resume_when=soon)
    shown = []
    for key in "ab":
        shown.append(goal.show_todo("todo_last").record["resume_when"])
        with project.refuses("todo_dependency_pending"):
            project.acquire("todo_last")
        complete(goal, take(goal, key))

    assert shown == ["todo_done:todo_one", "todo_done:todo_two"]
    assert goal.show_todo("todo_last").record["resume_when"] == soon
    assert goal.backlog("agent-a").next_due == START + 60
    project.clock.now += 60
    assert take(goal, "c").lease.todo_id == "todo_last"


def test_a_failed_todo_goes_behind_other_work_and_is_blocked_after_its_attempts(goal):
    add(goal, "poison", priority="P0")
    add(goal, "other", priority="P4")
    failed = fail(goal, first := take(goal, "1"), "first")
    assert fail(goal, first, "first").cursor == failed.cursor
    assert take(goal, "2").lease.todo_id == "todo_other"
    fail(goal, take(goal, "3"), "second")
    fail(goal, take(goal, "4", "agent-b"), "third")

    todo = goal.show_todo("todo_poison")
    assert (todo.status, todo.attempts) == ("blocked", 3)
    assert [(each["owner"], each["reason"]) for each in todo.failures] == [
        ("agent-a", "first"),
        ("agent-a", "second"),
        ("agent-b", "third"),
    ]
    with refusal("no_todo_ready"):
        take(goal, "5")

    goal.reopen_todo("todo_poison")
    assert (take(goal, "5").lease.lease_epoch, goal.show_todo("todo_poison").attempts) == (4, 0)


def test_only_the_holder_can_fail_a_todo(project):
    add(project.goal, "work")
    with project.refuses("lease_not_active"):
        project.goal.fail_todo("todo_work", owner="agent-a", idempotency_key="a", reason="No")
    project.acquire()
    with project.refuses("lease_cas_mismatch"):
        project.goal.fail_todo("todo_work", owner="agent-a", idempotency_key="a", reason="No")


def test_a_lease_that_runs_out_counts_even_when_that_leaves_nothing_to_take(project):
    goal = project.goal
    add(goal, "hangs", max_attempts=2)
    for key in "ab":
        take(goal, key)
        project.clock.now += 600

    with refusal("no_todo_ready"):
        take(goal, "c")
    todo = goal.show_todo("todo_hangs")
    assert (todo.status, todo.attempts) == ("blocked", 2)
    assert "ran out" in todo.failures[0]["reason"]
    assert [event.action for event in goal.history()] == ["expire", "acquire"] * 2
    assert goal.inspect("todo_hangs").status == "expired"


@pytest.mark.parametrize("ending", ["release", "revoke", "plain lease"])
def test_other_ways_of_ending_a_lease_are_not_failures(project, ending):
    goal = project.goal
    add(goal, "work")
    if ending == "plain lease":
        project.acquire()
    else:
        take(goal, "execution-a")
        project.release(1) if ending == "release" else goal.revoke("todo_work", epoch=1)
    project.clock.now += 600

    take(goal, "again")
    assert goal.show_todo("todo_work").attempts == 0


def test_a_key_that_a_plain_lease_has_spent_is_refused_as_that(project):
    add(project.goal, "work")
    project.acquire()
    project.release(1)
    with project.refuses("idempotency_key_reuse"):
        take(project.goal, "execution-a")


@pytest.fixture
def worktrees(tmp_path, monkeypatch):
    """`left` and `right`, of example.org/one."""
    monkeypatch.setattr(worktree, "_machine_id", lambda: "one-host")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-C", tmp_path]
    for words in (
        "init -q main",
        "-C main commit -q --allow-empty -m start",
        "-C main remote add origin https://example.org/one.git",
        "-C main worktree add -q ../left",
        "-C main worktree add -q ../right",
    ):
        subprocess.run([*git, *words.split()], check=True)


@pytest.mark.usefixtures("worktrees")
def test_in_a_worktree_it_reserves_the_scopes_there_alone(project, tmp_path):
    goal = project.goal
    add(goal, "elsewhere", task_repository="git@example.org:two.git")
    add(goal, "one", "two", write_scopes=["src/"], task_repository="https://example.org/one")

    left, right = (take(goal, name, write_worktree=tmp_path / name) for name in ("left", "right"))
    assert (left.lease.todo_id, right.lease.todo_id) == ("todo_one", "todo_two")
    assert right.as_json()["integration_overlap_advisories"]


@pytest.mark.usefixtures("worktrees")
@pytest.mark.parametrize("scope", ["**", "src/"])
def test_scopes_that_leave_the_worktree_do_not_stop_the_todos_behind_them(project, tmp_path, scope):
    goal, left, right = project.goal, tmp_path / "left", tmp_path / "right"
    (left / "src").mkdir()
    (left / "src" / "shared").symlink_to(tmp_path / "main")
    repository = {"task_repository": "https://example.org/one"}
    add(goal, "first", write_scopes=["src/main.py"], **repository)
    add(goal, "wide", write_scopes=[scope], **repository)
    add(goal, "last", write_scopes=["docs/"], **repository)

    first = take(goal, "a", write_worktree=right)
    last = take(goal, "b", write_worktree=left)
    assert last.lease.todo_id == "todo_last"
    assert goal.backlog("agent-a", write_worktree=left)[:2] == (0, 3)

    complete(goal, first)
    complete(goal, last)
    wide = take(goal, "c", write_worktree=left).lease
    assert (wide.todo_id, wide.record.get("write_workspace")) == ("todo_wide", None)


def test_following_gives_each_change_once_from_a_cursor_on(goal):
    add(goal, "one", "two")
    first = take(goal, "a")
    from_now, resumed = goal.follow(), goal.follow(after=first.cursor - 1)
    complete(goal, first)
    take(goal, "b")

    assert [next(from_now).action for _ in range(2)] == ["complete", "acquire"]
    assert [next(resumed).action for _ in range(3)] == ["acquire", "complete", "acquire"]
    assert [event.cursor for event in goal.history(after=0, limit=2)] == [4, 5]
    with refusal("scan_cursor_out_of_range"):
        goal.follow(after=99)


@pytest.mark.parametrize("way", ["acquire", "transfer"])
def test_a_key_that_has_failed_a_todo_never_holds_it_again(project, way):
    goal = project.goal
    add(goal, "work")
    for key in ("first", "second"):
        take(goal, key)
        goal.fail_todo("todo_work", owner="agent-a", idempotency_key=key, reason="It broke")

    if way == "acquire":
        with project.refuses("idempotency_key_reuse"):
            project.acquire(idempotency_key="first")
    else:
        version = project.acquire().lease.version
        with project.refuses("idempotency_key_reuse"):
            project.transfer(version, new_owner="agent-a", new_idempotency_key="first")


def test_reopening_a_todo_whose_lease_ran_out_is_no_event_of_that_lease(project):
    goal = project.goal
    add(goal, "work")
    take(goal, "first")
    project.clock.now += 600
    goal.cancel_todo("todo_work")
    goal.reopen_todo("todo_work")
    assert [event.action for event in goal.history(after=0)] == ["acquire"]


@pytest.mark.usefixtures("worktrees")
@pytest.mark.parametrize("checkout", ["main", "left", "main/.worktrees/inner"])
def test_a_whole_path_in_any_worktree_finds_the_holder_of_that_file(tmp_path, checkout):
    main = tmp_path / "main"
    subprocess.run(["git", "-C", main, "worktree", "add", "-q", ".worktrees/inner"], check=True)
    with Goal.create("goal", main / ".loopx" / "registry.json", agents=["agent-a"]) as goal:
        add(goal, "work", write_scopes=["src/a.py"])
        take(goal, "first")
        assert len(goal.leases(path=str(tmp_path / checkout / "src/a.py"))) == 1
        assert goal.leases(path=str(tmp_path / checkout / "src/b.py")) == []
