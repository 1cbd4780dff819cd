"""What every benchmark uses: both tools, the fixtures, and the record of results."""

import json
import math
import os
import shutil
import statistics
import sys
import tempfile
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from tools.peer.loopx import Worker
from tools.peer.make_goal import GOAL_ID, copy_goal, make_goal

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loopx-sqlite-bench"
WORKERS = Path(__file__).parent / "workers"
SIZES = {"8KiB": 8 << 10, "64KiB": 64 << 10, "1MiB": 1 << 20, "10MiB": 10 << 20}
WINDOW = 64


class Shape(NamedTuple):
    """A fixture: a Goal of this size and history, every commit of it made by LoopX."""

    provider: str
    size: str
    commits: int = 130
    mixed: bool = False


class Copy:
    """A copy of a fixture, which keeps count of its commits and of its leases' versions."""

    def __init__(self, directory, shape, facts):
        self.directory = directory
        self.provider = shape.provider
        self.cursor = shape.commits
        self.leases = facts.pop("leases")
        self.facts = facts
        self._turns = cycle(self.leases)

    def next_lease(self):
        """The lease whose turn it is. The caller must renew it."""
        lease = next(self._turns)
        lease["version"] += 1
        self.cursor += 1
        return lease | {"version": lease["version"] - 1}

    def arguments(self, words):
        return ["--registry", f"{self.directory}/.loopx/registry.json", *words.split()]


class Bench:
    def __init__(self, peer, programs, scratch, options):
        self.peer = peer
        self.programs = programs
        self.scratch = scratch
        self.options = options
        self.executables = {"ours": str(programs / "loopx-sqlite"), "loopx": peer.executable()}
        self.cells = []

    def wants(self, row, shape=None):
        only, sizes, providers = self.options.only, self.options.sizes, self.options.providers
        named = not only or any(row == name or row.startswith(f"{name}-") for name in only)
        return named and (not shape or (shape.size in sizes and shape.provider in providers))

    def samples(self, usual):
        return min(self.options.samples or usual, usual)

    def worker(self, name, **env):
        """`ours`, `loopx` or `launcher`. -P keeps the workers' directory off Python's path."""
        command = {
            "ours": [self.programs / "python", "-P", WORKERS / "ours.py"],
            "loopx": ["node", "--no-warnings", WORKERS / "loopx.mjs"],
            "launcher": [self.programs / "python", "-I", "-S", WORKERS / "launcher.py"],
        }[name]
        return Worker(command, env=self.peer.env | env, cwd=self.scratch)

    def launch(self, launcher, command, stdin=os.devnull):
        """Milliseconds and peak MiB of a command, which must succeed."""
        log = f"{self.scratch}/output-{launcher.pid}"
        return launcher("run", command=list(map(str, command)), stdin=str(stdin), log=log)

    @contextmanager
    def copy(self, shape):
        source = self._fixture(shape)
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            copy_goal(source, directory)
            # Otherwise the first timed sync would also write the copy out.
            for path in Path(directory).rglob("*"):
                descriptor = os.open(path, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)
            yield Copy(directory, shape, json.loads((source / "facts.json").read_text()))

    def record(self, section, row, label, shape=None, **fields):
        cell = {"section": section, "row": row, "label": label, **fields}
        cell |= shape._asdict() if shape else {}
        if "loopx" in cell:
            cell["ratio"] = cell["loopx"]["median_ms"] / cell["ours"]["median_ms"]
        self.cells.append(cell)
        print(_one_line(cell), flush=True)

    def _fixture(self, shape):
        directory = CACHE / "-".join(map(str, shape))
        if not (directory / "facts.json").exists():
            print(f"LoopX is writing {shape}, once only", file=sys.stderr)
            shutil.rmtree(directory, ignore_errors=True)
            make_goal(self.peer, directory, shape.provider, empty=True)
            history = {"size": SIZES[shape.size], "commits": shape.commits, "mixed": shape.mixed}
            with self.worker("loopx") as loopx:
                facts = loopx("grow", directory=str(directory), **history)
            (directory / "facts.json").write_text(json.dumps(facts))
        return directory


def lease_words(action, lease):
    """A command on this lease, with its holder's proof."""
    return (
        f"{action} --goal-id {GOAL_ID} --todo-id {lease['todo_id']} --owner {lease['owner']} "
        f"--idempotency-key {lease['idempotency_key']} --expected-version {lease['version']}"
    )


def summary(times, peak_mib=None, **more):
    p95 = sorted(times)[math.ceil(0.95 * len(times)) - 1]
    figures = {"median_ms": statistics.median(times), "p95_ms": p95, "samples": len(times)}
    return figures | {"peak_mib": peak_mib} | more


def peak_mib(pid):
    """The most memory that a running process has held. Linux only."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def _one_line(cell):
    where = " ".join(str(cell.get(key, "")) for key in ("provider", "size", "commits"))
    line = f"{cell['row']:28}{where:22}"
    for tool in filter(cell.get, ("ours", "loopx")):
        figures = cell[tool]
        line += f"  {tool} {figures['median_ms']:8.2f} ms, p95 {figures['p95_ms']:8.2f}"
        line += f", {figures['peak_mib']:4.0f} MiB" if figures["peak_mib"] else ""
        line += f", {figures['per_second']:.0f}/s" if "per_second" in figures else ""
    if "ratio" in cell:
        line += f"  {cell['ratio']:5.1f}x"
    if goal := cell.get("goal"):
        line += f" (goal {goal}x{'' if cell['ratio'] >= goal else ': MISSED'})"
    return line
