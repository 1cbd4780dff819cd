"""A restore takes everything that still proves, and its plan says what is lost."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.goals import witness
from tests.dba.replace.support import (
    PROVIDERS,
    back_up,
    follow_advice,
    history,
    ok,
    refused,
    restore,
)
from tests.dba.replace.test_restore import message_of, works

PAGE_BYTES = 4096


def plan(project, source, *more):
    return ok(project.call("db restore", "--from", source, *more))


def restored_as_planned(project, source, *more):
    planned, done = plan(project, source, *more), restore(project, source, *more)
    for name in planned.keys() - {"status", "executed", "repair_may_lose_less"}:
        assert planned[name] == done[name], name
    return done


def grow(project, commits):
    """Returns the history, which then has so many commits."""
    project.acquire()
    for version in range(1, commits - project.head().cursor + 1):
        project.renew(version)
    made = history(project)
    project.goal.close()
    return made


def cursors_kept(project, before):
    return [old[0].cursor for old, new in zip(before, history(project), strict=False) if old == new]


def readable_cursors(path, newest):
    """The rows that SQLite itself can still fetch."""
    found = []
    with closing(apsw.Connection(path, apsw.SQLITE_OPEN_READONLY)) as database:
        database.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1)
        for cursor in range(1, newest + 1):
            try:
                if database.execute("SELECT * FROM commits WHERE cursor = ?", [cursor]).fetchall():
                    found.append(cursor)
            except apsw.CorruptError:
                pass
    return found


@pytest.mark.system
def test_a_store_cut_in_half_gives_every_commit_that_is_left(project):
    before, path = grow(project, 313), project.store_path
    testing.truncate(path, os.path.getsize(path) // 2)
    left = readable_cursors(path, 313)
    assert 100 < len(left) < 200

    assert refused(project.call("db restore", "--from", "empty")) == "store_not_lost"
    done = restored_as_planned(project, "current")

    assert cursors_kept(project, before) == left
    assert (done["commits_kept"], done["commits_lost"]) == (len(left), 313 - len(left))
    assert project.renew(1).status == "replayed"
    assert works(project)


def test_a_store_cut_inside_a_large_value_is_damaged_and_its_disk_is_not_blamed(project):
    project.goal.import_todos({"todo_id": f"todo_n{n:03}", "text": "x" * 400} for n in range(40))
    before, path = grow(project, 6), project.store_path
    testing.truncate(path, os.path.getsize(path) - PAGE_BYTES - 100)

    assert project.goal.health().status == "damaged"
    assert "read_failed" not in [fault.name for fault in project.goal.verify()]
    assert refused(project.call("db restore", "--from", "empty")) == "store_not_lost"
    done = restored_as_planned(project, "current")

    assert len(cursors_kept(project, before)) == done["commits_kept"] >= 3


def test_a_document_cut_in_half_gives_every_commit_that_is_left(project_on):
    project = project_on("file")
    before, path = grow(project, 20), Path(project.store_path)
    testing.truncate(path, path.stat().st_size // 2)
    left = path.read_text().count('{"cursor":"') - 1

    done = restored_as_planned(project, "current")

    assert cursors_kept(project, before) == list(range(1, left + 1))
    assert (done["commits_lost"], done["todos_lost"]) == (20 - left, "unknown")
    assert works(project)


@pytest.mark.system
def test_a_lost_page_costs_only_the_commits_that_need_it(project):
    before, path = grow(project, 140), Path(project.store_path)
    needle = before[79][0].operation_id.encode()
    content = path.read_bytes()
    pages = [content[at : at + PAGE_BYTES] for at in range(0, len(content), PAGE_BYTES)]
    page = next(n for n, text in enumerate(pages) if needle in text and text[0] == 13)
    testing.overwrite(path, page * PAGE_BYTES, b"\0" * PAGE_BYTES)
    left = readable_cursors(str(path), 140)

    done = restored_as_planned(project, "current")

    # Each renewal's delta replaces the whole lease, so it needs none of those before it.
    assert cursors_kept(project, before) == left
    assert done["commits_lost"] == 140 - len(left) > 0
    assert (done["source_cursor"], done["todos_lost"]) == ("140", [])


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_damaged_receipt_leaves_the_commits_before_it(project_on, request, provider):
    project = project_on(provider)
    before = grow(project, 8)
    if provider == "sqlite":
        testing.set_cell(project.store_path, "commits", "receipts", "[]", 6)
    elif provider == "file":
        document = json.loads((path := Path(project.store_path)).read_text())
        document["committed"][5]["receipts"] = []
        path.write_text(json.dumps(document))
    else:
        server = request.getfixturevalue("postgres_server")
        server.sql("UPDATE loopx_sqlite.commits SET receipts = '[]' WHERE cursor = 6")

    done = restored_as_planned(project, "current")

    later = [] if provider == "postgresql" else [7, 8]
    assert cursors_kept(project, before) == [1, 2, 3, 4, 5, *later]
    assert done["commits_kept"] == 5 + len(later)
    assert works(project)


def test_a_lost_checkpoint_is_rebuilt_from_the_window_before(project):
    before = grow(project, 68)
    testing.set_cell(project.store_path, "checkpoints", "projection", "{}", 65)
    testing.set_cell(project.store_path, "head", "projection", "{}")
    assert plan(project, "current")["repair_may_lose_less"]
    assert restored_as_planned(project, "current")["commits_lost"] == 0
    assert history(project)[:-1] == before


def lose_the_wal(project):
    """Six commits are acknowledged, one of them a new Todo, and then their WAL is deleted."""
    project.goal.close()
    path = project.store_path
    checkpointed = Path(path).read_bytes()
    project.acquire()
    for version in range(1, 5):
        project.renew(version)
    project.goal.add_todo("New", todo_id="todo_new")
    assert Path(path).read_bytes() == checkpointed
    project.goal.close()
    Path(path).write_bytes(checkpointed)


def test_the_plan_sends_nobody_back_to_a_repair_that_cannot_help(project):
    backup, path = back_up(project), project.store_path
    project.goal.import_todos({"todo_id": f"todo_n{n:03}", "text": "x" * 400} for n in range(40))
    grow(project, 6)
    testing.truncate(path, os.path.getsize(path) // 2 // PAGE_BYTES * PAGE_BYTES)

    assert project.call("db repair --accept-loss --execute").status == 1
    assert not plan(project, "current")["repair_may_lose_less"]
    assert not plan(project, backup)["repair_may_lose_less"]


def test_the_plan_counts_the_commits_of_a_deleted_wal(project):
    lose_the_wal(project)
    message = message_of(project)
    assert "--execute" not in message
    text = project.call("db restore", "--from", "current", output="markdown").stdout
    assert text.index("newest copy") < text.index("6 acknowledged commits are lost")

    done = follow_advice(project, message)

    assert (done["commits_lost"], done["todos_lost"]) == (6, "unknown")


def test_without_a_witness_the_loss_of_a_lost_store_is_unknown(project):
    backup = back_up(project)
    project.acquire()
    project.goal.close()
    os.unlink(project.store_path)
    assert plan(project, backup)["commits_lost"] == 1
    os.unlink(*witness.all_of(project.layout))
    planned = plan(project, backup)
    assert (planned["commits_lost"], planned["todos_lost"]) == ("unknown", "unknown")


def test_a_backup_from_before_an_earlier_restore_shares_only_what_came_before_it(any_project):
    project = any_project
    old = back_up(project, "old")
    grow(project, 10)
    forked = back_up(project, "forked")
    restore(project, old)
    project.goal.add_todo("Since", todo_id="todo_since")

    planned = plan(project, forked)
    assert (planned["commits_lost"], planned["todos_lost"]) == (2, ["todo_since"])

    project.goal.close()
    os.unlink(project.store_path)
    assert plan(project, forked)["commits_lost"] == "unknown"


def test_a_lost_store_that_outgrew_a_forked_backup_is_not_taken_for_its_continuation(any_project):
    project = any_project
    grow(project, 6)
    forked = back_up(project)
    restore(project, "current", "--cursor", "3")
    for number in range(4):
        project.goal.add_todo("Since", todo_id=f"todo_since{number}")
    project.goal.close()
    os.unlink(project.store_path)

    assert restored_as_planned(project, forked)["commits_lost"] == "unknown"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_restore_goes_back_to_a_cursor(project_on, provider):
    project = project_on(provider)
    before = grow(project, 6)
    project.goal.add_todo("Later", todo_id="todo_later")
    later_epoch = project.acquire("todo_later").lease.lease_epoch

    done = restored_as_planned(project, "current", "--cursor", 5)

    assert (done["commits_lost"], done["todos_lost"]) == (3, ["todo_later"])
    assert done["leases_ended"] == ["todo_later", "todo_work"]
    assert history(project)[:-1] == before[:5]
    project.goal.add_todo("Again", todo_id="todo_later")
    assert project.acquire("todo_later", idempotency_key="new").lease.lease_epoch > later_epoch
    assert works(project)


def test_a_backup_that_is_damaged_after_the_cursor_will_do(project):
    before = grow(project, 8)
    backup = back_up(project)
    testing.set_cell(backup, "commits", "events", "[]", 6)
    for cursor, code in ((0, "invalid_cursor"), (6, "nothing_to_restore"), (7, "backup_damaged")):
        assert refused(project.call("db restore", "--from", backup, "--cursor", cursor)) == code
    result = project.call("db restore", "--from", backup, "--cursor", 9, "--execute")
    assert "ends at cursor 8" in result.json["error"]
    restored_as_planned(project, backup, "--cursor", 5)
    assert history(project)[:-1] == before[:5]


def test_a_state_that_is_not_valid_leads_to_the_last_that_is_and_never_to_nothing(any_project):
    project = any_project
    project.edit(lambda value: value.update(handoff_mode="nonsense"))
    assert refused(project.call("db restore", "--from", "empty")) == "store_not_lost"
    message = project.call("db restore", "--from", "current").json["error"]
    assert "empty" not in message
    done = follow_advice(project, message)
    assert (done["source_cursor"], done["commits_lost"], done["todo_count"]) == ("3", 1, 2)


def test_a_goal_that_starts_from_nothing_prunes_like_a_new_one(project):
    project.goal.close()
    shutil.rmtree(project.root / "authority")
    restore(project, "empty")
    assert project.goal.describe()["keep_finished"] == 50


def test_a_damaged_header_hides_nothing_even_in_a_file_that_is_cut_short(project):
    before, path = grow(project, 24), project.store_path
    testing.truncate(path, os.path.getsize(path) - 2 * PAGE_BYTES)
    left = readable_cursors(path, 24)
    testing.flip_byte(path, 0)

    assert refused(project.call("db restore", "--from", "empty", "--execute")) == "store_not_lost"
    restored_as_planned(project, "current")

    assert cursors_kept(project, before) == left != []


@pytest.mark.parametrize("known_from", ["selector", "witness"])
@pytest.mark.parametrize("identity", [None, "sqlite:" + "0" * 32], ids=["lost", "altered"])
def test_commits_prove_by_the_identity_that_the_goal_remembers(project, identity, known_from):
    before, path = grow(project, 8), project.store_path
    if identity:
        testing.set_cell(path, "metadata", "store_identity", identity)
    else:
        testing.overwrite(path, PAGE_BYTES, bytes(PAGE_BYTES))
    testing.set_cell(path, "head", "projection", "{}")
    os.unlink(
        project.layout.selector if known_from == "witness" else witness.all_of(project.layout)[0]
    )

    restored_as_planned(project, "current")

    assert history(project)[:-1] == before


def test_so_do_those_of_a_document_that_lost_its_end_and_its_identity_file(project_on):
    project = project_on("file")
    before, path = grow(project, 20), Path(project.store_path)
    testing.truncate(path, path.stat().st_size // 2)
    path.with_name("store-identity").unlink()
    left = path.read_text().count('{"cursor":"') - 1

    assert refused(project.call("db restore", "--from", "empty")) == "store_not_lost"
    restored_as_planned(project, "current")

    assert cursors_kept(project, before) == list(range(1, left + 1))


@pytest.mark.parametrize("pages", [2, 3])
def test_a_goal_whose_first_pages_are_zeroed_is_mended_whole(project, pages):
    before = grow(project, 12)
    testing.overwrite(project.store_path, 0, bytes(pages * PAGE_BYTES))

    assert refused(project.call("db restore", "--from", "empty")) == "store_not_lost"
    ok(project.call("db repair --execute"))

    assert history(project) == before


def test_with_the_root_of_every_table_zeroed_a_restore_keeps_every_commit(project):
    before = grow(project, 12)
    testing.overwrite(project.store_path, 0, bytes(6 * PAGE_BYTES))

    assert refused(project.call("db restore", "--from", "empty")) == "store_not_lost"
    restored_as_planned(project, "current")

    assert history(project)[:-1] == before


def test_the_head_proves_the_newest_commit_when_no_deltas_lead_to_it(project):
    for number in range(5):  # Each of these deltas needs the state before it, unlike a renewal's.
        project.goal.add_todo("More", todo_id=f"todo_n{number:03}")
    before = history(project)
    testing.delete_row(project.store_path, "commits", 5)

    assert restored_as_planned(project, "current")["cursors_left_behind"] == ["5-7"]
    assert cursors_kept(project, before) == [1, 2, 3, 4, 8]


@pytest.mark.system
def test_a_read_that_fails_once_never_passes_for_a_loss(project):
    grow(project, 10)
    testing.set_cell(project.store_path, "commits", "receipts", "[]", 6)
    command = ["db restore", "--from", "current"]
    with testing.FaultyDisk() as sound:
        expected = ok(project.call(*command))
    refusals = set()
    for nth in range(1, sound.counts["read"] + 1):
        with testing.FaultyDisk("read", nth):
            result = project.call(*command).json
        refusals.add(result.get("error_code"))
        assert result == expected or not result["ok"], nth
    assert refusals - {None} == {"provider_read_unavailable"}
