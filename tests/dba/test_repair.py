"""`db repair`: what it refuses to believe, and what is on disk when it stops."""

import os
import stat
from contextlib import closing
from hashlib import sha256
from itertools import count

import apsw
import pytest

from loopx_sqlite import Busy, Error, testing
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.dba import repair as planning
from loopx_sqlite.sqlite.audit import diagnosis, mending
from loopx_sqlite.sqlite.backup import copy_store
from loopx_sqlite.sqlite.damage import raw
from tests.support.cli import call
from tests.support.goals import Project


@pytest.fixture
def path(tmp_path):
    return testing.build(tmp_path / "store" / "store.sqlite", 5)


def repair(path, *more):
    return call("db", "repair", "--format", "json", "--path", path, "--execute", *more).json


def assert_refused(path, *more, code="not_mendable"):
    before = testing.snapshot(path), os.listdir(os.path.dirname(path))
    result = repair(path, *more)
    assert result["error_code"] == code
    assert "Nothing was written" in result["error"]
    assert (testing.snapshot(path), os.listdir(os.path.dirname(path))) == before
    return result


def commit(path, operation_id, receipt, projection=None):
    with closing(testing.open_store(path)) as store:
        head = store.head()
        store.commit(
            Commit(
                expected_revision=head.revision,
                operation_id=operation_id,
                projection=projection or head.projection,
                receipts=[receipt],
            )
        )


def test_a_goal_is_planned_for_then_mended_under_its_open_users(tmp_path):
    with Project(tmp_path) as project:
        project.acquire()
        path, rows = project.store_path, testing.snapshot(project.store_path)
        testing.set_cell(path, "head", "projection", "{}")
        testing.set_cell(path, "metadata", "goal_id", "another-goal")
        damaged, inode = testing.snapshot(path), os.stat(path).st_ino

        plan = project.call("db repair")
        assert (plan.status, plan.json["executed"], testing.snapshot(path)) == (0, False, damaged)
        assert plan.json["next_commands"] == [
            f"loopx-sqlite --registry {project.registry} db repair --goal-id example-goal --execute"
        ]
        kept = project.call("db repair --execute").json["backup"]

        assert (testing.snapshot(path), os.stat(path).st_ino) == (rows, inode)
        assert testing.snapshot(kept) == damaged
        assert stat.S_IMODE(os.stat(kept).st_mode) == 0o600
        project.renew(1)


def test_a_goal_gets_its_identity_back_from_its_selector(tmp_path):
    with Project(tmp_path) as project:
        rows = testing.snapshot(project.store_path)
        testing.set_cell(project.store_path, "metadata", "store_identity", "sqlite:" + "0" * 32)

        assert project.call("db repair --execute").status == 0
        assert testing.snapshot(project.store_path) == rows


def test_a_repair_waits_for_the_maintenance_lock(tmp_path):
    with Project(tmp_path) as project:
        testing.delete_row(project.store_path, "head")
        damaged = testing.snapshot(project.store_path)
        project.goal.authority.lock = project.layout.maintenance_lock(0.01)
        target = planning.Target(
            testing.open_store(project.store_path), project.store_path, project.goal
        )

        with project.layout.maintenance_lock(), pytest.raises(Busy):
            planning.repair(target, execute=True)

        assert testing.snapshot(project.store_path) == damaged


def test_a_sound_store_is_left_alone(path):
    assert repair(path)["executed"] is False
    assert os.listdir(os.path.dirname(path)) == ["store.sqlite"]


def test_a_head_is_not_rebuilt_on_a_history_that_lost_the_witnessed_commit(tmp_path):
    with Project(tmp_path) as project:
        path = project.store_path
        testing.delete_row(path, "commits", project.head().cursor)
        testing.delete_row(path, "head")
        damaged = testing.snapshot(path)

        result = project.call("db repair --execute").json

        assert [row["fault"] for row in result["unmended"]] == ["store_rolled_back"]
        assert testing.snapshot(path) == damaged


@pytest.mark.parametrize("cell", [("commits", "receipts", "[]", 2), ("head", "cursor", 4)], ids=str)
def test_the_way_out_that_a_refusal_names_leads_to_a_working_goal(tmp_path, cell):
    with Project(tmp_path) as project:
        testing.set_cell(project.store_path, *cell)
        way_out = project.call("db repair --execute").json["next_commands"][-1]

        assert call(*way_out.split()[1:], "--execute").status == 0

        assert project.call("db verify").status == 0
        project.acquire()


def test_a_head_is_not_wound_back_over_a_lost_commit_that_changed_no_state(path):
    commit(path, "op-6", {"result": "unchanged"})
    testing.delete_row(path, "commits", 6)
    assert_refused(path)


def test_a_row_past_the_head_is_kept_unless_it_copies_a_commit(path):
    older = testing.copy(path, f"{path}.older")
    commit(path, "op-6", {"result": 6}, {"count": 6})
    testing.set_cell(path, "commits", "parent_state_digest", "0" * 64, 6)
    with closing(apsw.Connection(path)) as connection:
        connection.execute("ATTACH ? AS older; REPLACE INTO head SELECT * FROM older.head", [older])
    assert_refused(path)


def test_a_state_rewritten_with_its_digests_is_not_taken_for_the_truth(path):
    forged = '{"count":0}'
    digest = sha256(forged.encode()).hexdigest()
    rows = testing.snapshot(path)
    testing.set_cell(path, "head", "projection", forged)
    testing.set_cell(path, "head", "state_digest", digest)
    testing.set_cell(path, "commits", "state_digest", digest, 5)

    assert repair(path)["ok"]
    assert testing.snapshot(path) == rows


@pytest.mark.parametrize("damage", ["receipts", "row"])
def test_a_backup_that_went_its_own_way_gives_no_row(path, tmp_path, damage):
    fork = testing.copy(path, tmp_path / "fork.sqlite")
    commit(path, "op-6", {"result": "ours"})
    commit(fork, "op-6", {"result": "theirs"}, {"count": 0} if damage == "row" else None)
    if damage == "row":
        testing.delete_row(path, "commits", 6)
    else:
        testing.set_cell(path, "commits", "receipts", "[]", 6)

    result = assert_refused(path, "--from", fork)

    assert result["unmended"][0]["remedy"] == "accept_loss"
    assert result["next_commands"][0].endswith("--accept-loss")


def test_an_older_backup_mends_old_rows_and_later_commits_stay(path, tmp_path):
    older = testing.copy(path, tmp_path / "older.sqlite")
    commit(path, "op-6", {"result": 6})
    rows = testing.snapshot(path)
    testing.delete_row(path, "commits", 2)
    assert repair(path, "--from", older)["ok"]
    assert testing.snapshot(path) == rows

    testing.set_cell(path, "commits", "receipts", "[]", 6)
    assert_refused(path, "--from", older)
    text = call("db", "repair", "--path", path, "--from", older).stdout
    assert "The backup ends at 5, before the damage" in text


def test_a_backup_that_ends_inside_a_gap_gives_its_rows_up_to_a_checkpoint(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", 80)
    testing.roll_back(older := testing.copy(path, tmp_path / "older.sqlite"), 65)
    with closing(apsw.Connection(path)) as connection:
        connection.execute("DELETE FROM commits WHERE cursor BETWEEN 60 AND 79")

    done = repair(path, "--from", older, "--accept-loss")

    assert (done["executed"], done["loss"]["cursors"]) == (True, [["66", "79"]])


def test_a_backup_must_be_a_copy_of_this_store(path, tmp_path):
    testing.delete_row(path, "commits", 2)
    other = testing.build(tmp_path / "other.sqlite", 5)
    document = testing.build(tmp_path / "other.json", 5)

    assert_refused(path, "--from", other, code="backup_of_another_store")
    assert_refused(path, "--from", document, code="sqlite_store_required")
    assert_refused(path, "--from", tmp_path / "absent", code="store_not_found")


def test_one_fault_beyond_repair_stops_the_rest_unless_partial_is_asked_for(path):
    testing.set_cell(path, "commits", "receipts", "[]", 2)
    rows = testing.snapshot(path)
    testing.delete_row(path, "head")
    assert assert_refused(path)["next_commands"][-1].endswith("--partial --execute")

    result = repair(path, "--partial")

    assert (result["ok"], result["executed"], len(result["unmended"])) == (False, True, 1)
    assert testing.snapshot(path) == rows


def test_an_extra_index_survives(path):
    with closing(apsw.Connection(path)) as connection:
        connection.execute("CREATE INDEX extra ON commits (state_digest)")
    testing.set_index_entry(path, 2, None)
    testing.set_cell(path, "head", "projection", None)

    assert repair(path)["ok"]

    with closing(apsw.Connection(path)) as connection:
        assert connection.execute("SELECT count(*) FROM commits INDEXED BY extra").get == 5
        assert connection.pragma("journal_mode") == "wal"


@pytest.mark.parametrize("damage", ["index page", "header", "schema"])
def test_the_tables_of_litestream_survive(path, damage):
    tables = "SELECT sql FROM sqlite_schema WHERE name GLOB '_litestream*' ORDER BY name"
    with closing(apsw.Connection(path)) as connection:
        connection.execute(
            "CREATE TABLE _litestream_seq (id INTEGER PRIMARY KEY, seq INTEGER);"
            "CREATE TABLE _litestream_lock (id INTEGER)"
        )
        before = connection.execute(tables).fetchall()
    if damage == "index page":
        testing.overwrite(path, 3 * 4096, bytes(4096))
    else:
        testing.flip_byte(path, 0 if damage == "header" else raw.read(path).index(b"receipts"), 1)

    assert repair(path)["executed"]

    with closing(apsw.Connection(path)) as connection:
        assert connection.execute(tables).fetchall() == before


def test_a_mended_copy_that_fails_its_audit_never_replaces_the_store(path, monkeypatch):
    testing.delete_row(path, "head")
    monkeypatch.setattr(diagnosis, "_put_state", lambda *_: mending.REBUILD_INDEX)
    assert_refused(path, code="repair_failed")


def during_each_audit(monkeypatch, act):
    def followed_by_act(real):
        def audit(*arguments, **options):
            found = real(*arguments, **options)
            act()
            return found

        return audit

    for name in ("assess", "verify_file"):
        monkeypatch.setattr(planning, name, followed_by_act(getattr(planning, name)))


def test_writers_go_on_during_both_audits_and_lose_no_commit(tmp_path, monkeypatch):
    with Project(tmp_path) as project:
        path, versions = project.store_path, count(1)
        project.acquire()
        project.goal.authority.lock = project.layout.maintenance_lock(0.01)

        def renew(times=65):
            for _ in range(times):
                project.renew(next(versions))

        renew()
        testing.delete_row(path, "checkpoints", 1)
        during_each_audit(monkeypatch, renew)

        done = project.call("db repair --execute").json

        assert done["executed"]
        after, before = testing.snapshot(path), testing.snapshot(done["backup"])
        assert {name.split(".")[0] for name in after if after[name] != before[name]} == {
            "checkpoints"
        }
        assert project.call("db verify").json["last_cursor"] == str(4 + 3 * 65)
        renew(1)


@pytest.mark.parametrize("change", ["another_store", "rolled_back", "forked", "damaged_commit"])
def test_a_store_that_did_not_merely_grow_meanwhile_is_left_alone(tmp_path, monkeypatch, change):
    path = testing.build(tmp_path / "store" / "store.sqlite", 66)
    testing.delete_row(path, "checkpoints", 1)
    left = []

    def interfere():
        left.append(None)
        if len(left) == 1:
            return
        if change == "another_store":
            os.replace(testing.build(tmp_path / "other.sqlite", 67), path)
        elif change == "damaged_commit":
            commit(path, "op-67", {"result": 67})
            commit(path, "op-68", {"result": 68})
            testing.set_cell(path, "commits", "receipts", "[]", 67)
        else:
            testing.roll_back(path, 65)
            for name in ("theirs-66", "theirs-67") if change == "forked" else ():
                commit(path, name, {})
        left.append(testing.snapshot(path))

    during_each_audit(monkeypatch, interfere)

    assert repair(path)["error_code"] == "store_changed"
    assert (testing.snapshot(path), os.listdir(tmp_path / "store")) == (left[-1], ["store.sqlite"])


def test_an_id_that_turned_into_another_commits_id_is_put_back(path):
    rows = testing.snapshot(path)
    testing.set_cell(path, "commits", "operation_id", "op-2", 4, update_index=False)

    assert repair(path)["ok"]
    assert testing.snapshot(path) == rows


def test_a_commit_that_slips_in_before_the_replacement_is_not_overwritten(tmp_path, monkeypatch):
    path = testing.build(tmp_path / "store.sqlite", 66)
    testing.delete_row(path, "checkpoints", 1)
    rows = mending.Transaction.rows
    pending = [lambda: commit(path, "op-67", {"result": 67})]

    def commit_once_unlocked(tx, name, /, **parameters):
        result = rows(tx, name, **parameters)
        is_lock = tx.connection.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, -1)
        if name == "transaction/rollback" and is_lock and pending:
            pending.pop()()
        return result

    monkeypatch.setattr(mending.Transaction, "rows", commit_once_unlocked)

    assert repair(path)["error_code"] == "store_changed"
    assert os.listdir(tmp_path) == ["store.sqlite"]
    with closing(testing.open_store(path)) as store:
        assert store.receipt("op-67").receipts == [{"result": 67}]


@pytest.mark.parametrize("operation", ["write", "sync"])
def test_a_disk_that_fails_at_any_point_leaves_the_old_store_or_the_new(path, tmp_path, operation):
    sound = testing.snapshot(path)
    testing.delete_row(path, "head")
    damaged = testing.snapshot(path)
    with testing.FaultyDisk() as disk:
        assert repair(testing.copy(path, tmp_path / "counted.sqlite"))["ok"]
    assert disk.counts[operation]
    for nth in range(1, disk.counts[operation] + 1):
        copy = testing.copy(path, tmp_path / str(nth) / "store.sqlite")
        with testing.FaultyDisk(operation, nth, persist=True):
            result = repair(copy)
        if result.get("error_code") == "commit_outcome_unknown":
            assert testing.snapshot(copy) in (sound, damaged)
        else:
            assert testing.snapshot(copy) == (sound if result["ok"] else damaged)
        assert [name for name in os.listdir(tmp_path / str(nth)) if ".tmp" in name] == []


def test_a_file_store_is_sent_to_restore(tmp_path):
    with Project(tmp_path, "file") as project:
        result = project.call("db repair --execute")
    assert (result.status, result.json["error_code"]) == (1, "sqlite_store_required")
    assert "db restore --goal-id example-goal --from BACKUP" in result.json["error"]


def test_a_copy_holds_the_wal_and_reading_it_creates_nothing(tmp_path):
    with Project(tmp_path / "project") as project:
        project.acquire()
        assert os.path.getsize(f"{project.store_path}-wal")
        copy_store(project.store_path, copy := f"{tmp_path}/copies/copy.sqlite")
        assert testing.snapshot(copy) == testing.snapshot(project.store_path)
    with closing(testing.open_store(copy)) as store:
        assert store.head()
        assert os.listdir(tmp_path / "copies") == ["copy.sqlite"]


@pytest.mark.parametrize("taken", ["copy", "copy-wal"])
def test_a_copy_never_overwrites(path, tmp_path, taken):
    (tmp_path / taken).write_text("mine")
    with pytest.raises(Error, match="backup_exists"):
        copy_store(path, f"{tmp_path}/copy")
    assert (tmp_path / taken).read_text() == "mine"
    assert sorted(os.listdir(tmp_path)) == [taken, "store"]
