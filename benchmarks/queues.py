"""Us beside etcd and Absurd, as a queue of leased tasks. A task is one claim and one completion.

Each part yields the name and the figures of one row after another.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from benchmarks.bench import WINDOW, summary
from tools.peer.loopx import PeerError

SYSTEMS = ("etcd", "absurd", "sqlite", "postgresql")
PROVIDERS = ("sqlite", "postgresql", "file")
A_FEW_TASKS = 3


class Queue(NamedTuple):
    system: str
    """One of `SYSTEMS` or `PROVIDERS`."""
    name: str
    directory: str

    def worker(self, bench):
        if self.system == "etcd":
            return bench.worker("queue_calls", BENCH_ETCD=bench.etcd)
        if self.system in ("absurd", "postgresql"):
            return bench.worker("queue_calls", LOOPX_POSTGRES_DSN=bench.postgresql)
        return bench.worker("queue_calls")

    def open(self, worker, number=0, interface="library"):
        worker("open", **self._asdict(), owner=f"agent-{number}", interface=interface)

    @contextmanager
    def client(self, bench, interface="library"):
        with self.worker(bench) as worker:
            self.open(worker, interface=interface)
            yield worker


def new_queue(bench, system, tasks, workers=1):
    name = f"q{uuid4().hex[:12]}"
    queue = Queue(system, name, str(bench.scratch / name))
    with queue.worker(bench) as worker:
        owners = [f"agent-{number}" for number in range(workers)]
        worker("create", **queue._asdict(), owners=owners, tasks=tasks)
    return queue


def in_rotation(clients, call, rounds, count):
    """Each client's times for `rounds` runs of `count` calls, after one untimed run.

    The clients take turns between runs, so that a slow spell of the machine falls on them all.
    """
    times = {name: [] for name in clients}
    for client in clients.values():
        client(call, count=min(count, 16))
    for _ in range(rounds):
        for name, client in clients.items():
            times[name] += client(call, count=count)
    return {name: summary(found) for name, found in times.items()}


def renewal(bench):
    yield from _side_by_side(bench, A_FEW_TASKS, "time_renewals", bench.samples(8)).items()


def flow(bench):
    yield from _side_by_side(bench, bench.scale.kept_open, "time_tasks", bench.samples(10)).items()


def drain(bench):
    for processes in bench.scale.processes:
        for system in SYSTEMS:
            yield f"{system}/{processes}", _drain(bench, system, processes)


def interfaces(bench):
    """The same two jobs through the library, the command and MCP, on a Goal with a few Todos."""
    for interface, count in ("library", WINDOW), ("command", 8), ("mcp", WINDOW):
        for provider in PROVIDERS:
            for job in ("tasks",) if interface == "mcp" else ("renewals", "tasks"):
                with new_queue(bench, provider, A_FEW_TASKS).client(bench, interface) as client:
                    client(f"time_{job}", count=1)
                    times = client(f"time_{job}", count=bench.samples(count))
                yield f"{provider}/{interface}/{job}", summary(times)


def _side_by_side(bench, tasks, call, rounds):
    with ExitStack() as stack:
        queues = [new_queue(bench, system, tasks) for system in SYSTEMS]
        clients = {queue.system: stack.enter_context(queue.client(bench)) for queue in queues}
        return in_rotation(clients, call, rounds, WINDOW)


def _drain(bench, system, processes):
    backlog = bench.scale.backlog
    queue = new_queue(bench, system, backlog, processes)
    with ExitStack() as stack, ThreadPoolExecutor(processes) as pool:
        workers = [stack.enter_context(queue.worker(bench)) for _ in range(processes)]
        list(pool.map(queue.open, workers, range(processes)))
        start = time.monotonic() + 0.25  # Processes share this clock.
        shares = list(pool.map(partial(_work_from, start), workers))
        left = workers[0]("unfinished")
    done = [task for share in shares for task in share["tasks"]]
    if left or not len(done) == len(set(done)) == backlog:
        raise PeerError(f"{system} did {len(set(done))} tasks {len(done)} times, and left {left}")
    seconds = max(share["end"] for share in shares) - start
    return summary([ms for share in shares for ms in share["times"]]) | {
        "per_second": backlog / seconds,
        "smallest_share": min(len(share["tasks"]) for share in shares),
    }


def _work_from(start, worker):
    return worker("drain", start=start)
