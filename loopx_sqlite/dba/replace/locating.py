"""Finding what is left of a Goal's store, so that a restore replaces it and makes no rival."""

import os
from contextlib import closing, suppress

from loopx_sqlite import providers
from loopx_sqlite.contract.advice import join_command
from loopx_sqlite.contract.errors import GoalUnavailable, InvalidInput
from loopx_sqlite.contract.store import Store
from loopx_sqlite.goals import selector, witness
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Registry
from loopx_sqlite.goals.selector import Place


def locate(registry: Registry, layout: Layout, tenant_id: str | None) -> Place:
    """Where the Goal is: by its selector, else by what is left on disk, else by how it was made."""
    place = _selected(layout) or _local(layout) or _witnessed(layout)
    if place is None:
        # A Goal may have moved to the server since it was made, and only its root recorded that.
        shared = map(providers.get, providers.goal_names(shared=True))
        servers = [p.name for p in shared if tenant_id is not None or p.is_configured()]
        place = Place(servers[0] if servers else _first_provider(registry, layout))
    if place.is_shared and not place.tenant_id:
        if tenant_id is None:
            raise _tenant_unknown(layout, is_certain=bool(place.identity))
        place = place._replace(tenant_id=selector.tenant(place.provider, tenant_id)["tenant_id"])
        found = providers.shared_maintenance(place.provider).tenant_of(layout.address(*place))
        place = place._replace(tenant_id=found or place.tenant_id)
    if tenant_id not in (None, place.tenant_id):
        raise InvalidInput(
            "invalid_tenant_id",
            f"the Goal's tenant is {place.tenant_id or 'none'}, and a restore leaves a Goal where "
            "it is. Nothing was written. Correct --tenant-id, or leave it out.",
        )
    return place


def open_store(layout: Layout, place: Place) -> Store | None:
    """Whatever is in the store's place. A file need not have the identity that was selected."""
    return providers.maintenance(place.provider).existing(layout.address(*place))


def _selected(layout: Layout) -> Place | None:
    with suppress(GoalUnavailable):
        if chosen := selector.read(layout):
            return Place.of(chosen)
    return None


def _local(layout: Layout) -> Place | None:
    found = list(map(Place, layout.local_stores()))
    if len(found) > 1:  # A migration by LoopX leaves its source in place, with the shorter history.
        return max(found, key=lambda place: _length(layout, place))
    return found[0] if found else None


def _length(layout: Layout, place: Place) -> int:
    if (store := open_store(layout, place)) is None:
        return 0
    with closing(store):
        return (providers.maintenance(place.provider).salvage(store, layout.goal_id) or (0,))[0]


def _witnessed(layout: Layout) -> Place | None:
    if not (found := witness.all_of(layout)):
        return None
    *_, provider, digits = max(found, key=os.path.getmtime).split("-")
    place = Place(provider if provider in providers.goal_names() else providers.DEFAULT)
    return place._replace(identity=f"{provider}:{digits}") if place.is_shared else place


def _first_provider(registry: Registry, layout: Layout) -> str:
    with suppress(KeyError, TypeError):
        provider = registry.require(layout.goal_id)["coordination"]["storage_target"]["provider"]
        if provider in providers.goal_names():
            return str(provider)
    return providers.DEFAULT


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
