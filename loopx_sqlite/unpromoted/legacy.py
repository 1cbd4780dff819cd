"""Where an unpromoted Goal keeps its Todos, and the locks of those who write its files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable
from loopx_sqlite.contract.lock import FileLock
from loopx_sqlite.goals import selector, witness
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import Registry, native_path
from loopx_sqlite.unpromoted.markdown import Document, MalformedMarkdown

WAIT_SECONDS = 5
MAX_MARKDOWN_MIB = 64
UNREADABLE = "todo_projection_unavailable"
_EVENT_LOG_FIELDS = ("state_event_log", "state_events_file", "event_log")


def markdown_path(registry: Registry, goal_id: str) -> str:
    """With its links resolved, because LoopX puts its lock beside the real file."""
    entry = registry.require(goal_id)
    path = _entry_path(registry, entry, "state_file")
    if path is None:
        raise _unreadable(registry.path, "the Goal's entry has no state_file")
    return os.path.realpath(path)


def read_markdown(registry: Registry, goal_id: str, known: Document | None = None) -> Document:
    """The Goal's Markdown as it is now: `known` itself, if the bytes are the same."""
    path, entry = markdown_path(registry, goal_id), registry.require(goal_id)
    named = (_entry_path(registry, entry, field) for field in _EVENT_LOG_FIELDS)
    for log in filter(None, [*named, os.path.join(os.path.dirname(path), "events.jsonl")]):
        if os.path.isfile(log) and os.path.getsize(log):
            reason = "the Goal keeps Todos in this event log, which only LoopX reads"
            raise _unreadable(log, reason, "Use LoopX for this Goal.")
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_MARKDOWN_MIB << 20:
                raise _unreadable(path, f"it is larger than {MAX_MARKDOWN_MIB} MiB")
            content = file.read()
        return known if known and known.content == content else Document(content)
    except OSError as error:
        raise _unreadable(path, str(error.strerror)) from error
    except MalformedMarkdown as error:
        raise _unreadable(path, str(error)) from None


def require_never_promoted(registry: Registry, layout: Layout) -> None:
    """A Goal that has had a store never falls back on these files, whatever has gone missing."""
    goal_id = layout.goal_id
    if found := witness.all_of(layout):
        raise GoalUnavailable(
            "canonical_authority_required",
            f"the Goal {goal_id!r} has had a store, as {found[0]} shows, but that and its fence "
            "are gone. Its lease files are out of date. Nothing was written. "
            + selector.from_backup(goal_id),
        )
    if (registry.entry(goal_id) or {}).get("creation_operation_id"):
        raise GoalUnavailable(
            "canonical_authority_required",
            f"the Goal {goal_id!r} was created with a store, but has no fence and no commit. "
            "Nothing was written. Check --runtime-root; or, if its creation was cut short, finish "
            "it:" + command("goal init", goal_id=goal_id),
        )


def require_no_shadow(authority: Authority) -> None:
    """LoopX can mirror each write to these files into a shadow store, which we would bypass."""
    authority.require_writable()
    path = authority.layout.management_state
    if (text := files.read(path)) and canonical.parse(text)["status"] == "active":
        raise GoalUnavailable(
            "shadow_capture_requires_loopx",
            f"LoopX is mirroring this Goal into a shadow store ({path} says active), so only "
            "LoopX can change it. Nothing was written.",
        )


@contextmanager
def lease_locks(layout: Layout) -> Iterator[None]:
    """What every writer of a lease file holds."""
    with (
        FileLock(_writer(layout, "task-lease"), WAIT_SECONDS),
        FileLock(f"{layout.legacy_leases}/.task-leases", WAIT_SECONDS),
    ):
        yield


@contextmanager
def all_locks(layout: Layout, markdown: str) -> Iterator[None]:
    """Keeps out every writer of Todos, leases and the fence. Hold the maintenance lock."""
    with (
        FileLock(_writer(layout, "todo"), WAIT_SECONDS),
        FileLock(markdown, WAIT_SECONDS),
        lease_locks(layout),
        FileLock(layout.fence, WAIT_SECONDS),
    ):
        yield


def file_text(record: JsonObject) -> bytes:
    """A JSON file's bytes, as LoopX writes them."""
    text = json.dumps(record, indent=2, ensure_ascii=False) + "\n"
    return text.encode("utf-8", "backslashreplace")


def _writer(layout: Layout, kind: str) -> str:
    return f"{layout.transition_directory}/legacy-{kind}-writer-{layout.short_digest}"


def _entry_path(registry: Registry, entry: JsonObject, field: str) -> str | None:
    if not entry.get(field):
        return None
    parts = [entry.get("repo") or ".", entry[field]]
    if not all(isinstance(part, str) and canonical.is_plain_text(part) for part in parts):
        raise _unreadable(registry.path, f"the Goal's repo or {field} is not a path")
    return os.path.join(registry.project_root, *map(os.path.expanduser, map(native_path, parts)))


def _unreadable(path: str, reason: str, remedy: str = "Correct that and try again.") -> Exception:
    return GoalUnavailable(
        UNREADABLE,
        f"cannot read the Goal's Todos from {path}: {reason}. Nothing was written. {remedy}",
    )
