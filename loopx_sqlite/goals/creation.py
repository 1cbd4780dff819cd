"""Creating a Goal: register it, raise its fence, then make its store and first commit.

The registry entry names the creation, and the fence says whether it finished. Each step checks
what an earlier attempt left, so after a crash the same call carries on from there. Until the fence
is up, a note in the runtime root tells a creation that was cut short from a Goal that lives under
another root, which must not be given a second store.
On a server, another host may have made the store already, and then this host joins it.
"""

import errno
import os
from collections.abc import Sequence
from contextlib import closing

from loopx_sqlite import providers
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable, Refused
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Commit, Store
from loopx_sqlite.goals import fence, gitignore, registry_edit, selector, witness
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.discovery import Discovery
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import PROJECT_RUNTIME_ROOT, Path, Registry, relisting_advice
from loopx_sqlite.goals.selector import Place
from loopx_sqlite.goals.witness import WitnessedStore
from loopx_sqlite.leases import names
from loopx_sqlite.leases.retention import DEFAULT_KEEP_FINISHED, checked_keep
from loopx_sqlite.leases.state import first_projection

_STATE_FILE = b"""---
status: active
handoff_mode: hard_lease
---

The Goal's store holds its Todos. LoopX shows them below when it changes one.

## User Todo

## Agent Todo
"""


def create_goal(
    goal_id: str,
    *,
    provider: str = providers.DEFAULT,
    agents: Sequence[str] = (),
    registry: Path | None = None,
    runtime_root: Path | None = None,
    tenant_id: str | None = None,
    join: bool = False,
    keep_finished: int | None = DEFAULT_KEEP_FINISHED,
) -> bool:
    """Returns False if this very Goal was there already. Any other in its place is refused.

    With `join`, the Goal must be on the PostgreSQL server already. `keep_finished` is how many
    finished Todos stay in the state, or None for all. A Goal that exists keeps its own number.
    """
    goal_id = names.goal_id(goal_id)
    agents = names.agent_list(agents)
    checked_keep(keep_finished)
    place = Place(provider, tenant_id=providers.goal_tenant(provider, tenant_id))
    if join:
        providers.require_joinable(provider)
    named = Registry.named(registry, runtime_root)
    found = (named or Discovery(runtime_root).for_new_goal(goal_id)).for_new_goal()
    layout = Layout(found.runtime_root, goal_id)
    with closing(layout.open_store(*place)) as store:
        return _Creation(layout, place, store, agents).run(found, join, keep_finished)


def creation_fields(registry: Registry, goal_id: str) -> JsonObject:
    """What a new-Goal fence says of the creation that the registry names."""
    entry = registry.require(goal_id)
    operation_id = entry.get("creation_operation_id", "unknown")
    identity = {
        "goal_id": entry["id"],
        "creation_operation_id": operation_id,
        "target": storage_target(entry),
        "state_path": os.path.join(str(entry.get("repo")), str(entry.get("state_file"))),
        "registry_path": os.path.realpath(registry.path),
    }
    return {
        "creation_operation_id": operation_id,
        "creation_identity_sha256": canonical.digest(identity),
    }


def storage_target(entry: JsonObject) -> JsonObject:
    """What a Goal's entry in the registry says of the store that it was created with."""
    coordination = entry.get("coordination")
    target = coordination.get("storage_target") if isinstance(coordination, dict) else None
    return target if isinstance(target, dict) else {}


def start_store(layout: Layout, first: Commit) -> bool:
    """Make the selected store's first commit, if need be. False if it holds another history."""
    provider, identity, tenant_id = selector.place(layout)
    assert identity
    existing = identity if providers.get(provider).exists_when_empty else None
    raw = layout.open_store(provider, existing, tenant_id)
    with closing(WitnessedStore(raw, layout.witness(identity))) as store:
        if store.head() is None:
            store.commit(first)
        return store.receipt(first.operation_id) is not None


class _Creation:
    def __init__(self, layout: Layout, place: Place, store: Store, agents: Sequence[str]) -> None:
        self._layout, self._place, self._store, self._agents = layout, place, store, agents
        self._note = f"{layout.root}/loopx-sqlite/creating-{layout.short_digest}"
        self._others_may_create = providers.get(place.provider).has_writers_elsewhere

    def run(self, registry: Registry, join: bool, keep_finished: int | None) -> bool:
        layout, goal_id = self._layout, self._layout.goal_id
        # Ask the server first, so that nothing is written here if it cannot serve.
        if self._others_may_create and self._store.head() is None and join:
            raise _nothing_to_join(goal_id, self._place.tenant_id)
        with layout.maintenance_lock():
            if join and self._has_lost_its_store(registry):
                registry_edit.add_agents(registry, goal_id, self._agents)
                self._select()
                return False
            with registry_edit.editing(registry) as draft:
                if draft.text is None:
                    root = os.fspath(registry.given_root or PROJECT_RUNTIME_ROOT)
                    draft.document |= {"schema_version": "0.1", "common_runtime_root": root}
                if not draft.entry(goal_id):
                    self._register(draft)
                is_finished = self._is_finished(draft)
                gitignore.hide_stores(layout.root)
                if draft.text is None:  # What LoopX or the user put in .loopx may be meant for git.
                    gitignore.hide(os.path.join(draft.project_root, ".loopx"))
            if is_finished:
                _write_state_file(draft, goal_id)
                return False
            return self._make_store(draft, keep_finished)

    def _has_lost_its_store(self, registry: Registry) -> bool:
        """Whether this host has the Goal, and no store for it but the one on the server."""
        layout = self._layout
        if not (registry.entry(layout.goal_id) and fence.read(layout)):
            return False
        try:
            if selected := selector.read(layout):
                return selected.tenant_id == self._place.tenant_id
        except GoalUnavailable as error:
            if error.code == selector.UNFINISHED:
                raise
        return not layout.local_stores()

    def _register(self, draft: Registry) -> None:
        layout = self._layout
        with closing(Authority(layout)) as authority:
            if layout.has_authority() or layout.local_stores() or authority.has_commits():
                raise _unlisted(draft, layout)
        operation_id = f"goal-create:{os.urandom(16).hex()}"
        files.replace(self._note, operation_id.encode())
        entry = {
            "id": layout.goal_id,
            "domain": "project-goal-control-plane",
            "status": "active",
            "repo": draft.project_root,
            "state_file": _state_file(layout.goal_id),
            "adapter": {"kind": "generic_project_goal_v0", "status": "connected"},
            "coordination": {
                "storage_target": {
                    "schema_version": "loopx_new_goal_storage_target_v1",
                    "provider": self._place.provider,
                    "handoff_mode": "hard_lease",
                },
                "registered_agents": self._agents,
                "agent_model": "peer_v1",
            },
            "creation_operation_id": operation_id,
        }
        draft.document["goals"] = [*(draft.document.get("goals") or ()), entry]

    def _is_finished(self, registry: Registry) -> bool:
        """Refuses a Goal that is neither this one nor an unfinished attempt at it."""
        layout, entry = self._layout, registry.require(self._layout.goal_id)
        raised, selected = fence.read(layout), selector.read(layout)
        operation_id, target = entry.get("creation_operation_id"), storage_target(entry)
        if not isinstance(operation_id, str) or not target:
            raise _exists(layout, f"{registry.path} lists it")
        provider = selected.provider if selected else target.get("provider")
        if provider != self._place.provider:
            raise _exists(layout, f"its provider is {provider}")
        if selected and selected.tenant_id != self._place.tenant_id:
            raise _exists(layout, f"its tenant is {selected.tenant_id}")
        if missing := [name for name in self._agents if name not in registry.agents(entry["id"])]:
            raise _exists(layout, f"it lacks the agent {missing[0]}, which `goal add-agent` adds")
        if raised is None:
            with closing(Authority(layout)) as authority:
                authority.is_promoted()  # Refuses a store that has lost its fence.
            if selected:
                raise _exists(layout, f"{layout.selector} selects a store for it")
            # A server holds the one store, whichever root selects it.
            if not self._others_may_create and files.read(self._note) != operation_id.encode():
                raise _elsewhere(registry, layout)
            return False
        if raised.get("creation_operation_id") != operation_id:
            raise _exists(layout, f"{layout.root} holds another Goal of that name")
        return bool(raised["creation_completed"])

    def _make_store(self, registry: Registry, keep_finished: int | None) -> bool:
        """Returns False if another host's first commit came before ours."""
        layout, goal_id = self._layout, self._layout.goal_id
        creation = creation_fields(registry, goal_id)
        fence_id = f"new-goal:{creation['creation_operation_id']}"
        fence.write(layout, fence.NEW_GOAL, fence_id, **creation, creation_completed=False)
        files.discard(self._note)
        _write_state_file(registry, goal_id)
        if selector.read(layout) is None:
            self._select()
        mode = storage_target(registry.require(goal_id)).get("handoff_mode", "hard_lease")
        state = first_projection(goal_id, mode, keep_finished=keep_finished)
        is_ours = start_store(layout, _first_commit(goal_id, state, creation))
        if not (is_ours or self._others_may_create):
            raise _exists(layout, "its store holds another history")
        fence.write(layout, fence.NEW_GOAL, fence_id, **creation, creation_completed=True)
        return is_ours

    def _select(self) -> None:
        layout, identity = self._layout, self._store.create()
        selector.write(layout, *self._place._replace(identity=identity))
        if (head := self._store.head()) and not witness.read(layout.witness(identity)):
            witness.write(layout.witness(identity), head.cursor, head.fingerprint)


def _write_state_file(registry: Registry, goal_id: str) -> None:
    """LoopX schedules no work for a Goal without one. It is only a display of the store."""
    entry = registry.require(goal_id)
    project, name = registry.project_root, _state_file(goal_id)
    if (entry.get("repo"), entry.get("state_file")) != (project, name):
        return
    path = os.path.join(project, name)
    try:
        if not os.path.lexists(path):
            files.replace(path, _STATE_FILE)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:  # Such an id names no directory, for LoopX either.
            raise


def _state_file(goal_id: str) -> str:
    return f".loopx/goals/{goal_id}/ACTIVE_GOAL_STATE.md"


def _first_commit(goal_id: str, state: Projection, creation: JsonObject) -> Commit:
    record = {
        "operation_id": creation["creation_operation_id"],
        "goal_id": goal_id,
        "creation_identity_sha256": creation["creation_identity_sha256"],
    }
    return Commit(
        expected_revision=None,
        operation_id=record["operation_id"],
        projection=state,
        events=[record | {"schema_version": "loopx_new_goal_authority_creation_event_v0"}],
        receipts=[record | {"schema_version": "loopx_new_goal_authority_creation_receipt_v0"}],
    )


def _nothing_to_join(goal_id: str, tenant_id: str | None) -> Refused:
    return Refused(
        "goal_not_found",
        f"the tenant {tenant_id} of this database has no Goal {goal_id!r} to join. Nothing was "
        "written. Check LOOPX_POSTGRES_DSN, the tenant and the Goal id, or leave out --join.",
    )


def _elsewhere(registry: Registry, layout: Layout) -> Refused:
    return Refused(
        "goal_already_exists",
        f"{registry.path} lists the Goal {layout.goal_id!r}, but its store is not under "
        f"{layout.root}, and a second one would grant the same leases again. None was made. Name "
        "its root with --runtime-root. If the store is lost, use `loopx-sqlite db restore`; or, to "
        "start afresh, delete the Goal's entry from the registry.",
    )


def _unlisted(registry: Registry, layout: Layout) -> Refused:
    return Refused(
        "goal_already_exists",
        f"there is a Goal {layout.goal_id!r} already: {layout.root} holds one that {registry.path} "
        "does not list. It was left as it is. For a new Goal, choose another id. "
        + relisting_advice(layout.goal_id, layout.root),
    )


def _exists(layout: Layout, reason: str) -> Refused:
    return Refused(
        "goal_already_exists",
        f"there is a Goal {layout.goal_id!r} already: {reason}. It was left as it is. "
        "Choose another id, or look at it:" + command("goal show", goal_id=layout.goal_id),
    )
