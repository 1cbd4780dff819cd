"""A `run` that cannot reach its store never works beside a successor, and loses no work."""

import signal
import sys

import pytest

from tests.supervision.network import network
from tests.supervision.processes import (
    SLEEPY_HOST,
    Runs,
    finish,
    is_running,
    kill,
    state,
    until,
)
from tests.support.goals import Project
from tests.support.postgres import postgres_dsn, postgres_server

__all__ = ["network", "postgres_dsn", "postgres_server"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the command has a detached child")

# Both processes note every sign of life, a TERM included, and neither ends before the file `end`.
WORK = """
    beat='trap "echo term >> log" TERM; echo $$ > $0
        until [ -e end ]; do echo $LOOPX_LEASE_EPOCH >> log; sleep 0.02 & wait; done'
    setsid sh -c "$beat" child &
    exec sh -c "$beat" leader
"""
# After SLEEPY_HOST: the size of the file `waited` is added to the monotonic clock.
BOTH_CLOCKS = "steady = time.monotonic; time.monotonic = lambda: steady() + skipped('waited')\n"


@pytest.fixture
def runs(tmp_path, postgres_dsn, network):
    with Project(tmp_path, "postgresql", real_time=True) as project, Runs(project) as started:
        (tmp_path / "log").touch()
        yield started


def through(network):
    return network.prelude + SLEEPY_HOST


def start(runs, *options, prelude):
    run = runs.start(WORK, "--ttl-seconds", 600, *options, prelude=prelude)
    return run, [runs.pid("leader"), runs.pid("child")]


def await_pause(runs, family, seconds=20):
    """The host sleeps, so that the test need not. Returns the log as the pause leaves it."""
    (runs.directory / "slept").write_bytes(bytes(seconds))
    until(lambda: all(state(pid) == "T" for pid in family))
    return log(runs)


def await_warning(run, words):
    assert any(words in line for line in iter(run.stderr.readline, ""))


def log(runs):
    return (runs.directory / "log").read_text().split()


@pytest.mark.parametrize("outage", ["go_down", pytest.param("go_silent", marks=pytest.mark.system)])
def test_the_command_is_paused_during_an_outage_and_finishes_after_it(runs, network, outage):
    run, family = start(runs, "--complete", prelude=through(network))
    getattr(network, outage)()
    paused_at = await_pause(runs, family)
    await_warning(run, "the command is paused")
    network.come_back()
    await_warning(run, "the command goes on")
    until(lambda: "T" not in map(state, family) and log(runs) != paused_at)
    (runs.directory / "end").touch()
    assert finish(run).status == 0
    assert runs.actions() == ["acquire", "complete"]


@pytest.mark.parametrize(
    "run_is",
    ["awake", *(pytest.param(how, marks=pytest.mark.system) for how in ("stopped", "continued"))],
)
def test_a_command_that_was_revoked_during_an_outage_never_runs_again(runs, network, run_is):
    run, family = start(runs, "--grace-seconds", 100, prelude=through(network))
    if run_is == "stopped":
        run.send_signal(signal.SIGSTOP)
    network.go_down()
    paused_at = await_pause(runs, family)
    runs.goal.revoke("todo_work", epoch=1, delay_seconds=600)
    if run_is == "continued":  # As by `fg`.
        run.send_signal(signal.SIGCONT)
    network.come_back()
    until(lambda: not any(map(is_running, family)))
    assert log(runs) == paused_at

    run.send_signal(signal.SIGCONT)
    status, _, stderr = finish(run)
    assert (status, "lease_revoked" in stderr) == (75, True)


@pytest.mark.system
def test_with_every_default_a_cut_off_command_never_overlaps_its_successor(runs, network):
    run, _ = start(runs, prelude=through(network))
    network.go_down()
    await_warning(run, "trying again")
    runs.goal.revoke("todo_work", epoch=1)
    successor = runs.start("echo 2 >> log; read line", "--wait", 60, owner="agent-b")
    await_warning(run, "the command is paused")
    until(lambda: "2" in log(runs))
    network.come_back()
    assert finish(run).status == 75
    assert finish(successor, "\n").status == 0
    assert log(runs)[-1] == "2"


@pytest.mark.system
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_paused_command_is_not_continued_to_be_ended(runs, network, ending):
    run, family = start(runs, "--grace-seconds", 0.5, prelude=through(network))
    network.go_down()
    paused_at = await_pause(runs, family)
    run.send_signal(ending)
    until(lambda: not any(map(is_running, family)))
    assert log(runs) == paused_at
    network.come_back()


@pytest.mark.system
def test_an_outage_cuts_a_long_grace_short(runs, network):
    run, family = start(runs, "--grace-seconds", 100, prelude=through(network))
    run.kill()
    until(lambda: "term" in log(runs))
    network.go_down()
    (runs.directory / "slept").write_bytes(bytes(20))
    until(lambda: not any(map(is_running, family)))
    network.come_back()


@pytest.mark.system
def test_the_end_of_a_pause_leaves_a_suspended_command_suspended(runs, network):
    run = runs.start("echo $$ > leader; read line", prelude=through(network))
    kill(leader := runs.pid("leader"), signal.SIGSTOP)
    until(lambda: state(leader) == "T")
    network.go_down()
    await_pause(runs, [leader])
    await_warning(run, "the command is paused")
    network.come_back()
    await_warning(run, "the command goes on")
    assert state(leader) == "T"
    kill(leader, signal.SIGCONT)
    assert finish(run, "\n").status == 0


@pytest.mark.system
def test_a_pause_does_not_count_towards_the_timeout(runs, network):
    run, family = start(runs, "--timeout", 100, prelude=through(network) + BOTH_CLOCKS)
    network.go_down()
    await_pause(runs, family)
    await_warning(run, "the command is paused")
    (runs.directory / "waited").write_bytes(bytes(200))
    network.come_back()
    await_warning(run, "the command goes on")
    (runs.directory / "end").touch()
    assert finish(run).status == 0


@pytest.mark.system
def test_an_unreadable_file_is_an_outage_too(tmp_path):
    with Project(tmp_path, real_time=True) as project, Runs(project) as runs:
        (tmp_path / "log").touch()
        run, family = start(runs, prelude=SLEEPY_HOST)
        with runs.outage():
            until(lambda: all(state(pid) == "T" for pid in family))
        (tmp_path / "end").touch()
        assert finish(run).status == 0


@pytest.mark.system
def test_a_command_that_stops_only_as_its_pause_ends_is_continued(tmp_path):
    slow_to_stop = """
from signal import SIGSTOP
from loopx_sqlite.holding.lookout import Lookout
from loopx_sqlite.supervision.processes import Processes
groups, is_confirmed, send_to_all = [], Lookout.is_confirmed, Processes.send_to_all
def sending(processes, number):
    groups.append(processes._number) if number == SIGSTOP else send_to_all(processes, number)
def confirming(lookout):
    if (confirmed := is_confirmed(lookout)) and groups:
        os.killpg(groups[0], SIGSTOP)
        os.waitid(os.P_PID, groups[0], os.WSTOPPED | os.WNOWAIT)
    return confirmed
Processes.send_to_all, Lookout.is_confirmed = sending, confirming
"""
    with Project(tmp_path, real_time=True) as project, Runs(project) as runs:
        run = runs.start("echo $$ > leader; read line", prelude=SLEEPY_HOST + slow_to_stop)
        runs.pid("leader")
        with runs.outage():
            await_warning(run, "the command is paused")
        await_warning(run, "the command goes on")
        assert finish(run, "\n").status == 0


@pytest.mark.system
def test_a_revocation_is_heard_while_a_renewal_waits_for_the_lock(tmp_path):
    stuck = """
import threading
from loopx_sqlite import Goal
from loopx_sqlite.holding import keeper, lookout
keeper._RELEASE_WAIT_SECONDS, lookout._READ_AFTER_SECONDS = 0, 0.1
Goal.renew = lambda *a, **k: open("renewing", "w").close() or threading.Event().wait()
"""
    with Project(tmp_path, real_time=True) as project, Runs(project) as runs:
        options = ("--idempotency-key", "execution-a", "--grace-seconds", 0)
        run, _ = start(runs, *options, prelude=stuck)
        project.renew(1, ttl_seconds=300)
        until((tmp_path / "renewing").exists)
        runs.goal.revoke("todo_work", epoch=1)
        status, _, stderr = finish(run)
    assert (status, "lease_revoked" in stderr) == (75, True)


def start_drain(runs, network, *options, prelude=""):
    prelude += network.prelude + "from loopx_sqlite.holding import retrying\n"
    prelude += "retrying._PATIENCE_SECONDS = 0"  # Or a short outage would never reach the drain.
    options = ("--drain", "--complete", *options)
    run = runs.start("echo $LOOPX_TODO_ID", *options, todo=None, prelude=prelude)
    await_warning(run, "trying again to take a Todo")
    return run


@pytest.mark.parametrize("outage", ["go_down", "go_down_after_next_commit"])
def test_a_drain_rides_out_an_outage_and_takes_each_todo_once(runs, network, outage):
    getattr(network, outage)()
    run = start_drain(runs, network)
    network.come_back()
    assert finish(run)[:2] == (0, "todo_work\ntodo_other\n")
    assert [event.action for event in runs.goal.history()] == ["complete", "acquire"] * 2


@pytest.mark.system
def test_a_drain_goes_on_if_the_grant_that_it_never_heard_of_has_ended(runs, network):
    network.go_down_after_next_commit()
    run = start_drain(runs, network)
    runs.goal.revoke("todo_work", epoch=1, delay_seconds=0)
    network.come_back()
    assert finish(run).status == 0
    assert runs.actions() == ["acquire", "revoke", "acquire", "complete"]


@pytest.mark.system
@pytest.mark.parametrize("ending", ["time", "interrupt"])
def test_a_drain_does_not_wait_for_the_store_for_ever(runs, network, ending):
    network.go_down()
    run = start_drain(runs, network, prelude=SLEEPY_HOST + BOTH_CLOCKS)
    if ending == "time":
        (runs.directory / "waited").write_bytes(bytes(60))
    else:
        run.terminate()
    assert finish(run).status == (75 if ending == "time" else -signal.SIGTERM)
    assert runs.goal.history() == []
