"""Changing the registry without losing what others put there."""

import fcntl
import json
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy
from loopx_sqlite.contract.lock import FileLock
from loopx_sqlite.goals.registry import Registry, invalid_registry, payload_digest
from loopx_sqlite.leases import names

_WAIT_SECONDS = 10
_WRITER_PROTOCOL = "goal_instance_v1"


@contextmanager
def rewrite_locks(path: str) -> Iterator[None]:
    """Both locks that LoopX takes to rewrite a registry or a Goal's Markdown."""
    with FileLock(path, _WAIT_SECONDS):
        descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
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
    wanted = names.agent_list(agents)
    registry.require(goal_id)
    with editing(registry) as draft:
        added = [name for name in wanted if name not in draft.agents(goal_id)]
        if added:
            entry = draft.require(goal_id)
            coordination = entry["coordination"] = entry.get("coordination") or {}
            if not isinstance(coordination, dict):
                raise invalid_registry(draft.path, "the Goal's coordination is not an object")
            listed = coordination.get("registered_agents") or []
            kept = listed if isinstance(listed, list) else [listed]
            coordination["registered_agents"] = kept + added
            coordination.setdefault("agent_model", "peer_v1")
    return added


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
    mode = 0o600 if draft.text is None else stat.S_IMODE(os.stat(path).st_mode)
    files.replace(path, text.encode("utf-8", "backslashreplace"), mode)
    os.chmod(path, mode)  # The umask may have narrowed it.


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
