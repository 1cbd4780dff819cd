"""Changing the registry without losing what others put there."""

import fcntl
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy
from loopx_sqlite.contract.lock import FileLock, require_still_held
from loopx_sqlite.goals.registry import (
    Registry,
    agent_lists,
    global_registry_path,
    invalid_registry,
    payload_digest,
)
from loopx_sqlite.leases import names

_WAIT_SECONDS = 10
_WRITER_PROTOCOL = "goal_instance_v1"


@contextmanager
def rewrite_locks(path: str) -> Iterator[None]:
    """Both locks that LoopX takes to rewrite a registry or a Goal's Markdown."""
    with FileLock(path, _WAIT_SECONDS):
        descriptor = files.open_or_create(f"{path}.lock", os.O_RDWR)
        try:
            _flock(descriptor, f"{path}.lock")
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough after a fork.
            os.close(descriptor)


@contextmanager
def editing(registry: Registry) -> Iterator[Registry]:
    """A private, current reading. Changes to its `document` are saved on a clean exit."""
    path = os.path.realpath(registry.path)
    with rewrite_locks(path):
        current = registry.reread()
        draft = Registry(current.path, current.text)
        yield draft
        if draft.document != current.document:
            _save(path, draft)


def add_agents(registry: Registry, goal_id: str, agents: Sequence[str]) -> list[str]:
    """Register `agents`, and return those that were new."""
    wanted, added = names.agent_list(agents), set[str]()
    with _editing_every_copy(registry, goal_id) as drafts:
        for draft in drafts:
            if missing := [name for name in wanted if name not in draft.agents(goal_id)]:
                entry = draft.require(goal_id)
                coordination = entry["coordination"] = entry.get("coordination") or {}
                if not isinstance(coordination, dict):
                    raise invalid_registry(draft.path, "the Goal's coordination is not an object")
                coordination["registered_agents"] = _listed(coordination) + missing
                coordination.setdefault("agent_model", "peer_v1")
                added.update(missing)
    return [name for name in wanted if name in added]


def remove_agents(registry: Registry, goal_id: str, agents: Sequence[str]) -> list[str]:
    """Take `agents` off every list of the Goal, and return those that were on one."""
    unwanted, removed = names.agent_list(agents), set[str]()
    with _editing_every_copy(registry, goal_id) as drafts:
        for draft in drafts:
            removed.update(draft.agents(goal_id))
            for place in agent_lists(draft.require(goal_id)):
                listed = _listed(place)
                kept = [item for item in listed if set(names.agents([item])).isdisjoint(unwanted)]
                if kept != listed:
                    place["registered_agents"] = kept
    return [name for name in unwanted if name in removed]


def _listed(place: JsonObject) -> list[Any]:
    listed = place.get("registered_agents") or []
    return listed if isinstance(listed, list) else [listed]


@contextmanager
def _editing_every_copy(registry: Registry, goal_id: str) -> Iterator[list[Registry]]:
    """Both are locked before either is saved. After a crash, the same edit mends the other."""
    with ExitStack() as stack:
        yield [stack.enter_context(editing(copy)) for copy in _copies(registry, goal_id)]


def _copies(registry: Registry, goal_id: str) -> list[Registry]:
    """The project's registry, and then the host's if LoopX has copied the Goal into that."""
    registry.require(goal_id)
    own_path = os.path.realpath(registry.path)
    host_path = os.path.realpath(global_registry_path(registry.runtime_root))
    if own_path != host_path:
        host = Registry.read(host_path)
        is_copied = host.listed_path(goal_id, "source_registry") == own_path
        return [registry, host] if is_copied else [registry]
    source_path = registry.listed_path(goal_id, "source_registry")
    if source_path is None or source_path == own_path:
        return [registry]
    source = Registry.read(source_path)
    return [source, registry] if source.entry(goal_id) else [registry]


def _save(path: str, draft: Registry) -> None:
    content: JsonObject | list[JsonObject] = draft.document
    if draft.header:
        protocol = draft.header["minimum_writer_protocol"]
        if protocol != _WRITER_PROTOCOL:
            raise invalid_registry(path, f"changing it needs the protocol {protocol!r:.80}")
        header = draft.header | {"payload_sha256": payload_digest(draft.document)}
        content = [header, draft.document]
    try:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    except ValueError:
        raise invalid_registry(path, "it holds a number too large to write back") from None
    require_still_held()
    files.replace(path, text.encode("utf-8", "backslashreplace"))


def _flock(descriptor: int, path: str) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise Busy(
                    "lock_acquire_timeout",
                    f"another process held {path} for the whole wait of {_WAIT_SECONDS} s. "
                    "Nothing was written. Try again.",
                ) from None
            time.sleep(0.01)
