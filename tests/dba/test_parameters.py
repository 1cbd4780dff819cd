"""Datasette and sqlite-utils bind every value as text, and a blank as ''. No verdict may change."""

from itertools import islice

import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.dba.query import catalog, readonly
from tests.support.cli import call

PROOFS = [n for n in SQLITE.names() if n.startswith(("check_", "verify_", "find_operation"))]
WINDOW_PROOFS = ["check_window", "verify_window"]
AIMS = [
    {},
    {"start": 1, "cursor": 64, "newest": 140, "operation_id": "op-7", "after_basis": 7},
    {"start": 65, "cursor": 128, "newest": 100, "states_from": 127, "goal_id": "another"},
    {"start": 0, "cursor": 9, "known": "{}", "operation_id": "never-sent", "after_basis": 141},
    {"start": 129, "operation_id": "op-130"},
    {"cursor": 110},
]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parameters")
    sound = testing.build(directory / "sound.sqlite", 140)
    damaged = testing.copy(sound, directory / "damaged.sqlite")
    testing.delete_row(damaged, "commits", 100)
    testing.delete_row(damaged, "commits", 135)
    testing.set_cell(damaged, "checkpoints", "projection_digest", "0" * 64, cursor=129)
    return {"sound": sound, "damaged": damaged, "empty": testing.build(directory / "empty", 0)}


def rows(path, name, as_text=True, **given):
    values = {parameter: given.get(parameter) for parameter in catalog.find(name).parameters}
    if as_text:
        values = {key: "" if value is None else str(value) for key, value in values.items()}
    with readonly.reading(path) as connection:
        found = list(islice(connection.execute(SQLITE[name], values), 1000))
    assert len(found) < 1000, "it does not end"
    return found


@pytest.mark.parametrize("name", PROOFS)
def test_text_and_blanks_give_the_rows_that_numbers_and_nulls_do(name, stores):
    for path in stores.values():
        for aim in AIMS:
            assert rows(path, name, **aim) == rows(path, name, as_text=False, **aim), (path, aim)


@pytest.mark.parametrize("store", ["sound", "empty"])
@pytest.mark.parametrize("name", sorted(set(PROOFS) - {"check_basis", "check_replay"}))
def test_with_every_value_blank_a_sound_store_has_no_fault(name, store, stores):
    assert rows(stores[store], name) == []


def test_blank_bounds_mean_a_whole_window_and_by_default_the_newest(stores):
    def first_fault(name, **aim):
        return rows(stores["damaged"], name, **aim)[0][:2]

    assert first_fault("check_window") == (135, "commit_missing")
    assert first_fault("verify_window")[0] == 136
    assert first_fault("verify_checkpoint") == (129, "checkpoint_digest_mismatch")
    for aim in ({"start": 65, "cursor": 128}, {"start": 65}, {"cursor": 110}):
        assert first_fault("check_window", **aim) == (100, "commit_missing")
        assert first_fault("verify_window", **aim)[0] == 101


def test_a_blank_request_is_never_taken_for_a_replay(stores):
    assert rows(stores["sound"], "check_replay")[0][1] == "operation_id_exists"


@pytest.mark.parametrize("name", WINDOW_PROOFS)
@pytest.mark.parametrize(("start", "cursor"), [(65, 64), (65, "newest"), (None, -3), (193, None)])
def test_bounds_that_make_no_sense_are_not_a_pass(name, start, cursor, stores):
    found = rows(stores["sound"], name, start=start, cursor=cursor)
    assert (None, "invalid_range", "parameters") in [row[:3] for row in found]


def test_a_cursor_far_past_the_newest_commit_ends_with_missing_commits(stores):
    found = rows(stores["sound"], "check_window", start=1, cursor=10**18)
    assert found[0] == (141, "commit_missing", "commits")


@pytest.mark.parametrize(
    ("store", "start", "cursor"),
    [("sound", 129, 10**18), ("sound", 449, 500), ("damaged", 65, 100)],
)
def test_verify_window_alone_does_not_pass_a_cursor_that_is_not_there(store, start, cursor, stores):
    found = rows(stores[store], "verify_window", start=start, cursor=cursor)
    assert found == [(cursor, "commit_unproved", "commits", None)]


def test_a_start_between_checkpoints_does_not_make_a_sound_store_look_damaged(stores):
    found = rows(stores["sound"], "verify_window", start=70, cursor=72, states_from=70)
    assert [row[:2] for row in found] == [(70, None), (71, None), (72, None)]


def query(path, name, *options):
    return call("db", "query", "--path", path, name, *options, "--format=json").json


@pytest.mark.parametrize("blank", ["start", "cursor", "operation_id"])
def test_one_blank_value_still_aims_db_query_at_the_newest_window(blank, stores):
    answer = query(stores["damaged"], "check_window", "--set", f"{blank}=")
    assert answer["rows"] == [[135, "commit_missing", "commits"]]


def test_db_query_says_why_it_cannot_aim_or_run_a_file(stores):
    unknown = query(stores["sound"], "verify_window", "--set", "operation_id=never-sent")
    assert "no operation 'never-sent'" in unknown["error"]
    assert "cannot run alone" in query(stores["sound"], "formulas/splice")["error"]
