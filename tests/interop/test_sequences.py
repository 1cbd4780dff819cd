"""The same steps on two copies of a Goal, one for each tool, give the same answers and bytes."""

import time
from datetime import datetime
from random import Random
from unittest.mock import patch

import pytest

from tests.interop.sequences import Edit, Steps, clearing_the_way

STEPS = 200
FREE_TEXT = {"error", "reason", "recommended_action", "evaluated_at"}
DECORATION = {"inspection", "settlement", "lease_path"} | {
    f"recovery.{key}" for key in ("cli_args", "command", "reason")
}


def is_intended(response, key, theirs, ours):
    """Whether this is one of the ways in which we differ from LoopX on purpose."""
    if response["ok"]:  # We leave LoopX's Markdown view of the Goal for LoopX to refresh.
        return key in ("projection_outbox", "projection_delivery")
    code = response["error_code"]
    return (
        key in DECORATION
        # LoopX says `legacy` on some refusals, whatever the mode is.
        or (key, theirs) == ("handoff_mode", "legacy")
        # We refuse a negative version as bad input, before opening the store.
        or (code, ours) == ("invalid_expected_version", "absent")
        # LoopX describes an archived Todo that it says it cannot find.
        or (code == "todo_not_found" and key in ("todo_status", "claimed_by", "excluded_agents"))
    )


def differences(theirs, ours, path=""):
    """What LoopX says that we do not. We may add keys, and our sentences are our own."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key, value in theirs.items():
            if key not in ours:
                yield f"{path}{key}", value, "absent"
            elif key not in FREE_TEXT or path == "executor_constraint.":
                yield from differences(value, ours[key], f"{path}{key}.")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for pair in zip(theirs, ours, strict=True):
            yield from differences(*pair, path)
    elif theirs != ours or type(theirs) is not type(ours):
        yield path.rstrip("."), theirs, ours


def moment_of(response):
    """When LoopX read its clock, so that ours can be set to match."""
    if response.get("status") == "applied":
        return datetime.fromisoformat(response["lease"]["updated_at"]).timestamp()
    return time.time()


def generated_commands(steps, theirs, ours):
    for number in range(STEPS):
        step = steps.next(ours.head().projection)
        if isinstance(step, Edit):
            for site in (theirs, ours):
                site.mutate(f"edit-{number}", step.mutation)
        else:
            yield from clearing_the_way(ours, step.action, step.arguments)
            yield (f"task-lease {step.action}", *step.arguments)


@pytest.mark.parametrize("seed", range(3))
def test_generated_commands_get_the_same_answers_from_both(new_site, warm_loopx, provider, seed):
    theirs, ours = new_site(provider), new_site(provider)
    # LoopX gives Todos random ids, so their order in the store would not be reproducible.
    todos = sorted(ours.head().projection.member("todos"), key=lambda todo: todo["text"])
    steps = Steps(Random(f"{provider}-{seed}"), todos)
    outcomes = set()

    for command in generated_commands(steps, theirs, ours):
        expected = warm_loopx.run(*theirs.arguments(*command))
        with patch("time.time", return_value=moment_of(expected.json)):
            actual = ours.ours(*command)

        found = differences(expected.json, actual.json)
        assert [d for d in found if not is_intended(expected.json, *d)] == [], command
        assert actual.status == expected.status, command
        # A head's fingerprint covers its operation id, events, receipts and projection.
        assert ours.head() == theirs.head(), command
        outcomes.add(expected.json.get("error_code") or expected.json.get("status"))

    assert outcomes >= {"applied", "replayed", "version_mismatch", "write_scope_conflict"}
    assert ours.audit() == theirs.audit()
