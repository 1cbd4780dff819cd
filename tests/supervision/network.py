"""The way from a `run` to the test's PostgreSQL server, which a test can take down."""

import pytest

from tests.support.postgres import CuttingProxy


class Network(CuttingProxy):
    """While it is down, every connection is dropped as soon as it is used."""

    @property
    def prelude(self):
        return f"import os; os.environ['LOOPX_POSTGRES_DSN'] = {self.dsn!r}\n"

    def go_down(self):
        self.cut("before", marker=b"")

    def go_down_after_next_commit(self):
        """It lands, and its answer is the first thing to be lost."""
        self.cut("after")

    def go_silent(self):
        """Requests are swallowed, and their connections stay open."""
        self.cut("stall", marker=b"")

    def come_back(self):
        self.cut("before", marker=b"which no client sends")

    def _cut(self, server, data):
        if self._armed[0] == "after":
            super()._cut(server, data)
            self.go_down()
        while self._armed[0] == "stall" and not self._closed.wait(0.02):
            pass


@pytest.fixture
def network(postgres_server):
    with Network(postgres_server) as proxy:
        yield proxy
