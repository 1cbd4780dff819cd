"""The File provider."""

from file_provider.store import FileStore, store_path
from loopx_sqlite.contract.provider import Address, Provider


class FileProvider(Provider):
    name, title = "file", "File"
    exists_when_empty = False  # Until its first commit, it is only the directory's identity.

    def open(self, address: Address, *, existing_only: bool = False) -> FileStore:
        path, goal_id = self.path(address), address.goal_id
        return FileStore(path, goal_id, identity=address.identity, existing_only=existing_only)

    def path(self, address: Address) -> str:
        return store_path(address.directory, address.goal_id)


PROVIDER = FileProvider()
