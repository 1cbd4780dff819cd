"""The reads of a `Store` whose whole history is one journal, as on File and NoKV."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.contract.journal import BaseJournal
from loopx_sqlite.contract.store import Entry, Head, Page, Progress, check_scan

_J = TypeVar("_J", bound=BaseJournal)


class JournalStore(ABC, Generic[_J]):
    _proved: _J | None = None
    """What `_read` last proved, so that it need only prove what has been added since."""

    @abstractmethod
    def _read(self) -> _J:
        """The store as it is now, proved. It is empty before the first commit."""

    def now(self) -> float:
        return time.time()

    def identity(self) -> str | None:
        return self._read().chain.identity or None

    def head(self) -> Head | None:
        return self._read().head()

    def receipt(self, operation_id: str) -> Entry | None:
        journal = self._read()
        if operation_id not in journal.cursors:
            return None
        self._make_durable(journal)
        return journal.entry(journal.cursors[operation_id])

    def scan(self, after: int = 0, limit: int = 100) -> Page:
        check_scan(after, limit)
        return self._read().scan(after, limit)

    def log(self, before: int | None = None, limit: int = 100, mentions: str = "") -> list[Entry]:
        check_scan(before or 0, limit)
        return self._read().log(before, limit, mentions)

    def fingerprint(self, cursor: int) -> str | None:
        return self._read().fingerprint(cursor)

    def audit(self, progress: Progress | None = None) -> Iterator[Fault]:
        self._proved = None
        try:
            journal = self._read()
        except StoreDamaged as damage:
            yield from damage.faults
        else:
            if progress and journal.chain.identity:
                progress(journal.cursor, journal.cursor)

    def close(self) -> None:
        self._proved = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _make_durable(self, journal: _J) -> None:
        """For a store in which a commit can be read before it is safe."""
