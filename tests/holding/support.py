"""What the tests of holds share."""

import time

import pytest

from loopx_sqlite import OutcomeUnknown, StoreUnavailable
from loopx_sqlite.holding import keeper, lookout
from tests.supervision.processes import PATIENCE_SECONDS


@pytest.fixture(autouse=True)
def patient_holds(monkeypatch):
    """On a slow machine a hold must not give up a wait that the test expects it to see out."""
    monkeypatch.setattr(keeper, "_RELEASE_WAIT_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(keeper, "_STALLED_WAIT_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(keeper, "_LAST_CHANCE_TICKS", 10 * PATIENCE_SECONDS)


@pytest.fixture
def rare_reads(monkeypatch):
    """A hold reads its lease when the test says so, and not between two of the test's steps."""
    monkeypatch.setattr(keeper, "_READ_EVERY_SECONDS", 60)
    monkeypatch.setattr(lookout, "_READ_AFTER_SECONDS", 60)
    monkeypatch.setattr(lookout, "TRUST_SECONDS", 90)


@pytest.fixture
def frequent_reads(monkeypatch):
    monkeypatch.setattr(keeper, "_READ_EVERY_SECONDS", 0.01)


@pytest.fixture
def host(monkeypatch):
    """Moves the host's clocks: `host(time=60)` is a minute's sleep."""

    def move(**seconds_by_clock):
        for name, seconds in seconds_by_clock.items():
            clock = getattr(time, name)
            monkeypatch.setattr(time, name, lambda clock=clock, by=seconds: clock() + by)

    return move


def hold(project, todo_id="todo_work", **options):
    defaults = {"owner": "agent-a", "idempotency_key": "execution-a", "ttl_seconds": 600}
    return project.goal.hold(todo_id, **defaults | options)


def actions(project):
    return [event.action for event in reversed(project.goal.history("todo_work"))]


def status(project):
    return project.goal.inspect("todo_work").status


def intercept(project, action, instead):
    """`instead(send, count)` stands between the hold and the Goal. Returns the requests made."""
    real, requests = getattr(project.goal, action), []

    def call(*arguments, **options):
        requests.append((arguments, options))
        return instead(lambda: real(*arguments, **options), len(requests))

    setattr(project.goal, action, call)
    return requests


class Outage:
    """No lease can be read through `project.goal` until the `end`."""

    def __init__(self, project):
        self._is_over = False
        self.requests = intercept(project, "inspect", self._answer)

    def end(self):
        self._is_over = True

    def _answer(self, send, count):
        if not self._is_over:
            raise StoreUnavailable("store_down", "it is restarting")
        return send()


def lose_first_response(send, count):
    result = send()
    if count == 1:
        raise OutcomeUnknown("commit_outcome_unknown", "the response was lost")
    return result
