"""Under `ulimit -v` a command succeeds or refuses. It never crashes, and its bytes are the same."""

import json
import subprocess
import sys

import pytest

from tests.support.cli import EXECUTABLE
from tests.support.stores import only, site  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")

LARGE_PROJECTIONS = {
    "text": lambda: {"text": "x" * 15_000_000},
    "records": lambda: {"todos": [{"n": n, "text": "x" * 75} for n in range(150_000)]},
}


def run_within(megabytes, command, stdin=b""):
    limited = ["sh", "-c", f'ulimit -v {megabytes * 1000} && exec "$@"', "sh", *command]
    return subprocess.run(limited, input=stdin, capture_output=True, timeout=120)


def commit_within(megabytes, place, projection):
    request = {"expected_provider_revision": None, "operation_id": "op-1", "events": []}
    request |= {"next_projection": projection, "receipts": []}
    command = [*EXECUTABLE, "store", "commit", *place.arguments]
    done = run_within(megabytes, command, json.dumps(request).encode())
    assert (done.returncode in (0, 1), done.stderr) == (True, b"")
    return json.loads(done.stdout)


@pytest.mark.system
@pytest.mark.parametrize("megabytes", [300, 500])
@pytest.mark.parametrize("shape", LARGE_PROJECTIONS)
@only("sqlite", "file", "postgresql")
def test_a_15_mb_commit_is_applied_or_refused_truthfully(site, shape, megabytes):  # noqa: F811
    projection = LARGE_PROJECTIONS[shape]()

    result = commit_within(megabytes, site, projection)

    head = site.open().head()
    if result["status"] == "applied":
        assert head.projection.value() == projection
    else:
        assert "out of memory" in result["reason"]
        assert head is None or result["status"] == "ambiguous"


@only("file")
def test_a_commit_that_cannot_fit_says_so(site):  # noqa: F811
    result = commit_within(80, site, LARGE_PROJECTIONS["text"]())

    assert (result["status"], result["reason_code"]) == ("ambiguous", "out_of_memory")


@only("file")
def test_a_commit_made_under_a_limit_is_proved_without_one(site):  # noqa: F811
    projection = {"9": [1e-7, 1.0, 10**20], "10": "é☃\0\x7f\udbff", "a": {"b": [True, None, {}]}}

    assert commit_within(500, site, projection)["status"] == "applied"

    assert site.open().head().projection.value() == projection
