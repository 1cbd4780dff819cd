"""The full audit: every fault of the whole history, each once, with what would mend it.

The window proofs say which windows are sound, and only one that is not is diagnosed.
Each has a snapshot of its own, so a long audit does not hold back the WAL.
"""

from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from itertools import chain

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.contract.store import Progress
from loopx_sqlite.contract.verdict import Expectation
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.audit.diagnosis import Diagnosis
from loopx_sqlite.sqlite.audit.findings import REBUILD_FILE, REBUILD_INDEX, Finding, Mend
from loopx_sqlite.sqlite.audit.losses import Losses
from loopx_sqlite.sqlite.audit.raw_store import READ_ERRORS, CommitRow, RawStore, Unreadable
from loopx_sqlite.sqlite.audit.survey import survey
from loopx_sqlite.sqlite.connection import Database
from loopx_sqlite.sqlite.walk import walk

_INDEX = "commits.operation_id"


def audit(
    database: Database, goal_id: str | None, identity: str | None, progress: Progress | None = None
) -> Iterator[Fault]:
    """The faults of an open store, read through its own connection."""
    with closing(RawStore(database.path, database)) as store:
        findings = examine(store, Expectation(goal_id, identity), Losses(), progress)
        yield from (finding.fault for finding in findings if not finding.is_repeat)


def examine(
    store: RawStore,
    expected: Expectation,
    losses: Losses,
    progress: Progress | None,
    backup_path: str | None = None,
) -> Iterator[Finding]:
    """With a backup, more can be mended, and the audit sees past a lost delta."""
    with closing(RawStore(backup_path)) if backup_path else nullcontext() as backup:
        try:
            yield from _Examination(store, backup, expected, losses).findings(progress)
        except StoreDamaged as damage:
            yield from map(Finding, damage.faults)


def integrity_complaints(path: str) -> list[str]:
    """What SQLite's own check says of the file; nothing if it is sound."""
    try:
        with closing(RawStore(path)) as store, store.snapshot() as tx:
            lines = [line for (text,) in tx.rows("audit/integrity") for line in text.split("\n")]
    except StoreDamaged as damage:
        return [damage.faults[0].place.removeprefix("database: ")]
    return [line for line in lines if line != "ok" and not line.startswith("***")]


class _Examination:
    def __init__(
        self, store: RawStore, backup: RawStore | None, expected: Expectation, losses: Losses
    ) -> None:
        self._store, self._backup, self._losses = store, backup, losses
        self._survey = survey(store, expected.goal_id, expected.identity, backup)
        self._diagnosis = Diagnosis(store, self._survey, backup, expected.witnessed, losses)
        self._index_faults = store.rows("check_index")
        self._failed_proof = self._survey.head_faults
        self._has_gap = False

    def findings(self, progress: Progress | None) -> Iterator[Finding]:
        is_explained = False
        for finding in chain(
            self._survey.findings, self._of_windows(progress), self._of_strays(), self._of_index()
        ):
            is_explained = True
            self._has_gap |= finding.fault.place == "commits" and finding.fault.name != "stray_row"
            yield finding
        yield from map(Finding, self._of_the_end())
        if not is_explained:  # A proof that failed is never passed over.
            yield from map(Finding, self._failed_proof[:1])
        self._losses.conclude(self._store, self._survey)

    def _of_windows(self, progress: Progress | None) -> Iterator[Finding]:
        diagnosis, newest = self._diagnosis, self._survey.newest
        # A walk in order can pass over a row that a search for it would miss.
        index = self._index_faults
        doubted = [] if isinstance(index, Unreadable) else [cursor for cursor, _, _ in index]
        doubted += [newest] if self._survey.head_faults else []
        doubted_starts = {checkpoint_of(cursor - 1) if cursor > 1 else 0 for cursor in doubted}
        start = 0
        while start < newest:
            # One commit further than the window, for the next checkpoint's own delta and link.
            last = min(start + WINDOW, newest) if start else 1
            faults = self._prove(start, last)
            self._failed_proof = self._failed_proof or faults
            follows_damage = start <= diagnosis.cursor and not diagnosis.ended_sound
            if faults or follows_damage or start in doubted_starts:
                yield from diagnosis.of_commits(max(start, diagnosis.cursor), last)
            # The diagnosis stops just short of a checkpoint when it has skipped a gap.
            start = last if diagnosis.cursor <= last else checkpoint_of(diagnosis.cursor)
            if progress:
                progress(start, newest)

    def _prove(self, start: int, last: int) -> list[Fault]:
        """The faults of the commits after `start`, which is 0 or a checkpoint."""
        with self._store.snapshot() as tx:
            try:
                faults = walk(tx, start, last, known=None if start else b"{}")[0]
                if last == checkpoint_of(last):
                    faults += tx.faults("verify_checkpoint", start=last)
            except READ_ERRORS as error:
                faults = [Fault(last, Unreadable.of(error).fault, "commits")]
            if faults:
                with suppress(*READ_ERRORS):
                    proofs.refuse_odd_keys(tx, max(start, 1), last)
        return faults

    def _of_strays(self) -> Iterator[Finding]:
        for cursor, is_copy in self._survey.stray_commits.items():
            # Any other may be the last trace of a commit that was acknowledged.
            may_go = (
                is_copy
                or cursor in self._diagnosis.reclaimed_strays
                or (cursor < 1 and not self._has_gap)
            )
            mend = Mend("drop_commit", {"cursor": cursor}) if may_go else None
            yield Finding(Fault(cursor, "stray_row", "commits"), mend)

    def _of_index(self) -> Iterator[Finding]:
        store, rows, doubtful = self._store, self._index_faults, self._diagnosis.doubtful_ids
        if not rows:
            if any(cursor is None for cursor, _, _ in store.readable("check_gaps")):
                yield Finding(Fault(None, "index_miscounts", _INDEX), REBUILD_INDEX)
            return
        if not isinstance(rows, Unreadable):
            # One bad entry shows from both sides, and a bad row shows here too. Name each once.
            hidden = {cursor for cursor, name, _ in rows if name == "operation_hidden"}
            hidden_ids = {getattr(store.commit(cursor), "operation_id", None) for cursor in hidden}
            for cursor, name, _ in rows:
                is_gone = 1 <= cursor <= self._survey.newest and not store.commit(cursor)
                is_gone |= cursor in store.unreachable
                is_repeat = name != "operation_hidden" and (
                    is_gone or cursor in hidden or store.indexed_ids.get(cursor) in hidden_ids
                )
                fault = Fault(cursor, name, _INDEX)
                yield Finding(fault, REBUILD_INDEX, is_repeat or cursor in doubtful)
        elif not self._has_gap:  # Otherwise it is likely the table that cannot be read.
            yield Finding(Fault(None, rows.fault, _INDEX), REBUILD_FILE)
        for first, last in store.readable("audit/find_repeats"):
            if not {first, last} & {*doubtful, *self._survey.stray_commits}:
                yield Finding(Fault(last, "operation_id_repeated", _INDEX))

    def _of_the_end(self) -> Iterator[Fault]:
        """A fault if a commit past the end of the history has left a trace."""
        store, after = self._store, self._survey.newest + 1
        if isinstance(row := store.read_commit(after), CommitRow):
            # Any other is a stray or has just been made, and the survey has reported the first.
            if after in store.unreachable and after > 1:
                yield Fault(after, "file_corrupt", "database")
            return
        is_backed_up = row is None and self._backup and self._backup.commit(after)
        # A head that was rebuilt one commit short would revive whatever that commit ended.
        is_in_doubt = after > 1 and self._survey.head_faults
        if is_backed_up or (is_in_doubt and after in store.index_entries()):
            yield Fault(after, "store_rolled_back", "commits")
