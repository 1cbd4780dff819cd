"""Who held which Todo and when, worked out from the leases of each proved state in turn."""

from array import array
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable
from loopx_sqlite.leases import times
from loopx_sqlite.leases.lease import Lease

_RECENT_HOLDINGS = 50


@dataclass(slots=True)
class Holding:
    """One holder's unbroken time with a Todo. Times are epoch seconds."""

    todo_id: str
    owner: str
    lease_epoch: int
    first_cursor: int
    first_version: int
    start: float
    renewed: float
    expiry: float
    renewals: int = 0
    end: float = 0
    ending: str = ""
    """`released`, `expired`, `handed over`, `removed`, `live`, or `unknown`."""


@dataclass(slots=True)
class Lane:
    """A Todo's holdings, oldest first, packed because there may be one for every commit."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    owners: list[str] = field(default_factory=list)
    is_live: bool = False

    def add(self, start: float, end: float, owner: str) -> None:
        self.times.extend((start, end))
        self.owners.append(owner)

    def __iter__(self) -> Iterator[tuple[float, float, str]]:
        return zip(self.times[::2], self.times[1::2], self.owners, strict=True)


class Timeline:
    def __init__(self) -> None:
        self.lanes: dict[str, Lane] = {}
        self.recent: deque[Holding] = deque(maxlen=_RECENT_HOLDINGS)
        self.holdings_by_owner: Counter[str] = Counter()
        self.unproved = Lane()
        """The times about which nothing is known."""
        self.unproved_before: float | None = None
        """If commits before the first known lease are unproved: when they end, or 0 if unknown."""
        self.is_current = False
        """Whether the newest commit was observed."""
        self._owners: dict[str, str] = {}
        self._open: dict[str, Holding] = {}
        self._records: dict[str, JsonObject] = {}
        self._cursor = 0
        self._clock = 0.0

    def observe(self, cursor: int, leases: list[JsonObject]) -> None:
        """Call with rising cursors. Those left out count as unproved."""
        follows, self._cursor = cursor == self._cursor + 1, cursor
        known_until = self._clock
        earlier, self._records = self._records, {str(r.get("todo_id")): r for r in leases}
        for todo_id, record in self._records.items():
            if record != earlier.get(todo_id):
                self._change(cursor, todo_id, record, follows)
        for todo_id in self._open.keys() - self._records.keys():
            self._close(todo_id, self._open[todo_id].renewed, "removed" if follows else "unknown")
        if known_until and not follows:
            self.unproved.add(known_until, self._clock, "unproved")
        elif not follows:
            self.unproved_before = self._clock

    def finish(self, newest: int, now: float) -> None:
        self.is_current = self._cursor >= newest
        if self._clock and not self.is_current:
            self.unproved.add(self._clock, max(now, self._clock), "unproved")
        for todo_id, held in list(self._open.items()):
            if self.is_current:
                self._close(todo_id, max(now, held.renewed), "live")
            else:
                self._close(todo_id, held.renewed, "unknown")

    def _change(self, cursor: int, todo_id: str, record: JsonObject, follows: bool) -> None:
        held = self._open.get(todo_id)
        at = times.parse(record.get("updated_at") or record.get("acquired_at"))
        try:
            lease = Lease(record)
        except GoalUnavailable:
            lease = None
        if lease is None or at is None:
            if held:
                self._close(todo_id, held.renewed, "unknown")
            return
        self._clock = max(self._clock, at)
        if held and (held.owner, held.lease_epoch) == (lease.owner, lease.lease_epoch):
            held.renewals = max(lease.version - held.first_version, 0)
            held.expiry = lease.expiry
            if lease.status == "active":
                held.renewed = at
            else:
                self._close(todo_id, at, "released")
            return
        if held and not follows:
            self._close(todo_id, held.renewed, "unknown")
        elif held:
            self._close(todo_id, at, "handed over" if lease.status == "active" else "released")
        if lease.status == "active":
            owner = self._owners.setdefault(lease.owner, lease.owner)  # One string for all lanes.
            self._open[todo_id] = Holding(
                todo_id, owner, lease.lease_epoch, cursor, lease.version, at, at, lease.expiry
            )

    def _close(self, todo_id: str, at: float, ending: str) -> None:
        held = self._open.pop(todo_id)
        if 0 < held.expiry <= at:
            at, ending = held.expiry, "expired"
        held.end, held.ending = max(at, held.start), ending
        lane = self.lanes.setdefault(todo_id, Lane())
        lane.add(held.start, held.end, held.owner)
        lane.is_live = ending == "live"
        self.holdings_by_owner[held.owner] += 1
        self.recent.append(held)
