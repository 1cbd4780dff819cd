"""The switch from one store to the next, which a crash at any point leaves ready to be finished.

Its record takes the selector's place. LoopX refuses that as an invalid selector and we name the
command to run, so no store is the authority until the new selector replaces it in one rename.
Before the record is sealed it can only be undone; afterwards it can only be finished. Every
function here needs the maintenance lock, and is safe to repeat.
"""

import json
import os
import shutil
from contextlib import suppress
from typing import NamedTuple

from loopx_sqlite import providers
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Error, InvalidJson, Refused
from loopx_sqlite.contract.maintenance import STAGING
from loopx_sqlite.goals import fence, selector, witness
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.selector import Place


class Switch(NamedTuple):
    command: str
    """The one that finishes it."""
    name: str
    """Of the directory that holds the new store until the switch, and the old one after it."""
    old: Place
    new: Place
    sealed_at: tuple[int, str] | None = None
    """The new store's cursor and fingerprint, once it is complete."""
    new_fence: JsonObject | None = None


def attempt_directory(layout: Layout, name: str) -> str:
    """Where a move or a restore stages the new store, and then keeps the old one."""
    return os.path.join(layout.replaced, name)


def has_replaced(layout: Layout, identity: str) -> bool:
    """Whether an earlier store of the Goal had this identity too, as File stores do."""
    return bool(layout.replacements(os.path.basename(layout.witness(identity))))


def pending(layout: Layout) -> Switch | None:
    """The switch that was cut short. One that cannot be read is just an invalid selector."""
    with suppress(InvalidJson, KeyError, TypeError):
        record = canonical.parse(selector.read_text(layout) or b"")
        if (record["schema_version"], record["goal_id"]) == (selector.REPLACING, layout.goal_id):
            switch = Switch(*(record[field] for field in Switch._fields))
            if os.path.basename(switch.name) == switch.name:
                return switch._replace(old=Place(*switch.old), new=Place(*switch.new))
    return None


def record(layout: Layout, switch: Switch) -> None:
    if pending(layout) is None and (text := selector.read_text(layout)) is not None:
        files.replace(f"{attempt_directory(layout, switch.name)}/{selector.KEPT}", text)
    fields = {"schema_version": selector.REPLACING, "goal_id": layout.goal_id, **switch._asdict()}
    files.replace(layout.selector, json.dumps(fields, indent=2).encode() + b"\n")


def retire(layout: Layout, switch: Switch) -> None:
    """Stop other hosts from writing to the old store."""
    old, attempt = switch.old, attempt_directory(layout, switch.name)
    providers.maintenance(old.provider).retire(layout.address(*old), attempt, switch.new.provider)


def undo(layout: Layout, switch: Switch) -> None:
    """Give the Goal back to the old store, which has not been touched."""
    old, attempt = switch.old, attempt_directory(layout, switch.name)
    providers.maintenance(old.provider).reinstate(layout.address(*old), attempt)
    if os.path.exists(kept := f"{attempt}/{selector.KEPT}"):
        os.replace(kept, layout.selector)
    elif old.identity:
        selector.write(layout, *old)
    else:
        files.discard(layout.selector)
    files.sync_directory(os.path.dirname(layout.selector))


def finish(layout: Layout, switch: Switch) -> None:
    """Set the old store aside, put the new one in its place, and select it."""
    directory, new = attempt_directory(layout, switch.name), switch.new
    assert switch.sealed_at
    assert new.identity
    if switch.new_fence:
        if (text := fence.read_text(layout)) and not os.path.exists(f"{directory}/fence.json"):
            files.replace(f"{directory}/fence.json", text)
        fence.write(layout, fence.NEW_GOAL, switch.name, **switch.new_fence)
    if not providers.maintenance(new.provider).install(layout.address(*new), directory):
        undo(layout, switch)  # Nobody has seen the new store, so there is still a way back.
        raise name_taken(layout, new.tenant_id)
    # Clear every other provider's place, since a migration by LoopX leaves its source behind.
    for provider in providers.goal_names():
        if provider != new.provider:
            providers.maintenance(provider).clear(layout.address(provider), directory)
    # A new File store has the old one's identity, and would be held to the old one's witness.
    for path in witness.all_of(layout):
        os.replace(path, f"{directory}/{os.path.basename(path)}")
        files.sync_directory(os.path.dirname(path))
    witness.write(layout.witness(new.identity), *switch.sealed_at)
    selector.write(layout, *new)


def discard_unused_copies(layout: Layout) -> None:
    """Remove what attempts that never switched had copied. Not while a switch is pending."""
    for directory in layout.replacements():
        for provider in providers.goal_names():
            with suppress(Error):
                providers.maintenance(provider).discard_staged(layout.address(provider), directory)
        shutil.rmtree(f"{directory}/{STAGING}", ignore_errors=True)
        with suppress(OSError):
            os.rmdir(directory)


def name_taken(layout: Layout, tenant_id: str | None) -> Refused:
    return Refused(
        "goal_already_exists",
        f"the tenant {tenant_id} of this database has a Goal {layout.goal_id!r} in service. Both "
        "Goals are as they were. Choose another tenant with --tenant-id.",
    )
