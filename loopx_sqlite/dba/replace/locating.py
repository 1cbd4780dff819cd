"""Finding what is left of a Goal's store, so that a restore replaces it and makes no rival."""

from contextlib import closing, suppress

from loopx_sqlite import providers
from loopx_sqlite.contract.errors import GoalUnavailable, InvalidInput
from loopx_sqlite.dba.replace.provable_history import ProvableHistory
from loopx_sqlite.dba.target import owner_of
from loopx_sqlite.goals import creation, selector, witness
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Registry
from loopx_sqlite.goals.selector import Place


def locate(registry: Registry, layout: Layout, tenant_id: str | None) -> Place:
    """Where the Goal is: by its selector, else by what is left on disk, else by how it was made."""
    place = _selected(layout) or _local(layout)
    if place is None:
        provider, identity, _ = _witnessed(layout) or _guessed(registry, layout, tenant_id)
        found = providers.maintenance(provider).find(layout.address(provider, identity), tenant_id)
        place = Place(provider, *found)
    if tenant_id not in (None, place.tenant_id):
        raise InvalidInput(
            "invalid_tenant_id",
            f"the Goal's tenant is {place.tenant_id or 'none'}, and a restore leaves a Goal where "
            "it is. Nothing was written. Correct --tenant-id, or leave it out.",
        )
    return place


def history_at(layout: Layout, place: Place) -> ProvableHistory | None:
    """Whatever is in the store's place. A file need not have the identity that was selected."""
    store = providers.maintenance(place.provider).existing(layout.address(*place))
    return ProvableHistory(store, owner_of(layout)) if store else None


def _selected(layout: Layout) -> Place | None:
    with suppress(GoalUnavailable):
        return selector.read(layout)
    return None


def _local(layout: Layout) -> Place | None:
    found = list(map(Place, layout.local_stores()))
    if len(found) > 1:  # A migration by LoopX leaves its source in place, with the shorter history.
        return max(found, key=lambda place: _length(layout, place))
    return found[0] if found else None


def _length(layout: Layout, place: Place) -> int:
    if (history := history_at(layout, place)) is None:
        return 0
    with closing(history):
        return history.newest_cursor()


def _witnessed(layout: Layout) -> Place | None:
    if (identity := witness.newest_identity(layout)) is None:
        return None
    provider = identity.partition(":")[0]
    return (
        Place(provider, identity)
        if provider in providers.goal_names()
        else Place(providers.DEFAULT)
    )


def _guessed(registry: Registry, layout: Layout, tenant_id: str | None) -> Place:
    # A Goal may have moved to a server since it was made, and only its root recorded that.
    for name in providers.goal_names():
        if providers.get(name).is_suggested(tenant_id):
            return Place(name)
    first = creation.storage_target(registry.require(layout.goal_id)).get("provider", "")
    return Place(first if first in providers.goal_names() else providers.DEFAULT)
