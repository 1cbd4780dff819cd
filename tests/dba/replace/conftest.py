import pytest

from tests.support.goals import Project, any_project, project  # noqa: F401
from tests.support.postgres import postgres_dsn, postgres_server  # noqa: F401


@pytest.fixture
def project_on(request, tmp_path):
    """`project_on(provider, ...)` is a host with a Goal on the first, and a server if needed."""
    made = []

    def make(provider, *later, **options):
        if "postgresql" in (provider, *later):
            request.getfixturevalue("postgres_dsn")
        made.append(Project(tmp_path / f"host-{len(made)}", provider, **options))
        return made[-1]

    yield make
    for one in made:
        one.goal.close()
