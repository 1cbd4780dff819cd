"""`db verify` and `db drill`, on Goals and on bare files."""

import os
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.cli.base import GOAL_ID_VARIABLE
from loopx_sqlite.goals import witness
from loopx_sqlite.goals.layout import Layout
from tests.support.cli import call, shown_on_a_terminal
from tests.support.goals import GOAL_ID, PROVIDERS, Project
from tests.support.postgres import postgres_dsn, postgres_server  # noqa: F401

RENEWER = """
import itertools, sys
from loopx_sqlite import Goal
registry, goal_id, todo_id = sys.argv[1:]
holder = {"owner": "agent-a", "idempotency_key": "execution-a", "ttl_seconds": 600}
with Goal.open(goal_id, registry) as goal:
    goal.authority.lock = goal.authority.layout.maintenance_lock(120)
    goal.acquire(todo_id, **holder)
    print(flush=True)
    for version in itertools.count(1):
        goal.renew(todo_id, expected_version=version, **holder)
"""


@pytest.fixture
def project(tmp_path, request):
    with Project(tmp_path, getattr(request, "param", "sqlite")) as made:
        made.acquire()
        made.renew(1)
        made.goal.close()
        yield made


on_every_provider = pytest.mark.parametrize("project", PROVIDERS, indirect=True)


def verify(path, *more):
    return call("db", "verify", "--format", "json", "--path", path, *more)


def found(result):
    return [(row["cursor"], row["fault"], row["remedy"]) for row in result.json["faults"]]


@on_every_provider
def test_a_sound_goal_passes_and_no_row_changes(project):
    before, newest = testing.snapshot(project.store_path), str(project.head().cursor)

    result = project.call("db verify")

    assert (result.status, result.json["faults"]) == (0, [])
    assert result.json["last_cursor"] == result.json["witness_cursor"] == newest
    assert (
        f"Commits 1 to {newest} are proved" in project.call("db verify", output="markdown").stdout
    )
    assert testing.snapshot(project.store_path) == before


@on_every_provider
def test_a_goal_behind_its_witness_is_a_fault_though_the_file_is_sound(project):
    newest = project.head().cursor
    testing.roll_back(project.store_path, newest - 1)

    result = project.call("db verify")

    assert (result.status, found(result)) == (1, [(str(newest), "store_rolled_back", "restore")])
    restore = f"loopx-sqlite --registry {project.registry} db restore --goal-id"
    assert result.json["next_commands"][0].startswith(restore)
    assert verify(project.store_path).status == 0
    text = project.call("db verify", output="markdown").stdout
    assert text.index("First put its newest copy back") < text.index("db restore")
    assert "loses at least 1 commit, whose changes are unknown" in text
    assert "--execute" not in text


def test_an_emptied_goal_is_a_fault_even_without_a_witness_or_a_free_page(project):
    with closing(testing.open_store(project.store_path)) as store:
        note = project.layout.witness(store.identity())
    assert witness.read(note)
    os.unlink(note)
    testing.roll_back(project.store_path, 0)
    with closing(apsw.Connection(project.store_path)) as connection:
        connection.execute("VACUUM")

    assert found(project.call("db verify")) == [("1", "history_deleted", "restore")]


@pytest.mark.usefixtures("postgres_dsn")
def test_a_postgresql_goal_is_verified_and_sent_to_restore(tmp_path, request):
    server = request.getfixturevalue("postgres_server")
    with Project(tmp_path, "postgresql") as project:
        assert project.call("db verify").json["witness_cursor"] == "3"
        server.sql("UPDATE loopx_sqlite.commits SET operation_id = 'x' WHERE cursor = 2")

        assert found(project.call("db verify")) == [("2", "digest_mismatch", "restore")]
        assert "db restore" in project.call("db repair").json["error"]


def test_each_fault_comes_with_its_remedy_and_a_command_that_can_be_pasted(tmp_path):
    path = testing.build(tmp_path / "it's mine.sqlite", 70)
    testing.delete_row(path, "checkpoints", 65)
    assert found(verify(path)) == [("65", "checkpoint_missing", "repair")]
    testing.set_cell(path, "commits", "receipts", "[]", 3)

    result = verify(path)
    text = call("db", "verify", "--path", path).stdout

    assert (result.status, result.json["error_code"]) == (1, "provider_protocol_violation")
    assert found(result)[0] == ("3", "commit_digest_mismatch", "repair_from_backup")
    assert [row["mendable"] for row in result.json["faults"]] == [False, True]
    assert "3       commit_digest_mismatch  commits      repair --from" in text
    assert f"""db repair --path '{tmp_path}/it'"'"'s mine.sqlite' --from BACKUP""" in text


def test_damage_that_only_sqlite_can_see_is_found_and_mended(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 3)
    rows = testing.snapshot(path)
    testing.overwrite(path, 36, (7).to_bytes(4))  # The header's count of free pages.

    result = verify(path)

    assert found(result) == [(None, "integrity_check_failed", "repair")]
    assert "reelist" in result.json["integrity_check"][0]
    assert call("db", "repair", "--path", path, "--execute").status == 0
    assert verify(path).json["integrity_check"] == ["ok"]
    assert testing.snapshot(path) == rows


def test_one_window_is_proved_without_the_others(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 140)
    testing.set_cell(path, "commits", "delta", "{}", 70)

    for option, value in [("--cursor", 69), ("--operation-id", "op-69")]:
        result = verify(path, option, value).json
        assert (result["ok"], result["first_cursor"], result["last_cursor"]) == (True, "65", "69")
    for option, value in [("--cursor", 99), ("--operation-id", "op-99")]:
        assert found(verify(path, option, value)) == [
            ("70", "delta_malformed", "repair_from_backup")
        ]
    assert verify(path, "--cursor", 141).json["error_code"] == "scan_cursor_out_of_range"
    assert verify(path, "--operation-id", "op-141").json["error_code"] == "operation_not_found"
    assert verify(path, "--cursor", 1, "--operation-id", "op-1").status == 2


def test_progress_shows_on_a_terminal_and_nowhere_else(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 70)
    assert b"100%  70 of 70 commits" in shown_on_a_terminal(
        "stderr", "db", "verify", "--path", path
    )
    assert verify(path).stderr == ""


def test_verify_and_repair_work_while_eight_writers_renew(tmp_path, monkeypatch):
    # On a busy machine a turn can take longer to come than the usual wait, as in RENEWER.
    monkeypatch.setattr(Layout.maintenance_lock, "__defaults__", (120,))
    todos = [f"todo_number{number}" for number in range(8)]
    with Project(tmp_path, todos=todos, real_time=True) as project:
        command = [sys.executable, "-c", RENEWER, project.registry, GOAL_ID]
        writers = [subprocess.Popen([*command, todo], stdout=subprocess.PIPE) for todo in todos]
        try:
            assert all(writer.stdout.readline() for writer in writers)
            seen = set()
            while len(seen) < 5 or max(seen) < 140:
                result = project.call("db verify")
                assert result.status == 0, result.stdout
                seen.add(int(result.json["last_cursor"]))
                assert [writer.poll() for writer in writers] == [None] * 8

            # SQLite's own lock has no queue, so take a turn with the writers.
            with project.layout.maintenance_lock():
                testing.delete_row(project.store_path, "checkpoints", 1)
            mended = project.call("db repair --execute").json
            assert mended["executed"], mended
            while project.head().cursor < int(mended["last_cursor"]) + 16:
                assert [writer.poll() for writer in writers] == [None] * 8
        finally:
            for writer in writers:
                writer.kill()
                writer.communicate()
        assert project.call("db verify").status == 0


@on_every_provider
def test_a_drill_tabulates_every_damage_and_leaves_the_store_alone(project):
    path = project.store_path
    before = testing.snapshot(path), os.stat(path).st_mtime_ns

    result = project.call("db drill")

    assert result.status == 0, result.json["error"]
    caught = {row["damage"]: row["caught_by"] for row in result.json["damages"]}
    assert list(caught) == [damage.name for damage in testing.damages(path)]
    assert (caught["file:halved"], caught["history:rolled_back"]) == ("load", "goal")
    assert (testing.snapshot(path), os.stat(path).st_mtime_ns) == before


def test_a_drill_on_a_long_history_uses_its_newest_commits(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 300)

    text = call("db", "drill", "--path", path, "--only", "commits.delta@65").stdout

    rows = [line.split()[:2] for line in text.splitlines()]
    assert ["commits.delta@65:altered", "audit"] in rows
    assert ["commits.delta@65:garbled", "window"] in rows
    assert "the newest 68 of the 300 commits" in text


def test_a_drill_refuses_a_store_that_is_damaged_already(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 70)
    testing.set_cell(path, "commits", "receipts", "[]", 3)

    result = call("db", "drill", "--path", path)

    assert (result.status, "db verify" in result.stdout) == (1, True)


def test_the_environment_names_the_goal_unless_a_file_is_given(tmp_path, monkeypatch):
    with Project(tmp_path) as project:
        monkeypatch.setenv(GOAL_ID_VARIABLE, project.goal.goal_id)
        where = "--registry", str(project.registry), "--runtime-root", str(project.root)
        assert call(*where, "db", "verify", "--format", "json").json["store"] == project.store_path
        other = testing.build(tmp_path / "other.sqlite", 1)
        assert verify(other).json["store"] == other


@pytest.mark.parametrize("last", [192, 199])
def test_a_gap_is_given_as_its_range(tmp_path, last):
    path = testing.build(tmp_path / "store.sqlite", 260)
    with closing(apsw.Connection(path)) as connection:
        connection.execute("DELETE FROM commits WHERE cursor <= ?", [last])

    (fault,) = verify(path).json["faults"]
    text = call("db", "verify", "--path", path).stdout

    assert (fault["cursor"], fault["last_cursor"]) == ("1", str(last))
    assert f"{last} commits are missing" in text
    assert f"1 to {last}  commit_missing" in text


def test_a_failing_disk_is_never_a_reason_to_start_from_nothing(project):
    with testing.FaultyDisk() as counted:
        project.call("db verify")
    answers = []
    for nth in range(1, counted.counts["read"] + 1):
        for persist in (False, True):
            with testing.FaultyDisk("read", nth, persist=persist):
                answers.append(project.call("db verify", output="markdown").stdout)

    assert any("Check the disk and verify again" in answer for answer in answers)
    assert not any("--from empty" in answer for answer in answers)
