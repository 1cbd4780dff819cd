import pytest

from tests.supervision.processes import Runs
from tests.support.goals import Project, any_project, project

__all__ = ["any_project", "project"]


@pytest.fixture
def runs(tmp_path):
    with Project(tmp_path, real_time=True) as made, Runs(made) as started:
        yield started
