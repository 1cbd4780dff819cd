"""`run --next`, `--complete`, `--timeout` and `--drain`."""

import json
import signal
import sys
import time

import pytest

from loopx_sqlite.leases import times
from tests.supervision.processes import (
    LOOPX_SQLITE,
    STAYS,
    descendants,
    finish,
    is_running,
    kill,
    until,
)

ANNOUNCE_WAITS = """
from loopx_sqlite.holding import acquisition
poll = acquisition.poll
acquisition.poll = lambda *a, **k: open("waiting", "w").close() or poll(*a, **k)
"""


def start_drain(runs, command, *options, **how):
    return runs.start(command, "--drain", "--complete", *options, todo=None, **how)


def drain(runs, command, *options):
    return finish(start_drain(runs, command, *options))


def reasons(runs, todo_id="todo_work"):
    return [failure["reason"] for failure in runs.goal.show_todo(todo_id).failures]


def test_next_takes_the_most_urgent_todo_and_its_text_stays_text(runs):
    text = "Fix $(touch pwned) `touch pwned` \"a\" 'b' naïve; *"
    runs.goal.add_todo(text, todo_id="todo_urgent", priority="P0", write_scopes=["src/"])
    result = runs.run(["printenv", "LOOPX_TODO_TEXT"], "--complete", todo=None)

    assert (result.status, result.stderr) == (0, "")
    assert result.stdout == text + "\n"
    assert runs.goal.show_todo("todo_urgent").status == "done"
    assert runs.goal.inspect("todo_urgent").lease.write_scopes == ["src/"]
    assert not (runs.directory / "pwned").exists()


@pytest.mark.parametrize(
    ("script", "options", "status", "reason"),
    [
        ("exit 3", [], 3, "exited with status 3"),
        ("kill -KILL $$", [], 137, "ended by signal 9"),
        ("trap 'exit 0' TERM; sleep 600 & wait", ["--timeout", 0.1], 124, "timed out after 0.1 s"),
    ],
)
def test_a_command_that_fails_is_recorded_with_the_reason(runs, script, options, status, reason):
    assert runs.run(script, "--complete", *options).status == status
    (recorded,) = reasons(runs)
    assert reason in recorded
    assert runs.inspect().status == "released"


@pytest.mark.system
def test_without_complete_a_timeout_only_releases(runs):
    script = "trap '' TERM; sleep 600"
    result = runs.run(script, "--timeout", 0.1, "--grace-seconds", 0.05, todo=None)
    assert result.status == 124
    assert runs.actions() == ["acquire", "release"]


def store_is_down(condition):
    """A prelude by which completing fails while `condition` holds. Plain retries get no time."""
    return f"""
import itertools
from loopx_sqlite import Goal, StoreUnavailable
from loopx_sqlite.holding import retrying
retrying._PATIENCE_SECONDS = 0
complete_todo, tries = Goal.complete_todo, itertools.count()
def completing(*arguments, **options):
    if {condition}:
        open("refused", "w").close()
        raise StoreUnavailable("store_down", "it is restarting")
    return complete_todo(*arguments, **options)
Goal.complete_todo = completing
"""


def test_finished_work_is_completed_when_the_store_comes_back(runs):
    result = runs.run("true", "--complete", prelude=store_is_down("next(tries) < 2"))
    assert (result.status, result.stderr.count("store_down")) == (0, 1)
    assert runs.actions() == ["acquire", "complete"]


@pytest.mark.system
def test_an_interrupt_ends_the_wait_for_the_store_to_come_back(runs):
    run = runs.start("true", "--complete", prelude=store_is_down("True"))
    until((runs.directory / "refused").exists)
    run.terminate()
    assert finish(run).status == 75
    assert runs.actions() == ["acquire", "release"]


def test_a_drain_tries_other_work_first_then_blocks_the_todo_and_exits_1(runs):
    runs.goal.add_todo("Follow", todo_id="todo_follows", after=["todo_work"])
    script = "echo $LOOPX_TODO_ID $LOOPX_LEASE_KEY; test $LOOPX_TODO_ID != todo_work"
    status, stdout, stderr = drain(runs, script, "--format", "json")

    todo_ids, keys = zip(*map(str.split, stdout.splitlines()), strict=True)
    assert todo_ids == ("todo_work", "todo_other", "todo_work", "todo_work")
    assert len(set(keys)) == 4
    *warnings, last = map(json.loads, stderr.splitlines())
    assert (status, len(warnings), last["error_code"]) == (1, 3, "todos_left")
    assert last["blocked"] + last["waiting"] == 2
    assert runs.goal.show_todo("todo_work").status == "blocked"


@pytest.mark.system
def test_the_command_may_complete_or_fail_the_todo_itself(runs):
    script = f"""
        if [ $LOOPX_TODO_ID = todo_other ]; then {LOOPX_SQLITE} todo complete; exit 1; fi
        if mkdir tried; then {LOOPX_SQLITE} todo fail --reason "my own reason"; fi
    """
    assert drain(runs, script).status == 0
    assert runs.actions() == ["acquire", "fail", "acquire", "complete"]
    events = runs.goal.history("todo_other")
    assert [event.action for event in events] == ["complete", "acquire"]


def test_a_drain_waits_for_a_held_todo_and_then_runs_its_dependant(runs):
    runs.goal.add_todo("Follow", todo_id="todo_follows", after=["todo_work"])
    runs.project.acquire(owner="agent-b")
    run = start_drain(runs, "echo $LOOPX_TODO_ID", prelude=ANNOUNCE_WAITS)
    until((runs.directory / "waiting").exists)
    runs.project.complete(1, owner="agent-b")
    assert finish(run) == (0, "todo_other\ntodo_follows\n", "")


@pytest.mark.parametrize(
    ("due_seconds", "status", "ran"),
    [(600, 1, False), pytest.param(3, 0, True, marks=pytest.mark.system)],
)
def test_a_drain_waits_for_a_timed_todo_only_within_wait(runs, due_seconds, status, ran):
    due = times.stamp(time.time() + due_seconds)
    runs.goal.add_todo("Later", todo_id="todo_later", resume_when=f"resume_at:{due}")
    result = drain(runs, "echo $LOOPX_TODO_ID", "--wait", 30)
    assert (result.status, "todo_later" in result.stdout) == (status, ran)


def test_an_interrupt_ends_a_drain_and_is_neither_success_nor_failure(runs):
    run = start_drain(runs, "trap 'exit 0' TERM; echo $$ > leader; sleep 600 & wait")
    runs.pid("leader")
    run.terminate()
    assert finish(run) == (-signal.SIGTERM, "", "")
    assert [event.action for event in runs.goal.history()] == ["release", "acquire"]
    assert reasons(runs) == []


@pytest.mark.system
def test_a_drain_goes_on_after_losing_a_lease(runs):
    run = start_drain(runs, f"if mkdir tried 2>&-; then {STAYS}; fi")
    runs.pid("leader")
    runs.goal.revoke("todo_work", epoch=1, delay_seconds=0)
    status, _, stderr = finish(run)
    assert (status, "lease_revoked" in stderr) == (0, True)
    assert runs.actions() == ["acquire", "revoke", "acquire", "complete"]


@pytest.mark.system
@pytest.mark.parametrize("afterwards", ["true", "sleep 600"])
def test_a_command_that_keeps_releasing_its_lease_ends_the_drain(runs, afterwards):
    # Nothing renews so soon, and then each acquire steps the version as it does the epoch.
    script = f"""
        {LOOPX_SQLITE} task-lease release --todo-id $LOOPX_TODO_ID --owner agent-a \\
            --idempotency-key $LOOPX_LEASE_KEY --expected-version $LOOPX_LEASE_EPOCH
        {afterwards}
    """
    status, _, stderr = drain(runs, script)
    assert (status, stderr.count("it was released")) == (1, 3)
    assert "todo_given_back" in stderr
    assert runs.actions() == ["acquire", "release"] * 3
    assert reasons(runs) == []


def test_a_mistyped_command_ends_a_drain_and_fails_no_todo(runs):
    assert drain(runs, ["./absent"]).status == 127
    assert [event.action for event in runs.goal.history()] == ["release", "acquire"]


@pytest.mark.system
def test_a_process_that_was_killed_before_its_todo_came_fails_no_todo(runs):
    runs.project.acquire(owner="agent-b")
    run = runs.start("true", "--complete", "--wait", 60, prelude=ANNOUNCE_WAITS)
    until((runs.directory / "waiting").exists)
    _standby, _guardian, waiting_process = descendants(run.pid)
    kill(waiting_process)
    until(lambda: not is_running(waiting_process))
    runs.project.release(1, owner="agent-b")
    assert finish(run).status == 137
    assert runs.actions() == ["acquire", "release", "acquire", "release"]


@pytest.mark.system
def test_a_run_killed_before_it_hears_which_todo_it_got_still_releases_it(runs):
    prelude = """
import os
from loopx_sqlite import Goal
acquire_next = Goal.acquire_next
Goal.acquire_next = lambda *a, **k: acquire_next(*a, **k) and os.kill(os.getpid(), 9)
"""
    assert runs.run("true", todo=None, prelude=prelude).status == -9
    assert runs.actions() == ["acquire", "release"]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts descriptors in /proc")
@pytest.mark.system
def test_a_drain_keeps_no_descriptor_from_one_todo_to_the_next(runs):
    runs.goal.import_todos([{"text": f"Do {number}"} for number in range(6)])
    status, stdout, _ = drain(runs, "ls /proc/$PPID/fd | wc -l; ls /proc/$$/fd | wc -l")
    counts = list(map(int, stdout.split()))
    assert (status, len(counts)) == (0, 16)
    assert max(counts[-4:]) <= max(counts[:4]) + 1


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--next --todo-id todo_work",
        "--next --drain",
        "--todo-id todo_work --drain --complete",
        "--next --drain --complete --idempotency-key a",
        "--next --adopt a",
        "--next --write-scope src",
        "--next --timeout 0",
        "--next --timeout nan",
    ],
)
def test_options_that_make_no_sense_exit_2_before_anything_starts(runs, options):
    result = runs.project.call("task-lease run", "--owner", "agent-a", *options.split(), "true")
    assert (result.status, json.loads(result.stderr)["error_code"][:8]) == (2, "invalid_")
    assert runs.goal.history() == []
