"""Real agents in containers, worktrees and accounts of their own, on a Goal that is disturbed."""

import json
import os
import shutil
import time
from collections import Counter
from itertools import count

import pytest

from tests.fleet import checker, journal
from tests.fleet.disturber import PROVIDERS, TO_PROCESSES, TO_THE_CACHES, TO_THE_GOAL, disturb
from tests.fleet.fleet import SANDBOXES, Fleet
from tests.support.postgres import empty_server

EVERYTHING = TO_PROCESSES, TO_THE_GOAL, TO_THE_CACHES
WEIGHTS = {
    "acquire": 24,
    "acquire_next": 8,
    "fail": 3,
    "reopen": 3,
    "configure": 0.5,
    "renew": 20,
    "transfer": 3,
    "release": 8,
    "complete": 10,
    "revoke": 0.7,
    "resend": 12,
    "look": 4,
    "run": 2.5,
    "run_next": 1.5,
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
            deadline = time.monotonic() + seconds

            def is_enough():
                """On a slow machine, the agents get longer to do some of everything."""
                late_seconds = time.monotonic() - deadline
                if late_seconds < 0 or mutation or late_seconds > 60:
                    return late_seconds >= 0
                return not not_yet_done(journal.read(fleet.journal))

            disturb(fleet, lanes, is_enough)
            record = fleet.finish()
        shutil.rmtree(directory)
        return record

    return run


def not_yet_done(notes):
    """A fleet that did nothing would break no promise."""
    told = [note for note in notes if note["event"] == "told"]
    done = {json.loads(note["request"])[0] for note in told if note["status"] == "applied"}
    done |= {note["status"] for note in told} | {note["agent"] for note in told}
    if len({note["run"] for note in notes if note["event"] == "tick"}) >= 3:
        done.add("commands")
    wanted = {"acquire", "acquire_next", "renew", "release", "complete_todo", "fail_todo"}
    return {*wanted, "import_todos", "replayed", "commands", *SANDBOXES} - done


def assert_sound(record, name):
    violations = checker.check(record)
    kinds = Counter(violation.kind for violation in violations)
    examples = {violation.kind: violation.details for violation in reversed(violations)}
    assert not violations, f"{name}: {dict(kinds)}\n" + "\n\n".join(examples.values())
    assert not not_yet_done(record.notes)
    commands = len({tick["run"] for tick in record.events("tick")})
    commits = Counter(commit.operation_id.partition(":")[0] for commit in record.history)
    print(f"\n{name}: {commands} commands, {len(record.history)} commits: {dict(commits)}")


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
    for seed in range(30):  # The fault needs a race, which most rounds have.
        record = run_fleet(provider, seed, 2, [[disturbance]], weights, mutation)
        if violation in {found.kind for found in checker.check(record)}:
            print(f"\n{mutation}: found in round {seed + 1}")
            return
    pytest.fail(f"the checker never found: {violation}")
