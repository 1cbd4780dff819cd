"""The File provider."""

from file_provider.store import FileStore, store_path
from loopx_sqlite.contract.provider import Address, LocalProvider
from loopx_sqlite.contract.store import Store


class FileProvider(LocalProvider):
    name, title = "file", "File"
    suffix, signature = ".json", b"{"
    exists_when_empty = False  # Until its first commit, it is only the directory's identity.

    def open_file(
        self,
        path: str,
        goal_id: str | None,
        identity: str | None = None,
        existing_only: bool = True,
    ) -> Store:
        return FileStore(path, goal_id, identity=identity, existing_only=existing_only)

    def path(self, address: Address) -> str:
        return store_path(address.directory, address.goal_id)


PROVIDER = FileProvider()
