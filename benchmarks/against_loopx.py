"""Us against LoopX. Each has its own copy of a Goal that LoopX wrote, and they take turns.

Each part yields the name and the figures of one row after another.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path

from benchmarks.bench import CACHE, SIZES, WINDOW, summary
from tools.peer.make_goal import GOAL_ID, make_goal

TOOLS = ("ours", "loopx")
FIXTURE_COMMITS = 130
WARM_UP_SECONDS = 0.4
READ_SECONDS = 1
FEWEST_READS = 9
READS = ("replay", "receipt", "scan", "audit")
# A job that commits: the commits in one sample, and the samples in one window, for each size.
WRITES = {"command": (1, (16, 16, 8)), "renew": (1, (64, 32, 8)), "life": (3, (8, 8, 4))}


class GoalCopy:
    """A copy of a fixture, which keeps count of its leases' versions."""

    def __init__(self, directory, facts):
        self.directory, self.state_bytes = directory, facts["bytes"]
        self._leases = cycle(facts["leases"])

    def next_lease(self):
        """The lease whose turn it is. The caller must renew it."""
        lease = next(self._leases)
        lease["version"] += 1
        return lease | {"version": lease["version"] - 1}

    def command(self, program, words):
        registry = f"{self.directory}/.loopx/registry.json"
        options = ["--goal-id", GOAL_ID, "--format", "json"]
        return [program, "--registry", registry, *words.split(), *options]

    def renewal_words(self):
        return (
            "task-lease renew --todo-id {todo_id} --owner {owner} "
            "--idempotency-key {idempotency_key} --expected-version {version}"
        ).format(**self.next_lease())


class Side:
    """One tool doing one job, as whole commands or as calls in a worker."""

    def __init__(self, bench, tool, job, stack):
        self._bench, self._tool, self._job = bench, tool, job
        in_process = "store_calls" if tool == "ours" else "loopx"
        self._worker = stack.enter_context(
            bench.worker("launcher" if job == "command" else in_process)
        )
        self._peak_mib = 0
        self.times = []

    @contextmanager
    def on_new_copy(self, size):
        with copy_of_fixture(self._bench, size) as self._copy:
            if self._job != "command":
                self._worker("open", directory=self._copy.directory, job=self._job)
            yield

    def step(self):
        if self._job == "command":
            return self._run_renewal_command()
        lease = {"lease": self._copy.next_lease()} if self._job == "renew" else {}
        return self._worker("time", job=self._job, **lease)

    def skip(self, commits, helper):
        """Move on by some renewals, untimed. We make them for LoopX too, since that is quicker."""
        leases = [self._copy.next_lease() for _ in range(commits)]
        if self._tool == "ours" and self._job != "command":
            for lease in leases:  # An open Goal would have made them itself.
                self._worker("time", job="renew", lease=lease)
        elif leases:
            helper("renew_all", directory=self._copy.directory, leases=leases)

    def figures(self):
        return summary(self.times) | {"peak_mib": self._peak_mib or _peak_mib(self._worker.pid)}

    def _run_renewal_command(self):
        bench, is_ours = self._bench, self._tool == "ours"
        program = bench.programs / "loopx-sqlite" if is_ours else bench.peer.executable()
        command = self._copy.command(program, self._copy.renewal_words())
        milliseconds, mib = bench.launch(self._worker, command)
        daemon_mib = 0 if is_ours else sum(map(_peak_mib, bench.peer.daemons().values()))
        self._peak_mib = max(self._peak_mib, mib + daemon_mib)
        return milliseconds


def writes(bench):
    for job, (commits, samples_by_size) in WRITES.items():
        for size, samples in zip(bench.scale.sizes, samples_by_size, strict=False):
            stride = WINDOW // bench.samples(samples)
            with _warm_sides(bench, job, size) as sides, bench.worker("store_calls") as helper:
                for _ in range(WINDOW // stride):
                    for side in sides:
                        side.skip(stride - commits, helper)
                        side.times.append(side.step())
                yield f"{job}/{size}", _figures(sides)


def reads(bench):
    yield from _time_reads(bench, ("load", *READS))


def busy_reads(bench):
    """The same, while another process spins on every core."""
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        yield from _time_reads(bench, READS)


def memory(bench):
    """The peak of our commands at the end of a window in which the Todos kept changing."""
    todo, holder = "--todo-id todo_measured", "--owner agent-a --idempotency-key measured"
    for size in bench.scale.sizes:
        with copy_of_fixture(bench, size) as copy, bench.worker("launcher") as launcher:
            commands = {
                "add": f"todo add {todo} --text Measured",
                "acquire": f"task-lease acquire {todo} {holder}",
                "renew": copy.renewal_words(),
                "complete": f"todo complete {todo} {holder} --expected-version 1",
                "list": "todo list",
            }
            with bench.worker("store_calls") as worker:
                worker("open", directory=copy.directory, job="life")
                for _ in range((-FIXTURE_COMMITS % WINDOW - len(commands)) // 3):
                    worker("time", job="life")
            program = bench.programs / "loopx-sqlite"
            peaks = {
                name: bench.launch(launcher, copy.command(program, words))[1]
                for name, words in commands.items()
            }
            state_mib = copy.state_bytes / 2**20
            yield size, peaks | {"peak_mib": max(peaks.values()), "state_mib": state_mib}


@contextmanager
def copy_of_fixture(bench, size):
    fixture = CACHE / f"written-by-loopx-{size}"
    facts = fixture / "facts.json"
    if not facts.exists():
        print(f"LoopX is writing a Goal of {size}, once only", flush=True)
        shutil.rmtree(fixture, ignore_errors=True)
        make_goal(bench.peer, fixture, "sqlite", empty=True)
        with bench.worker("loopx") as loopx:
            grown = loopx("grow", directory=str(fixture), size=SIZES[size], commits=FIXTURE_COMMITS)
        facts.write_text(json.dumps(grown))
    with bench.copy_of(fixture) as directory:
        yield GoalCopy(directory, json.loads(facts.read_text()))


def _time_reads(bench, jobs):
    for job in jobs:
        for size in bench.scale.sizes:
            with _warm_sides(bench, job, size) as sides:
                for _ in _for_seconds(READ_SECONDS, FEWEST_READS, bench.samples(WINDOW)):
                    for side in sides:
                        side.times.append(side.step())
                yield f"{job}/{size}", _figures(sides)


@contextmanager
def _warm_sides(bench, job, size):
    bench.peer.stop_daemons()  # A daemon's peak memory must be that of this size.
    with ExitStack() as stack:
        sides = [Side(bench, tool, job, stack) for tool in TOOLS]
        for side in sides:
            if job in WRITES:  # On a copy of its own, which it may fill.
                with side.on_new_copy(size):
                    _warm_up(bench, side, WARM_UP_SECONDS)
            stack.enter_context(side.on_new_copy(size))
            _warm_up(bench, side, 0 if job in WRITES else WARM_UP_SECONDS)
        yield sides


def _warm_up(bench, side, seconds):
    """Node's compiler needs a run-up."""
    for _ in _for_seconds(seconds, 1, bench.samples(WINDOW)):
        side.step()


def _for_seconds(seconds, fewest, most):
    """Counts until the time is up, but at least to `fewest` and at most to `most`."""
    end = time.monotonic() + seconds
    for done in range(most):
        if done >= fewest and time.monotonic() >= end:
            return
        yield done


def _figures(sides):
    ours, loopx = (side.figures() for side in sides)
    return {"ours": ours, "loopx": loopx, "ratio": loopx["median_ms"] / ours["median_ms"]}


def _peak_mib(pid):
    """The most memory that a running process has held."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024
