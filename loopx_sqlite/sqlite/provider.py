"""The SQLite provider."""

from loopx_sqlite.contract.provider import Address, LocalProvider
from loopx_sqlite.contract.store import Store
from loopx_sqlite.sqlite.paths import store_path


class SqliteProvider(LocalProvider):
    name, title = "sqlite", "SQLite"
    suffix, signature = ".sqlite", b"SQLite format 3"
    has_sql = True

    def open_file(
        self,
        path: str,
        goal_id: str | None,
        identity: str | None = None,
        existing_only: bool = True,
    ) -> Store:
        from loopx_sqlite.sqlite.store import SqliteStore

        return SqliteStore(path, goal_id, identity=identity, existing_only=existing_only)

    def open(self, address: Address, *, existing_only: bool = False) -> Store:
        from loopx_sqlite.sqlite.store import SqliteStore

        return SqliteStore(
            self.path(address),
            address.goal_id,
            identity=address.identity,
            existing_only=existing_only,
            cache_path=address.cache_path,
        )

    def first_bytes(self, path: str) -> bytes:
        from loopx_sqlite.sqlite.backup import first_bytes

        return first_bytes(path)

    def path(self, address: Address) -> str:
        return store_path(address.directory, address.goal_id)


PROVIDER = SqliteProvider()
