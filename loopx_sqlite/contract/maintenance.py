"""What the DBA's tools need of a provider that holds Goals. Each has one `MAINTENANCE`.

A move or a restore has a directory of its own, its `attempt`. The new store is staged there, and
the old one is kept there afterwards. Every step of a replacement is safe to repeat after a crash.
"""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, NamedTuple, TypeVar

from loopx_sqlite.contract import files
from loopx_sqlite.contract.access import Access
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.deltas import WINDOW
from loopx_sqlite.contract.errors import (
    Error,
    Fault,
    InvalidInput,
    StoreDamaged,
    StoreUnavailable,
    StoreUnsupported,
)
from loopx_sqlite.contract.evidence import FaultQuery, Mismatch
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.provider import Address, LocalProvider
from loopx_sqlite.contract.store import Entry, Head, Progress, Store
from loopx_sqlite.contract.verdict import CommitCounter, Expectation, Verdict

StateAt = tuple[int, Projection]
"""A cursor, and the state that its commit left."""
Proved = tuple[Entry, Projection]
"""A commit, and the state that it left."""
LAST_CURSOR = 2**62
UNREADABLE = (Error, ValueError, LookupError, TypeError, AttributeError)
"""What making sense of damaged data can raise."""
STAGING = "incoming"
"""The directory, inside an attempt's, of a store that is not yet in service."""
REPLACED_WHILE_READ = "the original was replaced while it was being read"
PAGE_COMMITS = 4 * WINDOW

_PAGE_BYTES = 16 << 20
_S = TypeVar("_S", bound=Store)


class DiskUse(NamedTuple):
    path: str
    store_bytes: int
    wal_bytes: int | None
    free_bytes: int


class Owner(NamedTuple):
    """What the digests of a store cover, and a damaged one may no longer say."""

    goal_id: str
    identities: tuple[str, ...] = ()
    """Those that the Goal's stores are known to have had. Any that makes a commit prove will do."""


class Maintenance(ABC, Generic[_S]):
    """The defaults use only the calls of `Store`, and assume that no other host writes."""

    def verify(self, store: _S, expected: Expectation, progress: Progress | None) -> Verdict:
        counter = CommitCounter(progress)
        faults = list(store.audit(counter)) or expected.unmet(store, counter.newest)
        return expected.verdict([(fault, "restore") for fault in faults], counter.newest)

    def mismatches(self, store: _S, faults: list[Fault]) -> dict[Fault, list[Mismatch]]:
        """The stored and recomputed digests behind those of the faults that can be shown so."""
        return {}

    def queries_that_show(
        self, store: _S, faults: list[Fault], expected: Expectation
    ) -> dict[Fault, FaultQuery]:
        """For each fault that one of the provider's SQL files returns, that file."""
        return {}

    def salvage(self, store: _S, owner: Owner) -> StateAt | None:
        """The newest state that can be proved, even if the history cannot."""
        with suppress(StoreDamaged, StoreUnsupported):
            if head := store.head():
                return head.cursor, head.projection
        store.close()
        return self.salvage_without_head(store, owner)

    @abstractmethod
    def salvage_without_head(self, store: _S, owner: Owner) -> StateAt | None: ...

    @abstractmethod
    def provable_commits(
        self, store: _S, owner: Owner, first: int = 1, last: int = LAST_CURSOR
    ) -> Generator[Proved, None, None]:
        """Those from `first` to `last` whose digests hold, in order, whatever else is damaged."""

    def entry_at(self, store: _S, cursor: int) -> Entry:
        return store.log(before=cursor + 1, limit=1)[0]

    def state_at(self, store: _S, cursor: int) -> Projection:
        return store.scan(cursor - 1, 1).transactions[0][1]

    def transactions(self, store: _S, after: int, head: Head) -> Iterator[Proved]:
        """The proved commits past the cursor `after`, up to `head`, in bounded memory."""
        state_bytes = len(head.projection.text)
        while after < head.cursor:
            size = max(1, min(_PAGE_BYTES // state_bytes, PAGE_COMMITS))
            # A page that starts inside a window proves that window's start again.
            end = (after + size) // WINDOW * WINDOW
            last = min(end if end > after else after + size, head.cursor)
            page = store.scan(after, last - after).transactions
            if len(page) != last - after:
                raise not_verified(REPLACED_WHILE_READ)
            state_bytes = max(len(head.projection.text), *(len(state.text) for _, state in page))
            page.reverse()
            while page:  # Each is parsed by its reader, and let go before the next.
                yield page.pop()
            after = last

    def measure(self, store: _S) -> JsonObject:
        """What `db stats` says of this kind of store alone."""
        return {}

    def replicator(self, address: Address) -> str | None:
        """The program that seems to copy this store as it changes, and would not follow another."""
        return None

    def database(self, store: _S) -> str | None:
        """The file that `db query` and `db repair` can work on, if there is one."""
        return None

    def require_file(self, store: _S, purpose: str) -> None:
        """Refuse `purpose`, which works on copies of the store's file, if there is no such file."""
        raise sqlite_required(store, purpose)

    def disk_use(self, address: Address) -> DiskUse | None:
        """What the store takes of this host's disk. None if it takes nothing."""
        return None

    def find(self, address: Address, tenant_id: str | None) -> tuple[str | None, str | None]:
        """For a Goal that has lost its selector: the identity and the tenant that find its store.

        `address` has the identity that was last witnessed, and `tenant_id` is the user's guess.
        A file is found by its path, so by default there are none.
        """
        return None, None

    @abstractmethod
    def existing(self, address: Address) -> Store | None:
        """Whatever is in the store's place, sound or not. It can be read even once retired."""

    def is_taken(self, address: Address) -> bool:
        """Whether a store is in service there that `install` may not put aside."""
        return False

    @abstractmethod
    def stage(self, address: Address, attempt: str) -> Store:
        """A store that nobody else can find, to be created, filled, and installed at `address`."""

    def close_staged(self, store: _S) -> None:
        """Raises unless all of it is on disk."""
        store.close()

    def discard_staged(self, address: Address, attempt: str) -> None:
        """Remove whatever `stage` made outside the attempt's directory."""

    def outgoing(self, store: _S, address: Address) -> Store:
        """`store`, or a second handle on it, that can still be read after `retire`."""
        return store

    def retire(self, address: Address, attempt: str, moved_to: str) -> None:
        """Stop other hosts from writing to the store. Of two that try, one is refused."""

    def reinstate(self, address: Address, attempt: str) -> None:
        """Undo this attempt's `retire`, if it got that far."""

    @abstractmethod
    def install(self, address: Address, attempt: str) -> bool:
        """Put the staged store in service, and keep the one that was there. False if `is_taken`."""

    def clear(self, address: Address, attempt: str) -> None:
        """Move the store's files, if it has any, into the attempt's directory."""


class LocalMaintenance(Maintenance[_S]):
    """Each store is a file, which can be copied and renamed."""

    provider: LocalProvider
    side_files: tuple[str, ...] = ()
    """The suffixes of the files that may lie beside a store's own, and are part of it."""

    @abstractmethod
    def copy(self, source: str, staged: str) -> None:
        """Write one snapshot of a store in use, damage and all, into the empty file `staged`."""

    def wal_bytes(self, path: str) -> int | None:
        """The size of the store's write-ahead log, if it is of a kind that has one."""
        return None

    def complaints(self, path: str) -> list[str]:
        """What is wrong with the file that an audit of its history may not see."""
        return []

    def require_file(self, store: _S, purpose: str) -> None:
        pass

    def disk_use(self, address: Address) -> DiskUse | None:
        if not os.path.exists(path := self.provider.path(address)):
            return None
        free_bytes = shutil.disk_usage(path).free
        return DiskUse(path, os.path.getsize(path), self.wal_bytes(path), free_bytes)

    def existing(self, address: Address) -> Store | None:
        path = self.provider.path(address)
        is_there = os.path.exists(path) and os.path.getsize(path)
        return self.provider.open_file(path, None) if is_there else None

    def stage(self, address: Address, attempt: str) -> Store:
        return self.provider.open(address._replace(directory=f"{attempt}/{STAGING}"))

    def install(self, address: Address, attempt: str) -> bool:
        name = os.path.basename(path := self.provider.path(address))
        if os.path.exists(staged := f"{attempt}/{STAGING}/{name}"):
            self.set_aside(path, attempt)
            files.make_directory(address.directory)
            Access.of(kept if os.path.exists(kept := f"{attempt}/{name}") else path).give_to(staged)
            os.rename(staged, path)
        files.sync_directory(address.directory)
        return True

    def clear(self, address: Address, attempt: str) -> None:
        self.set_aside(self.provider.path(address), attempt)

    def set_aside(self, path: str, directory: str) -> None:
        """Link every file before unlinking any, so that a store is always beside its side files."""
        suffixes = ("", *self.side_files)
        present = [suffix for suffix in suffixes if os.path.lexists(path + suffix)]
        if not present:
            return
        kept = os.path.join(directory, os.path.basename(path))
        if _is_linked(path, kept):
            # From an interrupted attempt. A log that has since been applied would do harm there.
            for suffix in self.side_files:
                files.discard(kept + suffix)
        elif os.path.lexists(kept) and not _is_linked(path + present[0], kept + present[0]):
            # Put there since, and no part of the one that we kept.
            self.set_aside(path, f"{directory}/later")
            return
        files.make_directory(directory)
        for suffix in present:
            with suppress(FileExistsError, FileNotFoundError):  # A reader's close removes the WAL.
                os.link(path + suffix, kept + suffix, follow_symlinks=False)
        files.sync_directory(directory)
        for suffix in suffixes:
            files.discard(path + suffix)
        files.sync_directory(os.path.dirname(path))


@contextmanager
def new_copy(destination: str, side_files: tuple[str, ...]) -> Iterator[str]:
    """An empty, private file that becomes `destination`, on disk, if the block does not raise."""
    for suffix in ("", *side_files):
        if os.path.lexists(destination + suffix):  # Another store's log would be played into it.
            raise backup_exists(destination + suffix)
    files.make_directory(os.path.dirname(destination) or ".")
    files.sweep(destination)
    staged = files.temporary_name(destination)
    os.close(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))  # In any directory.
    try:
        yield staged
        files.sync(staged)
        files.publish(staged, destination)
    except FileExistsError:
        raise backup_exists(destination) from None
    finally:
        discard_store(staged, side_files)


def discard_store(path: str, side_files: tuple[str, ...]) -> None:
    for suffix in ("", *side_files):
        files.discard(path + suffix)


def sqlite_required(store: Store, purpose: str) -> InvalidInput:
    return InvalidInput(
        "sqlite_store_required",
        f"{purpose} needs a SQLite store, and this is a {store.provider} store. "
        "Nothing was written. `db log`, `show`, `diff` and `verify` read every kind.",
    )


def backup_exists(path: str) -> InvalidInput:
    return InvalidInput(
        "backup_exists",
        f"the name {path} is taken, and a backup never overwrites. Nothing was written. "
        "Choose another.",
    )


def backup_failed(source: str, destination: str, cause: object) -> Error:
    return StoreUnavailable(
        "backup_failed",
        f"cannot copy {source} into {os.path.dirname(destination) or '.'}: {cause}. No copy was "
        "left. Free some space there or choose another disk, then try again.",
    )


def not_verified(reason: str) -> Error:
    return StoreUnavailable(
        "copy_not_verified",
        f"the copy failed its check: {reason}. It was not used, and the Goal is as it was. "
        "Check the disk, then try again.",
    )


def _is_linked(path: str, other: str) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.lstat(other))
    except FileNotFoundError:
        return False
