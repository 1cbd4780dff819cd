"""The PostgreSQL provider."""

import os
from typing import TYPE_CHECKING

from loopx_sqlite.contract.advice import join_command
from loopx_sqlite.contract.provider import Address, ServerProvider

if TYPE_CHECKING:
    from loopx_sqlite.postgresql.store import PostgresStore


class PostgresProvider(ServerProvider):
    name, title = "postgresql", "PostgreSQL"
    settings = "LOOPX_POSTGRES_DSN"
    note_on_moving_here = "LoopX itself cannot use a Goal while it is on PostgreSQL."
    note_on_moving_away = "After this move, other hosts can no longer use the Goal's old store."
    has_sql = True
    reads_to_begin_writing = True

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

    def is_suggested(self, tenant_id: str | None) -> bool:
        return tenant_id is not None or bool(os.environ.get(self.settings))

    def advice_on_lost_selector(self, goal_id: str) -> str:
        return "\nOr, if the Goal is on PostgreSQL:" + join_command(self.name, goal_id)


PROVIDER = PostgresProvider()
