"""Grows one Goal to 100,000 finished Todos, keeps a copy at each age, and checks the oldest.

Every Todo is added, claimed and completed through the library, with default settings and every
write synced. A run that is interrupted goes on from the last copy. `make bench` times the copies.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import options as shared_options
from benchmarks.bench import WINDOW, Bench
from benchmarks.queues import Queue, in_rotation
from tools.peer.loopx import PeerError
from tools.peer.make_goal import GOAL_ID, copy_goal

PROGRESS_EVERY = 2000
FIRST_COMPLETION = "first-completion.json"
CHECKS = "checks.json"


def timings(bench, kept):
    """The part `age`. It works on copies, so the Goals in `kept` can be timed again."""
    ages = bench.scale.ages
    if not (kept / CHECKS).exists():
        raise PeerError(f"{kept} holds no grown Goal. Run `make bench-grow` first.")
    yield "checks", json.loads((kept / CHECKS).read_text())
    for age in ages:
        files = [path for path in (kept / str(age)).rglob("*") if path.is_file()]
        yield f"disk/{age}", {"kb_each": sum(path.stat().st_size for path in files) / 1000 / age}
    with ExitStack() as copies:
        goals = {age: _goal(copies.enter_context(bench.copy_of(kept / str(age)))) for age in ages}
        for interface, job, rounds in ("command", "renewals", 4), ("library", "lives", 12):
            with ExitStack() as stack:
                clients = {
                    f"{job}/{age}": stack.enter_context(goal.client(bench, interface))
                    for age, goal in goals.items()
                }
                counts = bench.samples(rounds), bench.samples(WINDOW // 4)
                yield from in_rotation(clients, f"time_{job}", *counts).items()


def grow(bench, kept):
    growing, finished = kept / "growing", 0
    for age in bench.scale.ages:
        if not (kept / str(age)).exists():
            shutil.rmtree(growing, ignore_errors=True)
            goal = _goal(growing)
            if finished:
                copy_goal(kept / str(finished), growing)
            else:
                _create(bench, goal)
            _finish_todos(bench, goal, max(finished, 1), age)
            # The registry names its directory, which a rename would leave behind.
            for registry in growing.glob("*/registry*.json"):
                registry.write_text(
                    registry.read_text().replace(str(growing), str(kept / str(age)))
                )
            growing.rename(kept / str(age))
        finished = age


def check(bench, oldest):
    """Raises unless the Goal verifies, replays its first completion, and still serves LoopX."""
    with bench.copy_of(oldest) as directory:
        place = ["--registry", f"{directory}/.loopx/registry.json", "--format", "json"]

        def run(program, words):
            command = [program, *place, *words.split(), "--goal-id", GOAL_ID]
            done = subprocess.run(command, env=bench.peer.env, cwd=directory, capture_output=True)
            if done.returncode:
                raise PeerError(f"{words} failed: {(done.stdout + done.stderr).decode()[:2000]}")
            return json.loads(done.stdout)

        start = time.monotonic()
        run(bench.programs / "loopx-sqlite", "db verify")
        verify_seconds = time.monotonic() - start

        first = json.loads((oldest / FIRST_COMPLETION).read_text())
        with _goal(directory).client(bench) as client:
            again = client("complete", **first["request"])
        if again != first["answer"] | {"status": "replayed"}:
            raise PeerError(f"the first completion was {first['answer']}, but is now {again}")

        loopx = bench.peer.executable()
        added = run(loopx, "todo add --role agent --task-class advancement_task --text Newest")
        todo = f"--todo-id {added['todo_id']}"
        run(loopx, f"task-lease acquire {todo} --owner agent-0 --idempotency-key newest")
        proof = "--task-lease-idempotency-key newest --task-lease-expected-version 1"
        run(loopx, f"todo complete {todo} --agent-id agent-0 {proof}")
        with _goal(directory).client(bench) as client:
            if client("unfinished"):
                raise PeerError("LoopX's completion left its Todo open")
    return {"verify_seconds": verify_seconds}


def _goal(directory):
    return Queue("sqlite", GOAL_ID, str(directory))


def _create(bench, goal):
    """Makes the Goal and finishes its first Todo, noting the request so that it can be resent."""
    with goal.worker(bench) as worker:
        worker("create", **goal._asdict(), owners=["agent-0"], tasks=1)
        goal.open(worker)
        request = worker("claim")
        first = {"request": request, "answer": worker("complete", **request)}
    Path(goal.directory, FIRST_COMPLETION).write_text(json.dumps(first))


def _finish_todos(bench, goal, finished, age):
    with goal.client(bench) as client:
        while finished < age:
            times = client("time_lives", count=min(PROGRESS_EVERY, age - finished))
            finished += len(times)
            print(f"{finished:7,} finished, at {sum(times) / len(times):.2f} ms each", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    options = shared_options.parse(parser)
    options.aged.mkdir(parents=True, exist_ok=True)
    (options.aged / CHECKS).unlink(missing_ok=True)
    with Bench.start(options.scale, options.scratch) as bench:
        grow(bench, options.aged)
        checks = check(bench, options.aged / str(options.scale.ages[-1]))
    (options.aged / CHECKS).write_text(json.dumps(checks))
    print(f"The Goals in {options.aged} are ready, and the oldest has passed its checks.")


if __name__ == "__main__":
    try:
        main()
    except PeerError as error:
        sys.exit(str(error))
