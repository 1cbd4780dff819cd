"""Everything that can be checked of a store: the audit, SQLite's own check, and the witness."""

from collections.abc import Callable
from contextlib import closing
from typing import Literal, NamedTuple

from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged
from loopx_sqlite.contract.store import Store
from loopx_sqlite.dba.target import Target
from loopx_sqlite.goals import fence, selector, witness
from loopx_sqlite.sqlite.audit import Progress, examine, integrity_complaints
from loopx_sqlite.sqlite.audit.findings import REBUILD_FILE, Finding, Mend
from loopx_sqlite.sqlite.store import SqliteStore

Remedy = Literal["repair", "repair_from_backup", "restore"]

# No row of a backup can be tied to the store when one of these is wrong.
_BEYOND_REPAIR = {
    "file_empty",
    "history_deleted",
    "not_a_database",
    "operation_id_repeated",
    "store_rolled_back",
    "stray_row",
}


class Verdict(NamedTuple):
    faults: list[tuple[Fault, Remedy]]
    """In order of cursor."""
    first: int
    last: int
    """The commits that were examined; 0 if there are none."""
    complaints: list[str] | None = None
    """Those of SQLite's integrity check, if it ran."""
    witnessed: int | None = None
    """The cursor of the Goal's witness, if it has one."""


class Expectation(NamedTuple):
    """What a Goal knows of its store from outside it. Nothing, for a bare file."""

    goal_id: str | None = None
    identity: str | None = None
    witnessed: tuple[int, str] | None = None
    has_commits: bool = False

    @classmethod
    def of(cls, target: Target) -> "Expectation":
        """Call it before reading the store, so that the witness cannot be ahead."""
        if target.goal is None:
            return cls()
        layout = target.goal.authority.layout
        identity = (selector.read(layout) or {}).get("store_identity")
        try:
            named = identity or target.store.identity()
        except StoreDamaged:
            named = None
        witnessed = witness.read(layout.witness(named)) if named else None
        return cls(layout.goal_id, identity, witnessed, fence.read_text(layout) is not None)


def verify(target: Target, progress: Progress | None = None) -> Verdict:
    expected = Expectation.of(target)
    if target.store.provider == "sqlite" and target.path:
        return verify_file(target.path, expected, progress)
    counter = _Counter(progress)
    faults = list(target.store.audit(counter))
    faults = faults or _unexpected(target.store, expected, counter.newest)
    return _verdict([(fault, "restore") for fault in faults], counter.newest, None, expected)


def verify_file(
    path: str,
    expected: Expectation,
    progress: Progress | None = None,
    backup: str | None = None,
    keep: Callable[[Mend], None] | None = None,
) -> Verdict:
    """A SQLite store. `keep` is given each mend, in the order in which they apply."""
    counter = _Counter(progress)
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
                found = _unexpected(store, expected, counter.newest)
            faults += [(fault, "restore") for fault in found]
    return _verdict(faults, counter.newest, complaints, expected)


def verify_window(target: Target, cursor: int | None, operation_id: str | None) -> Verdict:
    """The head, and the commits from a checkpoint up to one commit, as a replay proves them."""
    expected, store = Expectation.of(target), target.store
    try:
        head = store.head()
        newest = head.cursor if head else 0
        if operation_id is not None:
            entry = store.receipt(operation_id)
            if entry is None:
                raise InvalidInput(
                    "operation_not_found",
                    f"no commit of {target.name} has the operation id {operation_id!r}. "
                    "`db log` lists them; a full `db verify` finds one that damage has hidden.",
                )
            cursor = entry.cursor
        elif cursor is not None and cursor <= newest:
            store.log(before=cursor + 1, limit=1)
        else:
            raise InvalidInput(
                "scan_cursor_out_of_range",
                f"cursor {cursor} is past the head, which is at {newest}. Give an earlier one.",
            )
    except StoreDamaged as damage:
        # Only the audit can tell the damaged cell from the proofs that it spoils.
        cursor = cursor or damage.faults[0].cursor or 1
        whole, first = verify(target), checkpoint_of(cursor)
        inside = [row for row in whole.faults if first <= (row[0].cursor or 0) <= cursor]
        faults = inside or whole.faults or [(fault, "restore") for fault in damage.faults]
        return whole._replace(faults=faults, first=first, last=cursor)
    found = _unexpected(store, expected, newest)
    verdict = _verdict([(fault, "restore") for fault in found], cursor, None, expected)
    return verdict._replace(first=checkpoint_of(cursor))


class _Counter:
    def __init__(self, progress: Progress | None) -> None:
        self.newest, self._progress = 0, progress

    def __call__(self, done: int, newest: int) -> None:
        self.newest = newest
        if self._progress:
            self._progress(done, newest)


def _remedy(finding: Finding, has_backup: bool) -> Remedy:
    if finding.mend:
        return "repair_from_backup" if finding.mend.from_backup else "repair"
    fault = finding.fault
    is_hopeless = fault.name in _BEYOND_REPAIR or fault.place.startswith("database")
    return "restore" if has_backup or is_hopeless else "repair_from_backup"


def _unexpected(store: Store, expected: Expectation, newest: int) -> list[Fault]:
    """What is wrong with a history that may well be sound in itself."""
    if not newest and (expected.has_commits or expected.witnessed):
        return [Fault(1, "history_deleted", "commits")]
    if expected.witnessed:
        cursor, fingerprint = expected.witnessed
        try:
            is_there = store.fingerprint(cursor) == fingerprint
        except StoreDamaged:
            is_there = cursor <= newest  # The file cannot be opened, which has been reported.
        if not is_there:
            return [Fault(cursor, "store_rolled_back", "witness")]
    return []


def _verdict(
    faults: list[tuple[Fault, Remedy]],
    last: int,
    complaints: list[str] | None,
    expected: Expectation,
) -> Verdict:
    faults.sort(key=lambda row: row[0].cursor or 0)
    witnessed = expected.witnessed[0] if expected.witnessed else None
    return Verdict(faults, min(last, 1), last, complaints, witnessed)
