"""The figures as Markdown tables, each beside its goal. What was not measured is a dash."""

import math

from benchmarks.bench import FULL, SMOKE

SYSTEMS = {
    "etcd": "etcd",
    "absurd": "Absurd",
    "sqlite": "Ours, SQLite",
    "postgresql": "Ours, PostgreSQL",
}
# The part, the job, what it is called, and the least that LoopX's time over ours should be.
LOOPX_ROWS = (
    ("writes", "command", "Renewal command, LoopX's daemon warm", (5, 5, 10)),
    ("writes", "renew", "Renewal in process", (15, 35, 100)),
    ("writes", "life", "Add, acquire and complete in process", (10, 10, 10)),
    ("reads", "load", "Open a store and load it once", (1, 1, 1)),
    ("reads", "replay", "Replay", (1.5, 1.5, 1.5)),
    ("reads", "receipt", "Old receipt", (1.5, 1.5, 1.5)),
    ("reads", "scan", "Scan of 100 commits", (1.5, 1.5, 1.5)),
    ("reads", "audit", "Audit of 130 commits", (1.3, 1.3, 1.3)),
    ("busy-reads", "replay", "Replay, every core busy", (1, 1, 1)),
    ("busy-reads", "receipt", "Old receipt, every core busy", (1, 1, 1)),
    ("busy-reads", "scan", "Scan, every core busy", (1, 1, 1)),
    ("busy-reads", "audit", "Audit, every core busy", (1, 1, 1)),
)


class Figures:
    """A run's results. A figure that is missing is NaN, which arithmetic carries along."""

    def __init__(self, results):
        self.scale = {FULL.name: FULL, SMOKE.name: SMOKE}[results["scale"]]
        self._parts = results["parts"]

    def get(self, part, row, *names):
        found = self._parts.get(part, {}).get("rows", {}).get(row)
        for name in names or ["median_ms"]:
            found = found and found[name]
        return math.nan if found is None else found

    def flow(self, system):
        return 1000 / self.get("flow", system, "mean_ms")

    def drain(self, system, processes):
        return self.get("drain", f"{system}/{processes}", "per_second")

    def tail(self, system, processes):
        row = f"{system}/{processes}"
        return self.get("drain", row, "p99_ms") / self.get("drain", row)


def number(value):
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def at_least(value, goal):
    return f"{number(value)}, {_verdict(value, value >= goal)}"


def at_most(value, goal):
    return f"{number(value)}, {_verdict(value, value <= goal)}"


def queues(figures):
    def row(what, figure, goal, result):
        return [what, *(number(figure(system)) for system in SYSTEMS), goal, result]

    def renewal(system):
        return figures.get("renewal", system)

    scale, drain = figures.scale, figures.drain
    one, *several = scale.processes
    rows = [
        row(
            "Renewal, ms",
            renewal,
            "At most 1.5 x etcd's",
            at_most(renewal("sqlite") / renewal("etcd"), 1.5),
        ),
        [
            "The same, on PostgreSQL",
            *[""] * len(SYSTEMS),
            "At most 3 x Absurd's",
            at_most(renewal("postgresql") / renewal("absurd"), 3),
        ],
        row(
            f"Tasks a second, with {scale.kept_open} kept open",
            figures.flow,
            "At least 1 x Absurd's",
            at_least(figures.flow("sqlite") / figures.flow("absurd"), 1),
        ),
        row(
            f"Tasks a second, draining {scale.backlog:,}",
            lambda system: drain(system, one),
            "At least 0.6 x Absurd's",
            at_least(drain("sqlite", one) / drain("absurd", one), 0.6),
        ),
    ]
    rows += [
        row(
            f"The same, with {count} processes",
            lambda system, count=count: drain(system, count),
            "At least 0.7 x ours with 1",
            at_least(drain("sqlite", count) / drain("sqlite", one), 0.7),
        )
        for count in several
    ]
    rows += [
        row(
            f"A task's p99 over its median, {count} processes",
            lambda system, count=count: figures.tail(system, count),
            "At most 4",
            at_most(figures.tail("sqlite", count), 4),
        )
        for count in several
    ]
    rows += [
        row(
            f"The fewest tasks that any of {count} processes got",
            lambda system, count=count: figures.get("drain", f"{system}/{count}", "smallest_share"),
            "",
            "",
        )
        for count in several
    ]
    return _table(["In process", *SYSTEMS.values(), "Goal, on SQLite", "Result"], rows)


def ages(figures):
    def by_age(job, name="median_ms"):
        return [figures.get("age", f"{job}/{age}", name) for age in figures.scale.ages]

    def growth(what, values):
        result = at_most(values[-1] / values[0], 1.25)
        return [what, *map(number, values), "Oldest at most 1.25 x youngest", result]

    disk = by_age("disk", "kb_each")
    rows = [
        growth("Add, acquire and complete, ms", by_age("lives")),
        growth("The same, mean", by_age("lives", "mean_ms")),
        growth("Renewal command, ms", by_age("renewals")),
        [
            "Disk for each finished Todo, KB",
            *map(number, disk),
            "At most 20",
            at_most(max(disk), 20),
        ],
    ]
    headings = ["Finished Todos", *(f"{age:,}" for age in figures.scale.ages), "Goal", "Result"]
    seconds = figures.get("age", "checks", "verify_seconds")
    checks = (
        f"\n\nOn the oldest Goal, `db verify` passed in {number(seconds)} s, the first Todo's "
        "completion replayed, and LoopX added, leased and completed a new Todo."
    )
    return _table(headings, rows) + ("" if math.isnan(seconds) else checks)


def interfaces(figures):
    providers = {"sqlite": "SQLite", "postgresql": "PostgreSQL", "file": "File"}
    labels = {
        "library/renewals": "Renewal, library",
        "command/renewals": "Renewal, command",
        "library/tasks": "Task, library",
        "mcp/tasks": "Task, MCP",
        "command/tasks": "Task, two commands",
    }
    rows = [
        [label, *(number(figures.get("interfaces", f"{name}/{job}")) for name in providers)]
        for job, label in labels.items()
    ]
    return _table(["Median, ms", *providers.values()], rows)


def against_loopx(figures):
    def cell(part, row, goal):
        ratio = figures.get(part, row, "ratio")
        ours = number(figures.get(part, row, "ours", "median_ms"))
        return f"{number(ratio)} x ({ours} ms){', **missed**' if ratio < goal else ''}"

    sizes, rows = figures.scale.sizes, []
    for part, job, label, goals in LOOPX_ROWS:
        cells = [cell(part, f"{job}/{s}", goal) for s, goal in zip(sizes, goals, strict=False)]
        shown = goals[:1] if len(set(goals)) == 1 else goals
        rows.append([label, *cells, " / ".join(map(str, shown))])
    return _table(["LoopX's time over ours (our time)", *map(_spaced, sizes), "Goal"], rows)


def memory(figures):
    sizes = figures.scale.sizes
    goals = [24 + 25 * figures.get("memory", size, "state_mib") for size in sizes]
    peaks = [figures.get("memory", size, "peak_mib") for size in sizes]

    def renewal(tool):
        return [number(figures.get("writes", f"command/{s}", tool, "peak_mib")) for s in sizes]

    rows = [
        ["The largest of five commands", *map(at_most, peaks, goals)],
        ["Goal: 24 MiB and 25 x the state", *map(number, goals)],
        ["Our renewal command", *renewal("ours")],
        ["LoopX's renewal command, with its daemon", *renewal("loopx")],
    ]
    return _table(["Peak memory, MiB", *map(_spaced, sizes)], rows)


TABLES = {
    "queues": queues,
    "ages": ages,
    "interfaces": interfaces,
    "loopx": against_loopx,
    "memory": memory,
}


def everything(results):
    return "\n\n".join(table(Figures(results)) for table in TABLES.values())


def _verdict(value, is_met):
    return "not measured" if math.isnan(value) else "met" if is_met else "**missed**"


def _spaced(size):
    return f"{size[:-3]} {size[-3:]}"


def _table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
