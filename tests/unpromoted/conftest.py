import pytest

from tests.support.unpromoted import Unpromoted


@pytest.fixture
def project(tmp_path):
    with Unpromoted(tmp_path) as made:
        yield made
