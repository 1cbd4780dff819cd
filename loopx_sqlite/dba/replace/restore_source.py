"""What a restore takes from its source: a state to go on from, and the commits before it."""

from collections import deque
from collections.abc import Iterator

from loopx_sqlite.contract import lost
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.dba.replace.provable_history import ProvableHistory
from loopx_sqlite.leases.state import State


class Taken:
    """`state` is the source's at `cursor`. Without a `source` it is a new Goal's, at 0."""

    def __init__(self, source: ProvableHistory | None, cursor: int, state: State) -> None:
        self.source, self.cursor, self.state = source, cursor, state
        self.gaps: list[range] = []
        """The cursors, up to `cursor`, whose commits are left behind."""

    def drop_history(self) -> None:
        self.gaps = [range(1, self.cursor + 1)] if self.cursor else []

    def find_gaps(self) -> None:
        deque(self.provable_history(), maxlen=0)

    def provable_history(self) -> Iterator[Commit]:
        """Each commit that proves keeps its cursor, and a placeholder takes that of any other.

        Once it has been read to its end, `gaps` is known.
        """
        assert self.source
        self.gaps, next_cursor = [], 1
        before: Projection | None = None
        for entry, state in self.source.commits(1, self.cursor):
            if gap := range(next_cursor, entry.cursor):
                self.gaps.append(gap)
                yield from _placeholders(gap, before or state)
            yield entry.as_commit(state)
            next_cursor, before = entry.cursor + 1, state
        if gap := range(next_cursor, self.cursor + 1):
            self.gaps.append(gap)


def _placeholders(gap: range, state: Projection) -> Iterator[Commit]:
    receipt = lost.receipt(has_own_id=False, has_own_state=False)
    for cursor in gap:
        yield Commit(
            expected_revision=None,
            operation_id=f"lost:{cursor}",
            projection=state,
            receipts=[receipt],
            any_size=True,
        )
