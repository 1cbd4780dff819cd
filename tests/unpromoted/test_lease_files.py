import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path

import pytest

from loopx_sqlite import Error
from loopx_sqlite.contract.lock import FileLock
from loopx_sqlite.goals import selector
from loopx_sqlite.unpromoted import legacy
from tests.support.goals import refusal
from tests.support.unpromoted import Unpromoted, killed_at

LEASE_FILE = """\
{
  "schema_version": "task_lease_v0",
  "goal_id": "example-goal",
  "todo_id": "todo_work",
  "owner": "agent-a",
  "idempotency_key": "execution-a",
  "write_scopes": [
    "café/"
  ],
  "acquire_ttl_seconds": 600,
  "version": 1,
  "lease_epoch": 1,
  "acquired_at": "2030-01-01T00:00:00Z",
  "updated_at": "2030-01-01T00:00:00Z",
  "expires_at": "2030-01-01T00:10:00Z",
  "status": "active"
}
"""
CHANGES = {
    "acquire": lambda project: project.acquire("todo_other"),
    "renew": lambda project: project.renew(1),
    "transfer": lambda project: project.transfer(1),
    "release": lambda project: project.release(1),
}


def test_a_lease_lives_its_whole_life_in_a_private_file(project):
    path = project.leases / "todo_work.json"
    project.acquire(write_scopes=["café/"])
    assert (path.read_bytes().decode(), path.stat().st_mode & 0o777) == (LEASE_FILE, 0o600)
    project.clock.now += 60
    assert project.renew(1).lease.expires_at == "2030-01-01T00:11:00Z"
    assert project.transfer(2).lease.lease_epoch == 2
    assert [(held.lease.owner, held.active) for held in project.goal.leases()] == [
        ("agent-b", True)
    ]
    project.release(3, owner="agent-b", idempotency_key="execution-b")
    assert project.goal.inspect("todo_work").status == "released"
    assert not (project.root / "authority").exists()


def test_reading_creates_nothing(project):
    before = sorted(project.directory.rglob("*"))
    assert project.call("goal show").json["promoted"] is False
    assert project.call("todo list").json["todo_count"] == 4
    assert project.call("task-lease list").json["leases"] == []
    inspected = project.call("task-lease inspect --todo-id todo_work").json
    assert inspected["lease_path"] == str(project.leases / "todo_work.json")
    assert project.call("goal promote").json["status"] == "planned"
    assert sorted(project.directory.rglob("*")) == before


def test_the_rules_apply_to_the_markdown_as_it_is_now(project):
    project.acquire(write_scopes=["src/"])
    with project.refuses("todo_lease_conflict"):
        project.acquire(owner="agent-b")
    with project.refuses("write_scope_conflict"):
        project.acquire("todo_other", write_scopes=["src/x.py"])
    with project.refuses("owner_conflicts_with_claim"):
        project.acquire("todo_claimed")
    project.replace("status=open", "status=done")
    with project.refuses("todo_not_open"):
        project.renew(1)


def test_an_unknown_mode_is_refused_by_line(project):
    project.replace("status: active", "handoff_mode: strict")
    with project.refuses("invalid_handoff_mode") as raised:
        project.acquire()
    assert "line 2" in raised.value.message


def test_a_wait_does_not_hold_a_lease_back(project):
    assert project.acquire("todo_waiting").status == "applied"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("status: active", "handoff_mode: soft_claim", "handoff_mode_forbids_lease"),
        ("todo_id=todo_other", "todo_id=todo_work", "todo_projection_unavailable"),
        ("---\n\n", "", "todo_projection_unavailable"),
    ],
)
def test_markdown_that_stops_a_renewal_still_lets_the_holder_let_go(project, old, new, code):
    project.acquire()
    project.replace(old, new)
    with project.refuses(code):
        project.renew(1)
    assert project.release(project.goal.inspect("todo_work").lease.version).status == "applied"


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_retry_returns_the_original_lease_and_writes_nothing(project, change):
    project.acquire()
    first, before = change(project), project.files()
    project.clock.now += 60
    again = change(project)
    assert (again.lease, again.as_json()["idempotent"]) == (first.lease, True)
    assert project.files() == before


def test_a_replay_says_that_it_is_history(project):
    project.acquire()
    project.renew(1)
    words = "task-lease renew --todo-id todo_work --owner agent-a --idempotency-key execution-a"
    printed = project.call(f"{words} --expected-version 1 --ttl-seconds 600", output="markdown")
    assert (printed.status, "This is history" in printed.stdout) == (0, True)


def test_a_retry_with_other_options_or_after_a_later_change_is_refused(project):
    project.acquire()
    first = project.renew(1)
    with project.refuses("idempotency_key_reuse"):
        project.renew(1, ttl_seconds=601)
    project.renew(2)
    with project.refuses("lifecycle_receipt_state_mismatch") as raised:
        project.renew(1)
    assert raised.value.facts["original_lease"] == first.lease.as_json()


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_killed_at_any_step_happens_once_when_it_is_resent(tmp_path, change):
    outcomes = []
    for step in count():
        with Unpromoted(tmp_path / str(step)) as project:
            project.acquire()
            killed = killed_at(step, lambda: change(project))
            result = change(project)
            outcomes.append((result.status, result.lease))
            assert project.lease_file(result.lease.todo_id) == result.lease.as_json()
            receipts = project.leases.glob(".lifecycle-operations/*")
            assert {json.loads(path.read_bytes())["state"] for path in receipts} <= {"committed"}
        if not killed:
            break
    assert all(lease == outcomes[0][1] for _, lease in outcomes)
    assert outcomes[0][0] == "applied" != outcomes[-2][0]


@pytest.mark.parametrize(
    ("failing", "code", "version"),
    [(0, "provider_write_unavailable", 1), (1, "commit_outcome_unknown", 1), (2, None, 2)],
)
def test_a_full_disk_is_reported_truly_and_a_retry_works(
    project, monkeypatch, failing, code, version
):
    project.acquire()
    calls, replace = count(), os.replace

    def full(*paths):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*paths)

    monkeypatch.setattr(os, "replace", full)
    with refusal(code) if code else nullcontext():
        project.renew(1)
    assert project.lease_file()["version"] == version
    assert project.renew(1).lease.version == project.lease_file()["version"] == 2


def test_only_one_of_many_writers_gets_the_lease(project):
    def attempt(key):
        with project.open() as goal, suppress(Error):
            return goal.acquire("todo_work", owner="agent-a", idempotency_key=key).lease

    with ThreadPoolExecutor(6) as pool:
        [winner] = filter(None, pool.map(attempt, "abcdef"))
    assert project.lease_file() == winner.as_json()


@pytest.mark.parametrize(
    "damage",
    [{"expires_at": "2099-02-30"}, {"goal_id": "another"}, {"status": "gone"}, {"owner": 7}, "[{"],
)
def test_a_corrupt_lease_file_is_never_taken_for_a_free_todo(project, damage):
    project.acquire()
    project.acquire("todo_other")
    if isinstance(damage, str):
        (project.leases / "todo_work.json").write_text(damage)
    else:
        project.edit_lease(**damage)
    for call in (project.acquire, lambda: project.renew(1), lambda: project.release(1)):
        with project.refuses("corrupt_lease"):
            call()
    assert [held.status for held in project.goal.leases()] == ["active", "corrupt_lease"]


@pytest.mark.parametrize("old", ['"state": "committed"', '"version": 2', "}\n"])
def test_a_corrupt_receipt_is_not_replayed(project, old):
    project.acquire()
    project.renew(1)
    [receipt] = project.leases.glob(".lifecycle-operations/*")
    receipt.write_text(receipt.read_text().replace(old, '"other": 1', 1))
    with project.refuses("corrupt_lifecycle_receipt"):
        project.renew(1)


@pytest.mark.parametrize(
    "guarded",
    [
        "authority-transition/file-v0/legacy-task-lease-writer-392ff2e8eec8e787",
        "goals/example-goal/task-leases/.task-leases",
    ],
)
def test_a_writer_waits_for_each_of_loopx_s_locks(project, monkeypatch, guarded):
    monkeypatch.setattr(legacy, "WAIT_SECONDS", 0.02)
    with FileLock(str(project.root / guarded), 1), project.refuses("lock_acquire_timeout"):
        project.acquire()


def test_a_fence_raised_while_waiting_for_the_locks_sends_the_request_to_the_store(
    project, monkeypatch
):
    project.acquire()
    before, locks = project.files(project.leases), legacy.lease_locks

    def promoted_first(layout):
        monkeypatch.undo()
        with project.open() as goal:
            goal.promote(execute=True)
        return locks(layout)

    monkeypatch.setattr(legacy, "lease_locks", promoted_first)
    assert project.renew(1).cursor == 2
    assert project.files(project.leases) == before


def test_selecting_a_provider_does_not_promote(project):
    store = project.layout.open_store("sqlite")
    selector.write(project.layout, "sqlite", store.create())
    assert project.acquire().lease.as_json() == project.lease_file()
    assert store.head() is None
    store.close()


def test_what_needs_a_store_is_refused_and_names_promotion(project):
    project.acquire()
    for call in (project.goal.history, lambda: project.goal.add_todo("More")):
        with project.refuses("canonical_authority_required") as raised:
            call()
        assert "goal promote" in raised.value.message
    with project.refuses("claim_transfer_requires_canonical_authority"):
        project.transfer(1, transfer_claim=True)


def test_a_goal_that_was_created_with_a_store_never_gets_lease_files(project):
    text = project.registry.read_text().replace('"id"', '"creation_operation_id": "x", "id"')
    project.registry.write_text(text)
    with project.refuses("canonical_authority_required"):
        project.acquire()


def test_a_goal_that_loopx_mirrors_is_left_to_loopx(project):
    state = Path(project.layout.management_state)
    state.parent.mkdir(parents=True)
    state.write_text('{"goal_id": "example-goal", "status": "active"}')
    for call in (project.acquire, lambda: project.goal.promote(execute=True)):
        with project.refuses("shadow_capture_requires_loopx"):
            call()


@pytest.mark.parametrize("ending", ["transfer", "expiry", "revocation"])
def test_an_acquire_resent_after_another_key_had_the_lease_takes_no_second_one(project, ending):
    heir = {"owner": "agent-b", "idempotency_key": "execution-b"}
    project.acquire()
    if ending == "transfer":
        project.transfer(1)
    else:
        if ending == "revocation":
            project.goal.revoke("todo_work", epoch=1)
        project.clock.now += 600
        project.goal.acquire("todo_work", **heir)
    last = project.goal.inspect("todo_work").lease
    project.goal.release("todo_work", **heir, expected_version=last.version)

    with pytest.raises(Error) as refused:
        project.acquire()

    assert refused.value.code == "idempotency_key_reuse"
    assert project.goal.inspect("todo_work").lease.lease_epoch == last.lease_epoch
    assert project.acquire("todo_other").status == "applied"
