import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from hashlib import sha256

import pytest

from loopx_sqlite.contract import lock_queue
from loopx_sqlite.contract.errors import Busy, StoreUnavailable
from loopx_sqlite.contract.lock import SUFFIX, FileLock


@pytest.fixture
def dead_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


@pytest.fixture
def lock_file(tmp_path):
    return tmp_path / f"guarded{SUFFIX}"


def lock(tmp_path, wait_seconds=0.02):
    return FileLock(str(tmp_path / "guarded"), wait_seconds)


def owner(pid):
    return json.dumps({"pid": pid, "token": "theirs"})


def leave_old(path, content, seconds=21):
    path.write_text(content)
    os.utime(path, (0, time.time() - seconds))


@contextmanager
def child(function):
    """A forked process, which is killed at the end. In its own group, Ctrl-Z can stop it."""
    if (pid := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            function()
        finally:
            os._exit(0)
    try:
        yield pid
    finally:
        with suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def until_waiting(lock_file, count):
    """A pipe is in the queue a moment before its waiter has opened it."""
    queue = f"{lock_file}.queue"

    def is_open(name):
        with suppress(OSError):
            os.close(os.open(f"{queue}/{name}", os.O_WRONLY | os.O_NONBLOCK))
            return True
        return False

    until(lambda: sum(map(is_open, lock_queue.waiters(queue))) == count)


def test_the_lock_names_its_owner_and_leaves_nothing_behind(tmp_path, lock_file):
    with lock(tmp_path):
        assert json.loads(lock_file.read_text())["pid"] == os.getpid()

    assert os.listdir(tmp_path) == []


def test_a_live_owner_is_named_and_never_evicted_however_old(tmp_path, lock_file):
    lock_file.write_text(owner(os.getpid()))
    os.utime(lock_file, (0, 0))

    with pytest.raises(Busy, match=f"process {os.getpid()}"), lock(tmp_path):
        pass

    assert list(tmp_path.iterdir()) == [lock_file]
    assert lock_file.read_text() == owner(os.getpid())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows that a process has exited")
def test_the_lock_of_a_killed_owner_is_reclaimed_before_its_parent_reaps_it(tmp_path, lock_file):
    with subprocess.Popen(["sleep", "60"]) as process:
        leave_old(lock_file, owner(process.pid))
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)

        with lock(tmp_path):
            assert json.loads(lock_file.read_text())["pid"] == os.getpid()


def test_a_process_that_can_open_no_more_files_still_unlocks(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        with lock(tmp_path):
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("content", ["", "[]", '{"pid": "1"}', owner(2**31 - 1)])
def test_an_unseen_writers_lock_is_reclaimed_only_once_it_is_20_s_old(tmp_path, lock_file, content):
    leave_old(lock_file, content, 10)
    with pytest.raises(Busy, match="once it is 20 s old"), lock(tmp_path):
        pass

    leave_old(lock_file, content)
    with lock(tmp_path):
        assert lock_file.read_text() != content


def test_an_unseen_writers_lock_from_the_future_does_not_block_for_ever(
    tmp_path, lock_file, dead_pid, monkeypatch
):
    monkeypatch.setattr("loopx_sqlite.contract.lock_file.UNSEEN_GRACE_SECONDS", 0.05)
    leave_old(lock_file, owner(dead_pid), -3600)

    with lock(tmp_path, 20):
        assert json.loads(lock_file.read_text())["pid"] == os.getpid()


def test_our_own_dead_writer_never_blocks_the_next(tmp_path, lock_file):
    with child(lambda: (lock(tmp_path).__enter__(), time.sleep(60))):
        until(lock_file.exists)

    with lock(tmp_path, 0):
        assert json.loads(lock_file.read_text())["pid"] == os.getpid()
    assert os.listdir(tmp_path) == []


def test_removing_the_lock_file_lets_no_writer_of_ours_in(tmp_path, lock_file):
    with lock(tmp_path):
        lock_file.unlink()
        with pytest.raises(Busy), lock(tmp_path):
            pass


def test_a_dead_owners_lock_is_left_to_a_live_claimant(tmp_path, lock_file, dead_pid):
    leave_old(lock_file, owner(dead_pid))
    claim = tmp_path / f"{lock_file.name}.claim.{sha256(b'theirs').hexdigest()}"
    claim.write_text(owner(os.getpid()))
    with pytest.raises(Busy), lock(tmp_path):
        pass

    leave_old(claim, owner(dead_pid))
    with lock(tmp_path):
        assert not claim.exists()


def test_threads_that_race_for_a_dead_owners_lock_hold_it_in_turn(tmp_path, lock_file, dead_pid):
    leave_old(lock_file, owner(dead_pid))
    shared, count = lock(tmp_path, 30), [0]

    def increment(_):
        with shared:
            seen = count[0]
            time.sleep(0.0005)
            count[0] = seen + 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(increment, range(60)))
    assert count == [60]


def test_leaving_does_not_remove_a_lock_that_is_now_anothers(tmp_path, lock_file):
    with lock(tmp_path):
        lock_file.write_text(owner(1))

    assert lock_file.read_text() == owner(1)


def test_a_lock_that_cannot_be_made_is_a_refusal(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(StoreUnavailable, match="cannot create the lock"), lock(tmp_path / "file"):
        pass


def test_waiters_are_woken_in_order_and_the_last_holder_goes_to_the_back(
    tmp_path, lock_file, monkeypatch
):
    for polling in "_FIRST_PAUSE_SECONDS", "_PAUSE_SECONDS", "_STOPPED_SECONDS":
        monkeypatch.setattr(lock_queue, polling, 3600)
    shared, served = lock(tmp_path, 30), []

    def take(number):
        with shared:
            served.append(number)

    started = time.monotonic()
    with ThreadPoolExecutor(5) as pool:
        with shared:
            for number in range(5):
                pool.submit(take, number)
                until_waiting(lock_file, number + 1)
        take("again")

    assert served == [0, 1, 2, 3, 4, "again"]
    assert time.monotonic() - started < 30, "a waiter slept until its deadline"
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGTSTP, signal.SIGKILL])
def test_a_stopped_or_dead_waiter_loses_its_place(tmp_path, lock_file, monkeypatch, number):
    monkeypatch.setattr(lock_queue, "_STOPPED_SECONDS", 0.15)
    held = lock(tmp_path)
    held.__enter__()
    with child(lambda: lock(tmp_path, 30).__enter__()) as pid:
        until_waiting(lock_file, 1)
        os.kill(pid, number)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        held.__exit__()

        with lock(tmp_path, 20):
            assert lock_queue.waiters(f"{lock_file}.queue") == []
        if number != signal.SIGKILL:
            os.kill(pid, signal.SIGCONT)
            os.waitpid(pid, 0)
            assert json.loads(lock_file.read_text())["pid"] == pid


def test_a_forked_child_does_not_release_its_parents_lock(tmp_path, lock_file):
    held = lock(tmp_path)
    with held:
        with child(held.__exit__) as pid:
            os.waitpid(pid, 0)

        assert lock_file.exists()
        with pytest.raises(Busy), lock(tmp_path):
            pass


def test_a_forked_child_does_not_keep_its_dead_parents_lock(tmp_path):
    reader, writer = os.pipe()

    def fork_and_die():
        lock(tmp_path).__enter__()
        if os.fork() == 0:
            os.close(writer)
            (tmp_path / "forked").touch()
            os.read(reader, 1)

    try:
        with child(fork_and_die) as pid:
            os.waitpid(pid, 0)
        until((tmp_path / "forked").exists)
        with lock(tmp_path, 0):
            pass
    finally:
        os.close(reader)
        os.close(writer)


@pytest.mark.parametrize("in_thread", [False, True], ids=["main_thread", "other_thread"])
def test_ctrl_z_stops_a_holder_only_once_it_has_unlocked(tmp_path, lock_file, in_thread):
    def program():
        shared = lock(tmp_path)

        def work():
            with shared:
                os.kill(os.getpid(), signal.SIGTSTP)
                time.sleep(0.1)
                (tmp_path / "finished").touch()
            while True:
                with shared:
                    pass

        if in_thread:
            thread = threading.Thread(target=work)
            thread.start()
            while True:  # A signal that comes just before an endless `join` is never handled.
                thread.join(0.01)
        work()

    with child(program) as pid:
        _, status = os.waitpid(pid, os.WUNTRACED)

        assert os.WSTOPSIG(status) == signal.SIGTSTP
        assert os.listdir(tmp_path) == ["finished"]


def test_a_holder_that_is_continued_before_it_has_unlocked_does_not_stop(tmp_path):
    def program():
        with lock(tmp_path):
            signal.raise_signal(signal.SIGTSTP)
            signal.raise_signal(signal.SIGCONT)
        time.sleep(0.01)

    with child(program) as pid:
        assert os.WIFEXITED(os.waitpid(pid, os.WUNTRACED)[1])


def test_a_programs_own_handler_for_ctrl_z_is_left_alone(tmp_path):
    previous = signal.signal(signal.SIGTSTP, print)
    try:
        with lock(tmp_path):
            assert signal.getsignal(signal.SIGTSTP) is print
    finally:
        signal.signal(signal.SIGTSTP, previous)
