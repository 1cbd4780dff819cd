"""The worked examples in the headers of steps/ and formulas/ are what the SQL really gives."""

import hashlib
import json
import re

import pytest

from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.dba.query import readonly
from loopx_sqlite.sqlite.store import SqliteStore
from tests.support.cli import call

STEPS = [name for name in SQLITE.names() if name.startswith("steps/")]
FORMULAS = {name for name in SQLITE.names() if name.startswith("formulas/")}


def example(name):
    """The table in a file's header: its column names, then its rows."""
    lines = re.findall(r"(?m)^--   (.* \| .*)", SQLITE.source(name))
    columns, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    assert rows
    return columns, rows


def spelled(cell):
    if isinstance(cell, str) and re.fullmatch("[0-9a-f]{64}", cell):
        return cell[:6] + "..."
    return "NULL" if cell is None else str(cell)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("examples") / "store.sqlite")
    with SqliteStore(path, "g", identity="sqlite:" + "0" * 32) as store:
        store.fill(
            Commit(expected_revision=None, operation_id=f"op-{n}", projection=json.loads(state))
            for n, state in example("verify_window")[1]
        )
    return path


@pytest.mark.parametrize("name", STEPS)
def test_a_step_run_alone_gives_the_rows_of_its_example(name, store):
    answer = call("db", "query", "--path", store, name, "--format=json").json
    rows = [list(map(spelled, row)) for row in answer["rows"]]
    assert (answer["columns"], rows) == example(name)


@pytest.mark.parametrize("name", sorted(FORMULAS - {"formulas/commit_digest"}))
def test_a_formula_gives_the_results_of_its_example(name, store):
    (*inputs, _), rows = example(name)
    with readonly.reading(store) as connection:
        for *values, expected in rows:
            given = ", ".join(map("{} AS {}".format, values, inputs))
            result = f"SELECT ({SQLITE[name]}) AS result FROM (SELECT {given})"
            shown = (
                f"SELECT iif(typeof(result) = 'blob', json(result), quote(result)) FROM ({result})"
            )
            assert connection.execute(shown).get == expected


def test_the_text_in_the_example_of_a_commit_digest_is_what_gets_hashed(store):
    text = "".join(re.findall(r"(?m)^--   (.*)", SQLITE.source("formulas/commit_digest")))
    with SqliteStore(store, "g") as opened:
        assert opened.fingerprint(2) == hashlib.sha256(text.encode()).hexdigest()
