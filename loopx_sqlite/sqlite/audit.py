"""The full audit: every fault of the whole history, each once, with what would mend it.

The window proofs say which windows are sound, and only one that is not goes to the inquest.
Each has a snapshot of its own, so a long audit does not hold back the WAL.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any

import apsw

from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.connection import translate
from loopx_sqlite.sqlite.evidence import READ_ERRORS, CommitRow, Evidence, Unreadable
from loopx_sqlite.sqlite.findings import REBUILD_FILE, REBUILD_INDEX, Finding, Mend
from loopx_sqlite.sqlite.inquest import Inquest
from loopx_sqlite.sqlite.outline import Outline, outline
from loopx_sqlite.sqlite.windows import Windows, end_of, start_of

Progress = Callable[[int, int], None]

_INDEX = "commits.operation_id"


def audit(
    path: str, goal_id: str | None, identity: str | None, progress: Progress | None = None
) -> Iterator[Fault]:
    for finding in examine(path, goal_id, identity, progress):
        if not finding.continues:
            yield finding.fault


def examine(
    path: str,
    goal_id: str | None,
    identity: str | None,
    progress: Progress | None = None,
    backup: str | None = None,
) -> Iterator[Finding]:
    """With a `backup`, more can be mended, and the audit sees past a lost delta."""
    with ExitStack() as stack:
        store = stack.enter_context(closing(Evidence(path)))
        spare = stack.enter_context(closing(Evidence(backup))) if backup else None
        try:
            yield from _examine(store, outline(store, goal_id, identity, spare), spare, progress)
        except StoreDamaged as damage:
            yield from map(Finding, damage.faults)
        except apsw.Error as error:
            raise translate(error, path) from error


def integrity_complaints(path: str) -> list[str]:
    """What SQLite's own check says of the file; nothing if it is sound."""
    with closing(Evidence(path)) as store:
        try:
            with store.transaction() as tx:
                lines = [
                    line for (text,) in tx.rows("audit/integrity") for line in text.split("\n")
                ]
        except StoreDamaged as damage:
            return [damage.faults[0].place.removeprefix("database: ")]
    return [line for line in lines if line != "ok" and not line.startswith("***")]


def _examine(
    store: Evidence, shape: Outline, backup: Evidence | None, progress: Progress | None
) -> Iterator[Finding]:
    inquest = Inquest(store, shape, backup)
    unexplained = list(shape.head_faults)
    names: set[tuple[str, str]] = set()

    def noted(findings: Iterator[Finding]) -> Iterator[Finding]:
        for finding in findings:
            names.add(finding.fault[1:])
            yield finding

    yield from noted(iter(shape.findings))
    with closing(Windows(store, shape.newest)) as windows:
        index = store.rows("check_index")
        # A walk in order can pass over a row that a search for it would miss.
        doubted = set() if isinstance(index, Unreadable) else {start_of(row[0]) for row in index}
        if shape.head_faults:
            doubted.add(start_of(shape.newest))
        start = 0
        while start < shape.newest:
            last = end_of(start, shape.newest)
            faults = windows.faults(start)
            unexplained = unexplained or faults
            follows_damage = start <= inquest.cursor and not inquest.ended_sound
            if faults or follows_damage or start in doubted:
                if faults:
                    with store.transaction() as tx, suppress(*READ_ERRORS):
                        proofs.refuse_odd_keys(tx, max(start, 1), last)
                yield from noted(inquest.examine(max(start, inquest.cursor), last))
            # The inquest stops just short of a checkpoint when it has skipped a gap.
            start = last if inquest.cursor <= last else checkpoint_of(inquest.cursor)
            if progress:
                progress(start, shape.newest)
    has_gap = any(place == "commits" for _, place in names)
    yield from noted(_stray_commits(shape, inquest, has_gap))
    yield from noted(_index_findings(store, index, shape, inquest, has_gap))
    after = shape.newest + 1
    if backup and isinstance(backup.commit(after), CommitRow) and store.commit(after) is None:
        yield Finding(Fault(after, "store_rolled_back", "commits"))
    if not names:  # A proof that failed is never passed over, even if no cell can be blamed.
        yield from map(Finding, unexplained[:1])


def _stray_commits(shape: Outline, inquest: Inquest, has_gap: bool) -> Iterator[Finding]:
    for cursor, is_copy in shape.stray_commits.items():
        # Any other may be the last trace of a commit that was acknowledged.
        may_go = is_copy or cursor in inquest.returned or (cursor < 1 and not has_gap)
        mend = Mend("drop_commit", {"cursor": cursor}) if may_go else None
        yield Finding(Fault(cursor, "stray_row", "commits"), mend)


def _index_findings(
    store: Evidence, rows: list[Any] | Unreadable, shape: Outline, inquest: Inquest, has_gap: bool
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
            is_gone = 1 <= cursor <= shape.newest and not isinstance(
                store.commit(cursor), CommitRow
            )
            is_echo = name != "operation_hidden" and (
                is_gone or cursor in hidden or store.indexed_ids.get(cursor) in hidden_ids
            )
            yield Finding(
                Fault(cursor, name, _INDEX), REBUILD_INDEX, is_echo or cursor in inquest.odd_ids
            )
    for first, last in store.readable("audit/find_repeats"):
        if not {first, last} & {*inquest.odd_ids, *shape.stray_commits}:
            yield Finding(Fault(last, "operation_id_repeated", _INDEX))
