from tests.support.goals import project

__all__ = ["project"]
