"""The PostgreSQL provider."""

import os

from loopx_sqlite.contract.provider import Address, Provider
from loopx_sqlite.contract.store import Store


class PostgresProvider(Provider):
    name, title = "postgresql", "PostgreSQL"
    is_shared, settings = True, "LOOPX_POSTGRES_DSN"

    def open(self, address: Address, *, existing_only: bool = False) -> Store:
        from loopx_sqlite.postgresql.store import PostgresStore

        return PostgresStore(
            os.environ.get(self.settings, ""),  # Never stored, since it may hold a password.
            address.goal_id,
            tenant_id=address.tenant_id,
            identity=address.identity,
            existing_only=existing_only,
        )


PROVIDER = PostgresProvider()
