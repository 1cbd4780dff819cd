"""The selector, which names a Goal's provider and store."""

import json
import os
from typing import Any, NamedTuple

from loopx_sqlite import providers
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.advice import command, join_command, restore_command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import (
    Busy,
    Error,
    GoalUnavailable,
    InvalidInput,
    InvalidJson,
    StoreDamaged,
    StoreUnsupported,
)
from loopx_sqlite.contract.provider import DEFAULT_TENANT
from loopx_sqlite.contract.store import Store, is_identifier, is_store_identity
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.leases.names import invalid

MISSING = "local_authority_selector_missing"
STORE_MISSING = "local_authority_provider_missing"
MISMATCH = "local_authority_provider_identity_mismatch"
UNAVAILABLE = "local_authority_provider_unavailable"
REPLACING = "loopx_sqlite_authority_replacement_v1"
"""The `schema_version` of what stands in for the selector while a move or a restore switches."""
UNFINISHED = "authority_replacement_unfinished"

_SCHEMA_VERSION = "loopx_local_authority_provider_v0"
_KEYS = {"schema_version", "provider", "goal_id", "store_identity"}
_PUNCTUATION = str.maketrans("", "", "_.-")


class Place(NamedTuple):
    """What a selector says."""

    provider: str
    identity: str | None = None
    tenant_id: str | None = None

    @classmethod
    def of(cls, chosen: JsonObject | None) -> "Place":
        if not chosen:
            return cls(providers.WITHOUT_SELECTOR)
        return cls(chosen["provider"], chosen["store_identity"], chosen.get("tenant_id"))

    @property
    def is_shared(self) -> bool:
        return providers.get(self.provider).is_shared


def place(layout: Layout) -> Place:
    return Place.of(read(layout))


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
        if isinstance(selector, dict) and selector.get("schema_version") == REPLACING:
            raise GoalUnavailable(
                UNFINISHED,
                "a move or a restore of this Goal has not finished. Nothing was written, and "
                f"nothing is lost. Unless it is still running, finish it:{selector.get('command')}",
            )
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


def select(layout: Layout, chosen: Place) -> None:
    tenant = {"tenant_id": chosen.tenant_id} if chosen.tenant_id else {}
    write(layout, chosen.provider, chosen.identity or "", **tenant)


def tenant(provider: str, tenant_id: str | None) -> dict[str, str]:
    """What a selector of `provider` says of its tenant."""
    if not providers.for_goal(provider).is_shared:
        if tenant_id is not None:
            rule = f"one only for {' or '.join(providers.goal_names(shared=True))}"
            raise invalid("invalid_tenant_id", "tenant id", tenant_id, rule)
        return {}
    name = DEFAULT_TENANT if tenant_id is None else tenant_id
    # Without : = or @, a connection string given here by mistake is neither stored nor echoed.
    if not (0 < len(name) <= 80 and name.isascii() and name.translate(_PUNCTUATION).isalnum()):
        raise InvalidInput(
            "invalid_tenant_id",
            "the tenant id is not valid. Nothing was written. "
            "Give 1 to 80 letters, digits or any of _.-",
        )
    return {"tenant_id": name}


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
        if error.code == MISMATCH and not providers.get(store.provider).is_shared:
            raise StoreUnsupported(error.message + _verify_first(layout), MISMATCH) from error
        if error.code in (MISMATCH, UNAVAILABLE, "store_retired") or isinstance(error, Busy):
            raise
        if error.code == "existing_authority_missing":
            message = f"{error.message} {from_backup(layout.goal_id)}"
            raise GoalUnavailable(STORE_MISSING, message) from error
        faults = error.facts if isinstance(error, StoreDamaged) else {}
        advice = "" if error.status == "unavailable" else _verify_first(layout)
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
        and selector.keys() == (_KEYS | {"tenant_id"} if provider.is_shared else _KEYS)
        and selector["schema_version"] == _SCHEMA_VERSION
        and selector["goal_id"] == goal_id
        and is_store_identity(str(selector["store_identity"]), provider.name)
        and (not provider.is_shared or is_identifier(selector["tenant_id"]))
    )


def _store_needing_selector(layout: Layout) -> str | None:
    found = layout.local_stores().items()
    return next((path for name, path in found if name != providers.WITHOUT_SELECTOR), None)


def _verify_first(layout: Layout) -> str:
    verify = command("db verify", goal_id=layout.goal_id)
    return f"\nSee whether a repair can mend it:{verify}{_last_resort(layout)}"


def _last_resort(layout: Layout) -> str:
    return "\nFailing that, go on from what is left, ending every lease:" + restore_command(
        layout.goal_id
    )


def _unusable(layout: Layout, kind: str, reason: str) -> GoalUnavailable:
    if _store_needing_selector(layout):
        rejoin = ""
    else:
        rejoin = "\nOr, if the Goal is on PostgreSQL:" + join_command(layout.goal_id, "TENANT")
    return GoalUnavailable(
        f"local_authority_selector_{kind}",
        f"the provider selector {layout.selector} {reason}. Nothing was written, and no other "
        f"provider was tried. Put it back.{_last_resort(layout)}{rejoin}",
    )
