"""Promoting a Goal: save the plan, raise the fence, make the first commit, drop the plan.

Until the fence is up, the source files are the only authority and a saved plan means nothing.
From then on nobody may write them, and the plan, which the fence names by its digest, holds all
that they held. So after a crash the same call carries on from the plan, whatever became of them.
"""

import os
import time
from contextlib import closing
from hashlib import sha256

from loopx_sqlite import providers
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Error, GoalUnavailable, OutcomeUnknown, Refused
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.goals import fence, gitignore, selector, witness
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.creation import start_store
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Registry
from loopx_sqlite.goals.witness import WitnessedStore
from loopx_sqlite.leases import names
from loopx_sqlite.leases.times import Clock
from loopx_sqlite.unpromoted import legacy
from loopx_sqlite.unpromoted.plan import new_plan


def promote(
    registry: Registry, layout: Layout, provider: str | None, execute: bool, clock: Clock | None
) -> JsonObject:
    """The plan's summary, with a `status`: planned, unfinished, promoted or already_promoted."""
    registry.require(layout.goal_id)
    clock = clock or time.time
    with closing(Authority(layout)) as authority:
        if not execute:
            return _preview(authority, registry, provider, clock)
        with authority.lock:
            if _is_finished(authority):
                files.discard(_plan_path(layout))
                return _already_promoted(layout, provider)
            if fence.read(layout):
                plan = _saved_plan(layout, provider)
            else:
                _target(authority, provider)  # Before locking, which creates directories.
                with legacy.all_locks(layout, legacy.markdown_path(registry, layout.goal_id)):
                    plan = new_plan(registry, layout, _target(authority, provider), clock())
                    _raise_fence(layout, plan)
            gitignore.hide_stores_if_in_git(layout.root)
            _finish(layout, plan)
    return _report("promoted", plan)


def await_end(authority: Authority) -> None:
    """Wait for a promotion that is running, and refuse if one was cut short."""
    layout = authority.layout
    if not os.path.exists(_plan_path(layout)):
        return
    with authority.lock:
        if _is_unfinished(authority):
            raise GoalUnavailable(
                "promotion_unfinished",
                "the Goal's promotion was cut short. Nothing was written, and nothing is lost: "
                f"its Todos and leases are in {_plan_path(layout)}. Finish it:"
                + command("goal promote --execute", goal_id=layout.goal_id),
            )


def _is_unfinished(authority: Authority) -> bool:
    """A crash can leave the plan behind the first commit, and then it must never be used again."""
    layout = authority.layout
    if not os.path.exists(_plan_path(layout)) or witness.all_of(layout) or not _read_plan(layout):
        return False
    return selector.read(layout) is None or not authority.has_commits()


def _preview(
    authority: Authority, registry: Registry, provider: str | None, clock: Clock
) -> JsonObject:
    layout = authority.layout
    if _is_finished(authority):
        return _already_promoted(layout, provider)
    if fence.read(layout):
        return _report("unfinished", _saved_plan(layout, provider))
    return _report("planned", new_plan(registry, layout, _target(authority, provider), clock()))


def _is_finished(authority: Authority) -> bool:
    layout = authority.layout
    if fence.read(layout) is None:
        return authority.is_promoted()  # Refuses a store that has lost its fence.
    if _is_unfinished(authority):
        return False
    if authority.store().head() is None:
        raise GoalUnavailable(
            "canonical_lease_authority_unavailable",
            f"the Goal has a fence, but its store has no commit and {_plan_path(layout)} holds no "
            "plan that the fence names. Nothing was written. If `goal init` was cut short, run "
            "it again; otherwise put the store or that file back from a backup.",
        )
    return True


def _target(authority: Authority, wanted: str | None) -> str:
    """The provider to fill. What would stop the first commit must be found before the fence."""
    layout = authority.layout
    legacy.require_no_shadow(authority)
    selected = selector.read(layout)
    provider = wanted or (selected.provider if selected else providers.DEFAULT)
    if provider not in providers.local_names():
        rule = "sqlite or file; `goal move` can take it further"
        raise names.invalid("invalid_provider", "provider", provider, rule)
    with closing(layout.open_store(provider)) as store:
        identity = store.identity()
        if selected and selected.provider == provider and selected.identity != identity:
            reason = f"the {provider} store that {layout.selector} selects is gone or replaced"
        elif identity and WitnessedStore(store, layout.witness(identity)).head():
            reason = f"its {provider} store holds a history already"
        else:
            return provider
    raise GoalUnavailable(
        "promotion_target_unusable",
        f"cannot promote the Goal: {reason}. Nothing was written. If it was promoted before, "
        "put its fence and store back from a backup; otherwise choose another --provider.",
    )


def _raise_fence(layout: Layout, plan: JsonObject) -> None:
    text = canonical.encode(plan)
    files.replace(_plan_path(layout), text)
    digest = sha256(text).hexdigest()
    operation_id = f"goal-promote:{digest[:32]}"
    fields = {"import_operation_id": operation_id, "import_plan_sha256": digest}
    fence.write(layout, fence.IMPORTED, f"cold-import:{operation_id}", **fields)


def _finish(layout: Layout, plan: JsonObject) -> None:
    raised, provider = fence.read(layout) or {}, plan["provider"]
    record = {
        "goal_id": layout.goal_id,
        "operation_id": raised["import_operation_id"],
        "import_plan_sha256": raised["import_plan_sha256"],
        "source_projection_sha256": canonical.digest(plan["projection"]),
    }
    first = Commit(
        expected_revision=None,
        operation_id=record["operation_id"],
        projection=plan["projection"],
        events=[record | {"schema_version": "loopx_cold_source_import_event_v0"}],
        receipts=[record | {"schema_version": "loopx_cold_source_import_receipt_v0"}],
    )
    try:
        for todo_id, declaration in plan["validations"].items():
            _save_validation(layout, todo_id, declaration)
        selected = selector.read(layout)
        if selected is None or selected.provider != provider:
            with closing(layout.open_store(provider)) as store:
                selector.write(layout, provider, store.create())
        if not start_store(layout, first):
            raise GoalUnavailable("promotion_target_unusable", "the store holds another history")
        # Gone for good, so that a store which is lost later can never start over from it.
        files.discard(_plan_path(layout))
        files.sync_directory(f"{layout.root}/loopx-sqlite")
    except (Error, OSError) as error:
        name = error.code if isinstance(error, Error) else error.strerror
        raise OutcomeUnknown(
            "promotion_unfinished",
            f"the fence is up, but the store could not be filled ({name}). Nothing is lost, and "
            "no lease can change until this is finished:"
            + command("goal promote --execute", goal_id=layout.goal_id),
            cause=str(error),
        ) from error


def _save_validation(layout: Layout, todo_id: str, declaration: JsonObject) -> None:
    """Where LoopX looks for the command behind a Todo's `completion_validation_sha256`."""
    record = {
        "schema_version": "loopx_todo_completion_validation_declaration_v0",
        "goal_id": layout.goal_id,
        "todo_id": todo_id,
        "declaration_sha256": canonical.digest(declaration),
        "declaration": declaration,
    }
    directory = f"{layout.root}/goals/{layout.goal_id}/todo-validation-declarations"
    files.replace(f"{directory}/{todo_id}.json", legacy.file_text(record))


def _plan_path(layout: Layout) -> str:
    return f"{layout.root}/loopx-sqlite/promotion-{layout.short_digest}.json"


def _read_plan(layout: Layout) -> JsonObject:
    """The plan that the fence names; empty if there is none."""
    text, raised = files.read(_plan_path(layout)), fence.read(layout) or {}
    if text is None or sha256(text).hexdigest() != raised.get("import_plan_sha256"):
        return {}
    plan: JsonObject = canonical.decode(text)
    return plan


def _saved_plan(layout: Layout, provider: str | None) -> JsonObject:
    plan = _read_plan(layout)
    if not plan:  # Only a preview, which takes no lock, can see a promotion finish under it.
        raise Refused("authority_source_changed", "the Goal was promoted just now. Try again.")
    if provider not in (None, plan["provider"]):
        raise Refused(
            "promotion_unfinished",
            f"a promotion to {plan['provider']} is under way. Nothing was written. Finish it, and "
            "then use `goal move`:" + command("goal promote --execute", goal_id=layout.goal_id),
        )
    return plan


def _already_promoted(layout: Layout, wanted: str | None) -> JsonObject:
    provider = selector.place(layout).provider
    if wanted and providers.for_goal(wanted).name != provider:
        raise Refused(
            "goal_already_promoted",
            f"the Goal is promoted already, and its provider is {provider}. Nothing was written. "
            "To change that:" + command("goal move", goal_id=layout.goal_id, to=wanted),
        )
    return {"status": "already_promoted", "provider": provider}


def _report(status: str, plan: JsonObject) -> JsonObject:
    return {"status": status, "provider": plan["provider"], **plan["summary"]}
