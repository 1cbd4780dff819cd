"""Moving a Goal to another provider, with its whole history and its live leases."""

from contextlib import closing

from loopx_sqlite import providers
from loopx_sqlite.client import Client
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.store import Head, Progress
from loopx_sqlite.dba.replace import replacement, switch
from loopx_sqlite.dba.replace.history_copy import HistoryCopy
from loopx_sqlite.dba.replace.replacement import Replacement
from loopx_sqlite.goals import selector
from loopx_sqlite.goals.selector import Place
from loopx_sqlite.leases import names, times


def move(
    goal: Client,
    provider: str,
    *,
    tenant_id: str | None = None,
    execute: bool = False,
    progress: Progress | None = None,
) -> JsonObject:
    """Returns the plan or, with `execute`, what was done. After a crash, call it again."""
    layout = goal.authority.layout
    new = Place(provider, tenant_id=providers.goal_tenant(provider, tenant_id))
    goal.registry().require(goal.goal_id)
    tenant = {"tenant_id": new.tenant_id} if new.tenant_id else {}
    again = command("goal move", goal_id=goal.goal_id, to=provider, **tenant) + " --execute"
    if not execute:
        return replacement.unfinished(layout) or _plan(goal, new, tenant_id)[0]
    with replacement.lock(layout):
        if resumed := replacement.resume(goal.authority, again):
            return resumed
        plan, old = _plan(goal, new, tenant_id)
        if plan["status"] == "unchanged":
            return plan
        with closing(Replacement(goal.authority, again, old, new)) as incoming:
            registered = _copy_and_switch(goal, incoming, progress)
        done = replacement.report(layout, incoming.switch, "moved")
        return plan | done | {"agents_registered": registered}


def _plan(goal: Client, new: Place, given_tenant: str | None) -> tuple[JsonObject, Place]:
    authority, layout = goal.authority, goal.authority.layout
    if not authority.is_promoted():
        raise authority.not_promoted()
    described = goal.describe()  # Refuses a store that is damaged, retired or rolled back.
    old = selector.place(layout)
    stays = old.provider == new.provider and given_tenant in (None, old.tenant_id)
    if not stays and providers.maintenance(new.provider).is_taken(layout.address(*new)):
        raise switch.name_taken(layout, new.tenant_id)
    head = authority.store().head()
    plan = {
        "status": "unchanged" if stays else "planned",
        "goal_id": goal.goal_id,
        "from_provider": old.provider,
        "provider": new.provider,
        "tenant_id": (old if stays else new).tenant_id,
        "cursor": str(head.cursor) if head else None,
        "active_lease_count": described["active_lease_count"],
        "replicated_by": None if stays else replacement.replicator(layout, old),
    }
    return plan, old


def _copy_and_switch(goal: Client, incoming: Replacement, progress: Progress | None) -> list[str]:
    layout, old = goal.authority.layout, incoming.switch.old
    maintenance = providers.maintenance(old.provider)
    source = maintenance.outgoing(goal.authority.raw_store(), layout.address(*old))
    with closing(source):
        copy = HistoryCopy(source, incoming.store)
        copy.fill(progress)
        copy.catch_up_early()
        with incoming.writers_stopped():
            if not incoming.stops_other_hosts:
                goal.authority.store().head()  # A store rolled back meanwhile is not moved.
            copy.catch_up()
            if not (incoming.stops_other_hosts and copy.head):
                return []
            # Other hosts' agents can go on with their leases only through this one.
            return goal.add_agents(*_holders(copy.head, source.now()))


def _holders(head: Head, now: float) -> list[str]:
    owners = [
        lease.get("owner")
        for lease in head.projection.member("leases")
        if lease.get("status") == "active"
        and "revocation" not in lease
        and (times.parse(lease.get("expires_at")) or 0) > now
    ]
    return names.agents(owners)
