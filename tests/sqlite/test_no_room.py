"""On a full disk and in a read-only directory, reads work and a write names the cause."""

import os
import subprocess
from contextlib import closing, suppress

import apsw
import pytest

from loopx_sqlite import Busy, Error, testing
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite import on_disk
from tests.damage.specimen import attempt
from tests.support.isolation import ALICE, Sandbox, public_path  # noqa: F401


def commit(store):
    head = store.head()
    return store.commit(Commit(expected_revision=head.revision, operation_id="new", projection={}))


def use(path):
    """Every read gives its true answer. Returns the message that refuses a commit."""
    with closing(testing.open_store(path)) as store:
        assert store.head().cursor == 70
        assert store.receipt("op-33").receipts == [{"result": 33}]
        assert len(store.scan().transactions) == 70
        assert list(store.audit()) == []
        refusal = attempt(commit, store)
        assert isinstance(refusal, Error)
        return refusal.message


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


@pytest.mark.system
@pytest.mark.parametrize("free_bytes", [0, 16 << 10, 40 << 10])
def test_a_full_disk_is_read_and_named_and_takes_the_commit_once_it_has_room(tmp_path, free_bytes):
    def inside():
        mount("-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path)
        path, filler = testing.build(tmp_path / "what? 100%.sqlite", 70), tmp_path / "filler"
        with suppress(OSError):
            filler.write_bytes(bytes(1 << 20))
        os.truncate(filler, filler.stat().st_size - free_bytes)
        message = use(path)
        filler.unlink()
        with closing(testing.open_store(path)) as store:
            return message, commit(store).cursor, list(store.audit())

    message, cursor, faults = Sandbox().call(inside)

    assert f"the disk that holds {tmp_path} is full" in message
    assert (cursor, faults) == (71, [])


@pytest.mark.system
def test_a_read_only_mount_is_read_and_named(tmp_path):
    def inside():
        mount("-t", "tmpfs", "tmpfs", tmp_path)
        path = testing.build(tmp_path / "store.sqlite", 70)
        mount("-o", "remount,ro", tmp_path)
        return use(path)

    assert f"its directory {tmp_path} is read-only" in Sandbox().call(inside)


@pytest.mark.system
@pytest.mark.parametrize("file_mode", [0o644, 0o666])
def test_a_directory_that_the_user_cannot_write_is_read_and_named(public_path, file_mode):  # noqa: F811
    path = testing.build(public_path / "store.sqlite", 70)
    os.chmod(path, file_mode)

    assert f"its directory {public_path} is read-only" in Sandbox(uid=ALICE).call(use, path)


@pytest.mark.system
def test_commits_in_a_wal_that_cannot_be_opened_are_never_left_out(public_path):  # noqa: F811
    live = testing.build(public_path / "live.sqlite", 70)
    path = str(public_path / "copy.sqlite")
    with closing(testing.open_store(live)) as store:
        commit(store)
        for suffix in ("", "-wal"):
            subprocess.run(["install", "-m644", live + suffix, path + suffix], check=True)

    def load():
        with closing(testing.open_store(path)) as store:
            return attempt(store.head).message

    assert "is read-only" in Sandbox(uid=ALICE).call(load)


def test_a_read_without_a_lock_does_not_count_if_the_file_changed(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 70)
    os.utime(path, (0, 0))

    with (
        pytest.raises(Busy, match="changed while it was read"),
        on_disk.unlocked_read(path, apsw.FullError()),
        closing(testing.open_store(path)) as store,
    ):
        commit(store)
