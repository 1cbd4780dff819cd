"""`db log`, `db show`, `db diff` and `db stats`, on a store of any provider."""

import json
from typing import Any

import click

from loopx_sqlite.cli.base import Command, format_option, printable, respond
from loopx_sqlite.cli.db.target import open_target, target_options
from loopx_sqlite.cli.db.words import clipped, size
from loopx_sqlite.cli.table import table
from loopx_sqlite.contract import lost
from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from loopx_sqlite.contract.errors import StoreDamaged
from loopx_sqlite.contract.store import Entry
from loopx_sqlite.dba import changes, history
from loopx_sqlite.dba.stats import stats
from loopx_sqlite.promoted.history import events_of

_CURSOR = click.IntRange(0, MAX_SAFE_INTEGER)
_VALUE_WIDTH = 100


@click.command("log", cls=Command)
@target_options
@click.option(
    "--limit",
    type=click.IntRange(1, 100_000),
    default=20,
    show_default=True,
    help="The most commits to list.",
)
@click.option("--before", type=_CURSOR, metavar="CURSOR", help="Only commits below this cursor.")
@click.option("--mentions", default="", help="Only commits whose receipts hold this text.")
@format_option
def log_command(
    goal_id: str | None, path: str | None, limit: int, before: int | None, mentions: str
) -> None:
    """List commits, newest first, each proved from its checkpoint.

    \b
    Example:
      loopx-sqlite db log --goal-id example-goal --mentions todo_work --limit 10
    """
    with open_target(goal_id, path) as target:
        entries = target.store.log(before, limit, mentions)
    older = entries[-1].cursor if len(entries) == limit and entries[-1].cursor > 1 else None

    def text() -> str:
        if not entries:
            return "No commits."
        headings = ["cursor", "operation", "changed", "owner", "version", "at"]
        more = f"\nFor older commits, add --before {older}." if older else ""
        return table(headings, map(_log_row, entries)) + more

    commits = list(map(_entry_json, entries))
    respond({"ok": True, "commits": commits, "next_before": older and str(older)}, text)


@click.command("show", cls=Command)
@target_options
@click.option("--cursor", type=_CURSOR, metavar="CURSOR", help="The commit.  [default: the newest]")
@click.option("--operation-id", help="The commit that this operation made.")
@click.option("--state", is_flag=True, help="Print the whole state after the commit too.")
@format_option
def show_command(
    goal_id: str | None, path: str | None, cursor: int | None, operation_id: str | None, state: bool
) -> None:
    """Print one proved commit: what it changed, its events and its receipts.

    \b
    Example:
      loopx-sqlite db show --goal-id example-goal --cursor 3
    """
    if cursor is not None and operation_id is not None:
        raise click.UsageError("Give --cursor or --operation-id, not both.")
    with open_target(goal_id, path) as (store, _, _):
        if operation_id is not None:
            cursor = history.cursor_of(store, operation_id)
        entry = history.commit_at(store, history.newest(store) if cursor is None else cursor)
        after = history.state_at(store, entry.cursor)
        try:
            changed = changes.between(history.state_at(store, entry.cursor - 1), after)
            changes_text = _changes_text(changed)
        except StoreDamaged as damage:  # A checkpoint is proved without the window before it.
            changed = None
            changes_text = f"Its changes are unknown: the state before has {damage.faults[0]}."
    if lost.is_placeholder(entry) and not entry.receipts[0].get("has_own_state"):
        changed = None
        changes_text = "This commit was lost to damage. Its state is the last one known before it."
    payload = {"ok": True, **_entry_json(entry), "state_digest": after.digest}
    payload["changes"] = None if changed is None else [change.as_json() for change in changed]
    if state:
        payload["projection"] = after.value()

    def text() -> str:
        names = ("cursor", "operation_id", "provider_revision", "state_digest")
        parts = [_fields({name: payload[name] for name in names}), changes_text]
        for name in ("events", "receipts", "projection")[: 3 if state else 2]:
            lines = json.dumps(payload[name], indent=2, ensure_ascii=False).split("\n")
            parts.append(f"{name}: " + "\n".join(map(printable, lines)))
        return "\n\n".join(parts)

    respond(payload, text)


@click.command("diff", cls=Command)
@click.argument("old", metavar="A", type=_CURSOR)
@click.argument("new", metavar="[B]", type=_CURSOR, required=False)
@target_options
@format_option
def diff_command(old: int, new: int | None, goal_id: str | None, path: str | None) -> None:
    """Compare the proved states at cursors A and B, by lease, Todo and field.

    B defaults to the newest commit. Cursor 0 is the empty state.

    \b
    Example:
      loopx-sqlite db diff --goal-id example-goal 2 5
    """
    with open_target(goal_id, path) as (store, _, _):
        new = history.newest(store) if new is None else new
        changed = changes.between(history.state_at(store, old), history.state_at(store, new))
    listed = [change.as_json() for change in changed]
    payload = {"ok": True, "from": str(old), "to": str(new), "changes": listed}
    respond(payload, lambda: f"From cursor {old} to {new}:\n\n{_changes_text(changed)}")


@click.command("stats", cls=Command)
@target_options
@format_option
def stats_command(goal_id: str | None, path: str | None) -> None:
    """Count a store's commits, Todos and leases, and show where its bytes go.

    \b
    Example:
      loopx-sqlite db stats --goal-id example-goal
    """
    with open_target(goal_id, path) as target:
        found = stats(target)
    respond({"ok": True, **found}, lambda: _stats_text(found))


def _entry_json(entry: Entry) -> JsonObject:
    return {
        "cursor": str(entry.cursor),
        "provider_revision": entry.revision,
        "operation_id": entry.operation_id,
        "events": entry.events,
        "receipts": entry.receipts,
    }


def _log_row(entry: Entry) -> list[object]:
    kind, colon, rest = entry.operation_id.partition(":")
    lease = next(events_of(entry), None)
    targets = ["(lost)"] if lost.is_placeholder(entry) else history.targets(entry)
    return [
        entry.cursor,
        clipped(kind, 40) + colon + clipped(rest, 9),
        clipped(" ".join(targets), _VALUE_WIDTH) or None,
        *((lease.owner, lease.version, lease.at) if lease else (None, None, None)),
    ]


def _changes_text(changed: list[changes.Change]) -> str:
    lines, last_heading = [], None
    for kind, todo_id, path, before, after in changed:
        heading = kind if todo_id is None else f"{kind} {todo_id}"
        if not path:
            sign, record = ("+", after) if before is changes.ABSENT else ("-", before)
            lines.append(f"{sign} {heading}")
            lines += [f"    {k}: {_value(v)}" for k, v in record.items() if k != "todo_id"]
        else:
            if heading != last_heading:
                lines.append(f"~ {heading}")
            lines.append(f"    {'.'.join(path)}: {_value(before)} -> {_value(after)}")
        last_heading = heading
    return "\n".join(map(printable, lines)) or "No change to the state."


def _value(value: Any) -> str:
    if value is changes.ABSENT:
        return "(absent)"
    return clipped(json.dumps(value, ensure_ascii=False), _VALUE_WIDTH)


def _fields(fields: JsonObject) -> str:
    width = max(map(len, fields))
    return "\n".join(
        f"{name:{width}}  {'-' if value is None else printable(value)}"
        for name, value in fields.items()
    )


def _stats_text(found: JsonObject) -> str:
    facts = found | found.get(found["provider"], {})
    members, tables = facts.pop("member_bytes"), facts.pop("tables", None)
    facts.pop(found["provider"], None)
    for name in ("todos", "leases"):
        facts[name] = ", ".join(f"{n} {status}" for status, n in sorted(facts[name].items())) or 0
    for name in facts:
        if name.endswith("_bytes"):
            facts[name] = size(facts[name])
    largest = sorted(members, key=members.get, reverse=True)[:10]
    parts = [
        _fields({name.removesuffix("_bytes"): value for name, value in facts.items()}),
        table(["member of the state", "size"], [(key, size(members[key])) for key in largest]),
    ]
    if tables:
        rows = [(t["name"], t["pages"], size(t["bytes"]), size(t["unused_bytes"])) for t in tables]
        parts.append(table(["table or index", "pages", "size", "unused"], rows))
    return "\n\n".join(parts)
