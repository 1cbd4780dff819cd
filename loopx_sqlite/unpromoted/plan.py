"""What a promotion carries into the store, and what makes it refuse."""

from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Registry
from loopx_sqlite.leases import read_model
from loopx_sqlite.leases.facts import Facts
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.state import MODES, first_projection
from loopx_sqlite.leases.todo_file import Problem, listed
from loopx_sqlite.unpromoted import legacy
from loopx_sqlite.unpromoted.backend import FileFacts
from loopx_sqlite.unpromoted.lease_files import LeaseFiles
from loopx_sqlite.unpromoted.markdown import Document


def new_plan(registry: Registry, layout: Layout, provider: str, now: float) -> JsonObject:
    """All that the source files hold, as it is to be saved, with a `summary` for people."""
    goal_id, registry = layout.goal_id, registry.reread()
    legacy.require_never_promoted(registry, layout)
    path = legacy.markdown_path(registry, goal_id)
    document = legacy.read_markdown(registry, goal_id)
    _require_whole(document, path)
    # In a store, the mode `legacy` would end every lease.
    mode = "hard_lease" if document.mode == "legacy" else document.mode
    todos, found, agents = document.todos, LeaseFiles(layout), registry.agents(goal_id)
    carried = {todo_id: _spelled(found[todo_id]) for todo_id in found if todo_id in todos}
    before = FileFacts(document, found, agents, now)
    after = Facts(goal_id, mode, todos, carried, agents, now)
    live = [lease for lease in map(Lease, found.values()) if lease.is_live(now)]
    for lease in live:
        _require_kept(lease, before, after)
    projection = first_projection(
        goal_id, mode, list(todos.values()), list(carried.values()), read_model.MARKDOWN_MODEL
    )
    summary = {
        "markdown": path,
        "source_handoff_mode": document.mode,
        "handoff_mode": mode,
        "todo_count": len(todos),
        "archived_todo_count": sum(todo["archive_state"] == "archive" for todo in todos.values()),
        "lease_count": len(carried),
        "live_lease_count": len(live),
        "leases_left_behind": [todo_id for todo_id in found if todo_id not in todos],
    }
    contents = {"projection": projection.value(), "validations": document.validations}
    return {"provider": provider, **contents, "summary": summary}


def _spelled(record: JsonObject) -> JsonObject:
    """A file may spell the holder loosely, but LoopX refuses a store that does."""
    lease = Lease(record)
    return record | {"owner": lease.owner, "idempotency_key": lease.idempotency_key}


def _require_whole(document: Document, path: str) -> None:
    problems = document.problems
    if document.mode not in MODES:
        reason = f"handoff_mode is not one of {', '.join(MODES)}"
        problems = [Problem(document.mode_line, reason), *problems]
    if not problems:
        return
    raise Refused(
        "markdown_not_promotable",
        f"not all of {path} can be carried into a store. Nothing was written. Correct these "
        f"lines, then try again:{listed(problems)}",
        markdown=path,
        problems=[problem._asdict() for problem in problems],
    )


def _require_kept(lease: Lease, before: Facts, after: Facts) -> None:
    """A live lease must arrive in the store, and be no less use there."""
    if lease.todo_id not in after.todos:
        reason = "its Todo is not in the Markdown"
    elif (obstacle := after.constraint(lease)) and not before.constraint(lease):
        reason = f"a promoted Goal would not renew it, because {obstacle.reason}"
    else:
        return
    raise Refused(
        "live_lease_not_promotable",
        f"{lease.owner} holds {lease.todo_id} until {lease.expires_at}, but {reason}. Nothing was "
        "written. Promote once it is released or has expired. See:"
        + command("task-lease list", goal_id=after.goal_id),
        todo_id=lease.todo_id,
    )
