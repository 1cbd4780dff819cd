"""`db log`, `show`, `diff` and `stats`, and what all the reading commands promise."""

import os
import shutil
import subprocess
import sys

import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.dba import changes
from tests.support.cli import call
from tests.support.goals import GOAL_ID, PROVIDERS, Project
from tests.support.postgres import postgres_dsn, postgres_server  # noqa: F401

WRITER = """
import select, sys
from loopx_sqlite import Goal
with Goal.open(sys.argv[1], sys.argv[2]) as goal:
    goal.authority.lock = goal.authority.layout.maintenance_lock(120)
    holder = {"owner": "agent-a", "idempotency_key": "key"}
    version = goal.acquire(sys.argv[3], **holder).lease.version
    print(flush=True)
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        version = goal.renew(sys.argv[3], expected_version=version, **holder).lease.version
    print(version)
"""


@pytest.fixture(params=PROVIDERS)
def project(request, tmp_path):
    """Cursors: 1 the Goal, 2 and 3 its Todos, 4 acquire, 5 renew, 6 transfer."""
    with Project(tmp_path, request.param) as project:
        project.acquire()
        project.clock.now += 60
        project.renew(1)
        project.transfer(2)
        project.goal.close()
        yield project


def read_everything(project):
    commands = [["log"], ["show"], ["diff", 1], ["stats"]]
    commands.append(["report", "--to", project.directory / "report.html"])
    if project.provider == "sqlite":
        commands += [["query", "SELECT * FROM lease_history"], ["query", "verify_window"]]
        commands.append(["sql", "check_window", "--plan"])
        shell = call(*project.arguments("db shell"), stdin=".run verify_head\nSELECT 7;")
        assert (shell.status, shell.stdout) == (0, "7\n7\n")
    for verb, *more in commands:
        answer = project.call(f"db {verb}", *more).json
        assert answer["ok"], answer
        assert answer.get("sound", True)


def test_log_pages_back_through_the_commits(project):
    first = project.call("db log", "--limit", 4).json
    rest = project.call("db log", "--before", first["next_before"]).json
    assert [c["cursor"] for c in first["commits"] + rest["commits"]] == list("654321")
    assert rest["next_before"] is None
    assert len(project.call("db log", "--mentions", "todo_other").json["commits"]) == 1
    newest = project.call("db log", output="markdown").stdout.splitlines()[2].split()
    assert newest[2:] == ["lease:todo_work", "agent-b", "3", "2030-01-01T00:01:00Z"]


def test_show_finds_a_commit_by_cursor_or_operation(project):
    shown = project.call("db show", "--cursor", 5, "--state").json
    assert shown["projection"]["leases"][0]["version"] == 2
    assert [c["path"] for c in shown["changes"]] == [["expires_at"], ["updated_at"], ["version"]]
    assert project.call("db show", "--operation-id", shown["operation_id"], "--state").json == shown
    assert project.call("db show").json["cursor"] == "6"
    assert "from 1 to 6" in project.call("db show", "--cursor", 7).json["error"]
    assert (
        project.call("db show", "--operation-id", "x").json["error_code"] == "operation_not_found"
    )


def test_diff_reads_by_todo_and_field(project):
    def diff(*cursors):
        return project.call("db diff", *cursors, output="markdown").stdout

    assert "~ lease todo_work\n" in diff(5, 6)
    assert '    owner: "agent-a" -> "agent-b"\n' in diff(5, 6)
    assert "+ todo todo_other\n" in diff(2, 3)
    assert "todo todo_work" not in diff(2, 3)  # It only moved along the array.
    assert "- lease todo_work\n" in diff(6, 3)
    assert "No change" in diff(6)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"a": 1}, {"a": True}),
        ({"a": None}, {}),
        ({"leases": []}, {}),
        ({"todos": [{"todo_id": "a"}]}, {"todos": [{"todo_id": "a"}, {"todo_id": "a"}]}),
        ({"todos": [{"todo_id": c} for c in "ab"]}, {"todos": [{"todo_id": c} for c in "ba"]}),
    ],
)
def test_no_difference_goes_unreported(before, after):
    assert len(changes.between(Projection.of(before), Projection.of(after))) == 1


def test_stats_counts_what_the_head_holds(project):
    project.edit_lease(expires_at="2001-01-01T00:00:00Z")
    project.acquire("todo_other")
    project.edit_lease("todo_other", expires_at="never")
    stats = project.call("db stats").json
    assert (stats["commits"], stats["windows"], stats["todos"]) == (9, 1, {"open": 2})
    assert stats["leases"] == {"expired": 1, "corrupt": 1}
    assert ("sqlite" in stats) == (project.provider == "sqlite")
    if layout := stats.get("sqlite"):
        used = layout["page_count"] - layout["free_pages"]
        assert sum(table["pages"] for table in layout["tables"]) == used
    assert "1 corrupt, 1 expired" in project.call("db stats", output="markdown").stdout


def test_stored_text_cannot_drive_the_terminal(project):
    project.edit(lambda state: state.update({"\x1b[2J": "\x9b\u202e" * 20}))
    for words in (["show", "--state"], ["diff", 6], ["stats"]):
        printed = project.call(f"db {words[0]}", *words[1:], output="markdown").stdout
        assert "\\u001b[2J" in printed
        assert not set("\x1b\x9b\u202e") & set(printed)


def test_a_bare_file_is_known_by_its_content(project, tmp_path):
    copy = shutil.copy(project.store_path, tmp_path / "backup")
    stats = call("db", "stats", "--path", copy, "--format=json").json
    assert (stats["provider"], stats["goal_id"]) == (project.provider, GOAL_ID)


def test_a_rolled_back_goal_can_still_be_read(project):
    testing.roll_back(project.store_path, 4)
    assert project.call("task-lease list").json["error_code"] == "store_rolled_back"
    assert project.call("db show").json["cursor"] == "4"


def test_a_lost_store_is_refused_and_not_made_again(project):
    path = project.store_path
    os.unlink(path)
    assert project.call("db log").json["error_code"] == "local_authority_provider_missing"
    assert not os.path.exists(path)


def test_a_commit_that_fails_its_proof_is_never_shown(tmp_path):
    store = testing.build(tmp_path / "store.sqlite", 70)
    testing.set_cell(store, "commits", "receipts", '[{"forged":1}]', cursor=3)
    for words in (["log", "--limit", 70], ["show", "--cursor", 3], ["diff", 3, 70]):
        result = call("db", *words, "--path", store)
        assert result.status == 1
        assert "at cursor 3" in result.stdout
        assert "forged" not in result.stdout
    assert call("db", "show", "--path", store).status == 0


def test_the_sound_commits_on_both_sides_of_a_damaged_one_are_shown(tmp_path):
    store = testing.build(tmp_path / "store.sqlite", 70)
    testing.set_cell(store, "commits", "delta", "{}", cursor=64)

    def db(*words):
        return call("db", *words, "--path", store, "--format=json").json

    assert db("show", "--cursor", 63)["changes"] == db("diff", 62, 63)["changes"] != []
    assert db("diff", 63, 65)["ok"]
    after = db("show", "--cursor", 65, "--state")
    assert (after["projection"]["count"], after["changes"]) == (65, None)
    assert (
        "delta_malformed at cursor 64" in call("db", "show", "--cursor=65", "--path", store).stdout
    )


@pytest.mark.usefixtures("postgres_dsn")
def test_a_postgresql_goal_is_read_like_any_other(tmp_path):
    with Project(tmp_path, "postgresql", real_time=True) as project:
        project.acquire()
        project.renew(1)
        read_everything(project)
        changed = project.call("db diff", 4).json["changes"]
        assert (changed[-1]["path"], changed[-1]["after"]) == (["version"], 2)
        assert project.call("db stats").json["leases"] == {"live": 1}
        assert project.call("db query", "SELECT 1").json["error_code"] == "sqlite_store_required"


def test_a_store_is_named_exactly_once():
    assert call("db", "log").status == 2
    assert call("db", "log", "--goal-id", "g", "--path", "p").status == 2


def test_no_reading_command_changes_or_adds_a_byte(project):
    def on_disk():
        return {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}

    before = on_disk()
    read_everything(project)
    assert on_disk() == before


@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_reading_command_works_while_eight_writers_renew(tmp_path, provider):
    todos = [f"todo_number_{n}" for n in range(8)]
    with Project(tmp_path, provider, todos=todos, real_time=True) as project:
        command = [sys.executable, "-c", WRITER, GOAL_ID, project.registry]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        writers = [subprocess.Popen([*command, todo], **pipes) for todo in todos]
        try:
            assert all(writer.stdout.readline() for writer in writers)
            overlapped = 0
            while overlapped < 2:
                before = project.head().cursor
                read_everything(project)
                overlapped += project.head().cursor > before
                assert all(writer.poll() is None for writer in writers)
        finally:
            versions = [writer.communicate(timeout=60)[0] for writer in writers]
        assert project.head().cursor == 1 + len(todos) + sum(map(int, versions))


def test_a_gap_in_another_window_does_not_hide_a_commit(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 200)
    testing.delete_row(path, "commits", 100)

    def show(cursor):
        return call("db", "show", "--path", path, "--cursor", cursor, "--state", "--format=json")

    assert (show(195).json["operation_id"], show(195).json["projection"]["count"]) == (
        "op-195",
        195,
    )
    for cursor in (100, 101):
        assert show(cursor).json["faults"][0]["cursor"] == "100"
    assert show(201).status == show(0).status == 1
