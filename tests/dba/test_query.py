"""`db query`, `db shell` and the views."""

import csv
import hashlib
import io
import subprocess

import pytest

from loopx_sqlite import testing
from loopx_sqlite.dba.query import readonly
from loopx_sqlite.sqlite.damage.rows import unguarded
from tests.support.cli import EXECUTABLE, call, shown_on_a_terminal
from tests.support.goals import Project

WRITES = [
    "DELETE FROM head",
    "UPDATE commits SET events = '[]'",
    "WITH one AS (SELECT 1) INSERT INTO checkpoints SELECT 2, '', state_digest FROM head",
    "DROP TABLE commits",
    "DROP VIEW leases",
    "CREATE TEMP TABLE commits (cursor)",
    "ATTACH 'other.sqlite' AS other",
    "VACUUM",
    "VACUUM INTO 'copy.sqlite'",
    "ANALYZE",
    "REINDEX",
    "BEGIN IMMEDIATE",
    "PRAGMA user_version = 3",
    "PRAGMA Journal_Mode = delete",
    "PRAGMA query_only = off",
    "PRAGMA writable_schema = on",
    "PRAGMA locking_mode = exclusive",
    "PRAGMA wal_checkpoint(truncate)",
    "PRAGMA optimize",
]
DOT_COMMANDS = [
    *(f".{name} store.sqlite" for name in ("output", "open", "restore", "backup", "read", "load")),
    ".import store.sqlite commits",
    ".shell touch made",
    ".py open('made', 'w')",
    ".parameter set a open('made', 'w')",
    ".dbconfig defensive 0",
]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return testing.build(tmp_path / "store.sqlite", 3)


def query(store, sql, *more, stdin=None):
    return call("db", "query", "--path", store, *more, sql, stdin=stdin)


def rows(store, sql, *more):
    return query(store, sql, "--format=json", *more).json["rows"]


def on_disk(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("sql", WRITES)
def test_a_write_is_refused_and_no_file_changes_or_appears(store, tmp_path, sql):
    before = on_disk(tmp_path)
    result = query(store, sql, "--format=json")
    assert (result.status, result.json["error_code"]) == (1, "read_only")
    assert on_disk(tmp_path) == before


def test_the_shell_refuses_every_write_and_goes_on_reading(store, tmp_path):
    before = on_disk(tmp_path)
    lines = [*(f"{sql};" for sql in WRITES), *DOT_COMMANDS, "SELECT count(*) AS n FROM commits;"]
    result = call("db", "shell", "--path", store, stdin="\n".join(lines))
    assert (result.status, result.stdout) == (1, "n\n3\n")
    assert result.stderr.count("read_only:") == len(WRITES)
    assert result.stderr.count("not a command of this read-only shell") == len(DOT_COMMANDS)
    assert on_disk(tmp_path) == before


def test_the_shell_runs_shipped_queries_from_a_script_saved_on_windows(store):
    testing.delete_row(store, "commits", 2)
    script = "\ufeff.header off\r\n.run check_window cursor=3\r\n.set n=7\r\nSELECT\r\n:n;\r\n.help"
    result = call("db", "shell", "--path", store, stdin=script.encode())
    assert (result.status, result.stdout) == (0, "2|commit_missing|commits\n7\n")
    assert ".run" in result.stderr
    assert ".restore" not in result.stderr


def test_each_format_keeps_every_type(store):
    sql = (
        """SELECT 1 AS a, 1.5 AS a, NULL AS n, 'x,"é"' || char(10) AS t, x'00ff' AS b, 1e999 AS i"""
    )
    assert query(store, sql, "--format=json").json == {
        "ok": True,
        "columns": ["a", "a", "n", "t", "b", "i"],
        "rows": [[1, 1.5, None, 'x,"é"\n', {"hex": "00ff"}, float("inf")]],
    }
    written = io.StringIO(query(store, sql, "--format=csv").stdout)
    assert list(csv.reader(written))[1] == ["1", "1.5", "", 'x,"é"\n', "x'00ff'", "inf"]
    line = query(store, sql).stdout.splitlines()[2]
    assert line.split() == ["1", "1.5", "NULL", 'x,"é"\\n', "x'00ff'", "inf"]


def test_a_long_table_loses_no_row_and_an_empty_one_keeps_its_heading(store):
    sql = "WITH c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT :many) SELECT n FROM c"
    lines = query(store, sql, "--set", "many=2001").stdout.split()
    assert [int(line) for line in lines if line.isdigit()] == list(range(1, 2002))
    assert query(store, sql, "--set", "many=0").stdout == "n\n-\n(0 rows)\n"


def test_parameters_are_bound_with_their_types(store):
    pairs = ["a=7", "b='7'", "c=null", "d=x'; --=", "e=007", "f=99999999999999999999"]
    found = rows(store, "SELECT :a, :b, :c, :d, :e, :f", *(f"--set={pair}" for pair in pairs))
    assert found == [[7, "7", None, "x'; --=", "007", "9" * 20]]


def test_sql_may_come_from_a_file_saved_on_windows(store):
    result = query(store, "-", "--format=json", stdin=b"\xef\xbb\xbfSELECT 1;\r\n-- end\r\n")
    assert result.json["rows"] == [[1]]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT nothing_here FROM head", "no such column"),
        ("SELECT 1; SELECT 2", "more than one statement"),
        ("SELECT ?", "has no name"),
        ("SELECT :missing", "--set missing="),
        ("-- only this", "no statement"),
        ("SELECT '\udcff'", "invalid_sql"),
    ],
)
def test_bad_sql_is_not_called_damage_and_never_passes_for_csv(store, sql, cause):
    result = query(store, sql, "--format=csv")
    assert (result.status, result.stdout) == (1, "")
    assert cause in result.stderr


def test_a_failure_part_way_still_prints_one_object(store):
    result = query(store, "SELECT json(iif(cursor < 3, cursor, '{')) FROM commits", "--format=json")
    assert (result.status, result.json["ok"], result.json["rows"]) == (1, False, [["1"], ["2"]])


def test_damaged_text_is_shown_escaped_and_hashed_as_stored(store):
    stored = b"A\xff\x1b[2J\xc2\x9b"
    with unguarded(store) as connection:
        connection.execute("UPDATE commits SET events = CAST(? AS TEXT) WHERE cursor = 2", [stored])
    sql = "SELECT events, sha256(events) FROM commits WHERE cursor = 2;"
    assert rows(store, sql) == [["A\\xff\x1b[2J\x9b", hashlib.sha256(stored).hexdigest()]]
    assert rows(store, "SELECT cursor FROM events") == [[1], [3]]
    assert "A\\xff\\u001b[2J\\u009b" in query(store, sql).stdout
    for mode in ("list", "csv", "box", "table", "json", "column", "line", "insert", "html", "tcl"):
        result = call("db", "shell", "--path", store, stdin=f".mode {mode}\n{sql}")
        assert result.status == 0, result.stderr
        assert not {"\x1b", "\x9b"} & set(result.stdout)
    with pytest.raises(UnicodeDecodeError):  # The leniency ended with the command.
        stored.decode()


def test_no_text_reaches_a_spreadsheet_as_a_formula(store):
    sql = """SELECT '=1+1' AS "@a", ' +A1' AS b, '-x' AS c, -2 AS d, 'a=b' AS e;"""
    in_shell = call("db", "shell", "--path", store, stdin=f".mode csv\n{sql}")
    for result in (query(store, sql, "--format=csv"), in_shell):
        assert result.stdout.splitlines() == ["'@a,b,c,d,e", "'=1+1,' +A1,'-x,-2,a=b"]
    assert rows(store, sql) == [["=1+1", " +A1", "-x", -2, "a=b"]]


def test_csv_is_escaped_on_a_terminal(store):
    query = ["db", "query", "--path", store, "--format=csv", "SELECT char(27) AS c"]
    assert shown_on_a_terminal("stdout", *query).split() == [b"c", b"\\u001b"]


def test_endless_rows_stream_until_the_reader_leaves(store):
    sql = "WITH c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c"
    command = [*EXECUTABLE, "db", "query", "--path", store, "--format=csv", sql]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(9) == b"n\r\n1\r\n2\r\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_views_agree_with_the_goal(tmp_path):
    with Project(tmp_path, real_time=True) as project:
        project.acquire()
        project.renew(1)
        project.transfer(2)
        project.release(3, owner="agent-b", idempotency_key="execution-b")
        project.acquire("todo_other")
        project.complete(1, "todo_other")
        project.acquire(idempotency_key="again")
        fields = "cursor action todo_id at owner version lease_epoch expires_at operation_id"
        expected = [
            {name: getattr(event, name) for name in fields.split()}
            for event in reversed(project.goal.history())
        ]
        with readonly.reading(project.store_path) as connection:
            sql = f"SELECT {', '.join(fields.split())} FROM lease_history"
            assert readonly.objects(connection, sql) == expected
        assert len(expected) == 7
        sql = "SELECT todo_id, t.status, owner, is_live FROM todos AS t JOIN leases USING (todo_id)"
        assert project.call("db query", sql).json["rows"] == [
            ["todo_other", "done", "agent-a", 0],
            ["todo_work", "open", "agent-a", 1],
        ]


def test_the_history_view_gives_a_lease_that_an_acquire_ended_its_own_record(tmp_path):
    with Project(tmp_path) as project:
        project.acquire(ttl_seconds=60, write_scopes=["src/"])
        project.clock.now += 100
        project.acquire(todo_id="todo_other", owner="agent-b", write_scopes=["src/"])
        sql = """SELECT action, todo_id, owner, status FROM lease_history
                 WHERE cursor = (SELECT cursor FROM head) ORDER BY action"""
        assert project.call("db query", sql).json["rows"] == [
            ["acquire", "todo_other", "agent-b", "active"],
            ["expire", "todo_work", "agent-a", "released"],
        ]


def test_only_a_sqlite_store_can_be_queried(tmp_path):
    document = testing.build(tmp_path / "store.json", 1)
    assert "sqlite_store_required" in query(document, "SELECT 1").stdout
    assert "store_not_found" in query(tmp_path / "absent", "SELECT 1").stdout
    assert not (tmp_path / "absent").exists()
