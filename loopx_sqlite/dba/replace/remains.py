"""Finding what is left of a Goal's store, so that a restore replaces it and makes no rival."""

import os
from contextlib import closing, suppress

from file_provider.store import FileStore
from loopx_sqlite.contract.advice import join_command
from loopx_sqlite.contract.errors import GoalUnavailable, InvalidInput
from loopx_sqlite.contract.store import Store
from loopx_sqlite.dba import salvage
from loopx_sqlite.dba.replace import switch
from loopx_sqlite.dba.replace.switch import Place
from loopx_sqlite.goals import selector, witness
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Registry
from loopx_sqlite.sqlite.store import SqliteStore


def locate(registry: Registry, layout: Layout, tenant_id: str | None) -> Place:
    """Where the Goal is: by its selector, else by what is left on disk, else by how it was made."""
    place = _selected(layout) or _local(layout) or _witnessed(layout)
    if place is None:
        # A Goal may have moved to the server since it was made, and only its root recorded that.
        shared = tenant_id is not None or selector.dsn()
        place = Place("postgresql" if shared else _first_provider(registry, layout))
    if place.provider == "postgresql" and not place.tenant_id:
        if tenant_id is None:
            raise _tenant_unknown(layout, is_certain=bool(place.identity))
        place = place._replace(tenant_id=selector.tenant(place.provider, tenant_id)["tenant_id"])
        with closing(switch.on_server(layout, place)) as store:
            place = place._replace(tenant_id=store.record.tenant_now() or place.tenant_id)
    if tenant_id not in (None, place.tenant_id):
        raise InvalidInput(
            "invalid_tenant_id",
            f"the Goal's tenant is {place.tenant_id or 'none'}, and a restore leaves a Goal where "
            "it is. Nothing was written. Correct --tenant-id, or leave it out.",
        )
    return place


def open_store(layout: Layout, place: Place) -> Store | None:
    """Whatever is in the store's place. A file need not have the identity that was selected."""
    if place.provider == "postgresql":
        with closing(switch.on_server(layout, place, existing_only=False)) as store:
            if (row := store.record.row()) is None:
                return None
            store.record.in_service(row)  # A retired store's Goal lives on elsewhere.
        return switch.on_server(layout, place)
    path = switch.local_path(layout, place.provider)
    if not (os.path.exists(path) and os.path.getsize(path)):
        return None
    return (SqliteStore if place.provider == "sqlite" else FileStore)(path, None)


def _selected(layout: Layout) -> Place | None:
    with suppress(GoalUnavailable):
        if chosen := selector.read(layout):
            return Place.of(chosen)
    return None


def _local(layout: Layout) -> Place | None:
    found = [Place(p) for p in ("sqlite", "file") if os.path.lexists(switch.local_path(layout, p))]
    if len(found) > 1:  # A migration by LoopX leaves its source in place, with the shorter history.
        return max(found, key=lambda place: _length(layout, place))
    return found[0] if found else None


def _length(layout: Layout, place: Place) -> int:
    if (store := open_store(layout, place)) is None:
        return 0
    with closing(store):
        return (salvage.from_store(store, layout.goal_id) or (0,))[0]


def _witnessed(layout: Layout) -> Place | None:
    if not (found := witness.all_of(layout)):
        return None
    *_, provider, digits = max(found, key=os.path.getmtime).split("-")
    if provider == "postgresql":
        return Place(provider, f"{provider}:{digits}")
    return Place("file" if provider == "file" else "sqlite")


def _first_provider(registry: Registry, layout: Layout) -> str:
    with suppress(KeyError, TypeError):
        provider = registry.require(layout.goal_id)["coordination"]["storage_target"]["provider"]
        if provider in selector.PROVIDERS:
            return str(provider)
    return "sqlite"


def _tenant_unknown(layout: Layout, *, is_certain: bool) -> GoalUnavailable:
    otherwise = (
        "\nIf it is not on PostgreSQL, run `goal init` with a new --registry and restore onto that."
    )
    return GoalUnavailable(
        selector.MISSING,
        f"the Goal {'is' if is_certain else 'may be'} on PostgreSQL, and its selector is lost, so "
        "a store made here could be a second authority. Nothing was written. To restore it on the "
        "server, give --tenant-id. To go on with it as it is there, select it again:"
        + join_command(layout.goal_id, "TENANT")
        + ("" if is_certain else otherwise),
    )
