from tests.support.goals import any_project, every_project, project

__all__ = ["any_project", "every_project", "project"]
