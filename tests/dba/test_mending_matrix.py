"""Every named damage: verify finds it once, and repair undoes it exactly or changes nothing."""

import os
import shutil
import tempfile
from contextlib import closing

import pytest

from loopx_sqlite import testing
from loopx_sqlite.dba.repair import repair
from loopx_sqlite.dba.target import file_target
from loopx_sqlite.dba.verify import verify
from loopx_sqlite.sqlite.backup import copy_store
from tests.support.cli import call

NEWEST = 68
CURSORS = [1, 65, 66, NEWEST]
# Only a Goal can tell these from a sound store; see test_verify.py.
NEEDS_A_GOAL = {"metadata.goal_id:altered", "history:rolled_back"}
BEYOND_ANY_BACKUP = {"history:deleted", "file:emptied"}
SEALED = {"operation_id", "commit_digest", "events", "receipts"}


def catalogue(name, newest, cursors):
    with tempfile.TemporaryDirectory() as directory:
        found = testing.damages(testing.build(f"{directory}/{name}", newest), cursors)
    return [d for d in found if d.name not in NEEDS_A_GOAL and d.seen_by != "nothing"]


def each(damages):
    return pytest.mark.parametrize("damage", damages, ids=lambda damage: damage.name)


class Original:
    def __init__(self, directory, newest):
        self.newest = newest
        self.path = os.fspath(directory / "original.sqlite")
        copy_store(testing.build(directory / "built.sqlite", newest), self.path)
        self.rows = testing.snapshot(self.path)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Original(tmp_path_factory.mktemp("original"), NEWEST)


def needs_a_backup(damage, newest):
    """What the rest of the history cannot prove."""
    change = damage.name.rpartition(":")[2]
    if damage.name in ("metadata:deleted", "metadata:root_page_zeroed", "file:halved"):
        return True
    if damage.name == "commits:root_page_zeroed":
        return False  # The rows are in the pages below it.
    if damage.table == "metadata":
        return damage.column in ("goal_id", "store_identity") and change != "blob"
    if damage.table != "commits" or change in ("blob", "stray", "altered_behind_index"):
        return False
    if damage.column == "commit_digest":
        return change == "null"  # Half of a digest is enough to confirm the recomputed one.
    if damage.column == "delta":
        return damage.cursor % 64 != 1 and damage.cursor != newest
    return damage.column in SEALED or damage.column is None


def check(original, damage, directory):
    path = shutil.copy(original.path, directory / "store.sqlite")
    damage.apply(path)
    damaged = testing.snapshot(path)
    target = file_target(path)

    faults = verify(target).faults

    moved = damage.column == "cursor" and damage.table != "head"
    assert len(faults) == (2 if moved else 1) or damage.table == "file", faults
    fault, remedy = faults[0]
    assert damage.cursor in (None, fault.cursor)
    if damage.column and not moved:
        table = "commits" if damage.table == "index" else damage.table
        # One digest covers an operation id, its events and its receipts together.
        is_vague = damage.column in SEALED and damage.name.endswith(":altered")
        assert fault.place in (f"{table}.{damage.column}", is_vague and "commits")

    done = repair(target, execute=True)

    if damage.name in BEYOND_ANY_BACKUP or needs_a_backup(damage, original.newest):
        assert done.left
        assert done.left == [row for row in faults if row[1] != "repair"]
        assert (done.kept, testing.snapshot(path)) == (None, damaged)
        done = repair(target, original.path, execute=True)
    else:
        assert remedy == "repair"
    # Half of a small file may hold nothing that says where the history ended.
    is_endless = damage.name == "file:halved" and not verify(target).last
    if damage.name in BEYOND_ANY_BACKUP or is_endless:
        assert {remedy for _, remedy in done.left} == {"restore"}
        assert (done.kept, testing.snapshot(path)) == (None, damaged)
        return
    assert done.left == []
    # Deltas too: these were written by the code that rebuilds them.
    assert testing.snapshot(path) == original.rows
    assert damaged.get("file") or testing.snapshot(done.kept) == damaged
    assert sorted(os.listdir(directory)) == ["store.sqlite", os.path.basename(done.kept)]
    with closing(target.store) as store:
        assert store.head().cursor == original.newest


# A fault at a checkpoint costs a whole window, so these are left to the soak test.
SLOW = ("@1:garbled", "@65:garbled")


@each([d for d in catalogue("store.sqlite", NEWEST, CURSORS) if not d.name.endswith(SLOW)])
def test_verify_finds_it_once_and_repair_undoes_it_or_changes_nothing(original, damage, tmp_path):
    check(original, damage, tmp_path)


@each(catalogue("store.json", 3, [2]))
def test_verify_refuses_any_damage_to_a_file_store(damage, tmp_path):
    path = testing.build(tmp_path / "store.json", 3)
    damage.apply(path)
    before = testing.snapshot(path)

    result = call("db", "verify", "--path", path, "--format", "json")

    assert result.status == 1
    if damage.cursor and not damage.name.endswith(":repeated"):
        assert result.json["faults"][0]["cursor"] == str(damage.cursor)
    assert testing.snapshot(path) == before


@pytest.mark.soak
@pytest.mark.parametrize("newest", [20, 64, 65, 66, 131])
def test_the_same_holds_at_other_lengths_and_cursors(newest, tmp_path):
    original = Original(tmp_path, newest)
    cursors = [c for c in range(1, newest + 1) if c % 64 < 3 or c >= newest - 1]
    for damage in catalogue("store.sqlite", newest, cursors):
        with tempfile.TemporaryDirectory(dir=tmp_path) as directory:
            try:
                check(original, damage, tmp_path / directory)
            except AssertionError as failure:
                failure.add_note(damage.name)
                raise
