"""What `run` passes on, and what a command may do with its lease."""

import json
import signal
import subprocess
import sys

import pytest

from tests.supervision.processes import (
    EXPORT_PID,
    LOOPX_SQLITE,
    STAYS,
    STUBBORN_FAMILY,
    before_order,
    descendants,
    finish,
    is_running,
)
from tests.support.cli import EXECUTABLE
from tests.support.goals import Project

AS_HOLDER = """--goal-id "$LOOPX_GOAL_ID" --todo-id "$LOOPX_TODO_ID" --owner "$LOOPX_LEASE_OWNER" \
    --idempotency-key "$LOOPX_LEASE_KEY" --expected-version 1 > /dev/null"""
ENDING_SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT]

DEFAULT_SIGNALS = """
import resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for number in (1, 2, 3, 15):
    signal.signal(number, signal.SIG_DFL)
"""
LONG_WIND_UP = """
from loopx_sqlite.holding import lookout
from loopx_sqlite.supervision import supervisor
supervisor._WIND_UP_SECONDS = lookout._READ_AFTER_SECONDS = lookout.TRUST_SECONDS = 60
"""


def ended_by(number):
    return 128 + number if number == signal.SIGQUIT else -number


def test_the_command_gets_the_streams_and_the_lease_and_gives_the_exit_code(runs):
    script = "cat; env | grep ^LOOPX_ > environment; yes | head -1; echo oops >&2; exit 7"
    assert runs.run(script, stdin="naïve\n") == (7, "naïve\ny\n", "oops\n")

    lines = (runs.directory / "environment").read_text().splitlines()
    assert dict(line.split("=", 1) for line in lines).items() >= {
        ("LOOPX_REGISTRY", str(runs.project.registry)),
        ("LOOPX_GOAL_ID", "example-goal"),
        ("LOOPX_TODO_ID", "todo_work"),
        ("LOOPX_TODO_TEXT", "Do todo_work"),
        ("LOOPX_LEASE_OWNER", "agent-a"),
        ("LOOPX_LEASE_KEY", runs.inspect().lease.idempotency_key),
        ("LOOPX_LEASE_EPOCH", "1"),
    }
    assert runs.actions() == ["acquire", "release"]


@pytest.mark.parametrize(
    ("command", "status"), [(["./absent"], 127), (["/"], 126), ("kill -KILL $$", 137)]
)
def test_a_command_that_cannot_start_or_is_killed_exits_as_in_a_shell(runs, command, status):
    result = runs.run(command)
    assert (result.status, result.stdout) == (status, "")
    assert ("cannot run" in result.stderr) == (status < 128)
    assert runs.inspect().status == "released"


def test_closed_standard_streams_do_not_change_the_exit_code(runs):
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    assert subprocess.run([*closing, *runs.words("exit 4")], timeout=60).returncode == 4


def test_a_held_todo_exits_75_with_the_reason_and_runs_nothing(runs):
    runs.project.acquire(owner="agent-b")
    status, stdout, stderr = runs.run("touch ran", "--format", "json", "--wait", 0.1)
    assert (status, stdout) == (75, "")
    assert json.loads(stderr).items() >= {("error_code", "todo_lease_conflict"), ("ok", False)}
    assert not (runs.directory / "ran").exists()
    assert runs.actions() == ["acquire"]


def test_a_second_run_with_the_same_key_runs_nothing_and_leaves_the_first_alone(runs):
    first = runs.start("echo $$ > leader; read line", "--idempotency-key", "nightly")
    runs.pid("leader")
    status, stdout, stderr = runs.run("echo ran", "--idempotency-key", "nightly")
    assert (status, stdout) == (75, "")
    assert "idempotency_key_reuse" in stderr
    assert finish(first, "\n") == (0, "", "")
    assert runs.actions() == ["acquire", "release"]


def test_a_lease_that_was_handed_over_can_be_adopted(runs):
    runs.project.acquire()
    runs.project.transfer(1)
    result = runs.run("echo $LOOPX_LEASE_EPOCH", "--adopt", "execution-b", owner="agent-b")
    assert result == (0, "3\n", "")
    assert runs.actions() == ["acquire", "transfer", "transfer", "release"]


def test_the_runtime_root_is_passed_on_for_this_registry_alone(runs, tmp_path):
    runs.goal.close()
    moved = runs.project.root.rename(tmp_path / "elsewhere")
    Project(tmp_path / "other").goal.close()
    script = f"""cd /; {LOOPX_SQLITE} todo complete {AS_HOLDER} &&
        {LOOPX_SQLITE} --registry {tmp_path}/other/.loopx/registry.json --format json \
            goal show --goal-id example-goal"""
    words = runs.words(script)
    words[len(EXECUTABLE) : len(EXECUTABLE)] = ["--runtime-root", moved]
    shown = json.loads(subprocess.check_output(words, timeout=60))
    assert shown["runtime_root"] == str(tmp_path / "other" / ".loopx" / "runtime")
    assert not runs.project.root.exists()


@pytest.mark.parametrize(
    ("option", "value", "code"),
    [
        ("--ttl-seconds", 2, "invalid_ttl"),
        ("--ttl-seconds", 10**400, "invalid_ttl"),
        ("--grace-seconds", 900, "invalid_grace"),
        ("--wait", "nan", "invalid_wait"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_bad_input_exits_2_before_anything_starts(runs, option, value, code):
    options = ["--todo-id", "todo_work", "--owner", "agent-a", option, value, "--", "true"]
    status, stdout, stderr = runs.project.call("task-lease run", *options)
    assert (status, stdout, json.loads(stderr)["error_code"]) == (2, "", code)
    assert runs.actions() == []


@pytest.mark.parametrize("number", ENDING_SIGNALS)
def test_a_signal_while_running_ends_the_command_and_releases(runs, number):
    run = runs.start(STAYS, prelude=DEFAULT_SIGNALS)
    runs.pid("leader")
    run.send_signal(number)
    assert finish(run) == (ended_by(number), "", "")
    assert runs.inspect().status == "released"


@pytest.mark.parametrize("number", ENDING_SIGNALS[:3])
def test_a_signal_while_spawning_leaves_no_orphan_and_releases(runs, number):
    prelude = DEFAULT_SIGNALS + before_order("start", f"os.kill(os.getpid(), {number:d})")
    assert runs.run(["sleep", "600"], prelude=prelude) == (ended_by(number), "", "")
    assert runs.inspect().status == "released"


@pytest.mark.parametrize("number", ENDING_SIGNALS)
def test_a_signal_while_waiting_runs_nothing_and_leaves_the_holder_alone(runs, number):
    runs.project.acquire(owner="agent-b")
    waiting = """
from loopx_sqlite.holding import acquisition
poll = acquisition.poll
acquisition.poll = lambda *a, **k: print(flush=True) or poll(*a, **k)
"""
    run = runs.start("touch ran", "--wait", "inf", prelude=DEFAULT_SIGNALS + waiting)
    run.stdout.readline()
    helpers = descendants(run.pid)
    run.send_signal(number)
    assert finish(run) == (ended_by(number), "", "")
    assert not any(map(is_running, helpers))
    assert not (runs.directory / "ran").exists()
    assert runs.actions() == ["acquire"]


def test_a_command_that_handles_signals_gets_them_and_chooses_the_exit_code(runs):
    program = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [15, signal.SIGUSR1])
print(os.getpid(), file=open("leader", "w"), flush=True)
signal.sigwait([signal.SIGUSR1])
print("usr1", flush=True)
signal.sigwait([15])
sys.exit(9)
"""
    run = runs.start([sys.executable, "-c", program])
    runs.pid("leader")
    run.send_signal(signal.SIGUSR1)
    assert run.stdout.readline() == "usr1\n"
    run.terminate()
    assert finish(run) == (9, "", "")


def test_a_command_that_ignores_the_signal_is_killed_after_the_grace(runs):
    run = runs.start(STUBBORN_FAMILY, "--grace-seconds", 0.1)
    runs.pid("leader")
    run.terminate()
    assert finish(run).status == 137
    assert runs.inspect().status == "released"


def test_a_command_that_term_ends_is_not_reported_as_killed_however_short_the_grace(runs):
    run = runs.start(STAYS, "--grace-seconds", 0)
    runs.pid("leader")
    run.terminate()
    assert finish(run) == (-signal.SIGTERM, "", "")


def test_an_ignored_hup_stays_ignored(runs):
    nohup = EXPORT_PID + "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    script = "kill -HUP $RUN $$; sleep 0.3; echo survived"
    assert runs.run(script, "--grace-seconds", 0, prelude=nohup) == (0, "survived\n", "")


@pytest.mark.parametrize(
    ("words", "actions"),
    [
        ("todo complete", ["complete"]),
        ("task-lease release", ["release"]),
        ("task-lease renew", ["renew", "release"]),
        ("task-lease transfer --new-owner agent-b --new-idempotency-key b", ["transfer"]),
    ],
)
def test_a_command_may_use_its_lease_and_still_gives_the_exit_code(runs, words, actions):
    result = runs.run(f"cd /; {LOOPX_SQLITE} {words} {AS_HOLDER} && exit 3", prelude=LONG_WIND_UP)
    assert result == (3, "", "")
    assert runs.actions() == ["acquire", *actions]


def test_a_command_may_wind_up_after_completing_but_not_after_releasing(runs):
    options = ("--idempotency-key", "execution-a", "--ttl-seconds", 600)
    completed = runs.start("echo $$ > leader; read line", *options)
    released = runs.start("echo $$ > other; exec sleep 600", *options, todo="todo_other")
    runs.pid("leader"), runs.pid("other")
    runs.project.complete(1)
    runs.project.release(1, "todo_other")

    result = finish(released)
    assert result.status == 75
    assert "lease_released" in result.stderr
    assert finish(completed, "\n") == (0, "", "")
