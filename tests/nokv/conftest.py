import os

import pytest

from tests.support.stores import NoKVSite, site  # noqa: F401

collect_ignore = [] if os.environ.get("NOKV_LIVE_SERVE") else ["test_server_kill.py"]


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    """A site on the stand-in, whose `server` can be told to misbehave."""
    made = NoKVSite("nokv", tmp_path / "server", monkeypatch)
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    return made
