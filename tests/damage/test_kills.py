"""SIGKILL around the commit: nothing acknowledged is lost, and a resend acts exactly once."""

import os
import random
import signal
import time
from collections import Counter
from functools import partial
from itertools import count

import pytest

from loopx_sqlite import testing
from tests.damage.children import finish, start
from tests.damage.system_calls import intercepted


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def resend(specimen, acknowledged):
    """Send the first renewal that was not acknowledged. Returns its status."""
    version = specimen.version + acknowledged
    with specimen.open() as goal:
        survived = goal.inspect("todo_work").lease.version
        assert survived in (version, version + 1)
        result = specimen.renew(goal, version)
        assert result.status == ("applied" if survived == version else "replayed")
        assert result.lease.version == goal.inspect("todo_work").lease.version == version + 1
        assert goal.authority.store().head().cursor == specimen.newest + acknowledged + 1
        assert specimen.renew(goal, version + 1).status == "applied"
    specimen.close()
    specimen.assert_clean()
    return result.status


def at_system_call(nth):
    return intercepted(lambda number: number == nth and die())


@pytest.mark.parametrize(
    ("provider", "trap"),
    [
        pytest.param("sqlite", partial(testing.FaultyDisk, "write", before=die), id="sqlite_write"),
        pytest.param("sqlite", partial(testing.FaultyDisk, "sync", before=die), id="sqlite_sync"),
        pytest.param("sqlite", at_system_call, id="sqlite_lock_and_witness"),
        pytest.param("file", at_system_call, id="file"),
    ],
)
def test_a_kill_before_each_write_and_sync_is_all_or_nothing(specimen_of, provider, trap):
    specimen, statuses = specimen_of(provider, 64), Counter()

    def work(nth, _):
        with trap(nth), specimen.open() as goal:
            specimen.renew(goal)

    for nth in count(1):
        specimen.reset()
        was_killed, _ = finish(*start(partial(work, nth)))
        if not was_killed:
            break
        statuses[resend(specimen, 0)] += 1

    assert statuses.keys() == {"applied", "replayed"}
    print(f"\n{provider}: {statuses.total()} kills; the resend was {dict(statuses)}")


@pytest.mark.parametrize("kills", [8, pytest.param(1000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("provider", ["sqlite", "file"])
def test_a_kill_at_a_random_moment_loses_no_acknowledged_renewal(specimen_of, provider, kills):
    specimen, chance, statuses = specimen_of(provider, 62), random.Random(kills), Counter()

    def work(acknowledge):
        goal = specimen.open()
        for version in count(specimen.version):
            specimen.renew(goal, version)
            acknowledge()

    for number in range(kills):
        specimen.reset()
        pid, pipe = start(work)
        try:
            if number % 2:  # With a reader open, the WAL is not recovered after the kill.
                specimen.open(warm=True)
            first = len(pipe.read(1))
            time.sleep(chance.uniform(0, 0.008))
        finally:
            os.kill(pid, signal.SIGKILL)
        was_killed, later = finish(pid, pipe)
        assert was_killed
        statuses[resend(specimen, first + later)] += 1
    print(f"\n{provider}: {kills} kills; the resend was {dict(statuses)}")
