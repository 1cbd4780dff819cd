"""What a check of a whole store expects of it, and what it finds."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.contract.store import Progress, Store

Remedy = Literal["repair", "repair_from_backup", "accept_loss", "restore"]


class LostCommit(NamedTuple):
    cursor: int
    operation_id: str | None
    """None if that is gone too."""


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
    reach: Mapping[Fault, int] = MappingProxyType({})
    """The last cursor of each fault that runs over several commits."""
    loss: list[LostCommit] | None = None
    """The commits that cannot be proved, if giving them up would leave a sound store."""


class Expectation(NamedTuple):
    """What a Goal knows of its store from outside it. Nothing, for a bare file."""

    goal_id: str | None = None
    identity: str | None = None
    witnessed: tuple[int, str] | None = None
    has_commits: bool = False

    def unmet(self, store: Store, newest: int) -> list[Fault]:
        """What is wrong with a history that may well be sound in itself."""
        if not newest and (self.has_commits or self.witnessed):
            return [Fault(1, "history_deleted", "commits")]
        if self.witnessed:
            cursor, fingerprint = self.witnessed
            try:
                is_there = store.fingerprint(cursor) == fingerprint
            except StoreDamaged:
                is_there = cursor <= newest  # The file cannot be opened, which has been reported.
            if not is_there:
                return [Fault(cursor, "store_rolled_back", "witness")]
        return []

    def verdict(
        self, faults: list[tuple[Fault, Remedy]], last: int, complaints: list[str] | None = None
    ) -> Verdict:
        faults.sort(key=lambda row: row[0].cursor or 0)
        witnessed = self.witnessed[0] if self.witnessed else None
        return Verdict(faults, min(last, 1), last, complaints, witnessed)


class CommitCounter:
    """A `Progress` that remembers how many commits the audit found."""

    def __init__(self, progress: Progress | None) -> None:
        self.newest, self._progress = 0, progress

    def __call__(self, done: int, newest: int) -> None:
        self.newest = newest
        if self._progress:
            self._progress(done, newest)
