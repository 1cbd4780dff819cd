"""The selector, which names a Goal's provider and store, and the one map from it to a `Store`."""

import json
import os
import time
from typing import Any

from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy, Error, InvalidJson, StoreDamaged
from loopx_sqlite.contract.store import Store
from loopx_sqlite.goals.errors import GoalUnavailable, command
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.names import is_hex
from loopx_sqlite.goals.times import Clock

PROVIDERS = ("sqlite", "file", "postgresql")
STORE_MISSING = "local_authority_provider_missing"

_SCHEMA_VERSION = "loopx_local_authority_provider_v0"
_KEYS = {"schema_version", "provider", "goal_id", "store_identity"}
_MISMATCH = "local_authority_provider_identity_mismatch"


def read(layout: Layout) -> JsonObject | None:
    """The valid selector, or None if there is none, which selects the File store."""
    text = read_text(layout)
    return None if text is None else parse(layout, text)


def read_text(layout: Layout) -> bytes | None:
    try:
        return files.read(layout.selector)
    except OSError as error:
        raise _unusable(layout, "unavailable", f"cannot be read: {error.strerror}") from error


def parse(layout: Layout, text: bytes) -> JsonObject:
    try:
        selector: JsonObject = canonical.parse(text)
    except InvalidJson as error:
        raise _unusable(layout, "invalid", f"is not JSON: {error.message}") from None
    if not _is_selector(selector, layout.goal_id):
        raise _unusable(layout, "invalid", "does not name a provider and a store for this Goal")
    return selector


def write(layout: Layout, provider: str, store_identity: str, **fields: str) -> None:
    """Select a store, durably. Hold the maintenance lock."""
    selector = {
        "schema_version": _SCHEMA_VERSION,
        "provider": provider,
        "goal_id": layout.goal_id,
        "store_identity": store_identity,
        **fields,
    }
    files.replace(layout.selector, json.dumps(selector, indent=2).encode() + b"\n")


def provider_store(
    layout: Layout, provider: str, identity: str | None = None
) -> tuple[Store, str | None]:
    """The Goal's store on `provider`, and its file if it is one. Does no I/O.

    Given an `identity`, it must exist already and be that store; otherwise a commit creates it.
    """
    goal_id, directory, exists = layout.goal_id, layout.store_directory(provider), bool(identity)
    if provider == "sqlite":
        from loopx_sqlite.sqlite.store import SqliteStore

        path = layout.sqlite_store
        return SqliteStore(path, goal_id, identity=identity, existing_only=exists), path
    if provider == "file":
        from file_provider.store import FileStore, store_path

        path = store_path(directory, goal_id)
        return FileStore(path, goal_id, identity=identity, existing_only=exists), path
    raise GoalUnavailable(
        "local_authority_provider_unavailable",
        f"the provider {provider} is not available. Nothing was written, and no other was tried.",
    )


def clock_of(store: Store) -> Clock:
    """A provider that several hosts share has a `now` method, so that they share one clock."""
    return getattr(store, "now", time.time)


def require_no_sqlite_store(layout: Layout) -> None:
    """A lost selector must not quietly hand the Goal to the File provider."""
    if os.path.exists(layout.sqlite_store):
        raise _unusable(layout, "missing", f"is missing, though {layout.sqlite_store} exists")


def require_file(layout: Layout, path: str) -> None:
    try:
        present = os.stat(path).st_size > 0
    except FileNotFoundError:
        present = False
    if not present:
        raise GoalUnavailable(
            STORE_MISSING,
            f"the Goal's store {path} is missing or empty, and is never created again. Nothing "
            "was written. Put it back from a backup:"
            + command("db restore", goal_id=layout.goal_id, **{"from": "FILE"}),
        )


def require_identity(store: Store) -> None:
    """Open a selected store, so that the wrong one, or none, is told apart from a damaged one."""
    try:
        store.identity()
    except Error as error:
        store.close()
        if error.code == _MISMATCH or isinstance(error, Busy):
            raise
        faults = error.facts if isinstance(error, StoreDamaged) else {}
        raise GoalUnavailable(
            "local_authority_provider_open_failed",
            error.message,
            provider_reason_code=error.code,
            **faults,
        ) from error


def _is_selector(selector: Any, goal_id: str) -> bool:
    if not isinstance(selector, dict) or (provider := selector.get("provider")) not in PROVIDERS:
        return False
    prefix, _, digits = str(selector.get("store_identity")).partition(":")
    return (
        selector.keys() == (_KEYS | {"tenant_id"} if provider == "postgresql" else _KEYS)
        and selector["schema_version"] == _SCHEMA_VERSION
        and selector["goal_id"] == goal_id
        and prefix == provider
        and is_hex(digits, 32)
    )


def _unusable(layout: Layout, kind: str, reason: str) -> GoalUnavailable:
    return GoalUnavailable(
        f"local_authority_selector_{kind}",
        f"the provider selector {layout.selector} {reason}. Nothing was written, and no other "
        "provider was tried. Put it back from a backup.",
    )
