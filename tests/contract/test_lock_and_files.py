import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

from loopx_sqlite.contract import files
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
        lock_file.write_text(owner(process.pid))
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


@pytest.mark.parametrize("content", ["", "[]", '{"pid": "1"}'])
def test_an_ownerless_lock_is_reclaimed_only_once_it_is_old(tmp_path, lock_file, content):
    lock_file.write_text(content)
    with pytest.raises(Busy), lock(tmp_path):
        pass

    os.utime(lock_file, (0, time.time() - 11))
    with lock(tmp_path):
        assert lock_file.read_text() != content


def test_a_dead_owners_lock_is_left_to_a_live_claimant(tmp_path, lock_file, dead_pid):
    lock_file.write_text(owner(dead_pid))
    claim = tmp_path / f"{lock_file.name}.claim.{sha256(b'theirs').hexdigest()}"
    claim.write_text(owner(os.getpid()))
    with pytest.raises(Busy), lock(tmp_path):
        pass

    claim.write_text(owner(dead_pid))
    with lock(tmp_path):
        assert not claim.exists()


def test_threads_that_race_for_a_dead_owners_lock_hold_it_in_turn(tmp_path, lock_file, dead_pid):
    lock_file.write_text(owner(dead_pid))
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


def test_replace_makes_private_files_and_directories(tmp_path):
    path = tmp_path / "a" / "b" / "file"
    files.replace(str(path), b"old")
    files.replace(str(path), b"new")

    assert files.read(str(path)) == b"new"
    assert files.read(str(tmp_path / "absent")) is None
    assert [p.stat().st_mode & 0o777 for p in (path, path.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("step", ["write", "fsync", "replace"])
def test_a_failed_replace_keeps_the_old_file_and_leaves_nothing(tmp_path, monkeypatch, step):
    path = tmp_path / "file"
    path.write_bytes(b"old")

    def fail(*_):
        raise OSError("injected")

    with monkeypatch.context() as patch:
        patch.setattr(os, step, fail)
        with pytest.raises(OSError, match="injected"):
            files.replace(str(path), b"new")

    assert {p: p.read_bytes() for p in tmp_path.iterdir()} == {path: b"old"}


def test_publish_never_overwrites(tmp_path):
    path = str(tmp_path / "file")
    files.publish(files.stage(path, b"fir", b"st"), path)

    with pytest.raises(FileExistsError):
        files.publish(files.stage(path, b"second"), path)

    assert (os.listdir(tmp_path), files.read(path)) == (["file"], b"first")


def test_sweep_removes_only_what_dead_processes_staged_for_that_file(tmp_path, dead_pid):
    kept = {f"file.{os.getpid()}.1.tmp", f"other.{dead_pid}.1.tmp", f"file.{dead_pid}", "file.tmp"}
    for name in *kept, f"file.{dead_pid}.1.tmp":
        (tmp_path / name).touch()

    files.sweep(str(tmp_path / "file"))

    assert set(os.listdir(tmp_path)) == kept
