"""`db verify` and `db report` hold a window at a time, however long the history."""

import subprocess
import sys

import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract.store import Commit
from tests.support.cli import EXECUTABLE

# A small process in between, because a child starts with its parent's peak.
PEAK_MIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak >> (20 if sys.platform == "darwin" else 10))
"""


def holdings(count):
    """Each commit hands the lease over, which is the most that a report must remember."""
    for number in range(1, count + 1):
        lease = {
            "schema_version": "task_lease_v0",
            "todo_id": "todo_work",
            "owner": f"agent-{number % 2}",
            "idempotency_key": "key",
            "status": "active",
            "version": number,
            "lease_epoch": number,
            "updated_at": "2030-01-01T00:00:00Z",
            "expires_at": "2030-01-01T00:45:00Z",
        }
        yield Commit(
            expected_revision=None,
            operation_id=f"op-{number}",
            projection={"leases": [lease], "notes": "x" * 8192},
            receipts=[{"result": lease}],
        )


@pytest.mark.soak
def test_verify_and_report_stay_under_100_mib_at_100_000_commits(tmp_path):
    path = testing.build(tmp_path / "store.sqlite", holdings(100_000))
    for words in (["verify"], ["report", "--to", tmp_path / "report.html"]):
        command = [sys.executable, "-c", PEAK_MIB, *EXECUTABLE, "db", *words, "--path", path]
        peak = int(subprocess.check_output(command))
        print(words[0], peak, "MiB")
        assert peak < 100
    assert "agent-1" in (tmp_path / "report.html").read_text()
