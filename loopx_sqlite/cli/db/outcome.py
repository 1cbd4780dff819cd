"""How a backup, a restore or a move reports its plan or its result."""

from loopx_sqlite.cli.base import respond
from loopx_sqlite.cli.render import joined, page
from loopx_sqlite.contract.canonical import JsonObject

_NOTES = {
    "planned": "This is the plan, and nothing was written. Add --execute to carry it out.",
    "unfinished": "An earlier move or restore was cut short. Add --execute to deal with it first.",
    "resumed": "This finished an earlier attempt that was cut short.",
    "unchanged": "The Goal is there already. Nothing was written.",
}
_REPLICATOR = (
    "{0} does not follow a store that is replaced. Stop it first, or at once. If the Goal is still "
    "on SQLite, run `litestream reset` on its file, and start it again with a new, empty replica."
)


def respond_with(title: str, fields: JsonObject, *notes: str) -> None:
    payload = {"ok": True, **fields}
    if status := fields.get("status"):
        payload["executed"] = status not in ("planned", "unfinished", "unchanged")
    facts = [
        (name, joined(value) or "none" if isinstance(value, list) else value)
        for name, value in fields.items()
        if value is not None
    ]
    if program := fields.get("replicated_by"):
        notes += (_REPLICATOR.format(program),)
    note = "\n".join(filter(None, [*notes, _NOTES.get(str(status))]))
    respond(payload, lambda: page(title, facts, note))
