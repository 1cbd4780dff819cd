"""The SQLite provider."""

from loopx_sqlite.contract.provider import Address, Provider
from loopx_sqlite.contract.store import Store
from loopx_sqlite.sqlite.paths import store_path


class SqliteProvider(Provider):
    name, title = "sqlite", "SQLite"

    def open(self, address: Address, *, existing_only: bool = False) -> Store:
        from loopx_sqlite.sqlite.store import SqliteStore

        path, goal_id = self.path(address), address.goal_id
        return SqliteStore(path, goal_id, identity=address.identity, existing_only=existing_only)

    def path(self, address: Address) -> str:
        return store_path(address.directory, address.goal_id)


PROVIDER = SqliteProvider()
