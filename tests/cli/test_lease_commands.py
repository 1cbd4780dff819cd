import json
import shlex
import subprocess
import sys

import pytest

from loopx_sqlite.sqlite.store import SqliteStore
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


def test_a_suggested_command_reaches_the_same_goal_when_pasted(project):
    project.acquire()
    project.renew(1)
    refusal = project.call("task-lease release", *RENEW[1:]).json["error"]
    replay = project.call(*RENEW, "--ttl-seconds", 600, output="markdown").stdout
    for text in (refusal, replay):
        pasted = cli.call(*shlex.split(text.splitlines()[-1])[1:])
        assert (pasted.status, "version: `2`" in pasted.stdout) == (0, True)


def test_the_action_may_come_after_its_options_as_in_loopx(project):
    words = ("task-lease", "--goal-id", "example-goal", *HOLDER[:5], "release", "acquire")
    lease = cli.call("--registry", project.registry, *words, "--format", "json").json["lease"]
    assert (lease["status"], lease["idempotency_key"]) == ("active", "release")


def test_a_global_option_after_the_command_is_shown_its_place(project):
    result = project.call("task-lease list", "--registry", "other.json")
    assert result.status == 2
    assert "loopx-sqlite --registry PATH task-lease list" in result.stderr


def test_an_interrupt_after_the_commit_is_not_reported_as_a_failure(project, monkeypatch):
    def commit_and_stop(store, request, commit=SqliteStore.commit):
        commit(store, request)
        raise KeyboardInterrupt

    project.acquire()
    monkeypatch.setattr(SqliteStore, "commit", commit_and_stop)
    answer = project.call(*RENEW).json
    assert (answer["status"], answer["error_code"]) == ("ambiguous", "interrupted")
    assert project.call(*RENEW).json["status"] == "replayed"


def redirected(redirection, *arguments):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *cli.EXECUTABLE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_a_closed_stream_reads_as_empty_and_discards_the_result(project):
    project.acquire()
    renewed = redirected(">&-", *project.arguments(*RENEW))
    assert (renewed.returncode, renewed.stderr) == (0, "")
    where = ("--provider", "file", "--directory", project.directory)
    assert "it is empty" in redirected("<&-", *project.arguments("store commit", *where)).stdout


def test_a_result_that_cannot_be_printed_says_that_the_change_stands(project):
    project.acquire()
    renewed = redirected("1</dev/null", *project.arguments(*RENEW))
    assert (renewed.returncode, renewed.stderr.count("\n")) == (1, 1)
    assert "Any change that the command made stands" in renewed.stderr
    assert project.goal.inspect("todo_work").lease.version == 2


def test_a_result_cut_short_by_a_pipe_is_no_success_and_no_traceback(project):
    project.edit_todo(text="x" * 300_000)
    command = [sys.executable, "-u", "-m", "loopx_sqlite", *project.arguments("todo list")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_paging_through_history_skips_no_change_of_a_commit_with_several(project):
    project.acquire()
    project.acquire("todo_other")
    assert project.call("db restore", "--from", "current", "--execute").status == 0
    first = project.call("task-lease history", "--limit", 1).json
    rest = project.call("task-lease history", "--before", first["next_before"]).json
    assert first["events"] + rest["events"] == project.call("task-lease history").json["events"]
    assert len(first["events"]) == 2


def test_one_todos_history_proves_no_commit_of_a_todo_with_a_longer_id(project, monkeypatch):
    def log(store, *arguments, log=SqliteStore.log):
        proved.extend(entries := log(store, *arguments))
        return entries

    project.goal.add_todo("More", todo_id="todo_work2")
    longer, proved = project.acquire("todo_work2").cursor, []
    own = project.acquire().cursor
    monkeypatch.setattr(SqliteStore, "log", log)
    assert [event.cursor for event in project.goal.history("todo_work")] == [own]
    assert longer not in [entry.cursor for entry in proved]
