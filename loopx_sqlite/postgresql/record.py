"""A Goal's row of `loopx_sqlite.stores`: finding it, making it, and taking it out of service."""

from typing import Any, NamedTuple

from loopx_sqlite.contract.advice import join_command
from loopx_sqlite.contract.errors import InvalidInput, StoreUnsupported
from loopx_sqlite.contract.store import Conflict, is_store_identity, new_identity
from loopx_sqlite.postgresql.connection import Rows, Server, TablesMissing

SCHEMA_VERSION = "loopx_sqlite_postgresql_store_v1"


class StoreRow(NamedTuple):
    store_id: int
    schema_version: str
    identity: str
    head_cursor: int
    head_digest: str | None
    retired_to: str | None

    def revision(self, cursor: int) -> str:
        return f"{self.identity}:{cursor}"

    def conflict(self, kind: str) -> Conflict:
        cursor = self.head_cursor
        return Conflict(kind, cursor or None, self.revision(cursor) if cursor else None)


class StoreRecord:
    """Hosts share no files, so this row is what says which store is the Goal's authority."""

    def __init__(
        self,
        server: Server,
        goal: dict[str, str],
        identity: str | None,
        existing_only: bool,
        read_retired: bool,
    ) -> None:
        self._server, self._name, self._goal = server, server.store, goal
        self._expected_identity = identity
        self._existing_only = existing_only
        self._read_retired = read_retired

    def row(self, even_retired: bool = False) -> StoreRow | None:
        return self.admit(self.find("read_store"), even_retired)

    def row_to_write(self) -> StoreRow:
        if (store := self.row()) is None:
            identity = self._expected_identity or new_identity("postgresql")
            if not is_store_identity(identity, "postgresql"):
                raise InvalidInput(
                    "store_identity_invalid",
                    f"{identity[:80]!a} is not `postgresql:` and 32 hex digits. "
                    "Nothing was written. Correct it, or leave it out.",
                )
            self._server.read("schema")
            self._server.read(
                "create_store", schema_version=SCHEMA_VERSION, store_identity=identity, **self._goal
            )
            if (store := self.row()) is None:
                raise self.gone()
        return self.in_service(store)

    def find(self, name: str, **parameters: Any) -> Rows:
        """Run a query whose rows begin with the store's columns, for `admit`."""
        try:
            return self._server.read(name, **self._goal, **parameters)
        except TablesMissing:
            if not self._server.read("list_tables"):
                return []
        # Either another host has just made the tables, or one is lost and this says so.
        return self._server.read(name, **self._goal, **parameters)

    def admit(self, found: Rows, even_retired: bool = False) -> StoreRow | None:
        if not found:
            if self._existing_only:
                raise self.gone()
            return None
        store = StoreRow._make(found[0][:6])
        if store.schema_version != SCHEMA_VERSION:
            raise StoreUnsupported(
                f"the store {self._name} is in the format {store.schema_version[:80]!r}, not "
                f"{SCHEMA_VERSION}. Nothing was written. Use the release that made it."
            )
        if self._expected_identity not in (None, store.identity):
            raise StoreUnsupported(
                f"the store {self._name} is {store.identity}, not {self._expected_identity}. "
                "Nothing was written. Check that LOOPX_POSTGRES_DSN names this Goal's database. "
                "If another host has restored the Goal or moved it back, join it again:"
                + join_command("postgresql", **self._goal),
                "local_authority_provider_identity_mismatch",
            )
        return store if even_retired or self._read_retired else self.in_service(store)

    def in_service(self, store: StoreRow) -> StoreRow:
        if store.retired_to is not None:
            raise StoreUnsupported(
                f"the store {self._name} is retired: its Goal moved to {store.retired_to}. "
                "Nothing was written. Use the Goal there.",
                "store_retired",
            )
        return store

    def gone(self) -> StoreUnsupported:
        return StoreUnsupported(
            f"there is no store {self._name} in this database, and it is never made anew. "
            "Nothing was written. Check that LOOPX_POSTGRES_DSN names this Goal's database.",
            "existing_authority_missing",
        )

    def retire(self, moved_to: str) -> bool:
        """Durably stop every host from using this store. False if it has gone elsewhere already."""
        return self._set_retired_to(moved_to)

    def retired_to(self) -> str | None:
        """Where the Goal went, if its store is retired."""
        store = self.row(even_retired=True)
        return store.retired_to if store else None

    def reinstate(self) -> bool:
        """Undo `retire`. Only for a move that failed before anything else became the authority."""
        return self._set_retired_to(None)

    def tenant_now(self) -> str | None:
        """The tenant that has the store with the expected identity, whichever was asked for."""
        store = {"goal_id": self._goal["goal_id"], "store_identity": self._expected_identity}
        found = self._server.read("list_tables") and self._server.read("find_identity", **store)
        return found[0][1] if found else None

    def put_in_service(self, tenant_id: str) -> bool:
        """Make this store, built under a scratch tenant, the one of `tenant_id`. Safe to repeat.

        A retired store there is set aside. False if one there is still in service.
        """
        goal_id = self._goal["goal_id"]
        if not self._server.read("list_tables"):
            raise self.gone()
        with self._server.transaction() as run:
            found = run("find_identity", goal_id=goal_id, store_identity=self._expected_identity)
            if not found:
                raise self.gone()
            store_id, tenant_now = found[0]
            if tenant_now == tenant_id:
                return True
            run("set_aside_store", tenant_id=tenant_id, goal_id=goal_id)
            return bool(run("rename_tenant", store_id=store_id, tenant_id=tenant_id))

    def discard_incoming(self) -> None:
        """Remove this store if it is still under a scratch tenant."""
        self._server.write("discard_incoming", **self._goal)

    def _set_retired_to(self, place: str | None) -> bool:
        store = self.row(even_retired=True)
        return bool(
            store and self._server.write("retire_store", store_id=store.store_id, retired_to=place)
        )
