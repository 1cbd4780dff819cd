"""Copying and replacing a File store."""

import glob
import re
import shutil
from collections.abc import Generator, Iterator

from file_provider.journal import Journal
from file_provider.provider import PROVIDER
from file_provider.salvage import DamagedDocument
from file_provider.store import LOCK_WAIT_SECONDS, FileStore
from loopx_sqlite.contract import files, maintenance
from loopx_sqlite.contract.lock import FileLock
from loopx_sqlite.contract.maintenance import LAST_CURSOR, LocalMaintenance, Owner, Proved, StateAt
from loopx_sqlite.contract.provider import Address
from loopx_sqlite.contract.store import (
    Head,
    Store,
    identity_pattern,
    is_store_identity,
    new_identity,
)


class FileMaintenance(LocalMaintenance[FileStore]):
    provider = PROVIDER

    def copy(self, source: str, staged: str) -> None:
        shutil.copyfile(source, staged)  # Writers replace it whole.

    def salvage_without_head(self, store: FileStore, owner: Owner) -> StateAt | None:
        return DamagedDocument(store.path, owner).newest_state()

    def provable_commits(
        self, store: FileStore, owner: Owner, first: int = 1, last: int = LAST_CURSOR
    ) -> Generator[Proved, None, None]:
        return DamagedDocument(store.path, owner).commits(first, last)

    def transactions(self, store: FileStore, after: int, head: Head) -> Iterator[Proved]:
        if head.cursor - after <= maintenance.PAGE_COMMITS:
            return super().transactions(store, after, head)
        # Each page would read the whole document again.
        journal = Journal.read(store.path, files.read(store.path) or b"", store.goal_id)
        if journal.cursor < head.cursor:
            raise maintenance.not_verified(maintenance.REPLACED_WHILE_READ)
        entries = map(journal.entry, range(after + 1, head.cursor + 1))
        return zip(entries, journal.chain.projections(after + 1, head.cursor), strict=True)

    def stage(self, address: Address, attempt: str) -> Store:
        identity = _shared_identity(address.directory, attempt)
        return super().stage(address._replace(identity=identity), attempt)


MAINTENANCE = FileMaintenance()


def _shared_identity(directory: str, attempt: str) -> str:
    """The identity that the directory's stores share. If lost, their documents give it back."""
    path = f"{directory}/store-identity"
    with FileLock(path, LOCK_WAIT_SECONDS, "store_identity_lock_timeout"):
        text = files.read(path)
        if text and is_store_identity(text.decode(errors="replace"), "file"):
            return text.decode()
        pattern, named = rb'"store_identity"\s*:\s*"(%b)"' % identity_pattern("file").encode(), []
        for document in glob.glob(f"{glob.escape(directory)}/authority-store-*.json"):
            named += re.findall(pattern, files.read(document) or b"")[-1:]
        identity: bytes = max(named, key=named.count, default=new_identity("file").encode())
        if text is not None:
            files.replace(f"{attempt}/store-identity", text)
        files.replace(path, identity)
        return identity.decode()
