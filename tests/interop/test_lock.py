"""Our lock and our witness, beside real LoopX."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

from tests.interop.sites import HOLDER, ok, refused


def acquisition(site, holder=HOLDER):
    return "task-lease acquire", "--todo-id", site.todos["work"], *holder


def test_loopx_waits_while_we_hold_the_lock(site):
    ok(site.loopx("task-lease inspect", "--todo-id", site.todos["work"]))  # Starts its daemon.
    before = site.head()
    with ThreadPoolExecutor(1) as pool:
        with site.layout.maintenance_lock():
            theirs = pool.submit(site.loopx, *acquisition(site))
            time.sleep(3)
            assert (theirs.done(), site.head()) == (False, before)
        assert ok(theirs.result())["status"] == "applied"


def test_loopx_reclaims_the_lock_of_a_dead_writer_of_ours_and_we_go_on_after_it(site):
    lock = site.layout.maintenance_lock(0)
    if (child := os.fork()) == 0:
        try:
            lock.__enter__()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert os.path.exists(lock.path)

    assert ok(site.loopx(*acquisition(site)))["status"] == "applied"
    with lock:
        pass
    assert not list(site.root.rglob("*.ts-effect.lock*"))


def test_a_commit_of_loopx_s_for_which_we_refused_a_rival_cannot_be_rolled_back(site):
    authority, copy = site.root / "authority", site.directory / "copy"
    rival = acquisition(site, ("--owner", "agent-b", "--idempotency-key", "execution-b"))
    shutil.copytree(authority, copy)
    ok(site.loopx(*acquisition(site)))
    assert refused(site.ours(*rival)) == "todo_lease_conflict"

    shutil.rmtree(authority)
    shutil.copytree(copy, authority)

    assert refused(site.ours(*rival)) == "store_rolled_back"
