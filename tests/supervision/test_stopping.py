"""The command is gone before the lease is, whatever happens to the store or to `run`."""

import os
import shlex
import signal
import sys
import time

import apsw
import pytest

from loopx_sqlite.leases import times
from tests.supervision.processes import (
    SLEEPY_HOST,
    STAYS,
    STUBBORN_FAMILY,
    before_order,
    finish,
    is_running,
    kill,
    parent,
    state,
    until,
)

# The first renewal is committed, and then the store's answer and its receipt both go missing.
LOST_RESPONSE = """
from loopx_sqlite import OutcomeUnknown, StoreUnavailable
from loopx_sqlite.sqlite.store import SqliteStore as Store
commit, receipt, faults = Store.commit, Store.receipt, ["receipt", "commit"]
def lossy_commit(store, request):
    outcome = commit(store, request)
    if request.operation_id.startswith("lease-renew") and faults == ["receipt", "commit"]:
        raise OutcomeUnknown("commit_outcome_unknown", faults.pop())
    return outcome
def lossy_receipt(store, operation_id):
    if faults == ["receipt"]:
        raise StoreUnavailable("provider_read_unavailable", faults.pop())
    entry = receipt(store, operation_id)
    if entry and not faults and operation_id.startswith("lease-renew"):
        open("replayed", "w").close()
    return entry
Store.commit, Store.receipt = lossy_commit, lossy_receipt
"""
ANNOUNCE_RENEWALS = """
from loopx_sqlite import Goal
renew = Goal.renew
Goal.renew = lambda *a, **k: open("renewing", "w").close() or renew(*a, **k)
"""
FREQUENT_LOOKS = "from loopx_sqlite.holding import keeper; keeper._READ_EVERY_SECONDS = 0.05\n"
# A look that is under way when the clock jumps would go on to renew.
NO_LOOKS = "keeper._READ_EVERY_SECONDS = 600"
# Whatever the TTL, which sets the margins, the lease lasts 12 s.
SHORT_LEASE = """
from loopx_sqlite import Goal
acquire = Goal.acquire
Goal.acquire = lambda *a, **k: acquire(*a, **k | {"ttl_seconds": 12})
Goal.renew = lambda *a, **k: None
"""
SHORT_EXIT_WAIT = "keeper._STALLED_WAIT_SECONDS = 0.1"
SHORT_BUSY_WAIT = """
from loopx_sqlite.sqlite import connection
connection.BUSY_SECONDS = 0
"""


def leave_seconds(runs, seconds):
    """Shorten the lease, as if most of it had gone. Its TTL of 600 s keeps the margins wide."""
    runs.project.edit_lease(expires_at=times.stamp(time.time() + seconds))


def start(runs, command, *options, prelude=""):
    options = ("--ttl-seconds", 600, "--idempotency-key", "execution-a", *options)
    run = runs.start(command, *options, prelude=FREQUENT_LOOKS + prelude)
    runs.pid("leader")
    return run


def family(runs):
    return [runs.pid("leader"), runs.pid("child")]


def await_end(pids):
    until(lambda: not any(map(is_running, pids)))


def test_a_lost_lease_stops_the_whole_group(runs):
    run = start(runs, STUBBORN_FAMILY, "--grace-seconds", 0.1)
    runs.project.edit_todo(excluded_agents=["agent-a"])
    status, stdout, stderr = finish(run)
    assert (status, stdout) == (75, "")
    assert "owner_excluded_from_todo" in stderr
    assert not any(map(is_running, family(runs)))


@pytest.mark.system
@pytest.mark.parametrize("run_is", ["awake", "suspended", "in its grace"])
def test_a_revoked_command_is_gone_before_others_are_let_in_whatever_its_grace(runs, run_is):
    keen_lookout = "from loopx_sqlite.holding import lookout; lookout._READ_AFTER_SECONDS = 0.1"
    prelude = "" if run_is == "awake" else keen_lookout
    run = start(runs, STUBBORN_FAMILY, "--grace-seconds", 100, prelude=prelude)
    if run_is != "awake":
        run.send_signal(signal.SIGSTOP if run_is == "suspended" else signal.SIGTERM)
    runs.goal.revoke("todo_work", epoch=1, reason="stuck", delay_seconds=10)
    await_end(family(runs))
    assert runs.inspect().keeps_others_out

    run.send_signal(signal.SIGCONT)
    status, _, stderr = finish(run)
    assert status == 75
    assert "lease_revoked" in stderr
    assert "stuck" in stderr


@pytest.mark.system
def test_a_suspended_run_does_not_let_its_command_wind_up_in_scopes_that_are_free(runs):
    run = start(runs, STAYS, "--write-scope", "src/")
    run.send_signal(signal.SIGSTOP)
    runs.project.complete(1)
    await_end([runs.pid("leader")])
    run.send_signal(signal.SIGCONT)
    assert finish(run).status == 75


@pytest.mark.system
def test_a_sleep_while_leftovers_are_being_stopped_loses_no_work(runs):
    leftover = "trap 'head -c 200 /dev/zero > slept' TERM; echo $$ > leader; while :; do :; done"
    script = f"sh -c {shlex.quote(leftover)} & read line"
    # The guardian is slow to answer, and `run` is the first to notice the sleep.
    slow = """
from loopx_sqlite.supervision.processes import Processes
wait_or_kill = Processes.wait_or_kill
Processes.wait_or_kill = lambda *a: wait_or_kill(*a) and not time.sleep(0.5)
"""
    run = start(runs, script, "--complete", "--grace-seconds", 60, prelude=SLEEPY_HOST + slow)
    assert finish(run, "\n") == (0, "", "")
    assert runs.actions()[-1] == "complete"


def test_a_renewal_that_hangs_on_a_lock_does_not_delay_the_stop(runs):
    script = "trap 'echo term; exit' TERM; echo $$ > leader; while :; do sleep 0.02; done"
    run = start(runs, script, "--grace-seconds", 20, prelude=SHORT_EXIT_WAIT)
    with runs.goal.authority.lock:
        leave_seconds(runs, 25)  # The grace and the spare time, so the deadline has come.
        await_end([runs.pid("leader")])
        assert runs.inspect().active
        status, stdout, stderr = finish(run)

    assert (status, stdout) == (75, "term\n")
    assert "lease_not_renewed" in stderr
    assert "the store is busy" in stderr


def test_a_stopped_run_cannot_keep_its_command_alive_past_a_sleep(runs):
    run = start(runs, STUBBORN_FAMILY, prelude=SLEEPY_HOST + NO_LOOKS)
    run.send_signal(signal.SIGSTOP)
    until(lambda: state(run.pid) == "T")
    (runs.directory / "slept").write_bytes(bytes(596))
    await_end(family(runs))

    run.send_signal(signal.SIGCONT)
    status, _, stderr = finish(run)
    assert status == 75
    assert "lease_not_renewed" in stderr
    assert runs.inspect().lease.version == 1


@pytest.mark.system
def test_a_stopped_run_loses_its_command_before_the_expiry(runs):
    beat = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with open("beats", "w", buffering=1) as beats:
    os.kill(os.getsid(0), signal.SIGSTOP)
    print(time.time(), file=beats)
    print(os.getpid(), file=open("leader", "w"), flush=True)
    while True:
        print(time.time(), file=beats)
        time.sleep(0.02)
"""
    runs.start([sys.executable, "-c", beat], "--grace-seconds", 0, prelude=SHORT_LEASE)
    await_end([runs.pid("leader")])
    last_beat = float((runs.directory / "beats").read_text().split()[-1])
    assert last_beat < runs.inspect().lease.expiry


def test_killing_runs_whole_group_stops_the_command_and_then_releases(runs):
    run = start(runs, STUBBORN_FAMILY, "--grace-seconds", 0.1)
    os.killpg(run.pid, signal.SIGKILL)
    until(lambda: runs.inspect().status == "released")
    assert not any(map(is_running, family(runs)))
    assert finish(run) == (-9, "", "")


@pytest.mark.parametrize("order", ["deadline", "start"])
def test_a_run_killed_just_before_the_start_never_starts_the_command(runs, order):
    prelude = before_order(order, "os.kill(os.getpid(), 9)")
    assert runs.run("touch ran", prelude=prelude) == (-9, "", "")
    assert not (runs.directory / "ran").exists()
    assert runs.actions() == ["acquire", "release"]


def test_a_command_is_not_left_running_without_its_guardian(runs):
    run = start(runs, STAYS)
    kill(runs.guardian())
    status, _, stderr = finish(run)
    assert status == 75
    assert "guardian_lost" in stderr
    assert runs.inspect().status == "released"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can choose a pipe's signal")
def test_the_kernel_kills_the_command_if_every_process_of_runs_dies(runs):
    run = start(runs, STUBBORN_FAMILY)
    guardian = runs.guardian()
    run.send_signal(signal.SIGSTOP)
    kill(parent(guardian))
    kill(guardian)
    run.kill()
    await_end(family(runs))


def test_a_renewal_whose_response_is_lost_steps_the_version_once(runs):
    run = start(runs, "echo $$ > leader; read line", prelude=LOST_RESPONSE)
    leave_seconds(runs, 300)
    until((runs.directory / "replayed").exists)
    assert finish(run, "\n").status == 0
    assert runs.actions() == ["acquire", "renew", "release"]
    assert runs.inspect().lease.version == 2


def test_a_release_that_races_a_renewal_in_flight_stays_released(runs):
    run = start(runs, "echo $$ > leader; read line", prelude=ANNOUNCE_RENEWALS)
    with runs.goal.authority.lock:
        leave_seconds(runs, 300)
        until((runs.directory / "renewing").exists)
        run.stdin.write("\n")
        run.stdin.flush()
        await_end([runs.pid("leader")])
    assert finish(run) == (0, "", "")
    assert runs.actions() == ["acquire", "renew", "release"]
    assert runs.inspect().status == "released"


def test_a_busy_store_is_reported_as_busy_and_the_lease_is_kept(runs):
    run = start(runs, "echo $$ > leader; read line", prelude=SHORT_BUSY_WAIT)
    with runs.goal.authority.lock:
        leave_seconds(runs, 300)
        writer = apsw.Connection(runs.project.store_path)
        writer.execute("BEGIN IMMEDIATE")
    warning = run.stderr.readline()
    writer.close()
    until(lambda: runs.inspect().lease.version == 2)

    assert "trying again to keep the lease on todo_work" in warning
    assert "locked for the whole wait" in warning
    assert finish(run, "\n") == (0, "", "")
