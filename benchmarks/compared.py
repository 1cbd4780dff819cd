"""Us against LoopX. Each has its own copy of one fixture, and they take turns, sample by sample."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from benchmarks.bench import WINDOW, Shape, lease_words, peak_mib, summary
from tools.peer.make_goal import GOAL_ID

TOOLS = ("ours", "loopx")
PROVIDERS = ("sqlite", "file")
USUAL_SIZES = ("8KiB", "64KiB", "1MiB")
LONG = [Shape("sqlite", "8KiB", commits) for commits in (1000, 100_000)]
WARM_UP_SECONDS = 0.4
READ_SECONDS = 2
FEWEST_READS = 3


class Row(NamedTuple):
    label: str
    sqlite_goals: tuple = (None,) * 3
    file_goal: int | None = None
    # Starts of Python, syncs and SHA-256 passes that no implementation of the SQLite store avoids.
    floor: tuple = (0, 0, 0)
    # For a row that commits: samples over one window, at each usual size.
    samples: tuple | None = None


ROWS = {
    "command-renew": Row("`task-lease renew`, daemon warm", (5, 5, 6), 3, (1, 1, 2), (64, 64, 16)),
    "command-cold": Row("`task-lease renew`, daemon cold", (10, 10, 8), None, (1, 1, 2), (8, 8, 8)),
    "command-inspect": Row("`task-lease inspect`, daemon warm", (5, 5, 5), None, (1, 0, 2)),
    "renew": Row("renew, Goal kept open", (10, 20, 20), 2, (0, 1, 2), (64, 64, 16)),
    "commit": Row("commit, from a dict", (5, 5, 5), 2, (0, 1, 2), (64, 64, 64)),
    "load": Row("load, parsed", (3, 3, 3), 2),
    "load-afresh": Row("load, parsed, on a new connection", floor=(0, 0, 2)),
    "scan-text": Row("scan of 100, ours as canonical text", (3, 3, 3), 2, (0, 0, 256)),
    "scan-parsed": Row("scan of 100, parsed", (3, 3, 3), 2, (0, 0, 256)),
    "replay": Row("replay at an old window's end, from a dict", (2, 2, 2), 2, (0, 0, 128)),
    "replay-first": Row("the same, in the window that added the Todos", (2, 2, 2), 2, (0, 0, 128)),
    "receipt": Row("receipt at an old window's end", (2, 2, 2), 2, (0, 0, 128)),
    "audit": Row("audit", (2, 2, 2), 2, (0, 0, 260)),
}


class Side:
    """One tool doing one row's work, as whole commands or as calls in a worker."""

    def __init__(self, bench, tool, name, worker):
        self._bench, self._tool, self._name, self._worker = bench, tool, name, worker
        self._is_command = name.startswith("command-")
        self._step = name.replace("-", "_")
        self._peak_mib = 0
        self.times = []

    @contextmanager
    def on_copy(self, shape):
        with self._bench.copy(shape) as self.copy:
            if not self._is_command:
                self._worker("open", directory=self.copy.directory, step=self._step)
            yield

    def step(self):
        if self._is_command:
            return self._command()
        if self._name == "commit":
            self.copy.cursor += 1
        lease = {"lease": self.copy.next_lease()} if self._name == "renew" else {}
        return self._worker("time", step=self._step, **lease)

    def skip(self, count, helper):
        """Move on by `count` commits, untimed. Most are ours, since that is quicker."""
        if self._name == "commit":
            own = count
        else:  # The last is the tool's own if it caches what it proved, as it would have then.
            caches = self._name == "renew" or self.copy.provider == "file"
            own = min(count, caches and self._name != "command-cold")
        if leases := [self.copy.next_lease() for _ in range(count - own)]:
            helper("advance", directory=self.copy.directory, leases=leases)
        for _ in range(own):
            self.step()

    def summary(self):
        return summary(self.times, self._peak_mib or peak_mib(self._worker.pid))

    def _command(self):
        peer, is_loopx = self._bench.peer, self._tool == "loopx"
        if self._name == "command-inspect":
            todo_id = self.copy.leases[0]["todo_id"]
            words = f"task-lease inspect --goal-id {GOAL_ID} --todo-id {todo_id}"
        else:
            words = lease_words("task-lease renew", self.copy.next_lease())
        if is_loopx and self._name == "command-cold":
            peer.stop_daemons()
        command = [self._bench.executables[self._tool], *self.copy.arguments(words)]
        milliseconds, mib = self._bench.launch(self._worker, [*command, "--format", "json"])
        mib += sum(map(peak_mib, peer.daemons().values())) if is_loopx else 0
        self._peak_mib = max(self._peak_mib, mib)
        return milliseconds


def compare(bench, name, shape, samples):
    """Both tools' figures for one row on one fixture."""
    bench.peer.stop_daemons()  # A daemon's peak memory must be that of this fixture.
    with ExitStack() as stack:
        sides = {}
        for tool in TOOLS:
            worker = bench.worker("launcher" if name.startswith("command-") else tool)
            side = sides[tool] = Side(bench, tool, name, stack.enter_context(worker))
            if shape.size != "10MiB" and shape.commits <= 1000:
                with side.on_copy(shape):  # Node's compiler needs a run-up.
                    _repeat(side.step, WARM_UP_SECONDS, 1, bench.samples(WINDOW))
            stack.enter_context(side.on_copy(shape))
            side.step()
        if ROWS[name].samples:
            helper = stack.enter_context(bench.worker("ours"))
            stride = WINDOW // bench.samples(samples)
            for _ in range(WINDOW // stride):
                for side in sides.values():
                    side.skip(-(side.copy.cursor + 1) % stride, helper)
                    side.times.append(side.step())
        else:

            def take_turns():
                for side in sides.values():
                    side.times.append(side.step())

            fewest = 16 if name == "command-inspect" else FEWEST_READS
            _repeat(take_turns, READ_SECONDS, bench.samples(fewest), bench.samples(WINDOW))
        facts = {key: side.copy.facts[key] for key in ("bytes", "todos")}
        return facts | {tool: side.summary() for tool, side in sides.items()}


def usual(bench):
    for provider in PROVIDERS:
        for name, row in ROWS.items():
            for index, size in enumerate(USUAL_SIZES):
                shape = Shape(provider, size)
                # LoopX's File store keeps its proofs for the process, however it is opened.
                if not bench.wants(name, shape) or (name, provider) == ("load-afresh", "file"):
                    continue
                figures = compare(bench, name, shape, row.samples and row.samples[index])
                if provider == "sqlite":
                    figures |= {"goal": row.sqlite_goals[index], "floor": row.floor}
                bench.record(provider, name, row.label, shape, **{"goal": row.file_goal} | figures)


def unusual(bench):
    mixed = [
        Shape(provider, size, mixed=True) for provider in PROVIDERS for size in USUAL_SIZES[1:]
    ]
    for section, names, shapes, samples in (
        ("mixed", ("scan-text", "replay", "audit"), mixed, None),
        ("long", ("renew", "replay", "audit"), LONG, WINDOW),
        ("huge", ("command-renew", "command-inspect", "renew"), [Shape("sqlite", "10MiB", 66)], 4),
    ):
        for name in names:
            for shape in shapes:
                if bench.wants(f"{section}-{name}", shape):
                    figures = compare(bench, name, shape, samples)
                    bench.record(section, f"{section}-{name}", ROWS[name].label, shape, **figures)


def growth(bench):
    """Here a tool takes turns with itself, since a call is slower the longer its rival has run."""
    if bench.wants("growth", LONG[0]):
        growths = {tool: _growth(bench, tool) for tool in TOOLS}
        bench.record(
            "growth", "growth", "A renewal at 100,000 commits, over one at 1,000", **growths
        )


def _growth(bench, tool):
    with ExitStack() as stack:
        sides = [Side(bench, tool, "renew", stack.enter_context(bench.worker(tool))) for _ in LONG]
        for side, shape in zip(sides, LONG, strict=True):
            stack.enter_context(side.on_copy(shape))
            _repeat(side.step, WARM_UP_SECONDS, 1, bench.samples(WINDOW))
        for _ in range(bench.samples(WINDOW)):
            for side in sides:
                side.times.append(side.step())
        short, long = (side.summary() for side in sides)
        return long | {"growth": long["median_ms"] / short["median_ms"]}


def eight_writers(bench):
    for shape in (Shape(provider, "64KiB") for provider in PROVIDERS):
        if bench.wants("writers", shape):
            figures = {tool: _race(bench, tool, shape) for tool in TOOLS}
            bench.record("writers", "writers", "`task-lease renew`, 8 at once", shape, **figures)


def _race(bench, tool, shape):
    def write(launcher, lease, versions):
        commands = (lease_words("task-lease renew", lease | {"version": v}) for v in versions)
        executable = bench.executables[tool]
        return [bench.launch(launcher, [executable, *copy.arguments(c)])[0] for c in commands]

    def writer(launcher, lease):
        return write(launcher, lease, range(lease["version"], lease["version"] + bench.samples(8)))

    with bench.copy(shape) as copy, ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        launchers = [stack.enter_context(bench.worker("launcher")) for _ in range(8)]
        write(launchers[0], copy.leases[8], [copy.leases[8]["version"]])  # Starts the daemon.
        start = time.perf_counter()
        times = [ms for times in pool.map(writer, launchers, copy.leases) for ms in times]
        return summary(times, per_second=len(times) / (time.perf_counter() - start))


def _repeat(action, seconds, fewest, most):
    end = time.monotonic() + seconds
    for done in range(most):
        if done >= fewest and time.monotonic() > end:
            break
        action()
