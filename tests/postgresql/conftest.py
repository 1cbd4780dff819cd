from tests.dba.replace.conftest import project_on  # noqa: F401
from tests.support.postgres import postgres_dsn, postgres_server  # noqa: F401
from tests.support.stores import site  # noqa: F401
