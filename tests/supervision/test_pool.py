"""Whole pools of real workers. The store's history and the workers' own log are the judges."""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.supervision.processes import EXPORT_PID, Runs, finish
from tests.support.goals import Project

pytestmark = pytest.mark.system

WORKERS = [f"worker-{number}" for number in range(6)]
POISON = "todo_poison"
# A Todo's text names the mishap that its first attempt has.
WORK = """
    echo "start $LOOPX_TODO_ID $LOOPX_LEASE_EPOCH" >> log
    case $LOOPX_TODO_TEXT in
        *poison*) exit 7 ;;
        *plain*) ;;
        *) if mkdir "tried-$LOOPX_TODO_ID" 2>&-; then
            case $LOOPX_TODO_TEXT in
                *fail*) exit 3 ;;
                *hang*) setsid sleep 600 &
                    while :; do head -c 600 /dev/zero >> hung-$RUN; sleep 0.1; done ;;
                *kill-run*) kill -KILL $RUN; sleep 600 ;;
                *kill-all*) read -r _ _ _ standby _ < /proc/$PPID/stat
                    kill -KILL $standby; kill -STOP $PPID; kill -KILL $RUN $PPID $$ ;;
            esac
        fi ;;
    esac
    echo "done $LOOPX_TODO_ID $LOOPX_LEASE_EPOCH" >> log
"""
# Time flies for a worker whose command hangs, so no other times out, however slow the machine.
HANG_CLOCK = """
import time, types
from loopx_sqlite.supervision import supervisor
open(hung := f"hung-{os.getpid()}", "w").close()
monotonic = lambda: time.monotonic() + os.path.getsize(hung)
supervisor.time = types.SimpleNamespace(monotonic=monotonic, sleep=time.sleep)
"""
MISHAPS = ["fail"] * 20 + ["hang"] * 4 + ["kill-run"] * 5 + ["kill-all"] * 3


def backlog(chance):
    kinds = MISHAPS + ["plain"] * (299 - len(MISHAPS))
    chance.shuffle(kinds)
    todos = []
    for number, kind in enumerate(kinds):
        earlier = chance.sample(todos, min(len(todos), 3)) if number >= 12 else []
        todos.append(
            {
                "todo_id": f"todo_{number:03}",
                "text": f"Job {number}: {kind}",
                "priority": f"P{chance.randrange(5)}",
                "after": [todo["todo_id"] for todo in earlier],
            }
        )
    return [*todos, {"todo_id": POISON, "text": "poison", "priority": "P0", "after": []}]


def drain_with_restarts(runs):
    """Returns what each worker printed, including those that were killed and started again."""

    def start(owner):
        options = ("--drain", "--complete", "--timeout", 600, "--ttl-seconds", 12)
        return runs.start(WORK, *options, todo=None, owner=owner, prelude=EXPORT_PID + HANG_CLOCK)

    running, results = {owner: start(owner) for owner in WORKERS}, []
    give_up = time.monotonic() + 120
    while running:
        assert time.monotonic() < give_up, "the pool never finished"
        time.sleep(0.05)
        for owner in [owner for owner, run in running.items() if run.poll() is not None]:
            results.append(finish(running.pop(owner)))
            if results[-1].status == -9:
                running[owner] = start(owner)
    return results


def test_six_workers_drain_300_todos_through_failures_hangs_and_kills(tmp_path):
    todos = backlog(random.Random(1))
    (tmp_path / "backlog.jsonl").write_text("\n".join(map(json.dumps, todos)))
    with (
        Project(tmp_path, todos=(), agents=WORKERS, real_time=True) as project,
        Runs(project) as runs,
    ):
        assert project.call("todo import", tmp_path / "backlog.jsonl").status == 0
        results = drain_with_restarts(runs)
        events = project.goal.history(limit=1000)[::-1]
        poison = project.goal.show_todo(POISON)

    assert Counter(result.status for result in results) == {-9: 8, 1: 6}
    assert poison.status == "blocked"
    reasons = [failure["reason"] for failure in poison.failures]
    assert reasons == ["the command exited with status 7"] * 3

    completed = [event.todo_id for event in events if event.action == "complete"]
    assert sorted(completed) == [todo["todo_id"] for todo in todos[:-1]]

    log = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    after, done = {todo["todo_id"]: todo["after"] for todo in todos}, []
    for what, todo_id, _ in log:
        assert set(after[todo_id]) <= set(done), f"{todo_id} started too early"
        if what == "done":
            done.append(todo_id)
    assert sorted(done) == sorted(completed)

    # No attempt was lost to a race: each grant started a command, and only mishaps needed another.
    started = [(todo_id, int(epoch)) for what, todo_id, epoch in log if what == "start"]
    granted = [(event.todo_id, event.lease_epoch) for event in events if event.action == "acquire"]
    assert sorted(started) == sorted(granted)
    assert len(started) == 299 + len(MISHAPS) + 3
    failures = Counter(event.todo_id for event in events if event.action in ("fail", "expire"))
    for todo in todos[:-1]:
        kind = todo["text"].split()[-1]
        assert failures[todo["todo_id"]] == (kind in ("fail", "hang", "kill-all")), todo


def test_the_example_lands_every_todo_once_and_in_order(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "pool.sh"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(script, cwd=tmp_path, env=environment, text=True, timeout=120)

    first, *middle, last = map(str.strip, output.partition("oldest first:\n")[2].splitlines())
    assert "Write the outline" in first
    assert len(set(middle)) == len(middle) == 3
    assert "Make the index" in last
