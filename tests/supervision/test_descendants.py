"""Every descendant of the command is gone before the release, and nothing else is touched."""

import shlex
import signal
import subprocess
import sys

import pytest

from loopx_sqlite.supervision import linux
from tests.supervision.processes import finish, is_running, kill, parent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux adopts orphans")

# The work ignores TERM and has closed its streams and the lifeline, as a daemon does.
WORK = shlex.quote("exec <&- >&- 2>&- 100<&-; trap '' TERM; echo $$ > work; exec sleep 600")
ESCAPES = {
    "group": f"bash -c {WORK} &",
    "timeout": f"timeout 600 bash -c {WORK} &",
    "setsid": f"setsid bash -c {WORK} &",
    "daemon": f"(setsid env -i bash -c {WORK} &) ;",
}
LOOK_AT_RELEASE = """
import os
from loopx_sqlite import Goal
from loopx_sqlite.holding import keeper
keeper._READ_EVERY_SECONDS = 0.05
release = Goal.release
def looking(*arguments, **options):
    print("work running:", os.path.exists(f"/proc/{int(open('work').read())}"), flush=True)
    return release(*arguments, **options)
Goal.release = looking
"""
NOT_LINUX = """
from loopx_sqlite.supervision import processes
processes.CAN_FOLLOW_DESCENDANTS = False
"""


def start(runs, escape, *options, prelude=LOOK_AT_RELEASE):
    script = f"{escape} echo $$ > leader; read line"
    run = runs.start(script, "--grace-seconds", 0.05, *options, prelude=prelude)
    runs.pid("leader"), runs.pid("work")
    return run


ENDINGS = {
    "exit": (lambda runs, run: print(file=run.stdin, flush=True), 0),
    "term": (lambda runs, run: run.terminate(), -15),
    "loss": (lambda runs, run: runs.project.edit_todo(excluded_agents=["agent-a"]), 75),
    "run killed": (lambda runs, run: run.kill(), -9),
    "guardian killed": (lambda runs, run: kill(runs.guardian()), 75),
}
QUICK = {("group", "exit"), ("timeout", "term"), ("setsid", "loss"), ("daemon", "run killed")}


@pytest.mark.parametrize(
    ("escape", "ending"),
    [
        pytest.param(escape, ending, marks=() if (escape, ending) in QUICK else pytest.mark.system)
        for escape in ESCAPES
        for ending in ENDINGS
    ],
)
def test_a_descendant_is_gone_before_the_release(runs, escape, ending):
    end, status = ENDINGS[ending]
    run = start(runs, ESCAPES[escape])
    end(runs, run)
    run.wait()
    assert finish(run)[:2] == (status, "work running: False\n")
    assert runs.inspect().status == "released"


def test_a_detached_descendant_is_asked_to_end_before_it_is_killed(runs):
    work = "trap 'echo cleaned up; exit 0' TERM; echo $$ > work; while :; do sleep 0.02; done"
    run = runs.start(f"trap '' TERM; env --default-signal setsid sh -c {shlex.quote(work)}")
    runs.pid("work")
    run.terminate()
    assert finish(run)[:2] == (0, "cleaned up\n")


@pytest.mark.system
def test_a_descendant_that_keeps_moving_to_a_new_pid_is_stopped(runs):
    hop = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for _ in range(500):
    if os.fork():
        os._exit(0)
    os.setsid()
    time.sleep(0.05)
print("never stopped")
"""
    assert runs.run([sys.executable, "-Sc", hop], "--grace-seconds", 0.1) == (0, "", "")
    assert runs.inspect().status == "released"


@pytest.mark.system
def test_the_command_is_stopped_though_its_guardian_and_the_standby_were_suspended(runs):
    run = start(runs, ESCAPES["daemon"])
    guardian = runs.guardian()
    for pid in (parent(guardian), guardian):
        kill(pid, signal.SIGSTOP)
    assert finish(run, "\n") == (0, "work running: False\n", "")


@pytest.mark.system
def test_the_lease_is_not_released_if_nothing_is_left_to_vouch_for_the_descendants(runs):
    run = start(runs, ESCAPES["daemon"])
    guardian = runs.guardian()
    kill(parent(guardian))
    kill(guardian)
    status, _, stderr = finish(run)
    kill(runs.pid("work"))
    assert status == 75
    assert "command_not_stopped" in stderr
    assert runs.inspect().active


def test_leave_detached_spares_a_daemon_but_not_the_group(runs):
    escape = ESCAPES["daemon"] + "sleep 600 & echo $! > child;"
    run = start(runs, escape, "--leave-detached")
    result = finish(run, "\n")
    kill(runs.pid("work"))
    assert result == (0, "work running: True\n", "")
    assert not is_running(runs.pid("child"))


@pytest.mark.parametrize(("escape", "status"), [("", 0), ("setsid", 75)])
@pytest.mark.system
def test_on_other_systems_the_lease_is_kept_while_a_descendant_is_known(runs, escape, status):
    work = f"{escape} sh -c 'echo $$ > work; exec sleep 600' >&- 2>&- &"
    result = finish(start(runs, work, prelude=NOT_LINUX), "\n")
    if escape:
        kill(runs.pid("work"))
    assert (result.status, runs.inspect().active) == (status, bool(escape))


@pytest.mark.parametrize("ending", ["exit", "guardian killed"])
@pytest.mark.system
def test_a_child_that_run_inherited_from_its_shell_is_left_alone(runs, ending):
    inherit = """
import subprocess
sleeper = subprocess.Popen(["sleep", "600"], stdout=-3, stderr=-3)
print(sleeper.pid, file=open("bystander", "w"), flush=True)
"""
    run = start(runs, ESCAPES["daemon"], prelude=inherit)
    ENDINGS[ending][0](runs, run)
    run.wait()
    assert is_running(runs.pid("bystander"))
    kill(runs.pid("bystander"))
    assert not is_running(runs.pid("work"))


@pytest.mark.system
@pytest.mark.parametrize("proc", [[], ["--mount-proc"]], ids=["the host's /proc", "its own /proc"])
def test_descendants_are_stopped_when_run_is_process_1_of_a_container(runs, proc):
    script = ESCAPES["daemon"] + "until [ -s work ]; do sleep 0.01; done"
    words = ["unshare", "--pid", "--fork", *proc, *runs.words(script, "--grace-seconds", 0.05)]
    assert subprocess.run(words, cwd=runs.directory, timeout=60).returncode == 0
    assert runs.inspect().status == "released"


def test_a_later_process_with_the_pid_of_a_descendant_is_not_signalled():
    with subprocess.Popen(["sleep", "600"]) as sleeper:
        (process,) = [found for found in linux.descendants() if found.pid == sleeper.pid]
        linux.send_signal(process._replace(start_ticks=process.start_ticks - 1), signal.SIGKILL)
        linux.send_signal(process, signal.SIGTERM)
    assert sleeper.returncode == -signal.SIGTERM
