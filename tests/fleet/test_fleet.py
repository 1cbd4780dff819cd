"""Real agents in containers, worktrees and accounts of their own, on a Goal that is disturbed."""

import json
import os
import shutil
import time
from collections import Counter
from itertools import count

import pytest

from tests.fleet import checker
from tests.fleet.disturber import PROVIDERS, TO_PROCESSES, TO_THE_GOAL, disturb
from tests.fleet.fleet import SANDBOXES, Fleet
from tests.support.postgres import empty_server

EVERYTHING = TO_PROCESSES, TO_THE_GOAL
WEIGHTS = {
    "acquire": 30,
    "renew": 20,
    "transfer": 3,
    "release": 8,
    "complete": 6,
    "revoke": 1,
    "resend": 12,
    "run": 3,
}


@pytest.fixture
def run_fleet(public_path, monkeypatch):
    def run(provider, seed, seconds, lanes=EVERYTHING, weights=WEIGHTS, mutation=""):
        if TO_THE_GOAL in lanes:
            monkeypatch.setenv("LOOPX_POSTGRES_DSN", empty_server().dsn)
        directory = public_path / f"{provider}-{seed}"
        directory.mkdir()
        directory.chmod(0o755)
        with Fleet(directory, provider, seed, weights, mutation) as fleet:
            disturb(fleet, seconds, *lanes)
            record = fleet.finish()
        shutil.rmtree(directory)
        return record

    return run


def assert_sound(record, name):
    violations = checker.check(record)
    kinds = Counter(violation.kind for violation in violations)
    examples = {violation.kind: violation.details for violation in reversed(violations)}
    assert not violations, f"{name}: {dict(kinds)}\n" + "\n\n".join(examples.values())

    # A fleet that did nothing would break no promise.
    told = record.acknowledgements()
    applied = Counter(json.loads(t["request"])[0] for t in told if t["status"] == "applied")
    replayed = sum(t["status"] == "replayed" for t in told)
    commands = len({tick["run"] for tick in record.events("tick")})
    print(f"\n{name}: {len(record.history)} commits, {replayed} replays, {commands} commands")
    print(dict(applied), dict(Counter(note["code"] for note in record.events("error"))))
    assert {"acquire", "renew", "complete_todo"} <= applied.keys()
    assert {t["agent"] for t in told} == SANDBOXES.keys()
    assert replayed
    assert commands


@pytest.mark.system
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_disturbed_fleet_breaks_no_promise(run_fleet, provider):
    seed = PROVIDERS.index(provider)
    assert_sound(run_fleet(provider, seed, seconds=3), f"{provider}, seed {seed}")


@pytest.mark.soak
def test_a_disturbed_fleet_breaks_no_promise_for_ten_minutes(run_fleet):
    """LOOPX_FLEET_SECONDS and LOOPX_FLEET_SEED change how long it runs, and where it starts."""
    deadline = time.monotonic() + float(os.environ.get("LOOPX_FLEET_SECONDS", 600))
    for seed in count(int(os.environ.get("LOOPX_FLEET_SEED", 3))):
        provider = PROVIDERS[seed % len(PROVIDERS)]
        assert_sound(run_fleet(provider, seed, seconds=20), f"{provider}, seed {seed}")
        if time.monotonic() > deadline:
            break


@pytest.mark.system
@pytest.mark.parametrize(
    ("mutation", "provider", "disturbance", "violation"),
    [
        ("no_kernel_lock", "file", "kill_container", "lost write"),
        ("unregistered_holders_keep_nobody_out", "sqlite", "unregister", "two holders of a scope"),
        ("overtaken_leases_come_back", "sqlite", "step_clock", "overtaken lease used"),
        ("detached_children_are_left", "sqlite", "kill_run", "commands overlapped"),
    ],
)
def test_the_checker_fails_without_a_safeguard(
    run_fleet, mutation, provider, disturbance, violation
):
    weights = {"run": 1} if disturbance == "kill_run" else {"acquire": 1, "renew": 2}
    for seed in range(10):  # The fault needs a race, which the first round nearly always has.
        record = run_fleet(provider, seed, 2, [[disturbance]], weights, mutation)
        if violation in {found.kind for found in checker.check(record)}:
            print(f"\n{mutation}: found in round {seed + 1}")
            return
    pytest.fail(f"the checker never found: {violation}")
