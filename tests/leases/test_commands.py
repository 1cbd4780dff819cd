import json
import subprocess

import pytest

from tests.support import cli

HOLDER = ("--todo-id", "todo_work", "--owner", "agent-a", "--idempotency-key", "execution-a")
RENEW = ("task-lease renew", *HOLDER, "--expected-version", 1)
EVIDENCE = {"source_authority", "decision_read_from_provider", "legacy_fallback_used"}


def test_concurrent_identical_renewals_persist_one_version_step(any_project):
    acquired = any_project.acquire()
    command = [*cli.EXECUTABLE, *map(str, any_project.arguments(*RENEW))]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    answers = [json.loads(racer.communicate(timeout=60)[0]) for racer in racers]

    assert sorted(answer["status"] for answer in answers) == ["applied", *["replayed"] * 3]
    assert all(answer["lease"] == answers[0]["lease"] for answer in answers)
    assert (answers[0]["lease"]["version"], any_project.head().cursor) == (2, acquired.cursor + 1)


def test_responses_carry_the_keys_that_scripts_read(any_project):
    common = {"ok", "schema_version", "action", "handoff_mode", "lease", "provider_revision"}
    committed = common | EVIDENCE | {"status", "idempotent", "original_receipt", "operation_id"}
    committed |= {"cursor", "settlement"}
    acquired = any_project.call("task-lease acquire", *HOLDER).json
    renewed = any_project.call(*RENEW).json
    inspected = any_project.call("task-lease inspect", *HOLDER[:2]).json

    assert acquired.keys() > committed | {"acquired", "changed", "current_cursor"}
    assert renewed.keys() == committed | {"renewed", "historical"}
    assert inspected.keys() > common | {"active", "lease_path", "execution_policy"}
    assert renewed["source_authority"] == f"{any_project.provider}_v0"
    assert (inspected["active"], inspected["lease"]) == (True, renewed["lease"])


def test_a_replay_says_that_it_is_history(project):
    project.acquire()
    assert "history" not in project.call(*RENEW, output="markdown").stdout
    replay = project.call(*RENEW, output="markdown")
    assert (replay.status, "This is history" in replay.stdout) == (0, True)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("invalid_goal_id", "renew --goal-id ../x"),
        ("goal_not_found", "renew --goal-id absent"),
        ("goal_not_found", "release --goal-id absent"),
        ("invalid_todo_id", "renew --todo-id work"),
        ("invalid_owner", "renew --owner 1"),
        ("invalid_idempotency_key", "renew --idempotency-key é"),
        ("invalid_ttl", "renew --ttl-seconds 0"),
        ("invalid_ttl", "acquire --ttl-seconds 86401"),
        ("invalid_expected_version", "renew --expected-version -1"),
        ("invalid_request", f"renew --expected-version {2**53}"),
        ("invalid_write_scope", "acquire --write-scope /etc"),
        ("ValueError", "renew --write-scope src"),
        ("ValueError", "release --ttl-seconds 0"),
        ("ValueError", "renew --owner="),
        ("ValueError", "transfer"),
    ],
)
def test_bad_input_gets_its_code_and_writes_nothing(project, code, words):
    action, *flags = words.split()
    head, paths = project.head(), set(project.directory.rglob("*"))

    result = project.call(f"task-lease {action}", *RENEW[1:], *flags)

    assert (result.status, result.json["error_code"], result.json["action"]) == (1, code, action)
    assert (project.head(), set(project.directory.rglob("*"))) == (head, paths)


def test_a_refusal_prints_its_facts_in_both_formats(project):
    project.acquire("todo_other", owner="agent-b", write_scopes=["src/"])
    words = ("task-lease acquire", *HOLDER, "--write-scope", "src/x.py")
    payload = project.call(*words).json
    assert (payload["status"], payload["reason_code"]) == ("failed", "write_scope_conflict")
    assert payload["conflicts"][0]["owner"] == "agent-b"
    assert payload.keys() > EVIDENCE | {"failure_stage", "changed", "handoff_mode"}
    assert "agent-b holds src/ for todo_other" in project.call(*words, output="markdown").stdout


def test_tables_say_why_a_lease_cannot_be_used_and_escape_stored_text(project):
    project.acquire(write_scopes=["a\x1b[2J"])
    project.edit_todo(claimed_by="agent-b", text="\x1b[2J")
    leases, todos, history = (
        project.call(words, output="markdown").stdout
        for words in ("task-lease list", "todo list", "task-lease history")
    )
    assert "owner_conflicts_with_claim" in leases
    assert "\x1b" not in leases + todos
    assert history.splitlines()[2].split()[2:5] == ["acquire", "todo_work", "agent-a"]


def test_a_claim_is_handed_over_and_completed_from_the_command_line(project):
    project.call("todo add", "--text", "Mine", "--todo-id", "todo_mine", "--claimed-by", "agent-a")
    mine = (*HOLDER, "--todo-id", "todo_mine")
    project.call("task-lease acquire", *mine)
    heir = ("--new-owner", "agent-b", "--new-idempotency-key", "b", "--transfer-claim")
    moved = project.call("task-lease transfer", *mine, "--expected-version", 1, *heir).json
    assert (moved["claimed_by"], moved["projection_delivery"]) == ("agent-b", "pending")

    proof = ("--agent-id", "agent-b", "--task-lease-idempotency-key", "b", "--expected-version", 2)
    assert project.call("todo complete", "--todo-id", "todo_mine", *proof).status == 0
    assert project.call("goal show").json["open_todo_count"] == 2
