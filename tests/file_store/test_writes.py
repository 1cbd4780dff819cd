"""Replacing the File document under failures, crashes and another writer's lock."""

import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from file_provider import store as file
from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import Busy, OutcomeUnknown, StoreUnavailable
from loopx_sqlite.contract.lock import SUFFIX, FileLock
from tests.support.stores import append, grow, only, request

pytestmark = only("file")


def is_directory(descriptor):
    return stat.S_ISDIR(os.fstat(descriptor).st_mode)


STEPS = {
    "write": ("write", lambda _, data: b"committed" in bytes(data)),
    "sync": ("fsync", lambda descriptor: not is_directory(descriptor)),
    "rename": ("replace", lambda *_: True),
    "directory sync": ("fsync", is_directory),
}


def interrupt(patch, step, action):
    name, applies = STEPS[step]
    real = getattr(os, name)
    patch.setattr(os, name, lambda *args: action() if applies(*args) else real(*args))


def disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("step", "error", "cursor"),
    [
        ("write", StoreUnavailable, 1),
        ("sync", StoreUnavailable, 1),
        ("rename", OutcomeUnknown, 1),
        ("directory sync", OutcomeUnknown, 2),
    ],
)
def test_a_failed_step_is_all_or_nothing_and_the_retry_lands_once(site, step, error, cursor):
    store = grow(site.open(), 1)
    sent, names = request(2, store.head().revision), site.durable().keys()

    with pytest.MonkeyPatch.context() as patch:
        interrupt(patch, step, disk_full)
        with pytest.raises(error, match="No space"):
            store.commit(sent)

    assert site.durable().keys() == names
    assert store.head().cursor == site.open().head().cursor == cursor
    assert store.commit(sent).cursor == site.open().head().cursor == 2


def test_a_commit_is_not_acknowledged_by_any_call_until_its_rename_is_synced(site):
    store = grow(site.open(), 1)
    sent = request(2, store.head().revision)

    with pytest.MonkeyPatch.context() as patch:
        interrupt(patch, "directory sync", disk_full)
        for writer in store, site.open():
            with pytest.raises(OutcomeUnknown):
                writer.commit(sent)
        with pytest.raises(OutcomeUnknown):
            store.receipt("op-2")

    assert store.receipt("op-2").cursor == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("step", STEPS)
def test_after_a_crash_the_retry_lands_once_and_clears_what_was_left(site, step):
    store = grow(site.open(), 1)
    sent, names = request(2, store.head().revision), site.durable().keys()

    if (child := os.fork()) == 0:
        try:
            interrupt(pytest.MonkeyPatch(), step, lambda: os._exit(9))
            store.commit(sent)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert site.durable().keys() > names

    assert site.open().commit(sent).cursor == site.open().head().cursor == 2
    assert site.durable().keys() == names


def test_a_commit_sweeps_what_loopx_left_of_this_document_and_nothing_else(site):
    store = grow(site.open(), 1)
    leftover = Path(f"{store.path}.tmp-1-6f1c2a34-0000-4000-8000-123456789abc")
    kept = [Path(f"{store.path}.bak"), Path(f"{site.open('other-goal').path}.tmp-1-a")]
    kept.append(Path(files.temporary_name(f"{store.path}.bak")))
    for path in leftover, *kept:
        path.write_text("{")

    store.head()
    assert leftover.exists()
    append(store, 2)

    assert not leftover.exists()
    assert all(path.exists() for path in kept)


def test_a_live_holder_of_the_lock_stops_commits_but_not_reads(site, monkeypatch):
    monkeypatch.setattr(file, "LOCK_WAIT_SECONDS", 0.02)
    store = grow(site.open(), 1)

    with FileLock(store.path, 1), ThreadPoolExecutor() as pool:
        before = site.durable()
        with pytest.raises(Busy, match=f"provider_lock_timeout: process {os.getpid()}"):
            pool.submit(store.commit, request(2, store.head().revision)).result()
        assert site.durable() == before


def test_a_writer_whose_lock_was_taken_away_does_not_replace_the_document(site, monkeypatch):
    store = grow(site.open(), 1)
    lock_file, theirs = Path(store.path + SUFFIX), '{"pid":1,"token":"theirs"}'

    def evict():
        lock_file.unlink()
        lock_file.write_text(theirs)

    before = site.durable()
    interrupt(monkeypatch, "sync", evict)
    with pytest.raises(Busy, match="lock_lost"):
        store.commit(request(2, store.head().revision))

    assert site.durable() == before | {lock_file.name: theirs.encode()}


def test_other_writers_wait_for_the_whole_of_a_writing_scope(site, monkeypatch):
    monkeypatch.setattr(file, "LOCK_WAIT_SECONDS", 0.02)
    store = grow(site.open(), 1)

    with store.writing(), ThreadPoolExecutor() as pool:
        basis = store.head().revision
        assert isinstance(pool.submit(site.open().commit, request(3, basis)).exception(), Busy)
        assert store.commit(request(2, basis)).cursor == 2
