"""`loopx_sqlite.testing` itself: it does the damage that it names, and no other."""

from contextlib import closing
from pathlib import Path

import apsw
import pytest

from loopx_sqlite import Error, InvalidInput, testing
from tests.damage.specimen import attempt, damage_named


@pytest.fixture
def path(tmp_path):
    return testing.build(tmp_path / "store.sqlite", 3)


def schema(path):
    with closing(apsw.Connection(path)) as connection:
        return connection.execute("SELECT * FROM sqlite_schema").fetchall()


@pytest.mark.parametrize("name", ["store.sqlite", "store.json"])
def test_each_damage_has_its_own_name_and_changes_only_the_copy(tmp_path, name):
    sound = testing.build(tmp_path / name, 1)
    before, damages = testing.snapshot(sound), testing.damages(sound)

    for number, damage in enumerate(damages):
        copy = testing.copy(sound, tmp_path / str(number) / name)
        assert testing.snapshot(copy) == before
        damage.apply(copy)
        assert testing.snapshot(copy) != before, damage.name
        assert bool(damage.why_unseen) == (damage.seen_by in ("goal", "nothing"))

    assert len({damage.name for damage in damages}) == len(damages)
    assert testing.snapshot(sound) == before


def test_the_catalogue_covers_every_column_of_the_schema(path):
    with closing(apsw.Connection(path)) as connection:
        columns = connection.execute(
            "SELECT t.name, c.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c"
        ).fetchall()

    assert set(columns) <= {(damage.table, damage.column) for damage in testing.damages(path)}


@pytest.mark.parametrize(
    ("name", "changed"),
    [("commits.events@2:null", "commits.events"), ("index@2:altered", "index")],
)
def test_a_damage_touches_nothing_else_and_leaves_the_schema_as_it_was(path, name, changed):
    before, definition = testing.snapshot(path), schema(path)

    damage_named(path, name).apply(path)

    after = testing.snapshot(path)
    assert [key for key in before if before[key] != after[key]] == [changed]
    assert schema(path) == definition


def test_a_copy_holds_the_wal_and_the_damage(path, tmp_path):
    with closing(testing.open_store(path)) as store:
        store.identity()
        testing.set_cell(path, "commits", "events", None, 2)
        assert Path(f"{path}-wal").stat().st_size

        assert testing.snapshot(testing.copy(path, tmp_path / "copy")) == testing.snapshot(path)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda path: testing.set_cell(path, 'commits" --', "events", ""),
        lambda path: testing.set_cell(path, "commits", "projection", ""),
        lambda path: testing.set_cell(path, "commits", "events", "", 4),
        lambda path: testing.set_cell(path, "commits", "events", ""),
        lambda path: testing.delete_row(path, "commits"),
        lambda path: testing.delete_row(path, "checkpoints", 2),
        lambda path: testing.add_row(path, "commits", 3),
        lambda path: testing.set_index_entry(path, 4, None),
        lambda path: testing.flip_byte(path, 1 << 30),
        lambda path: testing.overwrite(path, -1, b"x"),
        lambda path: testing.truncate(path, -1),
        lambda path: testing.truncate(f"{path}.absent", 0),
        lambda path: testing.roll_back(path, 3),
        lambda path: testing.damages(path, [4]),
        lambda path: testing.copy(path, path),
        lambda path: testing.build(path, 1),
        lambda path: testing.snapshot(f"{path}.absent"),
    ],
)
def test_what_does_not_apply_is_refused_and_changes_nothing(path, misuse):
    before = Path(path).read_bytes()

    with pytest.raises(InvalidInput):
        misuse(path)

    assert [file.read_bytes() for file in Path(path).parent.iterdir()] == [before]


def test_the_disk_is_sound_again_after_the_block_even_for_an_open_store(path):
    default, request = apsw.vfs_names()[0], testing.history(4)[-1]
    with closing(testing.open_store(path)) as store:
        with testing.FaultyDisk("write", persist=True) as disk:
            request.expected_revision = store.head().revision

        assert store.commit(request).cursor == 4
    assert (disk.failures, apsw.vfs_names()[0]) == (0, default)


def test_a_disk_that_an_open_goal_never_used_is_an_error(specimen):
    goal = specimen.open(warm=True)

    with pytest.raises(InvalidInput, match="disk_not_used"), testing.FaultyDisk("write"):
        specimen.renew(goal)


@pytest.mark.parametrize("persist", [False, True])
def test_each_failed_read_leaves_a_renewal_to_be_resent(specimen, persist):
    with testing.FaultyDisk() as counted, specimen.open() as goal:
        specimen.renew(goal)
    assert counted.counts["read"] > 5
    for nth in range(1, counted.counts["read"] + 1):
        specimen.reset()
        with testing.FaultyDisk("read", nth, persist=persist) as disk, specimen.open() as goal:
            answer = attempt(specimen.renew, goal)
        assert disk.failures
        assert isinstance(answer, Error) or answer.lease.as_json() == specimen.next_lease
        with specimen.open() as goal:
            specimen.renew(goal)
        specimen.assert_renewed_once()


def test_a_damaged_goal_id_is_a_fault_of_the_audit(path):
    testing.set_cell(path, "metadata", "goal_id", "another-goal")

    with closing(testing.open_store(path)) as store:
        assert list(store.audit()) == [(None, "other_goal", "metadata.goal_id")]


def test_a_goal_verifies_itself(any_specimen):
    goal = any_specimen.open()
    assert goal.verify() == []

    testing.roll_back(any_specimen.path, 69)

    assert goal.verify() == [(70, "store_rolled_back", "witness")]
