"""A file that is not this Goal's store, in this format, is left byte for byte as it was."""

from contextlib import closing

import apsw
import pytest

from loopx_sqlite import StoreDamaged, StoreUnsupported, testing
from loopx_sqlite.sqlite.store import SqliteStore
from tests.damage.specimen import attempt

KINDS = {
    "another application's": (None, "CREATE TABLE notes (text)"),
    "another application's at version 2": (None, "CREATE TABLE notes (a); PRAGMA user_version = 2"),
    "an older format": ("example-goal", "PRAGMA user_version = 1"),
    "a newer format": ("example-goal", "PRAGMA user_version = 3"),
    "a newer schema": ("example-goal", "UPDATE metadata SET schema_version = 'v3'"),
    "another Goal's": ("other-goal", "CREATE TABLE notes (text)"),
}


def contents(directory):
    return {p.name: p.read_bytes() for p in directory.iterdir() if not p.name.endswith("-shm")}


def assert_every_call_refuses_and_changes_nothing(path):
    before, request = contents(path.parent), testing.history(1)[0]
    calls = [("create",), ("head",), ("receipt", "op-1"), ("scan",), ("log",), ("identity",)]
    for name, *arguments in [*calls, ("commit", request), ("fill", [request])]:
        with SqliteStore(path, "example-goal") as store:
            refusal = attempt(getattr(store, name), *arguments)
        assert isinstance(refusal, StoreUnsupported | StoreDamaged), name
        assert contents(path.parent) == before, name


@pytest.mark.parametrize("journal", ["delete", "wal", "wal_with_commits"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_foreign_database_is_left_alone(tmp_path, kind, journal):
    path, (goal_id, sql) = tmp_path / "store.sqlite", KINDS[kind]
    if goal_id:
        testing.build(path, 2, goal_id)
    with closing(apsw.Connection(str(path))) as owner:
        owner.pragma("journal_mode", journal.partition("_")[0])
        owner.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, journal == "wal_with_commits")
        owner.execute(sql)

    assert_every_call_refuses_and_changes_nothing(path)


@pytest.mark.parametrize("content", [b"", b"x", b"Not a database at all.\n" * 400], ids=len)
def test_a_file_that_is_no_database_is_left_alone(tmp_path, content):
    path = tmp_path / "store.sqlite"
    path.write_bytes(content)

    assert_every_call_refuses_and_changes_nothing(path)
