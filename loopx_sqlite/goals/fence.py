"""The fence. A Goal is promoted, and its store is its only authority, exactly when it has one."""

import json
from typing import Any

from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.advice import restore_command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable, InvalidJson
from loopx_sqlite.contract.store import is_identifier
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.leases.names import is_hex

NEW_GOAL = "loopx_new_goal_writer_fence_v0"
IMPORTED = "loopx_cold_source_import_writer_fence_v0"
PROMOTED = "loopx_legacy_coordination_writer_fence_v0"
INVALID = "canonical_authority_fence_invalid"
REPAIR = {"action": "repair_canonical_authority_fence", "backup_required": True}


def read(layout: Layout) -> JsonObject | None:
    """The valid fence, or None if there is no fence."""
    text = read_text(layout)
    return None if text is None else parse(layout, text)


def read_text(layout: Layout) -> bytes | None:
    try:
        return files.read(layout.fence)
    except OSError as error:
        raise _invalid(layout, str(error.strerror)) from error


def parse(layout: Layout, text: bytes) -> JsonObject:
    try:
        fence: JsonObject = canonical.parse(text)
    except InvalidJson as error:
        raise _invalid(layout, error.message) from None
    if not _is_fence(fence, layout.goal_id):
        raise _invalid(layout, "it is not an engaged fence of this Goal in a known form")
    return fence


def write(layout: Layout, schema_version: str, fence_id: str, **fields: Any) -> None:
    """Raise or replace the fence, durably. Hold the maintenance lock."""
    fence = {
        "schema_version": schema_version,
        "state": "engaged",
        "goal_id": layout.goal_id,
        "fence_id": fence_id,
        **fields,
    }
    text = json.dumps(fence, indent=2).encode() + b"\n"
    parse(layout, text)
    files.replace(layout.fence, text)


def _is_fence(fence: Any, goal_id: str) -> bool:
    if not (
        isinstance(fence, dict)
        and fence.get("state") == "engaged"
        and fence.get("goal_id") == goal_id
        and is_identifier(fence.get("fence_id"))
    ):
        return False
    schema = fence.get("schema_version")
    if schema == NEW_GOAL:
        return (
            len(fence) == 7
            and is_identifier(fence.get("creation_operation_id"))
            and is_hex(fence.get("creation_identity_sha256"), 64)
            and isinstance(fence.get("creation_completed"), bool)
        )
    if schema == IMPORTED:
        return (
            len(fence) == 6
            and is_identifier(fence.get("import_operation_id"))
            and is_hex(fence.get("import_plan_sha256"), 64)
        )
    sources = ("source_version", "source_projection_sha256", "expected_shadow_provider_revision")
    return (
        schema == PROMOTED
        and all(is_identifier(fence.get(name)) for name in sources)
        and ("promotion_plan_sha256" not in fence or is_identifier(fence["promotion_plan_sha256"]))
    )


def _invalid(layout: Layout, reason: str) -> GoalUnavailable:
    return GoalUnavailable(
        INVALID,
        f"the fence {layout.fence} is not valid: {reason}. Nothing was written. "
        "Put it back from a backup; do not delete it. To raise a new one, ending every lease:"
        + restore_command(layout.goal_id),
        recovery=REPAIR,
    )
