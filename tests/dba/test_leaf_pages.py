"""Commits whose rows survive below a damaged inner page of their table."""

import os
import tempfile
from contextlib import closing

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite import salvage
from loopx_sqlite.sqlite.damage import raw
from tests.support.cli import call
from tests.support.goals import Project

NEWEST = 100
PAGE_BYTES = 512  # So that a short history has two levels of inner pages, and rows that overflow.


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    history = [
        Commit(
            expected_revision=None,
            operation_id=f"op-{n}",
            projection={"count": n, "padding": "y" * 300},  # One checkpoint fills a page.
            receipts=[{"result": n, "padding": "x" * 500}],
        )
        for n in range(1, NEWEST + 1)
    ]
    path = testing.build(tmp_path_factory.mktemp("leaves") / "sound.sqlite", history)
    run(path, f"PRAGMA journal_mode = off; PRAGMA page_size = {PAGE_BYTES}; VACUUM")
    return path


@pytest.fixture
def path(sound, tmp_path):
    return testing.copy(sound, tmp_path / "store.sqlite")


def run(path, sql, *parameters):
    with closing(apsw.Connection(path)) as connection:
        return connection.execute(sql, parameters).fetchall()


def offsets(path, kind):
    """Of the pages of `commits` of this kind: the root first, and otherwise in order of cursor."""
    sql = "SELECT pgoffset FROM dbstat WHERE name = 'commits' AND pagetype = ? ORDER BY path"
    return [offset for (offset,) in run(path, sql, kind)]


def zero(path, *pages):
    for offset in pages:
        testing.overwrite(path, offset, bytes(PAGE_BYTES))


def repair(path, *more):
    return call("db", "repair", "--format=json", "--path", path, "--execute", *more).json


def provable(path):
    return [entry.cursor for entry, _ in salvage.provable_commits(path)]


def faults(answer):
    return [(f["fault"], int(f["cursor"]), f["remedy"]) for f in answer["faults"]]


@pytest.mark.parametrize("which", [0, 1, -1], ids=["root", "first below it", "last below it"])
def test_a_lost_inner_page_costs_no_commit(sound, path, which):
    inner = offsets(path, "internal")
    assert len(inner) > 2
    zero(path, inner[which])
    assert provable(path) == provable(sound)

    done = repair(path)

    assert [(name, remedy) for name, _, remedy in faults(done)] == [("row_unreachable", "repair")]
    assert testing.snapshot(path) == testing.snapshot(sound)


def test_nor_does_an_inner_page_that_leads_searches_astray(sound, path):
    testing.flip_byte(path, offsets(path, "internal")[1] + 4, 8)  # In its count of cells.

    assert repair(path)["executed"]
    assert testing.snapshot(path) == testing.snapshot(sound)


def test_a_row_that_is_found_so_must_still_prove(path):
    testing.set_cell(path, "commits", "receipts", "[]", 20)
    zero(path, offsets(path, "internal")[0], offsets(path, "leaf")[-5])
    gone = sorted({*range(1, NEWEST + 1)} - {*provable(path)})
    assert (gone[0], len(gone)) == (20, 2)

    assert repair(path)["error_code"] == "not_mendable"
    done = repair(path, "--accept-loss")

    assert done["loss"]["operation_ids"] == {str(cursor): f"op-{cursor}" for cursor in gone}
    assert call("db", "verify", "--path", path).status == 0


def test_a_partial_repair_mends_the_head_and_leaves_the_rows_where_they_are(path):
    testing.set_cell(path, "commits", "receipts", "[]", 20)
    testing.set_cell(path, "head", "projection", "{}")
    zero(path, offsets(path, "internal")[1])

    done = repair(path, "--partial")

    assert done["executed"]
    assert {f["fault"] for f in done["unmended"]} == {"row_unreachable", "commit_digest_mismatch"}
    assert run(path, "SELECT projection ->> 'count' FROM head") == [(NEWEST,)]


def root_of(path, name):
    return (
        run(path, "SELECT rootpage FROM sqlite_schema WHERE name = ?", name)[0][0] - 1
    ) * PAGE_BYTES


def spoil_the_end(path, head, root):
    """Leaves neither the head nor a search of the table to tell where the history ends."""
    at, leaf, head_at = root_of(path, "commits"), offsets(path, "leaf")[30], root_of(path, "head")
    if head == "behind":
        run(
            path,
            """UPDATE head SET cursor = 65, (projection, state_digest)
               = (SELECT projection, projection_digest FROM checkpoints WHERE cursor = 65)""",
        )
    else:
        zero(path, head_at)
    page = raw.read(path, leaf, PAGE_BYTES) if root == "overwritten" else bytes(PAGE_BYTES)
    testing.overwrite(path, at, page)


@pytest.mark.parametrize("root", ["zeroed", "overwritten"])
@pytest.mark.parametrize("head", ["zeroed", "behind"])
def test_without_the_head_the_index_tells_where_the_history_ends(sound, path, head, root):
    spoil_the_end(path, head, root)

    done = repair(path)

    assert {f["place"].partition(".")[0] for f in done["faults"]} >= {"commits", "head"}
    assert "index_entry_wrong" not in {f["fault"] for f in done["faults"]}
    assert testing.snapshot(path) == testing.snapshot(sound)


@pytest.mark.parametrize("root", ["zeroed", "overwritten"])
@pytest.mark.parametrize("head", ["zeroed", "behind"])
def test_without_the_index_too_only_a_restore_is_left_and_it_has_every_commit(path, head, root):
    index = root_of(path, "sqlite_autoindex_commits_1")
    spoil_the_end(path, head, root)
    zero(path, index)

    refused = repair(path, "--accept-loss")

    assert not refused["executed"]
    remedies = {(f["fault"], f["remedy"]) for f in refused["faults"]}
    assert ("file_corrupt", "restore") in remedies
    assert "store_rolled_back" not in dict(remedies)
    assert (len(provable(path)), salvage.newest_state(path)[0]) == (NEWEST, NEWEST)


def test_a_head_is_not_rebuilt_short_of_a_last_leaf_that_is_lost_too(path):
    zero(path, root_of(path, "head"), offsets(path, "leaf")[-1], root_of(path, "commits"))

    assert not repair(path, "--accept-loss")["executed"]


def test_a_checkpoint_below_a_lost_inner_page_still_proves_its_window(path):
    zero(path, offsets(path, "leaf")[0], root_of(path, "checkpoints"))

    assert provable(path) == list(range(3, NEWEST + 1))  # That leaf held the first two.
    assert repair(path, "--accept-loss")["loss"]["cursors"] == [["1", "2"]]


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_a_checkpoints_row_does_not_pass_for_its_commit(sound, path, is_overwritten):
    """Read as a commit it has no events or receipts, and its digest lies in the right column."""
    sql = "SELECT max(pgoffset) FROM dbstat WHERE name = 'checkpoints' AND pagetype = 'leaf'"
    if is_overwritten:
        page = raw.read(path, run(path, sql)[0][0], PAGE_BYTES)
        testing.overwrite(path, root_of(path, "commits"), page)
    else:
        ((digest,),) = run(path, "SELECT projection_digest FROM checkpoints WHERE cursor = 65")
        for column, value in {"commit_digest": digest, "events": None, "receipts": None}.items():
            testing.set_cell(path, "commits", column, value, 65)

    assert (65 in provable(path)) == is_overwritten
    done = repair(path, "--accept-loss")

    assert done["executed"]
    assert (done["loss"] and done["loss"]["cursors"]) == (
        None if is_overwritten else [["65", "65"]]
    )


def test_rows_left_on_free_pages_do_not_come_back(path):
    run(path, "PRAGMA secure_delete = off; DELETE FROM commits WHERE cursor BETWEEN 10 AND 40")
    zero(path, offsets(path, "internal")[0])

    assert provable(path) == [*range(1, 10), *range(41, NEWEST + 1)]


def test_without_room_for_the_copy_nothing_is_given_up(path, tmp_path, monkeypatch):
    zero(path, offsets(path, "internal")[0])
    monkeypatch.setattr(tempfile, "tempdir", os.fspath(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    before = testing.snapshot(path)

    with testing.FaultyDisk("write", persist=True, error=apsw.FullError):
        refused = call("db", "repair", "--format=json", "--path", path, "--accept-loss").json

    assert f"{scratch}/" in refused["error"]
    assert (testing.snapshot(path), os.listdir(scratch)) == (before, [])


def test_a_goal_keeps_its_lease_and_its_replays(tmp_path):
    with Project(tmp_path) as project:
        project.acquire()
        for version in range(1, 8):
            project.renew(version)
        project.goal.close()
        zero(project.store_path, offsets(project.store_path, "internal")[0])

        assert project.call("db restore --from current").json["commits_lost"] == 0
        assert project.call("db repair --execute").status == 0

        assert (project.renew(1).status, project.renew(8).status) == ("replayed", "applied")
