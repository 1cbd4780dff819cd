from tests.support.goals import any_project, project

__all__ = ["any_project", "project"]
