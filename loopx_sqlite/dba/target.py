"""The store that a tool examines: a Goal's own, or a bare file. Neither is ever created."""

import os
from contextlib import closing
from typing import NamedTuple

import apsw

from file_provider.store import FileStore
from loopx_sqlite.client import Client
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.store import Store
from loopx_sqlite.goals import selector
from loopx_sqlite.sqlite.connection import translate
from loopx_sqlite.sqlite.store import SqliteStore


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

    def sqlite_path(self, purpose: str) -> str:
        """The database file, for `purpose`, which no other provider can serve."""
        if self.path is None or self.store.provider != "sqlite":
            raise InvalidInput(
                "sqlite_store_required",
                f"{purpose} needs a SQLite store, and this is a {self.store.provider} store. "
                "Nothing was written. `db log`, `show`, `diff` and `verify` read every kind.",
            )
        return self.path


def file_target(path: str) -> Target:
    """A SQLite file or a File document of any Goal, told apart by its content."""
    path = os.path.abspath(path)
    if not os.path.isfile(path):
        raise InvalidInput(
            "store_not_found",
            f"there is no file at {path}. Nothing was written. Check the path, or use --goal-id.",
        )
    store: Store = FileStore(path, None) if _is_document(path) else SqliteStore(path, None)
    return Target(store, path, None)


def goal_target(goal: Client) -> Target:
    """The selected store, unread and without its witness, so that a damaged one can be examined."""
    authority = goal.authority
    layout = authority.layout
    path = authority.store_path()
    if path is None:
        return Target(authority.raw_store(), None, goal)
    chosen = selector.read(layout) or {}
    if not os.path.exists(path):
        if not chosen and not os.path.lexists(layout.fence):
            goal.registry().require(goal.goal_id)
            raise authority.not_promoted()
        selector.require_file(layout, path)
    provider, identity = chosen.get("provider", "file"), chosen.get("store_identity")
    return Target(selector.provider_store(layout, provider, identity)[0], path, goal)


def _is_document(path: str) -> bool:
    # Read through SQLite: closing a plain handle would drop every lock this process holds on it.
    try:
        with closing(apsw.Connection(path, apsw.SQLITE_OPEN_READONLY)) as connection:
            start = connection.read("main", 0, 0, 64)[1]
    except apsw.Error as error:
        raise translate(error, path) from error
    except UnicodeEncodeError:
        raise InvalidInput(
            "invalid_path", f"the path {path!a} is not UTF-8. Nothing was written. Rename it."
        ) from None
    if start.startswith(b"SQLite format 3"):
        return False
    return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") or path.endswith(".json")
