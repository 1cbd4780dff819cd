"""`db repair` of the header and the schema, without which SQLite reads nothing."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from loopx_sqlite import testing
from tests.support.cli import call
from tests.support.goals import Project


@pytest.fixture
def path(tmp_path):
    return testing.build(tmp_path / "store.sqlite", 30)


def repair(path):
    return call("db", "repair", "--format", "json", "--path", path, "--execute").json


def test_a_changed_first_byte_costs_nothing(tmp_path):
    with Project(tmp_path) as project:
        project.acquire()
        project.goal.close()
        file = Path(project.store_path)
        sound = file.read_bytes()
        testing.flip_byte(file, 0)
        damaged = file.read_bytes()

        found = project.call("db verify").json
        assert [(f["fault"], f["remedy"]) for f in found["faults"]] == [
            ("header_damaged", "repair")
        ]
        assert project.call("db restore --from empty --execute").status == 1
        assert project.call("db repair").status == 0
        assert file.read_bytes() == damaged
        kept = project.call("db repair --execute").json["backup"]

        assert (file.read_bytes(), Path(kept).read_bytes()) == (sound, damaged)
        project.renew(1)


@pytest.mark.parametrize(
    ("offset", "data"),
    [(16, b"\x20"), (18, b"\3"), (20, b"\x08"), (31, b"\6"), (59, b"\2"), (60, b"\1")]
    + [(0, bytes(length)) for length in (100, 4096)],
    ids=lambda value: str(value if isinstance(value, int) else len(value)),
)
def test_each_field_of_the_header_is_put_right(path, offset, data):
    rows = testing.snapshot(path)
    testing.overwrite(path, offset, data)

    assert repair(path)["executed"]

    assert (testing.snapshot(path), repair(path)["faults"]) == (rows, [])


@pytest.mark.parametrize("page_size", [512, 8192, 65536])
def test_the_page_size_is_read_from_the_page(path, page_size):
    with closing(apsw.Connection(path)) as connection:
        connection.execute(f"PRAGMA journal_mode = off; PRAGMA page_size = {page_size}; VACUUM")
    sound = Path(path).read_bytes()
    testing.overwrite(path, 0, b"?" * 18)

    assert repair(path)["executed"]

    assert Path(path).read_bytes() == sound


def test_commits_that_are_only_in_the_wal_are_kept(tmp_path, path):
    with closing(testing.open_store(path)) as store:
        request = testing.history(31)[-1]
        request.expected_revision = store.head().revision
        store.commit(request)
        shutil.copy(f"{path}-wal", tmp_path / "crashed-wal")
        crashed = shutil.copy(path, tmp_path / "crashed")
    with open(crashed, "r+b") as file:
        file.write(b"?")

    assert repair(crashed)["ok"]

    assert testing.snapshot(crashed) == testing.snapshot(path)


def test_a_constraint_that_would_refuse_the_next_commit_is_a_fault(path):
    testing.overwrite(path, Path(path).read_bytes().index(b"= 64"), b"= 65")

    done = repair(path)

    assert (done["executed"], done["faults"][0]["fault"]) == (True, "integrity_check_failed")
    assert b"= 65" not in Path(path).read_bytes()


@pytest.mark.parametrize("sql", ["PRAGMA user_version = 3", "DROP TABLE metadata"])
def test_what_may_be_another_format_gets_no_new_header(path, sql):
    with closing(apsw.Connection(path)) as connection:
        connection.execute(sql)
    testing.flip_byte(path, 0)
    before = Path(path).read_bytes()

    assert not repair(path)["ok"]

    assert (Path(path).read_bytes(), os.listdir(Path(path).parent)) == (before, ["store.sqlite"])
