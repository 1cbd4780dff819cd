"""`run` on the kinds of Goal that have no local store."""

import pytest

from tests.run.processes import Runs, finish
from tests.support.goals import Project
from tests.support.postgres import postgres_dsn, postgres_server
from tests.support.unpromoted import Unpromoted

__all__ = ["postgres_dsn", "postgres_server"]


def run_through_a_renewal(project, prelude=None):
    """The lease is adopted with half of its TTL left, so a renewal is due at once."""
    project.acquire()
    project.renew(1, ttl_seconds=300)
    options = ("--idempotency-key", "execution-a", "--ttl-seconds", 600)
    with Runs(project) as runs:
        run = runs.start("echo $$ > leader; read line", *options, prelude=prelude)
        runs.pid("leader")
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
