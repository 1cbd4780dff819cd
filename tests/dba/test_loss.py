"""`db repair --accept-loss`: only what cannot be proved is given up, and the Goal goes on."""

import os
import signal
from contextlib import closing
from itertools import count

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract import files
from loopx_sqlite.dba import repair as planning
from loopx_sqlite.goals import witness
from loopx_sqlite.sqlite import file_bytes
from tests.damage import children
from tests.damage.specimen import damage_named
from tests.support.cli import call
from tests.support.goals import Project, refusal

ACQUIRED, NEWEST = 4, 7
ACCEPT = "db repair --accept-loss --execute"


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        made.acquire()
        for version in (1, 2, 3):
            made.renew(version)
        yield made


def spoil_receipt(project, cursor):
    testing.set_cell(project.store_path, "commits", "receipts", "[]", cursor)


@pytest.mark.parametrize("cursor", [5, NEWEST])
def test_one_damaged_receipt_costs_that_receipt_alone(project, tmp_path, cursor):
    path, state = project.store_path, project.head().projection
    entries = project.goal.authority.store().log()
    spoil_receipt(project, cursor)
    damaged = testing.snapshot(path)

    plan = project.call("db repair --accept-loss").json
    assert (plan["ok"], testing.snapshot(path)) == (True, damaged)
    assert [command.split()[-2:] for command in plan["next_commands"]] == [["--from", "BACKUP"]]
    done = project.call(ACCEPT).json

    assert done["loss"] == plan["loss"]
    assert done["loss"]["operation_ids"] == {str(cursor): entries[-cursor].operation_id}
    assert testing.snapshot(done["backup"]) == damaged
    record, *after = project.goal.authority.store().log()  # The Goal has been open throughout.
    assert record.receipts[0]["lost_cursors"] == [[str(cursor)] * 2]
    assert [old.cursor for old, new in zip(entries, after, strict=True) if old != new] == [cursor]
    assert project.head().projection == state
    assert project.call("db verify").json["witness_cursor"] == str(record.cursor)
    with project.refuses("receipt_lost"):
        project.renew(cursor - ACQUIRED)
    assert project.renew(2).status == "replayed"
    assert project.renew(4).status == "applied"
    assert project.call("db backup", "--to", tmp_path / "backup").status == 0


def test_the_plan_counts_the_commits_whose_resends_will_act_as_new(project):
    testing.delete_row(project.store_path, "commits", 5)
    testing.delete_row(project.store_path, "commits", 6, update_index=False)

    text = project.call("db repair --accept-loss", output="markdown").stdout

    assert "2 commits that cannot be proved would be given up: cursors 5 to 6." in text
    assert "The operation id of 1 of them survives" in text
    assert "The operation id of 1 of them is gone: a resend will act as a new request" in text
    assert project.call(ACCEPT).status == 0
    with project.refuses("version_mismatch"):
        project.renew(1)
    with project.refuses("receipt_lost"):
        project.renew(2)
    assert "lost to damage" in project.call("db show --cursor 5", output="markdown").stdout


def test_the_ids_of_a_lost_page_are_read_from_what_is_left_of_the_index(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 700)
    with closing(apsw.Connection(path)) as connection:
        leaves = "SELECT pageno, ncell FROM dbstat WHERE name = ? AND pagetype = 'leaf'"
        rows, entries = (
            connection.execute(leaves, [name]).fetchall()
            for name in ("commits", "sqlite_autoindex_commits_1")
        )
    for page, _ in rows[-5], entries[0]:  # The first of the index has op-1, and not op-6nn.
        testing.overwrite(path, (page - 1) * 4096, bytes(4096))

    done = call(*ACCEPT.split(), "--path", path, "--format=json").json

    assert (done["executed"], done["loss"]["operation_ids_lost"]) == (True, 0)
    assert all(name == f"op-{cursor}" for cursor, name in done["loss"]["operation_ids"].items())


def test_a_lost_delta_costs_at_most_the_rest_of_its_window(tmp_path):
    history = testing.history(70)
    for commit in history[9:]:
        commit.projection = commit.projection.edited([{"op": "set", "path": ["a"], "value": 1}])
    path = testing.build(tmp_path / "store.sqlite", history)
    testing.set_cell(path, "commits", "delta", "{}", 10)

    done = call(*ACCEPT.split(), "--path", path, "--format=json").json

    assert (done["executed"], done["loss"]["cursors"]) == (True, [["10", "64"]])


def test_the_tools_read_a_history_that_lost_its_beginning(project, tmp_path):
    for cursor in (1, 2):
        testing.delete_row(project.store_path, "commits", cursor)

    assert project.call(ACCEPT).status == 0

    assert "(lost)" in project.call("db log", output="markdown").stdout
    assert project.call("task-lease history").status == 0
    assert project.call("db report", "--to", tmp_path / "report.html").json["sound"]
    assert project.call("goal move --to file --execute").status == 0
    project.renew(4)


def test_pruned_todos_go_with_the_commit_that_pruned_them(project):
    goal, prunes = project.goal, []
    for todo_id in ("todo_first", "todo_second"):
        goal.add_todo("Soon done", todo_id=todo_id)
        goal.cancel_todo(todo_id)
        goal.prune_todos(keep_finished=0, execute=True)
        prunes.append(project.head().cursor)
    goal.show_todo("todo_first")
    spoil_receipt(project, prunes[0])

    text = project.call(ACCEPT, output="markdown").stdout

    assert f"Todos that were pruned at cursor {prunes[0]} go too" in text
    assert goal.show_todo("todo_second").todo_id == "todo_second"
    with refusal("todo_not_found"):
        goal.show_todo("todo_first")


@pytest.mark.parametrize("doubt", ["behind the witness", "forked", "no head"])
def test_a_head_in_doubt_keeps_no_lease_alive(project, doubt):
    path = project.store_path
    if doubt == "no head":
        testing.delete_row(path, "commits", NEWEST)
        testing.set_cell(path, "head", "projection", "{}")
    else:
        testing.roll_back(path, NEWEST - 1)
        if doubt == "forked":
            project.edit(lambda state: None)
        spoil_receipt(project, 2)
    damaged = testing.snapshot(path)

    refused = project.call(ACCEPT).json

    assert (refused["error_code"], refused["loss"]) == ("not_mendable", None)
    assert any("db restore" in command for command in refused["next_commands"])
    assert not any("--accept-loss" in command for command in refused["next_commands"])
    assert testing.snapshot(path) == damaged


def test_a_read_that_fails_once_costs_no_commit(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 70)
    rows = testing.snapshot(path)
    with testing.FaultyDisk() as counted:
        call("db", "verify", "--path", path)
    for nth in range(1, counted.counts["read"] + 1):
        with testing.FaultyDisk("read", nth):
            call(*ACCEPT.split(), "--path", path)
        assert testing.snapshot(path) == rows


def test_a_goals_store_is_not_taken_for_a_bare_file(project):
    spoil_receipt(project, NEWEST)

    refused = call(*ACCEPT.split(), "--path", project.store_path, "--format=json")

    assert refused.json["error_code"] == "goal_required"


def test_commits_made_during_the_repair_come_before_its_record(project, monkeypatch):
    for version in range(4, 66):
        project.renew(version)
    spoil_receipt(project, 5)
    audit = planning.verify_file
    monkeypatch.setattr(planning, "verify_file", lambda *a: (audit(*a), project.renew(66))[0])

    assert project.call(ACCEPT).json["executed"]

    assert (project.renew(66).status, project.renew(67).status) == ("replayed", "applied")
    assert project.goal.verify() == []


def die_at_step(nth):
    """Before the nth of the calls by which a repair changes anything durable."""
    steps = count(1)

    def step():
        if next(steps) == nth:
            os.kill(os.getpid(), signal.SIGKILL)

    def after_a_step(real):
        return lambda *arguments, **options: (step(), real(*arguments, **options))[1]

    for module, name in [(files, "publish"), (files, "sync"), (witness, "write")]:
        setattr(module, name, after_a_step(getattr(module, name)))
    file_bytes.write = after_a_step(file_bytes.write)
    disk = testing.FaultyDisk()
    disk._step = lambda operation: operation == "sync" and step()
    return disk


@pytest.mark.parametrize("header", ["sound", pytest.param("damaged", marks=pytest.mark.soak)])
def test_a_kill_at_any_step_is_finished_by_running_it_again(project, header):
    spoil_receipt(project, NEWEST)
    project.goal.close()
    if header == "damaged":
        testing.flip_byte(project.store_path, 0)
    saved = {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}

    for nth in count(1):
        for path in filter(os.path.isfile, list(project.root.rglob("*"))):
            path.unlink()
        for path, data in saved.items():
            path.write_bytes(data)

        def work(_, nth=nth):
            with die_at_step(nth):
                assert (answer := project.call(ACCEPT)).status == 0, answer.stdout

        was_killed, _ = children.finish(*children.start(work))

        assert project.call(ACCEPT).status == 0
        assert (project.goal.verify(), project.head().cursor) == ([], NEWEST + 1)
        with refusal("receipt_lost"):
            project.renew(3)
        assert project.renew(4).status == "applied"
        project.goal.close()
        if not was_killed:
            break
    assert nth > 6


@pytest.mark.parametrize("has_witness", [True, False])
def test_a_head_is_not_rebuilt_short_of_a_commit_that_the_index_names(project, has_witness):
    path = project.store_path
    project.release(4)
    project.goal.close()
    for note in () if has_witness else witness.all_of(project.layout):  # As if LoopX had written.
        os.remove(note)
    damage_named(path, f"commits@{NEWEST + 1}:deleted_behind_index").apply(path)
    with closing(apsw.Connection(path)) as database:
        database.execute("DELETE FROM head")

    assert "store_rolled_back" in [fault.name for fault in project.goal.verify()]
    assert project.call(ACCEPT).status == 1
