"""What a store still proves, sound or not."""

from collections.abc import Generator
from contextlib import closing, suppress

from loopx_sqlite import providers
from loopx_sqlite.contract import lost
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.maintenance import LAST_CURSOR, Owner, Proved, StateAt
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Entry, Store
from loopx_sqlite.leases import members, retention
from loopx_sqlite.leases.read_model import BadState
from loopx_sqlite.leases.state import State


class ProvableHistory:
    def __init__(self, store: Store, owner: Owner) -> None:
        self.store, self._owner = store, owner
        self.maintenance = providers.maintenance(store.provider)

    def newest(self) -> StateAt | None:
        return self.maintenance.salvage(self.store, self._owner)

    def newest_cursor(self) -> int:
        newest = self.newest()
        return newest[0] if newest else 0

    def commits(self, first: int, last: int) -> Generator[Proved, None, None]:
        return self.maintenance.provable_commits(self.store, self._owner, first, last)

    def commit_at(self, cursor: int) -> Proved | None:
        """None if it does not prove, or if it only stands in for a commit that was lost earlier."""
        with closing(self.commits(cursor, cursor)) as found:
            return next((each for each in found if not lost.is_placeholder(each[0])), None)

    def valid(self, projection: Projection) -> State | None:
        with suppress(BadState):
            return State(self._owner.goal_id, projection)
        return None

    def last_valid_cursor(self, last: int = LAST_CURSOR) -> int | None:
        """The newest cursor, up to `last`, at which a valid state of the Goal can be proved."""
        if (newest := self.newest()) is None:
            return None
        if newest[0] <= last and self.valid(newest[1]):
            return newest[0]
        last = min(last, newest[0])
        for start in range(checkpoint_of(last), 0, -WINDOW):
            window = self.commits(start, min(start + WINDOW - 1, last))
            own = (each for each in window if not lost.is_placeholder(each[0]))
            if cursors := [entry.cursor for entry, state in own if self.valid(state)]:
                return cursors[-1]
        return None

    def prunes(self, first: int, last: int) -> dict[int, list[str]]:
        """The Todos that each provable prune between these cursors took, by its number."""
        found: dict[int, list[str]] = {}
        for entry, _ in self.commits(first, last):
            found |= prunes_of(entry)
        return found

    def can_be_repaired(self) -> bool:
        return bool(self.maintenance.database(self.store))

    def close(self) -> None:
        self.store.close()


def retention_of(projection: Projection) -> retention.Retention | None:
    with suppress(BadState):
        return retention.Retention.of(projection.member(members.RETENTION))
    return None


def prunes_of(entry: Entry) -> dict[int, list[str]]:
    schema = retention.Prune.receipt_schema
    results = (each["result"] for each in entry.receipts if each.get("schema_version") == schema)
    return {result["number"]: [todo[0] for todo in result["pruned"]] for result in results}
