from tests.support.goals import any_project, project  # noqa: F401
from tests.support.postgres import postgres_dsn, postgres_server  # noqa: F401
