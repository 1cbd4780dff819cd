"""Eight processes compete for one Todo while some are killed. Their own log is the judge."""

import itertools
import random
import signal
import time

import pytest

from tests.supervision.processes import EXPORT_PID, PATIENCE_SECONDS, finish
from tests.support.goals import AGENTS

COMPETITORS = 8
# A leader and a child both write, and ignore TERM, so anything left running shows in the log.
WORK = """
    trap '' TERM
    beat() {
        while [ $((n += 1)) -le $1 ]; do echo $LOOPX_LEASE_EPOCH $RUN >> log; sleep 0.01; done
    }
    beat 3000 &
    beat 10
"""


def compete(runs, seed, turns, ttl_seconds, signals):
    chance = random.Random(seed)
    log = runs.directory / "log"
    log.touch()
    options = ("--wait", "inf", "--ttl-seconds", ttl_seconds, "--grace-seconds", 0.05)

    def enter():
        return runs.start(WORK, *options, owner=chance.choice(AGENTS), prelude=EXPORT_PID)

    def beats():
        return [tuple(map(int, line.split())) for line in log.read_text().split("\n")[:-1]]

    field, seen, struck, frozen = [enter() for _ in range(COMPETITORS)], set(), 0, []
    last_turn_at = time.monotonic()
    while len(seen) < turns:
        assert time.monotonic() < last_turn_at + PATIENCE_SECONDS, "nobody got the lease"
        time.sleep(0.01)
        for epoch, pid in set(beats()[-1:]) - seen:
            seen.add((epoch, pid))
            last_turn_at = time.monotonic()
            while frozen:
                frozen.pop().send_signal(signal.SIGCONT)
            holders = [run for run in field if run.pid == pid]
            if holders and (not struck or chance.random() < 0.5):
                number = chance.choice(signals)
                holders[0].send_signal(number)
                frozen += holders if number == signal.SIGSTOP else []
                struck += 1
            elif chance.random() < 0.5:
                chance.choice(field).kill()
        for place, run in enumerate(field):
            if run.poll() is not None:
                assert finish(run).status in (0, 75, 137, -9, -15)
                field[place] = enter()
    for run in field:
        run.kill()
        run.wait()
    for run in field:
        finish(run)

    # A command that overlapped another would appear twice here, or out of order.
    stretches = [stretch for stretch, _ in itertools.groupby(beats())]
    assert len(stretches) >= turns
    assert struck
    assert all(earlier[0] < later[0] for earlier, later in itertools.pairwise(stretches))


def test_commands_never_overlap_and_epochs_only_rise(runs):
    compete(runs, seed=1, turns=8, ttl_seconds=6, signals=[signal.SIGKILL])


@pytest.mark.soak
@pytest.mark.parametrize("seed", [2, 3])
def test_commands_never_overlap_through_kills_freezes_and_expiries(runs, seed):
    signals = [signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGSTOP]
    compete(runs, seed, turns=100, ttl_seconds=3, signals=signals)
