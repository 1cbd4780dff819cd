"""The stored and recomputed digests that `db verify` and `db report` show for a fault."""

import hashlib
from contextlib import closing

import pytest

from loopx_sqlite import testing
from loopx_sqlite.dba.query import readonly
from loopx_sqlite.sqlite.audit.evidence import mismatches

WRONG = "0" * 64


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return testing.build(tmp_path_factory.mktemp("digests") / "sound.sqlite", 70)


def found_in(path):
    with closing(testing.open_store(path)) as store:
        faults = list(store.audit())
    assert faults
    return [mismatch for each in mismatches(path, faults).values() for mismatch in each]


@pytest.mark.parametrize(
    ("table", "column", "cursor"),
    [
        *(("commits", "commit_digest", cursor) for cursor in (1, 40, 65, 70)),
        ("commits", "state_digest", 40),
        ("checkpoints", "projection_digest", 65),
        ("head", "state_digest", 70),
    ],
)
def test_the_recomputed_digest_is_the_one_that_was_overwritten(
    table, column, cursor, sound, tmp_path
):
    path = testing.copy(sound, tmp_path / "damaged.sqlite")
    with readonly.reading(path) as connection:
        original = connection.execute(f"SELECT {column} FROM {table} WHERE cursor = {cursor}").get
    testing.set_cell(path, table, column, WRONG, cursor=1 if table == "head" else cursor)

    assert found_in(path) == [(f"{table}.{column}", WRONG, original)]


def test_a_damaged_projection_shows_what_it_hashes_to_now(sound, tmp_path):
    path = testing.copy(sound, tmp_path / "damaged.sqlite")
    testing.set_cell(path, "head", "projection", "{}")

    ((_, _, recomputed),) = found_in(path)
    assert recomputed == hashlib.sha256(b"{}").hexdigest()


def test_nothing_is_recomputed_from_a_state_that_is_not_proved(sound, tmp_path):
    path = testing.copy(sound, tmp_path / "damaged.sqlite")
    testing.delete_row(path, "commits", 10)
    testing.set_cell(path, "commits", "commit_digest", WRONG, cursor=20)

    assert found_in(path) == []
