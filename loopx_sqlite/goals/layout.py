"""Where one Goal's files lie under a runtime root."""

from hashlib import sha256
from os import PathLike, fspath

from loopx_sqlite.contract.lock import FileLock

MAINTENANCE_WAIT_SECONDS = 30


class Layout:
    """Paths only; nothing here touches the disk."""

    def __init__(self, root: str | PathLike[str], goal_id: str) -> None:
        self.root = root = fspath(root)
        self.goal_id = goal_id
        digest = sha256(goal_id.encode()).hexdigest()
        self.short_digest = short = digest[:16]
        # Named after the File provider, but used for every one.
        self.transition_directory = transition = f"{root}/authority-transition/file-v0"
        self.fence = f"{transition}/legacy-writer-fence-{short}.json"
        self.management_directory = f"{transition}/shadow-management-{short}"
        self.management_state = f"{self.management_directory}/state.json"
        self.selector = f"{root}/authority/provider-{digest}.json"
        self.sqlite_store = f"{self.store_directory('sqlite')}/authority-{digest}.sqlite"
        self.legacy_leases = f"{root}/goals/{goal_id}/task-leases"

    def store_directory(self, provider: str) -> str:
        return f"{self.root}/authority/{provider}-v0"

    def witness(self, store_identity: str) -> str:
        name = f"witness-{self.short_digest}-{store_identity.replace(':', '-')}"
        return f"{self.root}/loopx-sqlite/{name}"

    def maintenance_lock(self, wait_seconds: float = MAINTENANCE_WAIT_SECONDS) -> FileLock:
        """The lock that every writer of this Goal takes first, LoopX included."""
        return FileLock(f"{self.management_directory}/maintenance", wait_seconds)
