"""The store that a tool examines: a Goal's own, or a bare file. Neither is ever created."""

import os
from typing import Any, NamedTuple

from loopx_sqlite import providers
from loopx_sqlite.client import Client
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.maintenance import Maintenance, sqlite_required
from loopx_sqlite.contract.store import Store
from loopx_sqlite.goals import selector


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

    def sqlite_path(self, purpose: str) -> str:
        """The database file, for `purpose`, which no other provider can serve."""
        if (path := self.maintenance.database(self.store)) is None:
            raise sqlite_required(self.store, purpose)
        return path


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
