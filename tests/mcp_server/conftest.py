from tests.holding.support import host, patient_holds
from tests.support.goals import project

__all__ = ["host", "patient_holds", "project"]
