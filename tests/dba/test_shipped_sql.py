"""What every shipped SQL file must be, and `db sql`, which prints them."""

import os
import re
import shutil
import subprocess
from contextlib import closing

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.dba.query import catalog, readonly
from loopx_sqlite.sqlite.dialect import DIALECT
from tests.support.cli import call

NAMES = list(catalog.names())
PROOFS = [name for name in NAMES if re.search(r"(^|/)(check|verify)_", name)]
SQLITE_PROOFS = [name for name in PROOFS if catalog.names()[name] is DIALECT]
CHECKS = [name for name in SQLITE_PROOFS if "check_" in name]
# Run by every commit or replay, so none may grow slower with the history.
HOT = """append_commit check_basis check_head check_hidden_operation check_identity check_replay
check_window digest_request find_operation read_commits read_extent read_fingerprint read_head
read_window verify_checkpoint verify_head verify_window""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return testing.build(tmp_path_factory.mktemp("shipped") / "store.sqlite", 140)


@pytest.fixture(scope="module")
def sqlite3_shell():
    if found := shutil.which("sqlite3"):
        return lambda path, sql: (
            subprocess.run(
                [found, "-init", os.devnull, "-readonly", "-bail", path],
                input=sql,
                text=True,
                capture_output=True,
                check=True,
            ).stdout
        )
    assert os.environ.get("LOOPX_REQUIRE_SQLITE3") != "1", "the sqlite3 shell is not installed"
    pytest.skip("the sqlite3 shell is not installed")


@pytest.mark.parametrize("name", NAMES)
def test_a_header_says_what_the_file_answers_and_returns_and_names_its_parameters(name):
    query = catalog.find(name)
    assert query.summary.endswith((".", "?"))
    assert not query.summary.startswith("Returns")
    header = " ".join(query.header)
    if query.dialect is DIALECT or name in PROOFS:
        assert re.search(r"\b[Rr]eturns\b", header)
    if "A template" in header:  # What is filled in may bring parameters of its own.
        assert set(query.described) >= set(query.parameters)
    else:
        assert set(query.described) == set(query.parameters)


@pytest.mark.parametrize("name", PROOFS)
def test_a_proof_only_reads(name, store):
    query = catalog.find(name)
    assert query.only_reads
    if name in SQLITE_PROOFS:
        with readonly.reading(store) as connection:
            details = apsw.ext.query_info(connection, query.text)
        assert details.is_readonly
        assert not details.query_remaining
        assert set(details.bindings_names) == set(query.parameters)


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_runs_unchanged_in_the_sqlite3_shell(name, store, tmp_path, sqlite3_shell):
    damaged = testing.copy(store, tmp_path / "damaged.sqlite")
    testing.delete_row(damaged, "commits", 135)
    testing.add_row(damaged, "checkpoints", 7)
    testing.set_cell(damaged, "head", "state_digest", "0" * 64)
    testing.set_index_entry(damaged, 3, None)
    query = catalog.find(name)
    given = {"start": 129, "cursor": 140, "operation_id": "op-130", "goal_id": "another"}
    values = {parameter: given.get(parameter) for parameter in query.parameters}
    literals = {key: catalog.literal(value, DIALECT) for key, value in values.items()}
    binding = "".join(f'.parameter set :{key} "{text}"\n' for key, text in literals.items())

    printed = sqlite3_shell(damaged, binding + SQLITE.source(name))

    with readonly.reading(damaged) as connection:
        rows = connection.execute(query.text, values).fetchall()
    assert rows
    assert printed.splitlines() == ["|".join(str(cell or "") for cell in row) for row in rows]


def test_the_views_work_in_the_sqlite3_shell(store, sqlite3_shell):
    counts = "".join(
        f"SELECT count(*) FROM {view};"
        for view in ("leases", "todos", "events", "receipts", "lease_history")
    )
    assert sqlite3_shell(store, SQLITE["views"] + counts).split() == ["0", "0", "140", "140", "0"]


def scans_of_history(name, store):
    query = catalog.find(name)
    aliases = re.findall(r"\b(?:commits|checkpoints) AS (\w+)", query.text)
    table = "|".join(["commits", "checkpoints", *aliases])
    steps = readonly.plan(store, query.text, dict.fromkeys(query.parameters))
    # EXISTS with no condition is planned as a scan, but stops at the first row.
    for probed in re.findall(r"EXISTS \(SELECT 1 FROM (commits|checkpoints)\)", query.text):
        steps.remove(next(step for step in steps if f"SCAN {probed}" in step))
    return [step for step in steps if re.search(rf"SCAN ({table})\b|({table}) USING AUTO", step)]


@pytest.mark.parametrize("name", HOT)
def test_a_hot_query_never_scans_the_history(name, store):
    assert scans_of_history(name, store) == []


def test_a_scan_of_the_history_would_be_noticed(store):
    assert scans_of_history("check_index", store)


def test_every_file_is_listed_and_prints_as_it_is_stored():
    listed = {query["name"]: query for query in call("db", "sql", "--format=json").json["queries"]}
    assert set(SQLITE.names()) < listed.keys()
    assert "postgresql/schema" in listed
    assert listed["check_window"]["tables"] == ["commits"]
    assert not listed["append_commit"]["only_reads"]
    assert call("db", "sql", "check_head").stdout.startswith(SQLITE.source("check_head") + "\n")


@pytest.mark.parametrize("name", SQLITE.names())
def test_what_is_printed_is_what_the_store_runs_but_for_comments_and_spaces(name):
    def words(sql):
        return re.sub("--.*", "", sql).split()

    if name.startswith("steps/"):
        assert " ".join(words(SQLITE[name])) in " ".join(words(catalog.find(name).text))
    else:
        assert words(catalog.find(name).text) == words(SQLITE[name])


@pytest.mark.parametrize("name", SQLITE.names())
def test_a_file_is_short_enough_to_read_and_its_statement_to_stay_prepared(name):
    assert name == "views" or SQLITE.source(name).count("\n") < 80
    assert len(SQLITE[name].encode()) < 16384  # APSW caches no longer one.


def test_a_store_fills_in_values_that_find_its_fault(store, tmp_path):
    damaged = testing.copy(store, tmp_path / "damaged.sqlite")
    testing.delete_row(damaged, "commits", 68)
    printed = call("db", "sql", "check_window", "--path", damaged, "--set", "cursor=70").stdout
    assert ":start = 65" in printed
    with closing(apsw.Connection(damaged)) as connection:
        assert connection.execute(printed).fetchall() == [(68, "commit_missing", "commits")]


@pytest.mark.parametrize("name", sorted(set(SQLITE_PROOFS) - {"check_hidden_operation"}))
def test_suggested_values_raise_no_false_alarm(name, store):
    assert call("db", "query", "--path", store, name, "--format=json").json["rows"] == []


def test_values_are_suggested_even_if_metadata_has_a_stray_row(store, tmp_path):
    testing.add_row(damaged := testing.copy(store, tmp_path / "damaged.sqlite"), "metadata", 2)

    answer = call("db", "query", "--path", damaged, "verify_window", "--format=json").json
    assert answer["values"]["cursor"] == 140


def test_a_named_query_shows_the_values_that_it_was_given(store):
    def run(*options):
        return call("db", "query", "--path", store, "verify_window", *options)

    bound = ":start = 129, :cursor = 140, :known = NULL, :states_from = NULL"
    assert run().stdout.startswith(f"verify_window with {bound}\n")
    as_csv = run("--format=csv")
    assert as_csv.stdout.split() == ["cursor,fault,place,state"]
    assert bound in as_csv.stderr
    values = run("--format=json", "--set", "cursor=70").json["values"]
    assert values == {"start": 65, "cursor": 70, "known": None, "states_from": None}


def test_states_are_shown_as_json(store):
    printed = call("db", "sql", "verify_window", "--path", store, "--set", "states_from=140").stdout
    with closing(testing.open_store(store)) as opened:
        state = opened.head().projection.text.decode()
    for query in (["verify_window", "--set", "states_from=140"], [printed]):
        rows = call("db", "query", "--path", store, *query, "--format=json").json["rows"]
        assert rows == [[140, None, None, state]]


def test_no_value_is_guessed_for_a_write_or_for_a_hidden_operation(store):
    def unset(name):
        return call("db", "sql", name, "--path", store, "--format=json").json["unset"]

    assert unset("advance_head") == ["cursor", "projection", "state_digest"]
    assert unset("check_hidden_operation") == ["operation_id"]


@pytest.mark.parametrize("value", ["it's; --", "a\nb\x1b[2J", "\\", "é:other", b"\0\xff", None])
def test_a_filled_value_stays_one_value(value):
    query = catalog.Query("q", "-- :v\nSELECT :v, ':v', 1 -:n", DIALECT)
    sql = query.filled({"v": value, "n": -2})
    assert sql.startswith("-- :v\n")
    assert "\x1b" not in sql
    assert apsw.Connection(":memory:").execute(sql).get == (value, ":v", 3)


def test_a_filled_value_is_spelled_in_the_dialect_of_its_query():
    printed = call("db", "sql", "postgresql/find_mentions", "--set", "mentions=a\nb").stdout
    assert "convert_from('\\x610a62', 'UTF8')" in printed


def test_tables_and_parameters_are_found_in_sql_that_sqlglot_cannot_parse():
    query = catalog.Query(
        "q", "SELECT FROM ((( head JOIN commits WHERE :a -- FROM metadata :b", DIALECT
    )
    assert (query.tables, query.parameters, query.only_reads) == (["commits"], ["a"], False)


def test_a_plan_needs_no_store():
    assert "sqlite_autoindex_commits_1" in call("db", "sql", "find_operation", "--plan").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["check_windw"], "Did you mean check_window"),
        (["../../__init__"], "unknown_query"),
        (["check_window", "--set", "strat=1"], "it takes start, cursor"),
        (["check_window", "--set", "start"], "NAME=VALUE"),
        (["postgresql/schema", "--plan"], "is for PostgreSQL"),
    ],
)
def test_a_bad_request_names_its_cause(arguments, expected):
    result = call("db", "sql", *arguments)
    assert result.status == 1
    assert expected in result.stdout
