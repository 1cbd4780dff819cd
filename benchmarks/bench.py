"""What every part of the benchmark uses: the installed tools, their workers, and statistics."""

import math
import os
import signal
import statistics
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from benchmarks import install, servers
from tools.peer.loopx import Peer, Worker
from tools.peer.make_goal import copy_goal

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loopx-sqlite-bench"
WORKERS = Path(__file__).parent / "workers"
SIZES = {"8KiB": 8 << 10, "64KiB": 64 << 10, "1MiB": 1 << 20}
WINDOW = 64
"""Commits between checkpoints. A proof grows along a window, so samples cover whole ones."""


class Scale(NamedTuple):
    name: str
    backlog: int
    kept_open: int
    processes: tuple
    ages: tuple
    sizes: tuple
    most_samples: float


FULL = Scale("full", 1000, 100, (1, 8, 32), (200, 10_000, 100_000), tuple(SIZES), math.inf)
SMOKE = Scale("smoke", 24, 5, (1, 2, 3), (10, 60, 180), ("8KiB",), 2)


class Bench:
    def __init__(self, scale, scratch, stack):
        self.scale, self.scratch, self._stack = scale, scratch, stack
        self.programs = install.wheel(CACHE / "venv")
        self.peer = stack.enter_context(Peer(scratch))
        self.server_versions = {}

    @classmethod
    @contextmanager
    def start(cls, scale, parent):
        """Every store and server gets its directory under `parent`, so all sync to one disk."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped.
        CACHE.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=parent))
            os.chmod(scratch, 0o711)  # Under root, PostgreSQL runs as another user.
            tempfile.tempdir = scratch
            yield cls(scale, Path(scratch), stack)

    @cached_property
    def postgresql(self):
        server = servers.postgresql(self.programs / "python")
        dsn, self.server_versions["postgresql"] = self._stack.enter_context(server)
        return dsn

    @cached_property
    def etcd(self):
        server = servers.etcd(install.etcd(CACHE / "etcd"), self.scratch)
        address, self.server_versions["etcd"] = self._stack.enter_context(server)
        return address

    def samples(self, usual):
        return min(usual, self.scale.most_samples)

    def worker(self, name, **env):
        """A process that runs one of the scripts in `workers`."""
        python = self.programs / "python"
        command = {
            "queue_calls": [python, WORKERS / "queue_calls.py"],
            "store_calls": [python, WORKERS / "store_calls.py"],
            "loopx": ["node", "--no-warnings", WORKERS / "loopx.mjs"],
            "launcher": [python, "-I", "-S", WORKERS / "launcher.py"],
        }[name]
        return Worker(command, env=self.peer.env | env, cwd=self.scratch)

    def launch(self, launcher, command):
        """Milliseconds and peak MiB of a command, which must succeed."""
        log = f"{self.scratch}/output-{launcher.pid}"
        return launcher("run", command=list(map(str, command)), log=log)

    @contextmanager
    def copy_of(self, goal_directory):
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            copy_goal(goal_directory, directory)
            # Otherwise the first timed sync would also write the copy out.
            for path in Path(directory).rglob("*"):
                descriptor = os.open(path, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)
            yield directory


def summary(times):
    """Of times in milliseconds."""
    return {
        "median_ms": statistics.median(times),
        "mean_ms": statistics.fmean(times),
        "p99_ms": sorted(times)[math.ceil(0.99 * len(times)) - 1],
        "samples": len(times),
    }
