from tests.holding.support import host
from tests.support.goals import project

__all__ = ["host", "project"]
