"""The full audit: every fault of the whole history, each once, with what would mend it.

The window proofs say which windows are sound, and only one that is not is diagnosed.
Each has a snapshot of its own, so a long audit does not hold back the WAL.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any

from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.contract.store import Progress
from loopx_sqlite.contract.verdict import Expectation
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.audit.diagnosis import Diagnosis
from loopx_sqlite.sqlite.audit.findings import REBUILD_FILE, REBUILD_INDEX, Finding, Mend
from loopx_sqlite.sqlite.audit.losses import Losses
from loopx_sqlite.sqlite.audit.raw_store import READ_ERRORS, CommitRow, RawStore, Unreadable
from loopx_sqlite.sqlite.audit.survey import Survey, survey
from loopx_sqlite.sqlite.audit.windows import end_of, start_of, window_faults
from loopx_sqlite.sqlite.connection import Database

_INDEX = "commits.operation_id"


def audit(
    database: Database, goal_id: str | None, identity: str | None, progress: Progress | None = None
) -> Iterator[Fault]:
    """The faults of an open store, read through its own connection."""
    expected = Expectation(goal_id, identity)
    for finding in examine(database.path, expected, Losses(), progress, shared=database):
        if not finding.is_echo:
            yield finding.fault


def examine(
    path: str,
    expected: Expectation,
    losses: Losses,
    progress: Progress | None = None,
    backup: str | None = None,
    shared: Database | None = None,
) -> Iterator[Finding]:
    """With a `backup`, more can be mended, and the audit sees past a lost delta."""
    with ExitStack() as stack:
        store = stack.enter_context(closing(RawStore(path, shared)))
        spare = stack.enter_context(closing(RawStore(backup))) if backup else None
        try:
            surveyed = survey(store, expected.goal_id, expected.identity, spare)
            diagnosis = Diagnosis(store, surveyed, spare, expected.witnessed, losses)
            yield from _examine(store, surveyed, diagnosis, spare, progress)
            losses.conclude(store, surveyed)
        except StoreDamaged as damage:
            yield from map(Finding, damage.faults)


def newest_cursor(path: str) -> int:
    """Where the history ends, proved or not."""
    with closing(RawStore(path)) as store:
        return survey(store, None, None, None).newest


def integrity_complaints(path: str) -> list[str]:
    """What SQLite's own check says of the file; nothing if it is sound."""
    with closing(RawStore(path)) as store:
        try:
            with store.snapshot() as tx:
                lines = [
                    line for (text,) in tx.rows("audit/integrity") for line in text.split("\n")
                ]
        except StoreDamaged as damage:
            return [damage.faults[0].place.removeprefix("database: ")]
    return [line for line in lines if line != "ok" and not line.startswith("***")]


def _examine(
    store: RawStore,
    surveyed: Survey,
    diagnosis: Diagnosis,
    backup: RawStore | None,
    progress: Progress | None,
) -> Iterator[Finding]:
    unexplained = list(surveyed.head_faults)
    reported: set[tuple[str, str]] = set()

    def noted(findings: Iterator[Finding]) -> Iterator[Finding]:
        for finding in findings:
            reported.add(finding.fault[1:])
            yield finding

    yield from noted(iter(surveyed.findings))
    index = store.rows("check_index")
    # A walk in order can pass over a row that a search for it would miss.
    doubted = set() if isinstance(index, Unreadable) else {start_of(row[0]) for row in index}
    if surveyed.head_faults:
        doubted.add(start_of(surveyed.newest))
    start = 0
    while start < surveyed.newest:
        last = end_of(start, surveyed.newest)
        faults = window_faults(store, start, surveyed.newest)
        unexplained = unexplained or faults
        follows_damage = start <= diagnosis.cursor and not diagnosis.ended_sound
        if faults or follows_damage or start in doubted:
            if faults:
                with store.snapshot() as tx, suppress(*READ_ERRORS):
                    proofs.refuse_odd_keys(tx, max(start, 1), last)
            yield from noted(diagnosis.of_commits(max(start, diagnosis.cursor), last))
        # The diagnosis stops just short of a checkpoint when it has skipped a gap.
        start = last if diagnosis.cursor <= last else checkpoint_of(diagnosis.cursor)
        if progress:
            progress(start, surveyed.newest)
    has_gap = any(place == "commits" for _, place in reported)
    yield from noted(_stray_commits(surveyed, diagnosis, has_gap))
    yield from noted(_index_findings(store, index, surveyed, diagnosis, has_gap))
    after = surveyed.newest + 1
    if _was_committed(store, surveyed, backup, after):
        yield Finding(Fault(after, "store_rolled_back", "commits"))
    if not reported:  # A proof that failed is never passed over, even if no cell can be blamed.
        yield from map(Finding, unexplained[:1])


def _was_committed(store: RawStore, surveyed: Survey, backup: RawStore | None, cursor: int) -> bool:
    """Whether a commit past the end of the history has left a trace."""
    row = store.commit(cursor)
    if backup and isinstance(backup.commit(cursor), CommitRow) and row is None:
        return True
    # A head that was rebuilt one commit short would revive whatever that commit ended.
    is_in_doubt = surveyed.newest and surveyed.head_faults and not isinstance(row, CommitRow)
    return bool(is_in_doubt) and cursor in store.index_entries()


def _stray_commits(surveyed: Survey, diagnosis: Diagnosis, has_gap: bool) -> Iterator[Finding]:
    for cursor, is_copy in surveyed.stray_commits.items():
        # Any other may be the last trace of a commit that was acknowledged.
        may_go = is_copy or cursor in diagnosis.reclaimed_strays or (cursor < 1 and not has_gap)
        mend = Mend("drop_commit", {"cursor": cursor}) if may_go else None
        yield Finding(Fault(cursor, "stray_row", "commits"), mend)


def _index_findings(
    store: RawStore,
    rows: list[Any] | Unreadable,
    surveyed: Survey,
    diagnosis: Diagnosis,
    has_gap: bool,
) -> Iterator[Finding]:
    if isinstance(rows, Unreadable):
        if not has_gap:  # Otherwise it is likely the table that cannot be read.
            yield Finding(Fault(None, rows.fault, _INDEX), REBUILD_FILE)
    elif not rows:
        if any(cursor is None for cursor, _, _ in store.readable("check_gaps")):
            yield Finding(Fault(None, "index_miscounts", _INDEX), REBUILD_INDEX)
        return
    else:
        # One bad entry shows from both sides, and a bad row shows here too. Name each once.
        hidden = {cursor for cursor, name, _ in rows if name == "operation_hidden"}
        hidden_ids = {getattr(store.commit(cursor), "operation_id", None) for cursor in hidden}
        for cursor, name, _ in rows:
            is_gone = 1 <= cursor <= surveyed.newest and not isinstance(
                store.commit(cursor), CommitRow
            )
            is_echo = name != "operation_hidden" and (
                is_gone or cursor in hidden or store.indexed_ids.get(cursor) in hidden_ids
            )
            yield Finding(
                Fault(cursor, name, _INDEX),
                REBUILD_INDEX,
                is_echo or cursor in diagnosis.doubtful_ids,
            )
    for first, last in store.readable("audit/find_repeats"):
        if not {first, last} & {*diagnosis.doubtful_ids, *surveyed.stray_commits}:
            yield Finding(Fault(last, "operation_id_repeated", _INDEX))
