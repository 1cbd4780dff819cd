import threading
from contextlib import closing

import pytest

from loopx_sqlite import testing
from loopx_sqlite.dba.target import file_target
from tests.dba.replace.support import PROVIDERS, back_up, history, history_of, ok, refused
from tests.goals.test_witness import rolled_back
from tests.support import cli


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
