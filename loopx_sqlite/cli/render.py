"""Results as Markdown, in the shape that LoopX prints: a title, then one line for each fact."""

from collections.abc import Iterable

from loopx_sqlite.cli.base import printable, with_global_options
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject

_TODO_FIELDS = ("goal_id", "todo_id", "attempts", "max_attempts", "todo_status")
_LEASE_FIELDS = ("goal_id", "todo_id", "owner", "version", "lease_epoch", "status", "expires_at")


def page(title: str, facts: Iterable[tuple[str, object]], note: str = "") -> str:
    lines = [f"# {title}", "", *(f"- {name}: `{printable(value)}`" for name, value in facts)]
    return "\n".join([*lines, "", *map(printable, note.split("\n"))] if note else lines)


def lease_page(payload: JsonObject, note: str = "") -> str:
    """Any `task-lease` response. `status` is the lease's, so the request's is called `result`."""
    facts: list[tuple[str, object]] = [
        (name, payload[name]) for name in ("ok", "action", "error_code") if name in payload
    ]
    for label, name in (("result", "status"), ("active", "active"), ("state", "state")):
        if name in payload:
            facts.append((label, payload[name]))
    if lease := payload.get("lease"):
        facts += [(name, lease.get(name)) for name in _LEASE_FIELDS]
        facts.append(("write_scopes", joined(lease.get("write_scopes"))))
        repository = lease.get("write_repository") or "unknown (conservative overlap)"
        facts.append(("write_repository", repository))
    if todo := payload.get("todo"):
        facts.append(("text", todo["text"]))
    for label, name in (("overlaps", "integration_overlap_advisories"), ("conflict", "conflicts")):
        for other in payload.get(name, ()):
            scopes = joined(other["write_scopes"])
            facts.append((label, f"{other['todo_id']} by {other['owner']}: {scopes}"))
    if payload.get("transfer_claim"):
        facts.append(("committed claim owner", payload["claimed_by"]))
        facts.append(("Todo projection delivery", payload["projection_delivery"]))
    if payload.get("historical"):
        note = with_global_options(_history_note(payload))
    return page("LoopX Task Lease", facts, payload.get("error") or note)


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02d}m" if hours else f"{minutes}m{rest:02d}s"


def joined(scopes: object) -> str:
    return ", ".join(map(str, scopes)) if isinstance(scopes, list) else ""


def _history_note(payload: JsonObject) -> str:
    origin = f"cursor {payload['cursor']}" if "cursor" in payload else "its receipt file"
    note = (
        f"This is history: the original result of this request, from {origin}.\n"
        "It was not carried out again, and does not show who holds the lease now."
    )
    if not (lease := payload.get("lease")):
        return note
    goal_id = (payload.get("original_receipt") or lease)["goal_id"]
    inspect = command("task-lease inspect", goal_id=goal_id, todo_id=lease["todo_id"])
    return f"{note} For that:{with_global_options(inspect)}"


def todo_page(payload: JsonObject) -> str:
    """Any change to one Todo."""
    facts = [("ok", True), ("command", payload["command"]), ("result", payload["status"])]
    facts += [(name, payload[name]) for name in _TODO_FIELDS if name in payload]
    note = ""
    if payload["status"] == "replayed":
        cursor = payload["cursor"]
        note = f"This is history: the original result of this request, from cursor {cursor}."
    elif (payload["command"], payload["status"]) == ("complete", "no_change"):
        note = "It was done already, so this request and its evidence are not part of the Todo."
    return page("Todo", facts, note)
