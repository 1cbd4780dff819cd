import faulthandler
from functools import cache

import pytest

from tests.damage.specimen import NEWEST, Specimen
from tests.support.goals import PROVIDERS


@pytest.fixture(scope="session")
def _built(tmp_path_factory):
    return cache(lambda *key: Specimen(tmp_path_factory.mktemp("specimen"), *key))


@pytest.fixture
def specimen_of(_built):
    """`specimen_of(provider, newest)` is a sound Goal, built once and put back for each test."""
    used = []

    def get(provider, newest=NEWEST):
        used.append(_built(provider, newest))
        used[-1].reset()
        return used[-1]

    yield get
    for specimen in used:
        specimen.close()


@pytest.fixture
def specimen(specimen_of):
    return specimen_of("sqlite")


@pytest.fixture(params=PROVIDERS)
def any_specimen(request, specimen_of):
    return specimen_of(request.param)


@pytest.fixture
def watchdog():
    """Call it before each case. A hang inside SQLite ignores signals, so this ends the run."""
    yield lambda: faulthandler.dump_traceback_later(120, exit=True, file=2)
    faulthandler.cancel_dump_traceback_later()
