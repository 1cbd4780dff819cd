"""The selector, which names a Goal's provider and store."""

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

from loopx_sqlite import providers
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.advice import last_resort, restore_command, verify_first
from loopx_sqlite.contract.errors import (
    Busy,
    Error,
    GoalUnavailable,
    InvalidJson,
    StoreDamaged,
    StoreUnsupported,
)
from loopx_sqlite.contract.store import Store, is_identifier, is_store_identity
from loopx_sqlite.goals import witness
from loopx_sqlite.goals.layout import Layout

MISSING = "local_authority_selector_missing"
STORE_MISSING = "local_authority_provider_missing"
MISMATCH = "local_authority_provider_identity_mismatch"
UNAVAILABLE = "local_authority_provider_unavailable"
REPLACING = "loopx_sqlite_authority_replacement_v1"
"""The `schema_version` of what stands in for the selector while a move or a restore switches."""
UNFINISHED = "authority_replacement_unfinished"
KEPT = "selector.json"
"""The name under which a move or a restore keeps the selector that it replaced."""

_SCHEMA_VERSION = "loopx_local_authority_provider_v0"
_KEYS = {"schema_version", "provider", "goal_id", "store_identity"}


class Place(NamedTuple):
    """What a selector says. `Place()` is where a Goal without one is."""

    provider: str = providers.WITHOUT_SELECTOR
    identity: str | None = None
    tenant_id: str | None = None


def place(layout: Layout) -> Place:
    return read(layout) or Place()


def read(layout: Layout) -> Place | None:
    """None if there is no selector. One that is not valid is refused."""
    text = read_text(layout)
    return None if text is None else parse(layout, text)


def read_text(layout: Layout) -> bytes | None:
    try:
        return files.read(layout.selector)
    except OSError as error:
        raise _unusable(layout, "unavailable", f"cannot be read: {error.strerror}") from error


def parse(layout: Layout, text: bytes) -> Place:
    try:
        selector = canonical.parse(text)
    except InvalidJson as error:
        raise _unusable(layout, "invalid", f"is not JSON: {error.message}") from None
    if not _is_selector(selector, layout.goal_id):
        if isinstance(selector, dict) and selector.get("schema_version") == REPLACING:
            raise GoalUnavailable(
                UNFINISHED,
                "a move or a restore of this Goal has not finished. Nothing was written, and "
                f"nothing is lost. Unless it is still running, finish it:{selector.get('command')}",
            )
        raise _unusable(layout, "invalid", "does not name a provider and a store for this Goal")
    if _is_outdated(layout, selector["provider"], selector["store_identity"]):
        raise _unusable(layout, "invalid", "is from before the Goal's last move or restore")
    return Place(selector["provider"], selector["store_identity"], selector.get("tenant_id"))


def write(
    layout: Layout, provider: str, identity: str | None, tenant_id: str | None = None
) -> None:
    """Select a store, durably. Hold the maintenance lock."""
    selector = _fields(layout, Place(provider, identity, tenant_id))
    files.replace(layout.selector, json.dumps(selector, indent=2).encode() + b"\n")


def require_no_other_store(layout: Layout) -> None:
    """A lost selector must not quietly hand the Goal to the provider that needs none."""
    if path := _store_needing_selector(layout):
        raise _unusable(layout, "missing", f"is missing, though {path} exists")


def require_file(layout: Layout, path: str) -> None:
    try:
        present = os.stat(path).st_size > 0
    except FileNotFoundError:
        present = False
    if not present:
        raise GoalUnavailable(
            STORE_MISSING,
            f"the Goal's store {path} is missing or empty, and is never created again. Nothing "
            f"was written. {from_backup(layout.goal_id)}",
        )


def from_backup(goal_id: str) -> str:
    """The ways forward for a Goal of whose store nothing is left."""
    return (
        f"Put the store back if it was moved. Or restore a backup:"
        f"{restore_command(goal_id, 'FILE')}\n"
        f"Without one, start again with no Todos:{restore_command(goal_id, 'empty')}"
    )


def require_identity(layout: Layout, store: Store) -> None:
    """Open a selected store, so that the wrong one, or none, is told apart from a damaged one."""
    try:
        store.identity()
    except Error as error:
        store.close()
        if error.code == MISMATCH:
            advice = providers.get(store.provider).advice_on_wrong_identity(layout.goal_id)
            raise StoreUnsupported(error.message + advice, MISMATCH) from error
        if error.code in (UNAVAILABLE, "store_retired") or isinstance(error, Busy):
            raise
        if error.code == "existing_authority_missing":
            message = f"{error.message} {from_backup(layout.goal_id)}"
            raise GoalUnavailable(STORE_MISSING, message) from error
        faults = error.facts if isinstance(error, StoreDamaged) else {}
        advice = "" if error.status == "unavailable" else verify_first(layout.goal_id)
        raise GoalUnavailable(
            "local_authority_provider_open_failed",
            error.message + advice,
            provider_reason_code=error.code,
            **faults,
        ) from error


def _is_selector(selector: Any, goal_id: str) -> bool:
    if not isinstance(selector, dict) or selector.get("provider") not in providers.NAMES:
        return False
    provider = providers.get(selector["provider"])
    return (
        not provider.goal_refusal
        and selector.keys() == _KEYS.union(provider.selector_keys)
        and selector["schema_version"] == _SCHEMA_VERSION
        and selector["goal_id"] == goal_id
        and is_store_identity(str(selector["store_identity"]), provider.name)
        and all(is_identifier(selector[key]) for key in provider.selector_keys)
    )


def _fields(layout: Layout, place: Place) -> dict[str, str]:
    return {
        "schema_version": _SCHEMA_VERSION,
        "provider": place.provider,
        "goal_id": layout.goal_id,
        "store_identity": place.identity or "",
        **({"tenant_id": place.tenant_id} if place.tenant_id else {}),
    }


def _is_outdated(layout: Layout, provider: str, identity: str) -> bool:
    """Whether a switch took this store out of service. It leaves only the new one a witness."""
    # A store file that is in place may be one that LoopX has just migrated to.
    if os.path.lexists(layout.witness(identity)) or provider in layout.local_stores():
        return False
    with suppress(OSError):
        witnessed_at = max(map(os.path.getmtime, witness.all_of(layout)), default=0)
        return any(
            os.path.getmtime(kept) <= witnessed_at
            and identity.encode() in (files.read(kept) or b"")
            for kept in layout.replacements(KEPT)
        )
    return False


def _advice_from_witness(layout: Layout) -> str:
    """What to write, if the Goal's only store file is the one that was last written to."""
    with suppress(OSError):
        identity = witness.newest_identity(layout) or ""
        if list(layout.local_stores()) == [provider := identity.partition(":")[0]]:
            fields = json.dumps(_fields(layout, Place(provider, identity)), ensure_ascii=False)
            return f" Or make it hold this, which loses nothing:\n  {fields}"
    return ""


def _store_needing_selector(layout: Layout) -> str | None:
    found = layout.local_stores().items()
    return next((path for name, path in found if name != providers.WITHOUT_SELECTOR), None)


def _unusable(layout: Layout, kind: str, reason: str) -> GoalUnavailable:
    advice = _advice_from_witness(layout) + last_resort(layout.goal_id)
    if not _store_needing_selector(layout):
        for name in providers.goal_names():
            advice += providers.get(name).advice_on_lost_selector(layout.goal_id)
    return GoalUnavailable(
        f"local_authority_selector_{kind}",
        f"the provider selector {layout.selector} {reason}. Nothing was written, and no other "
        f"provider was tried. Put the newest one back.{advice}",
    )
