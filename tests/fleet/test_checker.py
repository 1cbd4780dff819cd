"""The checker can fail: a sound record passes, and each forgery of it is caught."""

import json

import pytest

from tests.fleet.checker import Commit, Record, check


def lease(todo_id, key, epoch, at, scopes=("src/",), status="active"):
    return {
        "todo_id": todo_id,
        "idempotency_key": key,
        "lease_epoch": epoch,
        "status": status,
        "write_scopes": list(scopes),
        "updated_at": f"2030-01-01T00:00:{at:02}Z",
        "expires_at": f"2030-01-01T00:00:{at + 3:02}Z",
    }


def sent(key):
    return {"event": "sent", "request": json.dumps(["acquire", [], {"idempotency_key": key}])}


def told(key, cursor, status="applied"):
    proof = {"cursor": cursor, "operation_id": f"op-{cursor}", "receipt": cursor}
    return sent(key) | {"event": "told", "status": status, **proof}


def refused(key):
    return sent(key) | {"event": "error", "is_refusal": True, "code": "todo_lease_conflict"}


def run(key):
    return {"event": "run", "run": key, "agent": key, "completes": False}


def pulse(at):
    return {"event": "pulse", "at": at}


def tick(key, epoch):
    return {"event": "tick", "run": key, "todo": "x", "epoch": epoch}


def kinds_found(notes=(), leases=None, backups=None):
    """By default, `a` holds the Todo x, and then, once that has expired, `b` does."""
    history, state = [], {}
    for cursor, changed in enumerate(leases or [A, lease("x", "b", 2, 5)], 1):
        state = state | {changed["todo_id"]: changed}
        history.append(Commit(cursor, f"op-{cursor}", [cursor], state, {"x": "open"}))
    numbered = [note | {"line": line} for line, note in enumerate(notes)]
    return {violation.kind for violation in check(Record(numbered, history, backups or {}))}


A = lease("x", "a", 1, 0)
IN_TURN = [sent("a"), told("a", 1), sent("b"), told("b", 2), sent("a"), told("a", 1, "replayed")]
OVERLAP = [run("b"), tick("b", 2), tick("a", 1)]


@pytest.mark.parametrize(
    "notes",
    [
        IN_TURN,
        [sent("b"), sent("a"), told("b", 2), told("a", 1)],
        [run("a"), tick("a", 1), run("b"), tick("b", 2)],
        [run("a"), tick("a", 1), {"event": "clock", "seconds": 4}, *OVERLAP],
        [run("a"), tick("a", 1), {"event": "paused", "agent": "a"}, *OVERLAP],
        [run("a"), tick("a", 1), pulse(0), *OVERLAP, pulse(2)],
    ],
)
def test_a_sound_record_passes(notes):
    assert kinds_found(notes) == set()


@pytest.mark.parametrize(
    ("kind", "notes"),
    [
        ("lost write", [sent("c"), told("c", 3)]),
        ("lost write", [sent("a"), told("a", 1) | {"operation_id": "another"}]),
        ("lost write", [run("c"), tick("c", 3)]),
        ("applied twice", [sent("a"), told("a", 1), sent("a"), told("a", 2)]),
        ("refused but written", [sent("a"), refused("a")]),
        ("out of order", [sent("b"), told("b", 2), sent("a"), told("a", 1)]),
        ("bad backup", [*IN_TURN, {"event": "backup", "name": "short"}]),
        ("commands overlapped", [run("a"), tick("a", 1), *OVERLAP]),
        ("commands overlapped", [run("a"), {"event": "clock", "seconds": -4}, *OVERLAP]),
        ("commands overlapped", [run("a"), {"event": "paused", "agent": "b"}, *OVERLAP]),
        ("commands overlapped", [pulse(0), pulse(2), run("a"), *OVERLAP, pulse(2.1), pulse(4)]),
        ("unexpected error", [{"event": "error", "is_refusal": False, "code": "store_damaged"}]),
    ],
)
def test_an_answer_that_the_history_belies_is_caught(kind, notes):
    assert kinds_found(notes, backups={"short": ["op-1"]}) == {kind}


@pytest.mark.parametrize(
    ("kind", "leases"),
    [
        ("two holders of a Todo", [A, lease("x", "b", 2, 2)]),
        ("epoch issued twice", [A, lease("x", "b", 1, 2)]),
        ("epoch fell", [lease("x", "a", 2, 0), lease("x", "b", 1, 5)]),
        ("ended lease used", [A, lease("x", "a", 1, 5)]),
        ("two holders of a scope", [A, lease("y", "b", 1, 2, ["**/*.py"])]),
        ("overtaken lease used", [A, lease("y", "b", 1, 5), lease("x", "a", 1, 2)]),
    ],
)
def test_a_history_with_two_holders_is_caught(kind, leases):
    assert kinds_found(leases=leases) == {kind}


@pytest.mark.parametrize(
    ("kinds", "statuses"),
    [
        (set(), ["open", "done", None]),
        ({"lost Todo"}, ["open", None]),
        ({"Todo came back"}, ["open", "done", None, "open"]),
    ],
)
def test_only_a_finished_todo_may_be_pruned_and_it_stays_so(kinds, statuses):
    states = [{"x": status} if status else {} for status in statuses]
    history = [Commit(n, f"op-{n}", [], {}, state) for n, state in enumerate(states, 1)]

    assert {violation.kind for violation in check(Record([], history, {}))} == kinds


def test_a_key_that_takes_two_todos_and_a_todo_that_is_taken_early_are_caught():
    lines = [{"todo_id": "x", "after": ["y"]}]
    imported = {"event": "sent", "request": json.dumps(["import_todos", [lines], {}])}

    assert kinds_found(leases=[A, lease("y", "a", 1, 0, [])]) == {"applied twice"}
    assert kinds_found([imported]) == {"taken too early"}
