"""The audit of a SQLite store, where damage is not one tidy cell."""

import os
import random
import shutil
from contextlib import closing
from hashlib import sha256

import apsw
import pytest

from loopx_sqlite import StoreUnsupported, testing
from loopx_sqlite.dba.repair import repair
from loopx_sqlite.dba.target import file_target
from loopx_sqlite.dba.verify import verify
from loopx_sqlite.sqlite.backup import copy_store
from loopx_sqlite.sqlite.store import SqliteStore

NEWEST = 270
NO_DELTA = '{"schema_version":"authority_state_delta_v0","operations":[]}'
WILD = 2**62


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sound")
    copy_store(testing.build(directory / "built.sqlite", NEWEST), f"{directory}/sound.sqlite")
    return f"{directory}/sound.sqlite"


@pytest.fixture
def path(sound, tmp_path):
    return shutil.copy(sound, f"{tmp_path}/store.sqlite")


def run(path, sql, *parameters):
    with closing(apsw.Connection(path)) as connection:
        return connection.execute(sql, parameters).fetchall()


def audit(path, progress=None):
    with SqliteStore(path, None) as store:
        return [tuple(fault) for fault in store.audit(progress)]


def test_a_sound_store_has_no_fault_and_progress_reaches_its_head(path):
    calls = []
    assert audit(path, lambda *call: calls.append(call)) == []
    assert calls == [(done, NEWEST) for done in (1, 65, 129, 193, 257, NEWEST)]


def test_an_open_store_audits_through_its_own_connection_and_not_from_its_cache(path, monkeypatch):
    with open(path, "r+b", buffering=0) as disk, SqliteStore(path, None) as store:
        assert list(store.audit()) == []
        monkeypatch.setattr(apsw, "Connection", None)
        assert list(store.audit()) == []
        monkeypatch.undo()
        status = os.stat(path)
        disk.seek(disk.read().index(b'[{"result":40}]'))
        disk.write(b'[{"result":41}]')
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # As when a disk decays.

        assert [fault.cursor for fault in store.audit()] == [40]


def test_a_goal_id_that_is_not_utf8_is_a_fault(path):
    testing.set_cell(path, "metadata", "goal_id", b"\xff", as_text=True)
    assert audit(path) == [(None, "other_goal", "metadata.goal_id")]


def test_faults_in_every_window_are_each_listed_once(path):
    testing.set_cell(path, "commits", "state_digest", "0" * 64, 10)
    testing.set_cell(path, "commits", "receipts", "[]", 20)
    testing.set_cell(path, "checkpoints", "projection", "{}", 65)
    testing.set_cell(path, "commits", "events", "[", 70)
    testing.delete_row(path, "checkpoints", 129)
    testing.set_cell(path, "commits", "delta", "{}", 140)
    testing.set_cell(path, "commits", "parent_state_digest", "0" * 64, 194)
    testing.set_index_entry(path, 200, None)
    testing.set_cell(path, "head", "projection", "{}")

    assert sorted(audit(path)) == [
        (10, "state_digest_mismatch", "commits.state_digest"),
        (20, "commit_digest_mismatch", "commits"),
        (65, "checkpoint_digest_mismatch", "checkpoints.projection"),
        (70, "commit_digest_mismatch", "commits.events"),
        (129, "checkpoint_missing", "checkpoints"),
        (140, "delta_malformed", "commits.delta"),
        (194, "parent_mismatch", "commits.parent_state_digest"),
        (200, "operation_hidden", "commits.operation_id"),
        (NEWEST, "head_digest_mismatch", "head.projection"),
    ]


@pytest.mark.parametrize("damaged", [None, 30, 100, 200])
def test_a_fault_is_found_in_whichever_window_it_lies(path, damaged):
    if damaged:
        testing.set_cell(path, "commits", "receipts", "[]", damaged)
    assert [cursor for cursor, _, _ in audit(path)] == ([damaged] if damaged else [])


def test_the_audit_resumes_once_later_deltas_have_overwritten_a_bad_one(path):
    testing.set_cell(path, "commits", "delta", NO_DELTA, 70)
    testing.set_cell(path, "commits", "receipts", "[]", 90)
    assert [cursor for cursor, _, _ in audit(path)] == [70, 90]


def test_a_backup_lets_repair_see_a_fault_that_a_lost_delta_hides(path, sound):
    lasting = NO_DELTA.replace("[]", '[{"op":"set","path":["damaged"],"value":true}]')
    testing.set_cell(path, "commits", "delta", lasting, 70)
    testing.set_cell(path, "commits", "receipts", "[]", 90)
    assert audit(path) == [(70, "state_digest_mismatch", "commits.delta")]

    done = repair(file_target(path), sound, execute=True)

    assert [(fault.cursor, fault.place) for fault, _ in done.verdict.faults] == [
        (70, "commits.delta"),
        (90, "commits.receipts"),
    ]
    assert testing.snapshot(path) == testing.snapshot(sound)


def test_a_checkpoint_rewritten_with_its_own_digest_is_still_the_one_to_blame(path):
    forged = '{"count":0}'
    digest = sha256(forged.encode()).hexdigest()
    run(
        path,
        "UPDATE checkpoints SET projection=?, projection_digest=? WHERE cursor=65",
        forged,
        digest,
    )

    assert {fault[::2] for fault in audit(path)} == {
        (65, "checkpoints.projection"),
        (65, "checkpoints.projection_digest"),
    }


def test_a_gap_across_windows_is_one_fault_and_the_audit_goes_on_after_it(path, sound):
    run(path, "DELETE FROM commits WHERE cursor BETWEEN 30 AND 200")
    testing.set_cell(path, "commits", "receipts", "[]", 260)

    assert audit(path) == [
        (30, "commit_missing", "commits"),
        (260, "commit_digest_mismatch", "commits"),
    ]
    assert repair(file_target(path), sound, execute=True).left == []
    assert testing.snapshot(path) == testing.snapshot(sound)


@pytest.mark.parametrize(
    ("sql", "first"),
    [
        (f"UPDATE head SET cursor = {WILD}", (NEWEST, "head_not_newest", "head.cursor")),
        (f"UPDATE head SET cursor = {-WILD}", (NEWEST, "head_not_newest", "head.cursor")),
        (f"UPDATE commits SET cursor = cursor + {WILD}", (1, "commit_missing", "commits")),
        (
            f"UPDATE commits SET cursor = cursor + {2**63 - 1 - NEWEST} WHERE cursor > 99;"
            f"UPDATE head SET cursor = {2**63 - 1}",
            (100, "commit_missing", "commits"),
        ),
        (
            f"DELETE FROM commits WHERE cursor = {NEWEST}; UPDATE head SET cursor = {WILD}",
            (NEWEST, "commit_missing", "commits"),
        ),
    ],
)
def test_a_wild_cursor_is_a_fault_and_the_audit_ends(path, sql, first):
    run(path, sql)
    assert audit(path)[0] == first


@pytest.mark.parametrize(
    ("tables", "name"),
    [
        ("commits", "commit_missing"),
        ("commits checkpoints", "commit_missing"),
        ("commits head", "history_deleted"),
        ("commits checkpoints head", "history_deleted"),
    ],
)
def test_a_store_with_all_its_history_deleted_is_damaged(path, tables, name):
    run(path, ";".join(f"DELETE FROM {table}" for table in tables.split()))
    assert audit(path) == [(1, name, "commits")]


def test_a_new_store_is_sound(tmp_path):
    with SqliteStore(tmp_path / "new.sqlite", "example-goal") as store:
        store.create()
        assert list(store.audit()) == []


def test_the_audit_goes_on_after_an_unreadable_page(path, sound):
    testing.set_cell(path, "commits", "receipts", "[]", 260)
    with open(path, "rb") as file:
        page = file.read().index(b'[{"result":40}]') // 4096
    testing.overwrite(path, page * 4096, bytes(4096))

    (lost, *first), second = audit(path)

    assert 30 < lost <= 40
    assert first == ["file_corrupt", "commits"]
    assert second == (260, "commit_digest_mismatch", "commits")
    assert repair(file_target(path), sound, execute=True).left == []
    assert testing.snapshot(path) == testing.snapshot(sound)


def test_a_file_cut_short_with_its_head_gone_is_not_passed_off_as_a_shorter_history(path):
    testing.delete_row(path, "head")
    testing.truncate(path, os.path.getsize(path) // 8192 * 4096)

    done = repair(file_target(path), execute=True)

    assert (done.kept, [fault.name for fault, _ in done.left]) == (None, ["file_corrupt"])


@pytest.mark.parametrize("table", ["head", "checkpoints"])
def test_a_dropped_table_is_one_fault_and_is_rebuilt(path, sound, table):
    run(path, f"DROP TABLE {table}")

    assert [fault[1:] for fault in audit(path)] == [("schema_mismatch", table)]
    assert repair(file_target(path), execute=True).left == []
    assert testing.snapshot(path) == testing.snapshot(sound)


@pytest.mark.parametrize("text", ["x", "[]"])
def test_a_checkpoint_lost_with_its_delta_puts_no_blame_on_later_commits(path, text):
    testing.set_cell(path, "commits", "delta", "{}", 65)
    testing.set_cell(path, "checkpoints", "projection", text, 65)
    assert {cursor for cursor, _, _ in audit(path)} == {65}


def test_a_backup_mends_a_receipt_and_the_damaged_link_after_it(path, sound):
    testing.set_cell(path, "commits", "receipts", "[]", 260)
    testing.set_cell(path, "commits", "parent_state_digest", "0" * 64, 261)

    assert repair(file_target(path), sound, execute=True).left == []
    assert testing.snapshot(path) == testing.snapshot(sound)


def test_a_page_written_in_the_wrong_place_is_a_gap_and_not_a_repeated_operation(path, sound):
    with open(path, "rb") as file:
        data = file.read()
    lost, twice = (data.index(b'[{"result":%d}]' % cursor) // 4096 * 4096 for cursor in (40, 100))
    testing.overwrite(path, lost, data[twice : twice + 4096])

    assert [name for _, name, _ in audit(path)] == ["commit_missing"]
    assert repair(file_target(path), sound, execute=True).left == []
    assert testing.snapshot(path) == testing.snapshot(sound)


def test_a_store_reloaded_from_a_dump_gets_its_version_back(path, sound):
    run(path, "PRAGMA user_version = 0")

    assert audit(path) == [(None, "version_missing", "user_version")]
    assert repair(file_target(path), execute=True).left == []
    assert (audit(path), testing.snapshot(path)) == ([], testing.snapshot(sound))


def test_a_schema_that_lost_its_key_is_one_fault(path):
    with open(path, "rb") as file:
        key = file.read(4096).rindex(b"INTEGER PRIMARY KEY CHECK (cursor > 0)")
    testing.flip_byte(path, key, 2)
    assert [fault[:2] for fault in audit(path)] == [(None, "schema_mismatch")]


def test_another_goal_id_is_a_fault_and_another_store_is_refused(path):
    with SqliteStore(path, "another-goal") as store:
        assert list(store.audit()) == [(None, "other_goal", "metadata.goal_id")]
    other = "sqlite:" + "0" * 32
    with SqliteStore(path, None, identity=other) as store, pytest.raises(StoreUnsupported):
        list(store.audit())


def damage_together(directory, rounds):
    sound = f"{directory}/sound.sqlite"
    copy_store(testing.build(directory / "built.sqlite", 68), sound)
    rows, chance = testing.snapshot(sound), random.Random(5)
    damages = [
        damage
        for damage in testing.damages(sound, [1, 2, 63, 64, 65, 66, 67, 68])
        if damage.table in ("commits", "checkpoints", "head", "index")
        and damage.cursor
        and damage.seen_by != "nothing"
        and damage.column != "cursor"
    ]
    for _ in range(rounds):
        path = shutil.copy(sound, f"{directory}/store.sqlite")
        # One to a commit, and one garbled id at most, since two could come out the same.
        by_cursor = {damage.cursor: damage for damage in chance.sample(damages, 4)}
        chosen = {(d.column, d.name.rpartition(":")[2]): d for d in by_cursor.values()}.values()
        for damage in sorted(chosen, key=lambda damage: "index" in damage.name):
            damage.apply(path)
        damaged, names = testing.snapshot(path), [damage.name for damage in chosen]

        blamed = {fault.cursor for fault, _ in verify(file_target(path)).faults}
        done = repair(file_target(path), sound, execute=True)

        assert blamed, names
        assert blamed <= {damage.cursor for damage in chosen}, names
        assert testing.snapshot(path) == (damaged if done.left else rows), names
        yield done.kept is not None


def test_several_damages_at_once_blame_no_sound_commit_and_are_undone_together(tmp_path):
    assert sum(damage_together(tmp_path, 4)) >= 3


@pytest.mark.soak
def test_the_same_holds_for_many_such_sets(tmp_path):
    assert sum(damage_together(tmp_path, 100)) >= 90


def flip_bytes(directory, rounds):
    sound = f"{directory}/sound.sqlite"
    copy_store(testing.build(directory / "built.sqlite", 68), sound)
    rows, chance, mended = testing.snapshot(sound), random.Random(5), 0
    with open(sound, "rb") as file:
        used = [offset for offset, byte in enumerate(file.read()) if byte and offset >= 4096]
    for number in range(rounds):
        path = shutil.copy(sound, f"{directory}/{number}.sqlite")
        for offset in (offsets := chance.sample(used, chance.choice([1, 1, 3]))):
            testing.flip_byte(path, offset, 1 << chance.randrange(8))
        damaged = testing.snapshot(path)
        done = repair(file_target(path), sound, execute=True)
        after = testing.snapshot(path)
        if done.left:
            assert after == damaged, offsets
        else:
            # A flip can leave a delta that is spelled differently and does the same.
            assert {name for name in rows if after[name] != rows[name]} <= {"commits.delta"}, (
                offsets
            )
            assert verify(file_target(path)).faults == []
            mended += done.kept is not None
    return mended


def test_repair_undoes_flipped_bits_or_changes_nothing(tmp_path):
    assert flip_bytes(tmp_path, 8) >= 6


@pytest.mark.soak
def test_repair_undoes_many_flipped_bits_or_changes_nothing(tmp_path):
    assert flip_bytes(tmp_path, 600) >= 540
