"""The raw `store` commands."""

import io
import json

import apsw
import pytest

from loopx_sqlite.contract import wire
from loopx_sqlite.contract.canonical import MAX_DEPTH
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.store import MAX_COMMIT_BYTES
from tests.support.cli import call
from tests.support.stores import grow, only


def text(projection="{}", basis=None, name="op-1", receipts="[]"):
    return (
        f'{{"expected_provider_revision": {json.dumps(basis)},\n"operation_id": "{name}",\n'
        f'"next_projection": {projection}, "events": [{{"e": 1}}], "receipts": {receipts}}}\n'
    )


def run(site, command, *arguments, stdin=None):
    result = call("store", command, *site.arguments, *arguments, stdin=stdin)
    assert result.status == (result.json["status"] in wire.REFUSALS)
    return result.json


def test_each_command_prints_its_documented_result(site):
    first = run(site, "commit", stdin=text('{"n": 1.0}', receipts='[{"r": "\\ud800"}]'))
    at = {"cursor": "1", "provider_revision": site.open().head().revision}
    receipts = [{"r": "\ud800"}]

    assert first == {"status": "applied", **at}
    assert run(site, "head") == {"status": "loaded", "head": {"n": 1}, **at}
    assert run(site, "receipt", "--operation-id", "op-1") == {
        "status": "found",
        "receipts": receipts,
        **at,
    }
    assert run(site, "identity") == {
        "status": "available",
        "store_identity": site.open().identity(),
    }
    assert run(site, "commit", stdin=text(name="op-2")) == {
        "status": "conflict",
        "conflict_kind": "provider_revision_mismatch",
        "current_cursor": "1",
        "current_provider_revision": at["provider_revision"],
    }
    run(site, "commit", stdin=text(name="op-2", basis=at["provider_revision"]))
    body = {"operation_id": "op-1", "events": [{"e": 1}], "projection": {"n": 1}}
    assert run(site, "scan", "--limit", 1) == {
        "status": "page",
        "transactions": [{**body, "receipts": receipts, **at}],
        "next_cursor": "1",
        "has_more": True,
    }
    assert run(site, "scan", "--after", 2)["next_cursor"] == "2"


def test_reads_of_a_missing_store_succeed_and_create_nothing(site):
    for command in ["head"], ["receipt", "--operation-id", "a"]:
        assert run(site, *command) == {"status": "missing"}
    assert run(site, "identity")["status"] == (
        "available" if site.provider == "nokv" else "missing"
    )
    assert run(site, "scan")["next_cursor"] is None
    assert run(site, "commit", "--existing-only", stdin=text())["status"] == "failed"
    assert site.durable() is None


BAD_REQUESTS = {
    "it is empty": " \n",
    "Expecting": text()[:-3],
    "Extra data": text() + text(),
    "must be a JSON object": "[]",
    "decode byte": text(name="é").encode("latin-1"),
    "NaN": text('{"n": NaN}'),
    "inf": text('{"n": 1e999}'),
    "9007199254740993": text('{"n": 9007199254740993}'),
    "appears twice": text('{"n": 1, "n": 1}'),
    "NUL": text('{"\\u0000": 1}'),
    "'event' is not a field": text().replace("events", "event"),
    "receipts is missing": text().replace(', "receipts": []', ""),
    "receipts must be a list": text(receipts="null"),
    "projection must be an object": text("[]"),
    "operation_id must be": text(name=" a"),
    "nested more": text(f'{{"n": {"[" * MAX_DEPTH}{"]" * MAX_DEPTH}}}'),
    "levels deep": text("[" * 1_000_000),
}


def test_a_bad_request_is_refused_with_its_cause_and_creates_nothing(site):
    for cause, request in BAD_REQUESTS.items():
        result = run(site, "commit", stdin=request)

        assert (result["status"], result["reason_code"]) == ("failed", "invalid_commit_request")
        assert cause in result["reason"]
    assert site.durable() is None


def test_an_endless_request_is_refused_once_it_passes_the_limit():
    class Endless(io.RawIOBase):
        served = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            self.served += len(buffer)
            assert self.served < 2 * MAX_COMMIT_BYTES
            return len(buffer)

    with pytest.raises(InvalidInput, match="store_capacity_exhausted"):
        wire.read_request(io.BufferedReader(Endless()))


@only("sqlite", "file")
def test_a_request_saved_by_a_windows_editor_replays_the_clean_one(site):
    clean = text('{"é": "한"}')
    applied = run(site, "commit", stdin=clean)

    for encoding in "utf-8-sig", "utf-16":
        assert run(site, "commit", stdin=clean.replace("\n", "\r\n").encode(encoding)) == applied


@only("sqlite", "file")
def test_the_deepest_receipt_allowed_can_be_printed(site):
    receipts = f'[{{"n": {"[" * (MAX_DEPTH - 2)}{"]" * (MAX_DEPTH - 2)}}}]'
    run(site, "commit", stdin=text(receipts=receipts))

    assert run(site, "scan")["transactions"][0]["receipts"] == json.loads(receipts)


@only("file")
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        *((["--after", bad], "invalid_scan_request") for bad in ("0", "01", "-1", "", "x", "²")),
        (["--limit", "0"], "invalid_scan_request"),
        (["--after", "9" * 5000], "scan_cursor_out_of_range"),
        (["--goal-id", "a\udcff"], "invalid_goal_id"),
        (["--store-identity", "file:" + "0" * 32], "local_authority_provider_identity_mismatch"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_scan_gets_its_reason_code(site, arguments, code):
    grow(site.open(), 1)

    assert run(site, "scan", *arguments)["reason_code"] == code


@only("sqlite")
@pytest.mark.parametrize("script", ["CREATE TABLE notes (text)", "PRAGMA user_version = 3"])
def test_a_foreign_or_newer_database_is_left_alone(site, script):
    store = site.open()
    if "user_version" in script:
        grow(store, 1).close()
    site.directory.mkdir(exist_ok=True)
    database = apsw.Connection(store.path)
    database.execute(script)
    database.close()
    before = {path: path.read_bytes() for path in site.directory.iterdir()}

    for result in run(site, "head"), run(site, "commit", stdin=text()):
        assert result["reason_code"] == "provider_protocol_violation"
    assert {path: path.read_bytes() for path in site.directory.iterdir()} == before


@pytest.mark.parametrize(
    "where",
    [["sqlite"], ["postgresql", "--directory", "d"], ["file", "--directory=d", "--tenant-id=t"]],
)
def test_options_of_another_provider_are_usage_errors(where):
    assert call("store", "head", "--goal-id", "g", "--provider", *where).status == 2
