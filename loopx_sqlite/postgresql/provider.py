"""The PostgreSQL provider."""

import os
from typing import TYPE_CHECKING

from loopx_sqlite.contract.provider import Address, Provider

if TYPE_CHECKING:
    from loopx_sqlite.postgresql.store import PostgresStore


class PostgresProvider(Provider):
    name, title = "postgresql", "PostgreSQL"
    is_shared, settings = True, "LOOPX_POSTGRES_DSN"

    def open(
        self, address: Address, *, existing_only: bool = False, read_retired: bool = False
    ) -> "PostgresStore":
        from loopx_sqlite.postgresql.store import PostgresStore

        return PostgresStore(
            os.environ.get(self.settings, ""),  # Never stored, since it may hold a password.
            address.goal_id,
            tenant_id=address.tenant_id,
            identity=address.identity,
            existing_only=existing_only,
            read_retired=read_retired,
        )

    def is_configured(self) -> bool:
        return bool(os.environ.get(self.settings))


PROVIDER = PostgresProvider()
