"""`db trace`, and the order of files that sql/README.md promises."""

import re
from pathlib import Path

import pytest

from loopx_sqlite import testing
from tests.support.cli import call

README = Path(__file__).parents[2] / "sql/README.md"


@pytest.fixture
def store(tmp_path):
    return testing.build(tmp_path / "store.sqlite", 70)


def traced(store):
    return call("db", "trace", "--path", store, "--format=json")


def test_a_commit_is_proved_and_written_in_one_transaction_and_the_store_is_untouched(store):
    before = Path(store).read_bytes()

    commit = traced(store).json["commit"]

    (append,) = (step for step in commit if step["file"] == "append_commit")
    beside = [step for step in commit if step["transaction"] == append["transaction"]]
    assert append["transaction"].startswith("write")
    assert append["values"]["cursor"] == 71
    assert {"check_basis", "verify_window"} < {step["file"] for step in beside}
    assert beside[-1]["file"] == "transaction/commit"
    assert beside[-1]["milliseconds"] > 0
    assert Path(store).read_bytes() == before


def test_a_replay_finds_the_commit_proves_its_window_and_writes_nothing(store):
    replay = {step["file"]: step for step in traced(store).json["replay"]}

    assert replay["find_operation"]["rows"] == [[71, 1]]
    assert replay["verify_window"]["values"].items() >= {"start": 65, "cursor": 71}.items()
    assert not {"append_commit", "transaction/commit"} & replay.keys()


@pytest.mark.parametrize("name", ["commit", "replay"])
def test_the_readme_lists_the_files_in_the_order_in_which_they_run(name, store):
    section = README.read_text().partition(f"## A {name}\n")[2].partition("\n## ")[0]
    listed = re.findall(r"`([\w/]+)`", "".join(re.findall(r"(?m)^\| (`.*?) \|", section)))
    ran = [step["file"] for step in traced(store).json[name]]

    remaining = iter(ran)
    assert [file for file in listed if file not in remaining] == []
    assert {file for file in ran if re.match("check_|verify_", file)} <= set(listed)


def test_on_a_damaged_store_the_trace_ends_with_the_proof_that_failed(store):
    testing.set_cell(store, "commits", "receipts", "[]", cursor=67)

    result = traced(store)

    assert result.status == 1
    assert store in result.json["error"]
    assert "replay" not in result.json
    (failed,) = (step for step in result.json["commit"] if step["file"] == "verify_window")
    assert failed["rows"][0][:2] == [67, "commit_digest_mismatch"]
    assert "commit_digest_mismatch at cursor 67" in call("db", "trace", "--path", store).stdout
