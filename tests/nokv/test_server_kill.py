"""A real NoKV server, killed in the middle of commits.

Collected only if NOKV_LIVE_SERVE is set: a command that becomes the server, reopening its data.
Stop that server first. This test starts its own, and kills only those.
"""

import os
import shlex
import subprocess
import threading
import time
from collections import Counter

import pytest

from loopx_sqlite.contract.errors import OutcomeUnknown, StoreUnavailable
from loopx_sqlite.contract.store import Applied
from tests.nokv.servers import HERE, live_settings
from tests.support.stores import NoKVSite, request

KILLS = 12
START_SECONDS = 120


class ServerProcess:
    process = None

    def start(self):
        """A new server exits at once until the lease of the killed one has run out."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            if self.process is None or self.process.poll() is not None:
                self.process = subprocess.Popen(shlex.split(os.environ["NOKV_LIVE_SERVE"]))
            time.sleep(1)
            try:
                return live_settings().connect()
            except StoreUnavailable:
                continue
        raise AssertionError("the server did not come up")

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.syspath_prepend(HERE / "fenced")
    started = ServerProcess()
    try:
        started.start()
        yield started
    finally:
        started.kill()


class KillingClient:
    """Kills the server `fraction` of the way through a publish, going by the last whole one."""

    def __init__(self, client, server):
        self._client, self._server = client, server
        self.find_workspaces, self.read = client.find_workspaces, client.read
        self.fraction = self._publish_seconds = None

    def publish_bytes(self, *arguments, expected_workspace_incarnation_id, **options):
        began = time.monotonic()
        if self.fraction is None:
            answer = self._client.publish_bytes(*arguments, **options)
            self._publish_seconds = time.monotonic() - began
            return answer
        killer = threading.Timer(self._publish_seconds * self.fraction, self._server.kill)
        self.fraction = None
        killer.start()
        try:
            return self._client.publish_bytes(*arguments, **options)
        finally:
            killer.join()


def test_a_commit_whose_server_is_killed_is_ambiguous_and_its_resend_acts_once(
    server, tmp_path, monkeypatch
):
    site = NoKVSite("nokv_live", tmp_path, monkeypatch)
    site.server.client = client = KillingClient(site.server.client, server)
    store, acknowledged, landed = site.open(), [None], Counter()

    for kill in range(1, KILLS + 1):
        acknowledged.append(store.commit(request(2 * kill - 1, acknowledged[-1])).revision)
        sent = request(2 * kill, acknowledged[-1])
        client.fraction = 1.2 * kill / KILLS
        with pytest.raises(OutcomeUnknown) as raised:
            store.commit(sent)
        with pytest.raises(StoreUnavailable):
            store.head()
        server.start()

        receipt, resent = store.receipt(sent.operation_id), store.commit(sent)

        assert isinstance(resent, Applied) == (receipt is None)
        assert receipt or raised.value.code != "nokv_applied_readback_unproved"
        acknowledged.append((receipt or resent).revision)
        landed[raised.value.code, bool(receipt)] += 1

    print(landed)
    history = site.open().scan().transactions
    assert [entry.revision for entry, _ in history] == acknowledged[1:]
    assert [state for _, state in history] == [request(n + 1).projection for n in range(2 * KILLS)]
    assert {did for _, did in landed} == {False, True}, "the kills missed one side of the write"
