"""Everything that the report page shows, gathered in bounded memory from a store in any state."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from loopx_sqlite.contract import files, lost
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.evidence import FaultQuery, Mismatch
from loopx_sqlite.contract.projection import EMPTY, Projection
from loopx_sqlite.contract.verdict import Remedy
from loopx_sqlite.dba.report.timeline import Timeline
from loopx_sqlite.dba.stats import records
from loopx_sqlite.dba.target import Target
from loopx_sqlite.dba.verify import expectation, verify

SIGNATURE = "<!DOCTYPE html>\n<!-- loopx-sqlite report -->\n"

_LISTED_FAULTS = 100


@dataclass
class Report:
    target: Target
    now: float
    goal_id: str | None = None
    identity: str | None = None
    newest: int = 0
    faults: dict[Fault, Remedy] = field(default_factory=dict)
    """The first few. `fault_counts` counts them all, by name."""
    fault_counts: Counter[str] = field(default_factory=Counter)
    queries: dict[Fault, FaultQuery] = field(default_factory=dict)
    digests: dict[Fault, list[Mismatch]] = field(default_factory=dict)
    complaints: list[str] | None = None
    """Those of SQLite's integrity check, if it ran."""
    damaged_windows: set[int] = field(default_factory=set)
    proved_windows: set[int] = field(default_factory=set)
    """Both hold the cursor at which a window starts."""
    lost: list[int] = field(default_factory=list)
    """The cursors of the commits that `db repair --accept-loss` gave up."""
    timeline: Timeline = field(default_factory=Timeline)
    state: Projection = EMPTY
    """The newest that could be proved."""

    @property
    def is_sound(self) -> bool:
        return not self.faults


def gather(target: Target) -> Report:
    store, goal = target.store, target.goal
    report = Report(target, store.now(), goal.goal_id if goal else None)
    with suppress(StoreDamaged, StoreUnsupported):  # `verify` refuses what is not a store at all.
        report.identity = store.identity()
        report.goal_id = report.goal_id or store.goal_id

    # The states come first, so that the audit covers every commit shown while writers go on.
    proved_in_window: Counter[int] = Counter()
    with suppress(StoreDamaged, StoreUnsupported):
        for entry, state in target.maintenance.provable_commits(store, target.owner):
            report.newest = entry.cursor
            proved_in_window[checkpoint_of(entry.cursor)] += 1
            if is_lost := lost.is_placeholder(entry):
                report.lost.append(entry.cursor)
            if not is_lost or entry.receipts[0].get("has_own_state"):
                report.timeline.observe(entry.cursor, records(state.member("leases")))
                report.state = state

    verdict = verify(target)
    report.faults, report.complaints = dict(verdict.faults[:_LISTED_FAULTS]), verdict.complaints
    faults = [fault for fault, _ in verdict.faults]
    report.fault_counts.update(fault.name for fault in faults)
    report.damaged_windows = {checkpoint_of(f.cursor) for f in faults if f.cursor and f.cursor > 0}
    if faults:  # The newest row may be a stray, or the newest commits may be lost.
        report.newest = verdict.last or report.newest
    for start, count in proved_in_window.items():
        if count >= min(WINDOW, report.newest - start + 1):
            report.proved_windows.add(start)
    is_behind = "store_rolled_back" in report.fault_counts
    report.timeline.finish(report.newest + is_behind, report.now)
    if listed := list(report.faults):
        report.queries = target.maintenance.queries_that_show(store, listed, expectation(target))
        report.digests = target.maintenance.mismatches(store, listed)
    return report


def require_destination(path: str, target: Target) -> None:
    """Only an earlier report is ever replaced."""
    if not path.lower().endswith((".html", ".htm")):
        reason = "does not end in .html"
    elif os.path.lexists(path) and not _is_report(path, target):
        reason = "exists and is not a report"
    else:
        return
    raise InvalidInput(
        "invalid_destination", f"{path} {reason}. Nothing was written. Give another name with --to."
    )


def save(page: str, path: str, target: Target) -> None:
    require_destination(path, target)
    files.replace(path, page.encode("utf-8", "backslashreplace"))


def _is_report(path: str, target: Target) -> bool:
    # A link to the live store must not be opened even to look: that would drop its locks.
    if not os.path.isfile(path) or (target.path and os.path.samefile(path, target.path)):
        return False
    with open(path, "rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE.encode()
