"""The recipes in docs/sql.md, run as printed, with the real pysqlite3 and Datasette."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from loopx_sqlite import testing

pytestmark = pytest.mark.system

PAGE = (Path(__file__).parents[2] / "docs/sql.md").read_text()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recipes")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(command):
        return subprocess.check_output(
            ["bash", "-ec", command], cwd=directory, env=environment, text=True, timeout=120
        )

    run(re.search(r"```sh\n(mkdir proofs\n.*?)```", PAGE, re.DOTALL)[1])
    for name, code in re.findall(r"```py\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(code)
    store = testing.build(directory / "store.sqlite", 140)
    testing.delete_row(store, "commits", 100)
    testing.set_cell(store, "commits", "receipts", "[]", cursor=140)
    return run


def test_the_python_recipe_passes_a_sound_window_and_finds_each_fault(run):
    assert run("python prove.py store.sqlite 64") == ""
    assert run("python prove.py store.sqlite 128").startswith("100 commit_missing commits\n")
    assert run("python prove.py store.sqlite 140") == "140 commit_digest_mismatch commits\n"


@pytest.mark.parametrize(
    ("request_", "faults"),
    [
        ("verify_window.json?start=1&cursor=64&known=&states_from=", []),
        ("check_window.json?start=65&cursor=128", [[100, "commit_missing"]]),
        ("verify_window.json", [[140, "commit_digest_mismatch"]]),
        ("verify_head.json", [[140, "commit_digest_mismatch"]]),
        ("verify_checkpoint.json?start=65", []),
    ],
)
def test_datasette_gives_the_right_verdict(request_, faults, run):
    command = re.search(r"`(datasette STORE .*?)`", PAGE)[1].replace("STORE", "store.sqlite")
    answer = json.loads(run(f"{command} --get '/store/{request_}'"))
    assert [row[:2] for row in answer["rows"]] == faults
