from tests.holding.support import frequent_reads, host, patient_holds, rare_reads
from tests.support.goals import any_project, project

__all__ = ["any_project", "frequent_reads", "host", "patient_holds", "project", "rare_reads"]
