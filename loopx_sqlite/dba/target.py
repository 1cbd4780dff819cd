"""The store that a tool examines: a Goal's own, or a bare file. Neither is ever created."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from loopx_sqlite import providers
from loopx_sqlite.client import Client
from loopx_sqlite.contract.errors import GoalUnavailable, InvalidInput
from loopx_sqlite.contract.maintenance import Maintenance, Owner, sqlite_required
from loopx_sqlite.contract.store import Store
from loopx_sqlite.goals import selector, witness
from loopx_sqlite.goals.layout import Layout


class Target(NamedTuple):
    store: Store
    path: str | None
    """The store's file, if it is one."""
    goal: Client | None
    """None for a bare file."""

    @property
    def name(self) -> str:
        """What to call the store in a message."""
        return self.path or f"the {self.store.provider} store"

    @property
    def maintenance(self) -> Maintenance[Any]:
        return providers.maintenance(self.store.provider)

    @property
    def owner(self) -> Owner:
        return (
            owner_of(self.goal.authority.layout) if self.goal else Owner(self.store.goal_id or "")
        )

    def sqlite_path(self, purpose: str) -> str:
        """The database file, for `purpose`, which no other provider can serve."""
        if (path := self.maintenance.database(self.store)) is None:
            raise sqlite_required(self.store, purpose)
        return path


def owner_of(layout: Layout) -> Owner:
    """The Goal, with the identity in its selector and those that its witnesses are named after."""
    selected = None
    with suppress(GoalUnavailable):
        selected = selector.place(layout).identity
    witnessed = map(witness.identity_of, witness.all_of(layout))
    return Owner(layout.goal_id, tuple(filter(None, [selected, *witnessed])))


def file_target(path: str) -> Target:
    """A SQLite file or a File document of any Goal, told apart by its content."""
    path = os.path.abspath(path)
    if not os.path.isfile(path):
        raise InvalidInput(
            "store_not_found",
            f"there is no file at {path}. Nothing was written. Check the path, or use --goal-id.",
        )
    return Target(providers.of_file(path).open_file(path, None), path, None)


def goal_target(goal: Client) -> Target:
    """The selected store, unread and without its witness, so that a damaged one can be examined."""
    authority, layout = goal.authority, goal.authority.layout
    place = authority.place()
    if path := authority.store_path():
        if not os.path.exists(path):
            if not place.identity and not os.path.lexists(layout.fence):
                goal.registry().require(goal.goal_id)
                raise authority.not_promoted()
            selector.require_file(layout, path)
        return Target(layout.open_store(*place), path, goal)
    return Target(authority.raw_store(), None, goal)
