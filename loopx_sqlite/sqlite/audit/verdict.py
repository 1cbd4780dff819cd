"""The audit, SQLite's own check and the witness together, with a remedy for each fault."""

from collections.abc import Callable
from contextlib import closing

from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.contract.store import Progress
from loopx_sqlite.contract.verdict import CommitCounter, Expectation, Remedy, Verdict
from loopx_sqlite.sqlite.audit.examination import examine, integrity_complaints
from loopx_sqlite.sqlite.audit.findings import REBUILD_FILE, Finding, Mend
from loopx_sqlite.sqlite.store import SqliteStore

# No row of a backup can be tied to the store when one of these is wrong.
_BEYOND_REPAIR = {
    "file_empty",
    "history_deleted",
    "not_a_database",
    "operation_id_repeated",
    "store_rolled_back",
    "stray_row",
}


def verify_file(
    path: str,
    expected: Expectation,
    progress: Progress | None = None,
    backup: str | None = None,
    keep: Callable[[Mend], None] | None = None,
) -> Verdict:
    """`keep` is given each mend, in the order in which they apply."""
    counter = CommitCounter(progress)
    faults: list[tuple[Fault, Remedy]] = []
    for finding in examine(path, expected.goal_id, expected.identity, counter, backup):
        if not finding.is_echo:
            faults.append((finding.fault, _remedy(finding, has_backup=backup is not None)))
        if keep and finding.mend:
            keep(finding.mend)
    complaints = integrity_complaints(path)
    if complaints and not faults:
        faults.append((Fault(None, "integrity_check_failed", "database"), "repair"))
        if keep:
            keep(REBUILD_FILE)
    if not any(fault.name in _BEYOND_REPAIR - {"stray_row"} for fault, _ in faults):
        # A witnessed commit that is merely damaged has been reported as that.
        cursor = expected.witnessed[0] if expected.witnessed else 0
        is_damaged = any(
            fault.place.startswith(("commits", "database"))
            and (fault.cursor == cursor or (fault.cursor or 0) < cursor <= counter.newest)
            for fault, _ in faults
        )
        if not is_damaged and (counter.newest or not faults):
            with closing(SqliteStore(path, None)) as store:
                found = expected.unmet(store, counter.newest)
            faults += [(fault, "restore") for fault in found]
    return expected.verdict(faults, counter.newest, complaints)


def _remedy(finding: Finding, has_backup: bool) -> Remedy:
    if finding.mend:
        return "repair_from_backup" if finding.mend.from_backup else "repair"
    fault = finding.fault
    is_hopeless = fault.name in _BEYOND_REPAIR or fault.place.startswith("database")
    return "restore" if has_backup or is_hopeless else "repair_from_backup"
