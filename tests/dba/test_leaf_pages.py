"""Commits whose rows survive below a damaged inner page of their table."""

import os
import tempfile
from contextlib import closing

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.sqlite import salvage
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
            projection={"count": n},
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
    assert run(path, "SELECT projection FROM head") == [(f'{{"count":{NEWEST}}}',)]


def test_a_head_that_is_behind_such_rows_is_not_believed(path):
    run(
        path,
        """UPDATE head SET cursor = 65, (projection, state_digest)
           = (SELECT projection, projection_digest FROM checkpoints WHERE cursor = 65)""",
    )
    zero(path, offsets(path, "internal")[0])

    refused = repair(path, "--accept-loss")

    assert ("store_rolled_back", 66, "restore") in faults(refused)
    assert not refused["executed"]
    assert salvage.newest_state(path)[0] == NEWEST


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
