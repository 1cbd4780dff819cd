"""What has no counterpart to race: our other commands and calls, PostgreSQL, and the floors."""

import json
import os
import shutil
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

from benchmarks.bench import SIZES, Shape, lease_words, summary
from tests.support import postgres
from tools.peer.make_goal import GOAL_ID

SMALL, LARGE = Shape("sqlite", "8KiB"), Shape("sqlite", "1MiB")
LONG = Shape("sqlite", "8KiB", 100_000)
_GOAL = f"--goal-id {GOAL_ID}"
_STORE = f"{_GOAL} --provider sqlite --directory {{directory}}/rt/authority/sqlite-v0"
_FREE = f"{_GOAL} --todo-id {{free_todo}} --owner agent-a"
COMMANDS = {
    "task-lease acquire": f"{_FREE} --idempotency-key new --write-scope new/",
    "task-lease transfer": "{proof} --new-owner {owner} --new-idempotency-key heir",
    "task-lease release": "{proof}",
    "task-lease run": f"{_FREE} -- true",
    "task-lease list": _GOAL,
    "task-lease history": _GOAL,
    "todo add": f"{_GOAL} --text More",
    "todo list": _GOAL,
    "todo complete": "{proof}",
    "goal init": "--goal-id another-goal",
    "goal show": _GOAL,
    "goal add-agent": f"{_GOAL} --agent agent-z",
    "goal promote": "--goal-id unpromoted --execute",
    "goal move": f"{_GOAL} --to file --execute",
    "store commit": _STORE.replace(GOAL_ID, "another-goal"),
    "store head": _STORE,
    "store receipt": f"{_STORE} --operation-id absent",
    "store scan": f"{_STORE} --after 54 --limit 10",
    "store identity": _STORE,
    "db verify": _GOAL,
    "db stats": _GOAL,
    "db log": _GOAL,
    "db show": f"{_GOAL} --cursor 64",
    "db diff": f"{_GOAL} 10 128",
    "db sql": f"check_window {_GOAL} --set cursor=64",
    "db query": f"{_GOAL} QUERY",
    "db shell": _GOAL,
    "db report": f"{_GOAL} --to {{directory}}/report.html",
    "db backup": f"{_GOAL} --to {{directory}}/backup.sqlite",
    "db restore": f"{_GOAL} --from {{directory}}/backup.sqlite --execute",
    "db repair": f"{_GOAL} --execute",
    "db drill": f"{_GOAL} --only receipts",
}
ON_LONG_HISTORY = ("task-lease history", "db stats", "db log", "db verify", "db report")
CALLS = (
    *("open", "inspect", "acquire", "transfer", "release", "hold", "leases", "history"),
    *("todos", "add_todo", "complete_todo", "add_agents", "describe"),
)
QUERY = "SELECT owner, count(*) FROM leases GROUP BY owner;"
_DAMAGE = (
    "import sys; from loopx_sqlite.testing import set_cell;"
    "set_cell(sys.argv[1], 'checkpoints', 'projection', '{}', 65)"
)


def floors(bench):
    """Milliseconds that no implementation on this machine can avoid."""
    with bench.worker("launcher") as launcher:
        command = [bench.programs / "python", "-c", "import click, os; os._exit(0)"]
        start = summary([bench.launch(launcher, command)[0] for _ in range(9)])
    with open(bench.scratch / "synced", "wb", buffering=0) as file:

        def sync():
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fdatasync(file.fileno())

        synced = _median_ms(sync)
    buffers = {name: bytes(size) for name, size in SIZES.items()}
    hashed = {name: _median_ms(lambda data=data: sha256(data)) for name, data in buffers.items()}
    return {"python_with_click": start["median_ms"], "sync": synced, "sha256": hashed}


def commands(bench):
    with bench.worker("launcher") as launcher:
        for name in COMMANDS:
            row = f"other-{name.replace(' ', '-')}"
            for shape in (SMALL, LARGE, *[LONG] * (name in ON_LONG_HISTORY)):
                if not bench.wants(row, shape):
                    continue
                runs = [_run_once(bench, launcher, name, shape)]
                if runs[0][0] < 1000:
                    more = range(bench.samples(5) - 1)
                    runs += [_run_once(bench, launcher, name, shape) for _ in more]
                times, peaks = zip(*runs, strict=True)
                bench.record("other", row, f"`{name}`", shape, ours=summary(times, max(peaks)))


def calls(bench):
    for name in CALLS:
        for shape in (SMALL, LARGE):
            if not bench.wants(f"call-{name}", shape):
                continue
            times = []
            with bench.worker("ours") as ours:
                for _ in range(bench.samples(5) + 1):  # The first pays for the imports.
                    with bench.copy(shape) as copy:
                        ours("open", directory=copy.directory, step="library")
                        ours("time", step="renew", lease=copy.next_lease())
                        subject = {"lease": copy.leases[0], "free_todo": copy.facts["free_todo"]}
                        times.append(ours("time", step="library", name=name, **subject))
            bench.record("other", f"call-{name}", f"`Goal.{name}`", shape, ours=summary(times[1:]))


def postgresql(bench):
    if not bench.wants("postgresql") or "postgresql" not in bench.options.providers:
        return
    if not postgres.find_binaries():
        print("postgresql: not measured, because no server (initdb) is installed")
        return
    seconds = bench.samples(3)
    with ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        server = postgres.PostgresServer(postgres.find_binaries())
        stack.callback(server.destroy, os.getpid())
        server.create()
        workers = (bench.worker("ours", LOOPX_POSTGRES_DSN=server.dsn) for _ in range(32))
        clients = list(map(stack.enter_context, workers))
        for count, shared in ((1, True), (8, True), (32, True), (8, False), (32, False)):
            registry = str(bench.scratch / f"postgresql-{count}-{shared}" / "registry.json")
            for n, client in enumerate(clients[:count]):
                goal_id = f"shared-by-{count}" if shared else f"goal-{n}-of-{count}"
                client("join", registry=registry, goal_id=goal_id, todo_id=f"todo_number_{n}")
            start = time.perf_counter()
            runs = pool.map(lambda client: client("renew_for", seconds=seconds), clients[:count])
            times = [ms for times in runs for ms in times]
            figures = summary(times, per_second=len(times) / (time.perf_counter() - start))
            label = f"{count}, {'on one Goal' if shared else 'each on its own Goal'}"
            row = f"postgresql-{count}-{'shared' if shared else 'apart'}"
            bench.record("postgresql", row, label, ours=figures)


def _run_once(bench, launcher, name, shape):
    """On a fresh copy, made ready untimed for the command to have real work to do."""

    def run(name, stdin=os.devnull):
        lease = copy.leases[0]
        known = {"directory": directory, "owner": lease["owner"], "proof": lease_words("", lease)}
        words = copy.arguments(f"{name} {COMMANDS[name].format(**known | copy.facts)}")
        words = [QUERY if word == "QUERY" else word for word in words]
        return bench.launch(launcher, [bench.executables["ours"], *words], stdin)

    with bench.copy(shape) as copy:
        directory = Path(copy.directory)
        stdin = directory / "stdin"
        stdin.write_text(QUERY if name == "db shell" else "")
        if name == "store commit":
            run("store head")
            head = json.loads(Path(f"{bench.scratch}/output-{launcher.pid}").read_bytes())["head"]
            request = {"expected_provider_revision": None, "operation_id": "first"}
            request |= {"next_projection": head, "events": [], "receipts": []}
            stdin.write_text(json.dumps(request))
        elif name == "goal promote":
            _add_unpromoted_goal(directory, copy.facts["todos"])
        elif name == "db restore":
            run("db backup")
            shutil.rmtree(directory / "rt/authority/sqlite-v0")
        elif name == "db repair":
            [store] = directory.glob("rt/authority/sqlite-v0/*.sqlite")
            bench.launch(launcher, [bench.programs / "python", "-c", _DAMAGE, store])
        return run(name, stdin)


def _add_unpromoted_goal(directory, todo_count):
    todos = "".join(
        f"- [ ] [P1] Step {n}\n  <!-- loopx:todo todo_id=todo_step_{n} status=open -->\n"
        for n in range(todo_count)
    )
    (directory / "STATE.md").write_text(f"## Agent Todo\n\n{todos}")
    path = directory / ".loopx/registry.json"
    registry = json.loads(path.read_text())
    registry["goals"].append({"id": "unpromoted", "repo": str(directory), "state_file": "STATE.md"})
    path.write_text(json.dumps(registry))


def _median_ms(action):
    return summary(timeit.repeat(action, number=1, repeat=21))["median_ms"] * 1000
