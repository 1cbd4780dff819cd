import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest

from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import StoreUnavailable
from tests.support.goals import Project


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


@pytest.mark.parametrize(
    ("parent_mode", "directory_mode", "file_mode"),
    [(0o755, 0o700, 0o600), (0o775, 0o2770, 0o660), (0o777, 0o777, 0o666), (0o1777, 0o700, 0o600)],
    ids=oct,
)
def test_new_files_are_for_those_who_may_write_to_the_directory(
    tmp_path, parent_mode, directory_mode, file_mode
):
    tmp_path.chmod(parent_mode)
    path = tmp_path / "a" / "file"
    files.replace(str(path), b"")

    assert [p.stat().st_mode & 0o7777 for p in (path.parent, path)] == [directory_mode, file_mode]
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440], ids=oct)
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    tmp_path.chmod(0o770)
    path = tmp_path / "file"
    path.touch()
    path.chmod(mode)
    files.replace(str(path), b"new")

    assert (path.read_bytes(), path.stat().st_mode & 0o7777) == (b"new", mode)


def test_a_file_that_is_changed_in_place_is_not_reached_through_a_symlink(tmp_path):
    (tmp_path / "target").touch()
    (tmp_path / "link").symlink_to("target")

    with pytest.raises(OSError, match="symbolic links"):
        files.open_or_create(str(tmp_path / "link"), os.O_WRONLY)


def test_sweep_removes_only_what_dead_processes_staged_for_that_file(tmp_path, monkeypatch):
    path = str(tmp_path / "file")
    if (child := os.fork()) == 0:
        files.stage(path)
        files.stage(str(tmp_path / "other"))
        os._exit(0)
    os.waitpid(child, 0)
    [dead] = tmp_path.glob("file.*")
    elsewhere = tmp_path / f"file.{child}.another-namespace.0.tmp"
    for kept in elsewhere, tmp_path / f"file.{child}", tmp_path / "file.tmp":
        kept.touch()
    files.stage(path)
    before = set(tmp_path.iterdir())

    files.sweep(path)
    assert set(tmp_path.iterdir()) == before - {dead}

    next_month = time.time() + 30 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: next_month)
    files.sweep(path)
    assert set(tmp_path.iterdir()) == before - {dead, elsewhere}


def test_where_there_is_a_full_sync_no_write_uses_the_plain_one(tmp_path, monkeypatch):
    plain, full = [], []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: full.append(command))
    monkeypatch.setattr(os, "fsync", plain.append)

    with Project(tmp_path, "file") as project:
        full.clear()
        project.acquire()

    assert (full, plain) == ([51, 51], [])  # The document, and its directory.


@pytest.mark.parametrize("number", [errno.EPERM, errno.EOPNOTSUPP])
def test_a_file_system_without_hard_links_is_named_in_one_line(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(StoreUnavailable, match="has no hard links") as raised:
        Project(tmp_path)

    assert "permission" not in str(raised.value)
    assert "\n" not in str(raised.value)
    assert not list(tmp_path.rglob("*.ts-effect.*"))


def test_on_windows_the_command_says_why_it_cannot_run_in_one_line():
    program = (
        "import sys; sys.platform = 'win32'; sys.modules['fcntl'] = None;"
        "from loopx_sqlite.__main__ import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    [line] = done.stderr.splitlines()
    assert (done.returncode, "Windows" in line) == (1, True)
