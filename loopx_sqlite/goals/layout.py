"""Where one Goal's files lie under a runtime root."""

import glob
import os
from hashlib import sha256

from loopx_sqlite import providers
from loopx_sqlite.contract.lock import FileLock
from loopx_sqlite.contract.provider import DEFAULT_TENANT, Address
from loopx_sqlite.contract.store import Store

MAINTENANCE_WAIT_SECONDS = 30


class Layout:
    def __init__(self, root: str | os.PathLike[str], goal_id: str) -> None:
        self.root = root = os.fspath(root)
        self.goal_id = goal_id
        digest = sha256(goal_id.encode()).hexdigest()
        self.short_digest = short = digest[:16]
        # Named after the File provider, but used for every one.
        self.transition_directory = transition = f"{root}/authority-transition/file-v0"
        self.fence = f"{transition}/legacy-writer-fence-{short}.json"
        self.management_directory = f"{transition}/shadow-management-{short}"
        self.management_state = f"{self.management_directory}/state.json"
        self.selector = f"{root}/authority/provider-{digest}.json"
        self.legacy_leases = f"{root}/goals/{goal_id}/task-leases"
        self.replaced = f"{root}/authority/replaced"
        """Each move or restore has a directory here, whose name starts with `short_digest`."""
        self.proof_cache = f"{root}/loopx-sqlite/proved-{short}"

    def store_directory(self, provider: str) -> str:
        return f"{self.root}/authority/{provider}-v0"

    def address(
        self, provider: str, identity: str | None = None, tenant_id: str | None = None
    ) -> Address:
        directory = self.store_directory(provider)
        return Address(self.goal_id, directory, tenant_id or DEFAULT_TENANT, identity)

    def open_store(
        self, provider: str, identity: str | None = None, tenant_id: str | None = None
    ) -> Store:
        """Does no I/O. Given an `identity`, the store must exist already and be that one."""
        address = self.address(provider, identity, tenant_id)._replace(cache_path=self.proof_cache)
        return providers.get(provider).open(address, existing_only=bool(identity))

    def store_path(self, provider: str) -> str | None:
        return providers.get(provider).path(self.address(provider))

    def local_stores(self) -> dict[str, str]:
        """The Goal's store files that are on disk, selected or not, by provider."""
        paths = {name: self.store_path(name) for name in providers.goal_names()}
        return {name: path for name, path in paths.items() if path and os.path.lexists(path)}

    def has_authority(self) -> bool:
        """Whether the Goal has been given a store or lease files under this root."""
        return any(map(os.path.lexists, (self.fence, self.selector, self.legacy_leases)))

    def witness(self, store_identity: str) -> str:
        name = f"witness-{self.short_digest}-{store_identity.replace(':', '-')}"
        return f"{self.root}/loopx-sqlite/{name}"

    def replacements(self, name: str = "") -> list[str]:
        """The directories of the Goal's moves and restores; or the files of this name in them."""
        pattern = glob.escape(f"{self.replaced}/{self.short_digest}") + "-*"
        return glob.glob(f"{pattern}/{glob.escape(name)}" if name else pattern)

    def maintenance_lock(self, wait_seconds: float = MAINTENANCE_WAIT_SECONDS) -> FileLock:
        """The lock that every writer of this Goal takes first, LoopX included."""
        return FileLock(f"{self.management_directory}/maintenance", wait_seconds)
