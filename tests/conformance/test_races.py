"""Threads, forks and real processes on one store, on every provider."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopx_sqlite.contract.store import Applied
from tests.support.cli import EXECUTABLE
from tests.support.stores import append, everything, except_on_nokv, grow, request


def together(count, work):
    barrier = threading.Barrier(count)

    def run(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def increment(store, name):
    for _ in range(500):
        head = store.head()
        projection = {"count": head.projection.member("count") + 1}
        sent = request(0, head.revision, operation_id=name, projection=projection)
        if isinstance(store.commit(sent), Applied):
            return
    raise AssertionError(f"{name} never won the compare-and-swap")


@pytest.mark.parametrize("shared", [True, False], ids=["one object", "an object each"])
def test_threads_lose_no_update(site, shared):
    start = site.to_reach_a_checkpoint(55)
    store = grow(site.open(), start)
    stores = [store if shared else site.open() for _ in range(4)]

    together(4, lambda i: [increment(stores[i], f"thread-{i}-{n}") for n in range(5)])

    head = site.open().head()
    assert (head.cursor, head.projection.value()) == (start + 20, {"count": start + 20})
    assert list(store.audit()) == []


def test_rival_first_commits_make_one_store_and_one_winner(site):
    stores = [site.open() for _ in range(5)]

    results = together(5, lambda i: stores[i].commit(request(i + 1)))

    (winner,) = [result for result in results if isinstance(result, Applied)]
    assert set(results) == {winner, ("provider_revision_mismatch", 1, winner.revision)}
    assert site.open().head()[:3] == winner


def test_rival_bodies_for_one_operation_acknowledge_only_the_stored_one(site):
    basis = grow(site.open(), 1).head().revision
    stores = [site.open() for _ in range(4)]

    results = together(4, lambda i: stores[i].commit(request(2, basis, events=[{"by": i}])))

    (winner,) = [i for i, result in enumerate(results) if isinstance(result, Applied)]
    assert site.open().receipt("op-2").events == [{"by": winner}]
    assert site.open().head().cursor == 2


@except_on_nokv
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_parent_and_its_forked_child_both_go_on_using_an_open_store(site):
    store = site.open()
    append(store, 1)

    child = os.fork()
    if child == 0:
        status = 1
        try:
            for n in range(5):
                increment(store, f"child-{n}")
            store.close()
            status = 0
        finally:
            os._exit(status)
    for n in range(5):
        increment(store, f"parent-{n}")
    assert os.waitpid(child, 0)[1] == 0
    increment(store, "last")

    assert site.open().head().projection.value() == {"count": 12}
    assert everything(store) == everything(site.open())


def test_identical_commits_from_real_processes_persist_once(site):
    body = {"operation_id": "op", "next_projection": {"n": 1}, "events": [], "receipts": [{}]}
    command = [*EXECUTABLE, "store", "commit", *site.arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **pipes) for _ in range(4)]
    # More than a pipe holds, so each write ends only when its process is up and reading.
    for process in processes:
        process.stdin.write(" " * 200_000)
        process.stdin.flush()

    text = json.dumps(body | {"expected_provider_revision": None})
    results = together(4, lambda i: json.loads(processes[i].communicate(text, timeout=60)[0]))

    head, history, _ = everything(site.open())
    applied = {"status": "applied", "cursor": "1", "provider_revision": head.revision}
    assert len(history) == 1
    if site.provider == "nokv":  # Each that had sent the commit finds it when it reads back.
        assert results.count(applied) == [result["status"] for result in results].count("applied")
        assert applied in results
    else:
        assert results.count(applied) == (4 if site.replays else 1)
    assert {result["status"] for result in results} <= {"applied", "conflict"}
