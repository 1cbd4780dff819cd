"""Real LoopX for the tests in this directory. Without it they fail: none is ever skipped."""

from functools import cache
from pathlib import Path

import pytest

from tests.interop.sites import Site
from tools.peer.loopx import Driver, Peer, WarmCommand
from tools.peer.make_goal import copy_goal, make_goal


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.interop)


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    with Peer(tmp_path_factory.mktemp("peer")) as running:
        yield running


@pytest.fixture(scope="session")
def driver(peer):
    with Driver(peer) as running:
        yield running


@pytest.fixture(scope="session")
def warm_loopx(peer):
    with WarmCommand(peer) as running:
        yield running


@pytest.fixture(scope="session")
def new_site(peer, driver, tmp_path_factory):
    """`new_site(kind)` is a fresh copy of a `sqlite`, `file` or `legacy` Goal that LoopX made."""

    @cache
    def original(kind):
        directory = tmp_path_factory.mktemp(f"original-{kind}")
        return directory, make_goal(peer, directory, kind)

    def copy(kind):
        source, todos = original(kind)
        directory = tmp_path_factory.mktemp(kind)
        copy_goal(source, directory)
        return Site(peer, driver, directory, kind, todos)

    return copy


@pytest.fixture(params=["sqlite", "file"])
def provider(request):
    return request.param


@pytest.fixture
def site(new_site, provider):
    """A promoted Goal that LoopX 2.1.1 made, on each provider in turn."""
    return new_site(provider)


@pytest.fixture
def legacy_site(new_site):
    """An unpromoted Goal that LoopX 1.1.0 made."""
    return new_site("legacy")
