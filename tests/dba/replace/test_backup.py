import os
import re
import subprocess
import threading
from contextlib import closing, suppress

import pytest

from loopx_sqlite import testing
from loopx_sqlite.dba.target import file_target
from tests.dba.replace.support import PROVIDERS, back_up, history, history_of, ok, refused
from tests.goals.test_witness import rolled_back
from tests.support import cli
from tests.support.goals import Project
from tests.support.isolation import Sandbox


def history_in(path):
    with closing(file_target(str(path)).store) as store:
        return history_of(store)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_backup_is_one_private_file_with_the_whole_history(project_on, provider):
    project = project_on(provider)
    project.acquire()  # Its connection stays open, so in SQLite this is only in the WAL.
    backup = back_up(project, "copies/one")
    assert history_in(backup) == history(project)
    assert list(backup.parent.iterdir()) == [backup]
    assert backup.stat().st_mode & 0o777 == 0o600
    again = cli.call("--format", "json", "db", "backup", "--path", backup, "--to", f"{backup}2")
    assert (ok(again)["goal_id"], again.json["cursor"]) == ("example-goal", "4")


def test_a_backup_taken_during_renewals_is_a_prefix_of_the_history(any_project):
    project = any_project
    project.acquire()
    writer = threading.Thread(target=lambda: [project.renew(version) for version in range(1, 40)])
    writer.start()
    copies = [history_in(back_up(project, f"copy-{n}")) for n in range(3)]
    writer.join()
    whole = history(project)
    assert len(whole) == 43
    assert all(copy == whole[: len(copy)] for copy in copies)


def test_a_backup_never_overwrites(any_project):
    taken = any_project.directory / "taken"
    taken.write_text("mine")
    for path in (taken, any_project.store_path, f"{any_project.store_path}-journal"):
        assert refused(any_project.call("db backup", "--to", path)) == "backup_exists"
    assert taken.read_text() == "mine"
    assert any_project.acquire().status == "applied"


def test_a_damaged_store_leaves_no_backup(project):
    project.acquire()
    project.goal.close()
    testing.set_cell(project.store_path, "commits", "events", "[]", 2)
    result = project.call("db backup", "--to", project.directory / "copies" / "one")
    assert refused(result) == "provider_protocol_violation"
    assert project.store_path in result.json["error"]
    assert list((project.directory / "copies").iterdir()) == []


def test_a_store_that_was_rolled_back_is_not_passed_off_as_verified(any_project):
    rolled_back(any_project)
    result = any_project.call("db backup", "--to", any_project.directory / "backup")
    assert refused(result) == "store_rolled_back"


def test_a_backup_is_private_even_where_everyone_may_write(any_project, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o777)
    ok(any_project.call("db backup", "--to", str(shared / "backup")))
    assert (shared / "backup").stat().st_mode & 0o777 == 0o600


def mount_small_disk(directory, megabytes):
    directory.mkdir()
    options = ["-t", "tmpfs", "-o", f"size={megabytes}m"]
    subprocess.run(["mount", *options, "tmpfs", directory], check=True)


def fill_disk(directory, free_bytes):
    with suppress(OSError):
        (directory / "filler").write_bytes(bytes(4 << 20))
    os.truncate(directory / "filler", os.path.getsize(directory / "filler") - free_bytes)


@pytest.mark.system
@pytest.mark.parametrize("free_bytes", [0, 4 << 10, 40 << 10])
@pytest.mark.parametrize("provider", ["sqlite", "file"])
def test_a_full_disk_is_named_and_its_store_is_backed_up_to_another(tmp_path, provider, free_bytes):
    def inside():
        mount_small_disk(disk := tmp_path / "disk", 2)
        with Project(disk, provider) as project:
            project.edit_todo(note="x" * 60_000)
        fill_disk(disk, free_bytes)
        failed = project.call("db backup", "--to", disk / "backup").json
        saved = project.call("db backup", "--to", tmp_path / "backup").json
        return failed, saved, sorted(os.listdir(disk))

    failed, saved, left = Sandbox().call(inside)

    assert (failed["error_code"], "is full" in failed["error"]) == ("backup_failed", True), failed
    assert (saved.get("cursor"), left) == ("4", [".loopx", "filler"]), saved


@pytest.mark.system
def test_an_export_from_a_server_to_a_full_disk_names_it(project_on, tmp_path):
    project = project_on("postgresql")
    project.edit_todo(note="x" * 60_000)
    project.goal.close()

    def inside():
        mount_small_disk(disk := tmp_path / "disk", 1)
        fill_disk(disk, 100 << 10)
        return project.call("db backup", "--to", disk / "backup").json, os.listdir(disk)

    failed, left = Sandbox().call(inside)

    assert (failed["error_code"], "is full" in failed["error"]) == ("backup_failed", True), failed
    assert left == ["filler"]


@pytest.mark.system
@pytest.mark.parametrize("provider", ["sqlite", "file"])
def test_a_restore_that_runs_out_of_space_says_so_and_leaves_the_goal_as_it_was(tmp_path, provider):
    def inside():
        mount_small_disk(disk := tmp_path / "disk", 2)
        with Project(disk, provider) as project:
            project.edit_todo(note="x" * 200_000)
            project.acquire()
        fill_disk(disk, 150 << 10)
        failed = project.call("db restore", "--from", "current", "--execute").json
        os.unlink(disk / "filler")
        return failed["error"], project.renew(1).status

    message, renewal = Sandbox().call(inside)

    assert re.search("is full|No space", message), message
    assert "Resend" not in message.title(), message
    assert renewal == "applied"
