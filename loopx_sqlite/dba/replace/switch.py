"""The switch from one store to the next, which a crash at any point leaves ready to be finished.

Its record takes the selector's place. LoopX refuses that as an invalid selector and we name the
command to run, so no store is the authority until the new selector replaces it in one rename.
Before the record is sealed it can only be undone; afterwards it can only be finished. Every
function here needs the maintenance lock, and is safe to repeat.
"""

import glob
import json
import os
import shutil
import socket
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NamedTuple

from file_provider.store import store_path
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Error, InvalidJson, Refused, StoreUnsupported
from loopx_sqlite.contract.provider import DEFAULT_TENANT
from loopx_sqlite.dba.set_aside import empty_wal, set_aside
from loopx_sqlite.goals import fence, selector, witness
from loopx_sqlite.goals.layout import Layout

if TYPE_CHECKING:
    from loopx_sqlite.postgresql.store import PostgresStore

NOT_ON_SERVER = "existing_authority_missing"
ON_SERVER = "on-server"
"""The name of a note that an attempt's copy is on PostgreSQL."""


class Place(NamedTuple):
    """What a selector says."""

    provider: str
    identity: str | None = None
    tenant_id: str | None = None

    @classmethod
    def of(cls, chosen: JsonObject) -> "Place":
        provider = chosen.get("provider", "file")
        return cls(provider, chosen.get("store_identity"), chosen.get("tenant_id"))


class Switch(NamedTuple):
    command: str
    name: str
    """Of the directory that holds the new store until the switch, and the old one after it."""
    old: Place
    new: Place
    sealed_at: tuple[int, str] | None = None
    """The new store's cursor and fingerprint, once it is complete."""
    new_fence: JsonObject | None = None


def shelf(layout: Layout, name: str = "") -> str:
    """Where replaced stores are kept."""
    return os.path.join(layout.root, "authority", "replaced", name)


def local_path(layout: Layout, provider: str) -> str:
    if provider == "sqlite":
        return layout.sqlite_store
    return store_path(layout.store_directory("file"), layout.goal_id)


def staged_path(layout: Layout, name: str, provider: str) -> str:
    return f"{shelf(layout, name)}/incoming/{os.path.basename(local_path(layout, provider))}"


def staging_tenant(name: str) -> str:
    """No user's tenant id has a colon, so no host can join a store that is not yet complete."""
    return f"incoming:{name}"


def on_server(layout: Layout, place: Place, *, existing_only: bool = True) -> "PostgresStore":
    """The store, which can be read even once it is retired."""
    from loopx_sqlite.postgresql.store import PostgresStore

    return PostgresStore(
        selector.dsn(),
        layout.goal_id,
        tenant_id=place.tenant_id or DEFAULT_TENANT,
        identity=place.identity,
        existing_only=existing_only,
        read_retired=True,
    )


def pending(layout: Layout) -> Switch | None:
    """The switch that was cut short. One that cannot be read is just an invalid selector."""
    with suppress(InvalidJson, KeyError, TypeError):
        record = canonical.parse(selector.read_text(layout) or b"")
        if (record["schema_version"], record["goal_id"]) == (selector.REPLACING, layout.goal_id):
            switch = Switch(*(record[field] for field in Switch._fields))
            if os.path.basename(switch.name) == switch.name:
                return switch._replace(old=Place(*switch.old), new=Place(*switch.new))
    return None


def record(layout: Layout, switch: Switch) -> None:
    if pending(layout) is None and (text := selector.read_text(layout)) is not None:
        files.replace(_kept_selector(layout, switch), text)
    fields = {"schema_version": selector.REPLACING, "goal_id": layout.goal_id, **switch._asdict()}
    files.replace(layout.selector, json.dumps(fields, indent=2).encode() + b"\n")


def retire(layout: Layout, switch: Switch) -> None:
    """Stop every host from writing to the old store. Of two hosts that try, only one succeeds."""
    with closing(on_server(layout, switch.old)) as store:
        if not store.record.retire(
            f"{switch.new.provider} by {socket.gethostname()} ({switch.name})"
        ):
            raise Refused(
                "store_retired",
                f"another host has just moved the Goal to {store.record.retired_to()}. "
                "Nothing was changed here. Use the Goal there.",
            )


def undo(layout: Layout, switch: Switch) -> None:
    """Give the Goal back to the old store, which has not been touched."""
    if switch.old.provider == "postgresql":
        with closing(on_server(layout, switch.old)) as store:
            try:
                if (store.record.retired_to() or "").endswith(f"({switch.name})"):
                    store.record.reinstate()
            except StoreUnsupported as error:
                if error.code != selector.MISMATCH:  # If it is, another host has replaced it.
                    raise
    put_back_selector(layout, switch)


def put_back_selector(layout: Layout, switch: Switch) -> None:
    kept = _kept_selector(layout, switch)
    if os.path.exists(kept):
        os.replace(kept, layout.selector)
    elif switch.old.identity:
        _select(layout, switch.old)
    else:
        files.discard(layout.selector)
    files.sync_directory(os.path.dirname(layout.selector))


def finish(layout: Layout, switch: Switch) -> None:
    """Set the old store aside, put the new one in its place, and select it."""
    directory, new = shelf(layout, switch.name), switch.new
    assert switch.sealed_at
    assert new.identity
    if switch.new_fence:
        if (text := fence.read_text(layout)) and not os.path.exists(f"{directory}/fence.json"):
            files.replace(f"{directory}/fence.json", text)
        fence.write(layout, fence.NEW_GOAL, switch.name, **switch.new_fence)
    if new.provider == "postgresql":
        _install_on_server(layout, switch)
        _set_local_stores_aside(layout, directory)
    elif os.path.exists(staged := staged_path(layout, switch.name, new.provider)):
        _set_local_stores_aside(layout, directory)
        files.make_directory(layout.store_directory(new.provider))
        os.rename(staged, local_path(layout, new.provider))
    if new.provider != "postgresql":
        files.sync_directory(layout.store_directory(new.provider))
    # A File store keeps its identity, and so the name of its witness.
    for path in witness.all_of(layout):
        os.replace(path, f"{directory}/{os.path.basename(path)}")
        files.sync_directory(os.path.dirname(path))
    witness.write(layout.witness(new.identity), *switch.sealed_at)
    _select(layout, new)


def discard_unused_copies(layout: Layout) -> None:
    """Remove what attempts that never switched had copied. Not while a switch is pending."""
    for directory in glob.glob(glob.escape(shelf(layout, layout.short_digest)) + "-*"):
        if os.path.exists(f"{directory}/incoming/{ON_SERVER}"):
            copy = Place("postgresql", None, staging_tenant(os.path.basename(directory)))
            with suppress(Error), closing(on_server(layout, copy)) as store:
                store.record.discard_incoming()
        shutil.rmtree(f"{directory}/incoming", ignore_errors=True)
        with suppress(OSError):
            os.rmdir(directory)


def name_taken(layout: Layout, tenant_id: str | None) -> Refused:
    return Refused(
        "goal_already_exists",
        f"the tenant {tenant_id} of this database has a Goal {layout.goal_id!r} in service. Both "
        "Goals are as they were. Choose another tenant with --tenant-id.",
    )


def _select(layout: Layout, place: Place) -> None:
    tenant = {"tenant_id": place.tenant_id} if place.tenant_id else {}
    selector.write(layout, place.provider, place.identity or "", **tenant)


def _install_on_server(layout: Layout, switch: Switch) -> None:
    staged = switch.new._replace(tenant_id=staging_tenant(switch.name))
    with closing(on_server(layout, staged)) as store:
        installed = store.record.put_in_service(switch.new.tenant_id or "")
    if not installed:  # Nobody has seen the new store, so there is still a way back.
        undo(layout, switch)
        raise name_taken(layout, switch.new.tenant_id)


def _set_local_stores_aside(layout: Layout, directory: str) -> None:
    """Both kinds, since a migration by LoopX leaves its source in place."""
    empty_wal(layout.sqlite_store)
    for provider in ("sqlite", "file"):
        set_aside(local_path(layout, provider), directory)


def _kept_selector(layout: Layout, switch: Switch) -> str:
    return f"{shelf(layout, switch.name)}/selector.json"
