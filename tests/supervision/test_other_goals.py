"""`run` on the kinds of Goal that have no local store, and while a Goal changes its store."""

import pytest

from tests.dba.replace.support import move, restore
from tests.supervision.processes import STAYS, Runs, finish, is_running, until
from tests.support.goals import Project
from tests.support.postgres import postgres_dsn, postgres_server
from tests.support.unpromoted import Unpromoted

__all__ = ["postgres_dsn", "postgres_server"]


def run_through_a_renewal(project, prelude=None):
    options = ("--idempotency-key", "execution-a", "--ttl-seconds", 600)
    with Runs(project) as runs:
        run = runs.start("echo $$ > leader; read line", *options, prelude=prelude)
        runs.pid("leader")
        project.renew(1, ttl_seconds=300)  # With half of its TTL left, a renewal is due at once.
        until(lambda: runs.inspect().lease.version == 3)
        assert finish(run, "\n") == (0, "", "")
        assert (runs.inspect().status, runs.inspect().lease.version) == ("released", 3)


def test_an_unpromoted_goal_is_held_renewed_and_released(tmp_path):
    with Unpromoted(tmp_path, real_time=True) as project:
        run_through_a_renewal(project)


@pytest.mark.parametrize("skew_seconds", [-600, 600])
def test_a_host_whose_clock_is_far_from_the_servers_keeps_its_lease(
    tmp_path, postgres_dsn, skew_seconds
):
    skewed = f"import time; wall = time.time; time.time = lambda: wall() + {skew_seconds}"
    with Project(tmp_path, "postgresql", real_time=True) as project:
        run_through_a_renewal(project, skewed)


def test_without_a_server_even_an_endless_wait_is_refused(tmp_path, postgres_dsn, monkeypatch):
    with Project(tmp_path, "postgresql") as project, Runs(project) as runs:
        monkeypatch.delenv("LOOPX_POSTGRES_DSN")
        status, stdout, stderr = runs.run("echo ran", "--wait", "inf")
    assert (status, stdout) == (75, "")
    assert "local_authority_provider_unavailable" in stderr


def test_a_holder_and_a_waiter_go_on_through_a_promotion_and_moves(tmp_path, postgres_dsn):
    with Unpromoted(tmp_path, real_time=True) as project, Runs(project) as runs:
        options = ("--idempotency-key", "execution-a", "--ttl-seconds", 600)
        holder = runs.start("echo $$ > leader; read line", *options)
        runs.pid("leader")
        waiter = runs.start("echo $LOOPX_LEASE_EPOCH", "--wait", "inf", owner="agent-b")
        project.goal.promote(execute=True)
        for provider in ("file", "postgresql", "sqlite"):
            move(project, provider)
        project.renew(1, ttl_seconds=300)
        until(lambda: runs.inspect().lease.version == 3)
        assert waiter.poll() is None
        assert finish(holder, "\n") == (0, "", "")
        assert finish(waiter) == (0, "2\n", "")


def test_a_restore_stops_the_command_and_says_so(runs):
    run = runs.start(STAYS)
    leader = runs.pid("leader")
    restore(runs.project, "current")
    status, _, stderr = finish(run)
    assert (status, is_running(leader)) == (75, False)
    assert "goal_restored" in stderr


@pytest.mark.system
@pytest.mark.parametrize("provider", ["file", "postgresql"])
def test_two_workers_drain_a_backlog_on_any_provider(tmp_path, postgres_dsn, provider):
    script = "mkdir $LOOPX_TODO_ID 2>&- && exit 1; echo $LOOPX_TODO_ID"
    with Project(tmp_path, provider, real_time=True) as project, Runs(project) as runs:
        project.goal.add_todo("Last", todo_id="todo_last", after=["todo_work", "todo_other"])
        workers = [runs.start(script, "--drain", "--complete", todo=None) for _ in range(2)]
        results = list(map(finish, workers))
    assert [result.status for result in results] == [0, 0]
    done = "".join(result.stdout for result in results).split()
    assert sorted(done) == ["todo_last", "todo_other", "todo_work"]


def test_complete_on_an_unpromoted_goal_is_refused_before_the_work(tmp_path):
    with Unpromoted(tmp_path, real_time=True) as project, Runs(project) as runs:
        status, stdout, stderr = runs.run("echo ran", "--complete")
    assert (status, stdout) == (75, "")
    assert "promote" in stderr
