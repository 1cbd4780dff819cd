"""A disk that fails or fills during a renewal: all or nothing, and a resend acts exactly once."""

import errno
import os
import resource
import shutil
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import apsw
import pytest

from loopx_sqlite import Error, OutcomeUnknown, testing
from tests.damage.specimen import Specimen, attempt
from tests.damage.system_calls import intercepted

# The renewal after cursor 64 writes all that the one after 70 does, and a checkpoint too.
before_a_checkpoint_and_not = pytest.mark.parametrize(
    "newest", [64, pytest.param(70, marks=pytest.mark.soak)]
)


def renew_and_close(specimen):
    with specimen.open() as goal:
        return attempt(specimen.renew, goal)


def settle(specimen, outcome, before):
    """Check that `outcome` told the truth, then resend."""
    landed = testing.snapshot(specimen.path) != before
    if not isinstance(outcome, Error):
        assert landed
        assert outcome.lease.as_json() == specimen.next_lease
    elif not isinstance(outcome, OutcomeUnknown):
        assert "Nothing was written" in outcome.message
        assert not landed
    assert renew_and_close(specimen).status == ("replayed" if landed else "applied")
    specimen.assert_renewed_once()
    specimen.close()
    specimen.assert_clean()


@before_a_checkpoint_and_not
@pytest.mark.parametrize("shared", [False, True], ids=["alone", "beside_a_reader"])
@pytest.mark.parametrize(
    ("operation", "options"),
    [("write", {}), ("write", {"persist": True, "error": apsw.FullError}), ("sync", {})],
    ids=["write_fails", "disk_stays_full", "sync_fails"],
)
def test_each_sqlite_write_and_sync_may_fail(specimen_of, newest, shared, operation, options):
    specimen = specimen_of("sqlite", newest)
    before, outcomes = testing.snapshot(specimen.path), []
    while True:
        specimen.reset()
        if shared:
            specimen.open(warm=True)
        with testing.FaultyDisk(operation, len(outcomes) + 1, **options) as disk:
            outcome = renew_and_close(specimen)
        if not disk.failures:
            break
        settle(specimen, outcome, before)
        outcomes.append(outcome)

    assert any(isinstance(outcome, OutcomeUnknown) for outcome in outcomes)
    print(f"\n{len(outcomes)} points")


@before_a_checkpoint_and_not
@pytest.mark.parametrize("provider", ["sqlite", "file"])
@pytest.mark.parametrize("persist", [False, True], ids=["once", "from_then_on"])
def test_each_system_call_of_our_own_may_fail(specimen_of, provider, newest, persist):
    """The File store's writes, syncs and rename, and on both providers the lock and the witness."""
    specimen = specimen_of(provider, newest)
    before = testing.snapshot(specimen.path)
    with intercepted(lambda _: None) as calls:
        renew_and_close(specimen)
    assert {"write", "link", *(["fsync", "replace"] if provider == "file" else [])} <= {*calls}

    def fail(nth, number):
        if number == nth or (persist and number > nth):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for nth in range(1, len(calls) + 1):
        specimen.reset()
        with intercepted(partial(fail, nth)):
            outcome = renew_and_close(specimen)
        settle(specimen, outcome, before)
    print(f"\n{len(calls)} points")


def test_a_failed_sync_is_ambiguous_because_recovery_can_bring_the_commit_back(specimen, tmp_path):
    with testing.FaultyDisk() as counted:
        specimen.open(warm=True)
        specimen.renew(specimen.open())
        last_sync = counted.counts["sync"]
    specimen.reset()
    reader = specimen.open(warm=True)
    with testing.FaultyDisk("sync", last_sync):
        outcome = renew_and_close(specimen)
    assert isinstance(outcome, OutcomeUnknown)
    assert reader.authority.store().head() == specimen.head

    # What a crash would leave. Copied by another process, so that this one keeps its locks.
    subprocess.run(["cp", specimen.path, f"{specimen.path}-wal", tmp_path], check=True)
    with closing(testing.open_store(tmp_path / Path(specimen.path).name)) as recovered:
        assert recovered.head().cursor == specimen.newest + 1


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "beside_a_reader"])
def test_a_real_limit_on_file_size_is_all_or_nothing(any_specimen, shared):
    specimen = any_specimen
    before, refused = testing.snapshot(specimen.path), []
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in (0, 40, 5000, 12_000, 32_768, specimen.size, specimen.size * 2):
        specimen.reset()
        if shared:
            specimen.open(warm=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, unlimited[1]))  # Python ignores SIGXFSZ.
        try:
            outcome = renew_and_close(specimen)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        refused.append(isinstance(outcome, Error))
        assert "WAL mode does not work" not in str(outcome)
        settle(specimen, outcome, before)

    assert (refused[0], refused[-1]) == (True, False)


@pytest.mark.parametrize("provider", ["sqlite", "file"])
def test_a_really_full_file_system_is_all_or_nothing(provider, tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"']
    if not shutil.which("unshare") or subprocess.run([*mount, tmp_path, "true"]).returncode:
        pytest.skip("this user may not mount a tmpfs in a namespace of its own")
    program = f"from {__name__} import fill_up; fill_up({str(tmp_path)!r}, {provider!r})"
    root = Path(__file__).parents[2]

    subprocess.run([*mount, tmp_path, sys.executable, "-c", program], cwd=root, check=True)


def fill_up(directory, provider):
    """Leave one more page free each time, until the renewal fits."""
    specimen = Specimen(Path(directory), provider, newest=10)
    before, ballast = testing.snapshot(specimen.path), Path(directory, "ballast")
    for free_pages in range(100):
        specimen.reset()
        ballast.write_bytes(bytes(shutil.disk_usage(directory).free - free_pages * 4096))
        outcome = renew_and_close(specimen)
        ballast.unlink()
        assert "WAL mode does not work" not in str(outcome)
        settle(specimen, outcome, before)
        if not isinstance(outcome, Error):
            break
    assert 2 < free_pages < 99
