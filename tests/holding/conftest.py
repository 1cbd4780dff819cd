from tests.holding.support import host
from tests.support.goals import any_project, project

__all__ = ["any_project", "host", "project"]
