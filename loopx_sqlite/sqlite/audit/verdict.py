"""The audit, SQLite's own check and the witness together, with a remedy for each fault."""

from contextlib import closing, suppress
from math import inf
from typing import NamedTuple

from loopx_sqlite.contract.errors import Fault, StoreUnsupported
from loopx_sqlite.contract.store import Progress
from loopx_sqlite.contract.verdict import CommitCounter, Expectation, Remedy, Verdict
from loopx_sqlite.sqlite.audit import first_page
from loopx_sqlite.sqlite.audit.examination import examine, integrity_complaints
from loopx_sqlite.sqlite.audit.findings import REBUILD_FILE, Finding, Mend
from loopx_sqlite.sqlite.audit.losses import Losses
from loopx_sqlite.sqlite.audit.raw_store import RawStore
from loopx_sqlite.sqlite.audit.survey import survey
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


class Assessment(NamedTuple):
    verdict: Verdict
    mends: list[Mend]
    """In the order in which they apply."""
    losses: Losses
    first_page: bytes | None = None
    """What the file should begin with, if it does not. The rest is of the file as it then is."""


def verify_file(path: str, expected: Expectation, progress: Progress | None = None) -> Verdict:
    return assess(path, expected, progress).verdict


def newest_cursor(path: str) -> int:
    """Where the history ends, proved or not."""
    with closing(RawStore(path)) as store:
        return survey(store).newest


def assess(
    path: str,
    expected: Expectation,
    progress: Progress | None = None,
    backup: str | None = None,
    *,
    with_mends: bool = False,
) -> Assessment:
    """Of the file as it is, unless another first page makes more sense of it."""
    refusal, best = None, None
    try:
        best = _assess_rows(path, expected, progress, backup, with_mends)
        if first_page.forbids_writing(path):
            best.verdict.faults.insert(0, (Fault(None, "file_corrupt", "database"), "restore"))
        if not best.verdict.faults:
            return best
    except StoreUnsupported as error:
        refusal = error
    for copy, guess in first_page.tried_guesses(path):
        with suppress(StoreUnsupported):
            tried = _assess_rows(copy, expected, progress, backup, with_mends)
            if best is None or _harm(tried.verdict) < _harm(best.verdict):
                best = tried._replace(first_page=guess)
        if best and not best.verdict.faults:
            break
    if best is None:
        assert refusal
        raise refusal
    if best.first_page:
        name = "header" if len(best.first_page) == first_page.HEADER_BYTES else "schema"
        best.verdict.faults.insert(0, (Fault(None, f"{name}_damaged", "database"), "repair"))
    return best


def _harm(verdict: Verdict) -> tuple[float, ...]:
    """Orders verdicts by how much they would have the operator give up."""
    if all(remedy == "repair" for _, remedy in verdict.faults):
        return 0, 0, len(verdict.faults)
    return len(verdict.loss) if verdict.loss else inf, -verdict.last, len(verdict.faults)


def _assess_rows(
    path: str,
    expected: Expectation,
    progress: Progress | None,
    backup: str | None,
    with_mends: bool,
) -> Assessment:
    counter, losses = CommitCounter(progress), Losses()
    faults: list[tuple[Fault, Remedy]] = []
    mends: list[Mend] = []
    reach: dict[Fault, int] = {}
    latest: dict[str, Fault] = {}  # Of each name, among the faults of whole rows of `commits`.
    with closing(RawStore(path)) as raw:
        for finding in examine(raw, expected, losses, counter, backup):
            fault = finding.fault
            if not finding.is_repeat:
                faults.append((fault, _remedy(finding, has_backup=backup is not None)))
                if fault.place == "commits":
                    latest[fault.name] = fault
            elif fault.place == "commits" and fault.cursor:
                reach[latest[fault.name]] = fault.cursor
            if with_mends and finding.mend:
                mends.append(finding.mend)
    complaints = integrity_complaints(path)
    if complaints and not faults:
        faults.append((Fault(None, "integrity_check_failed", "database"), "repair"))
        mends.append(REBUILD_FILE)
    if _needs_witness_check(expected, [fault for fault, _ in faults], reach, counter.newest):
        with closing(SqliteStore(path, None)) as store:
            faults += [(fault, "restore") for fault in expected.unmet(store, counter.newest)]

    # Giving up commits is offered only if that would cure every fault that has no mend at hand.
    left = {fault for fault, remedy in faults if remedy in ("accept_loss", "restore")}
    unmended = left if backup else {fault for fault, remedy in faults if remedy != "repair"}
    loss = losses.commits if all(map(_is_cured_by_loss, unmended)) else None
    if not loss:
        faults = [(fault, "restore" if fault in left else remedy) for fault, remedy in faults]
    verdict = expected.verdict(faults, counter.newest, complaints)
    return Assessment(verdict._replace(reach=reach, loss=loss), mends, losses)


def _needs_witness_check(
    expected: Expectation, faults: list[Fault], reach: dict[Fault, int], newest: int
) -> bool:
    """Not if the store is past help, or the witnessed commit has been reported as damaged."""
    if any(fault.name in _BEYOND_REPAIR - {"stray_row"} for fault in faults):
        return False
    cursor = expected.witnessed[0] if expected.witnessed else 0
    if 0 < newest < cursor:
        return True
    for fault in faults:
        first, last = (fault.cursor, fault.cursor) if fault.cursor is not None else (0, newest)
        is_of_commits = fault.place.startswith(("commits", "database"))
        if is_of_commits and first <= cursor <= reach.get(fault, last):
            return False
    return bool(newest or not faults)


def _is_cured_by_loss(fault: Fault) -> bool:
    """Whether giving up commits is a cure. It is none for a read that may succeed next time."""
    is_of_history = fault.place.startswith(("commits", "checkpoints", "head"))
    return is_of_history and fault.name not in {*_BEYOND_REPAIR, "read_failed"}


def _remedy(finding: Finding, has_backup: bool) -> Remedy:
    if finding.mend:
        return "repair_from_backup" if finding.mend.from_backup else "repair"
    if finding.fault.name in _BEYOND_REPAIR or finding.fault.place.startswith("database"):
        return "restore"
    return "accept_loss" if has_backup else "repair_from_backup"
