"""Replacing a PostgreSQL store. It is staged under a tenant of its own, and then renamed."""

from __future__ import annotations

import os
import socket
from collections.abc import Generator
from typing import TYPE_CHECKING

from loopx_sqlite.contract import files
from loopx_sqlite.contract.advice import join_command
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import GoalUnavailable, Refused, StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.maintenance import (
    LAST_CURSOR,
    STAGING,
    Maintenance,
    Owner,
    Proved,
    StateAt,
)
from loopx_sqlite.contract.provider import Address
from loopx_sqlite.postgresql.provider import PROVIDER

if TYPE_CHECKING:  # Every move loads this module, and psycopg need not be installed.
    from loopx_sqlite.postgresql.store import PostgresStore


class PostgresMaintenance(Maintenance["PostgresStore"]):
    def salvage_without_head(self, store: PostgresStore, owner: Owner) -> StateAt | None:
        return store.newest_provable()

    def provable_commits(
        self, store: PostgresStore, owner: Owner, first: int = 1, last: int = LAST_CURSOR
    ) -> Generator[Proved, None, None]:
        row, newest = store.record.row(), store.newest_provable()
        if not (row and newest):
            return
        for start in range(checkpoint_of(first), min(last, newest[0]) + 1, WINDOW):
            begin, end = max(start, first), min(start + WINDOW - 1, last, newest[0])
            while end >= begin:
                try:
                    chain = store.read_chain(row, start, end)
                except StoreDamaged as damage:
                    end = min(damage.faults[0].cursor or end, end) - 1
                    continue
                entries = (chain.entry(at, row.revision(at)) for at in range(begin, end + 1))
                yield from zip(entries, chain.projections(begin, end), strict=True)
                break

    def find(self, address: Address, tenant_id: str | None) -> tuple[str | None, str | None]:
        if tenant_id is None:
            raise _tenant_unknown(address)
        with _open(address._replace(tenant_id=PROVIDER.tenant(tenant_id))) as store:
            return address.identity, store.record.tenant_now() or tenant_id

    def existing(self, address: Address) -> PostgresStore | None:
        with _open(address, existing_only=False) as store:
            if (row := store.record.row()) is None:
                return None
            store.record.in_service(row)  # A retired store's Goal lives on elsewhere.
        return _open(address)

    def stage(self, address: Address, attempt: str) -> PostgresStore:
        files.replace(_staged_note(attempt), b"")
        return _open(_staged(address, attempt), existing_only=False)

    def install(self, address: Address, attempt: str) -> bool:
        with _open(_staged(address, attempt)) as store:
            return store.record.put_in_service(address.tenant_id)

    def is_taken(self, address: Address) -> bool:
        with _open(address, existing_only=False) as store:
            return bool(store.identity() and not store.record.retired_to())

    def outgoing(self, store: PostgresStore, address: Address) -> PostgresStore:
        return self.existing(address) or store

    def retire(self, address: Address, attempt: str, moved_to: str) -> None:
        with _open(address) as store:
            if not store.record.retire(f"{moved_to} by {socket.gethostname()} {_mark(attempt)}"):
                raise Refused(
                    "store_retired",
                    f"another host has just moved the Goal to {store.record.retired_to()}. "
                    "Nothing was changed here. Use the Goal there.",
                )

    def reinstate(self, address: Address, attempt: str) -> None:
        with _open(address) as store:
            try:
                if (store.record.retired_to() or "").endswith(_mark(attempt)):
                    store.record.reinstate()
            except StoreUnsupported as error:
                # A store with another identity means that another host has replaced it.
                if error.code != "local_authority_provider_identity_mismatch":
                    raise

    def discard_staged(self, address: Address, attempt: str) -> None:
        if os.path.exists(_staged_note(attempt)):
            with _open(_staged(address, attempt)) as store:
                store.record.discard_incoming()


MAINTENANCE = PostgresMaintenance()


def _open(address: Address, existing_only: bool = True) -> PostgresStore:
    return PROVIDER.open(address, existing_only=existing_only, read_retired=True)


def _staged(address: Address, attempt: str) -> Address:
    """No user's tenant id has a colon, so no host can join a store that is not yet complete."""
    return address._replace(tenant_id=f"incoming:{os.path.basename(attempt)}")


def _staged_note(attempt: str) -> str:
    """A file that says that the attempt has a copy on the server."""
    return f"{attempt}/{STAGING}/on-server"


def _tenant_unknown(address: Address) -> GoalUnavailable:
    otherwise = (
        "\nIf it is not on PostgreSQL, run `goal init` with a new --registry and restore onto that."
    )
    return GoalUnavailable(
        "local_authority_selector_missing",
        f"the Goal {'is' if address.identity else 'may be'} on PostgreSQL, and its selector is "
        "lost, so a store made here could be a second authority. Nothing was written. To restore "
        "it on the server, give --tenant-id. To go on with it as it is there, select it again:"
        + join_command(PROVIDER.name, address.goal_id)
        + ("" if address.identity else otherwise),
    )


def _mark(attempt: str) -> str:
    return f"({os.path.basename(attempt)})"
