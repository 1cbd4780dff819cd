"""The registry: which Goals exist, who may work on them, and where their runtime root is."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import chain
from shlex import quote
from typing import Any

from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy, Error, InvalidInput, InvalidJson, Refused
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.surroundings import Surroundings
from loopx_sqlite.leases import names

Path = str | os.PathLike[str]

RUNTIME_ROOT_VARIABLE = "LOOPX_SQLITE_RUNTIME_ROOT"
"""How `task-lease run` passes on its `--runtime-root`. It holds for $LOOPX_REGISTRY alone."""
PROJECT_RUNTIME_ROOT = ".loopx/runtime"
"""Where a registry that we create keeps its stores, so that two projects never share a Goal."""
_DECISION_ATTEMPTS = 3
_GLOBAL_REGISTRY = "registry.global.json"
_ENVELOPE = "loopx_project_registry_envelope_v1"
_HEADER_KEYS = {"schema_version", "minimum_writer_protocol", "payload_sha256"}


class Registry:
    """One reading of the file. An absent file reads as an empty registry."""

    def __init__(self, path: str, text: bytes | None, runtime_root: Path | None = None) -> None:
        self.path = path
        self.text = text
        self.header, self.document = _decode(path, b"{}" if text is None else text)
        self.given_root = runtime_root
        self._root: str | None = None
        self._agents: dict[str, list[str]] = {}

    @classmethod
    def read(cls, path: Path, runtime_root: Path | None = None) -> "Registry":
        path = os.path.abspath(os.path.expanduser(path))
        return cls(path, _read(path), runtime_root)

    @classmethod
    def named(cls, path: Path | None, runtime_root: Path | None = None) -> "Registry | None":
        """The one that `path` names, or else $LOOPX_REGISTRY, if either does."""
        chosen = os.fspath(path or os.environ.get("LOOPX_REGISTRY") or "")
        if not chosen:
            return None
        if chosen == "@host-global":
            chosen = global_registry_path(runtime_root)
        chosen = os.path.abspath(os.path.expanduser(chosen))
        if not runtime_root and chosen == os.environ.get("LOOPX_REGISTRY"):
            runtime_root = os.environ.get(RUNTIME_ROOT_VARIABLE)
        return cls.read(chosen, runtime_root)

    def reread(self) -> "Registry":
        """This same object, unless the file's bytes have changed."""
        text = _read(self.path)
        return self if text == self.text else Registry(self.path, text, self.given_root)

    def for_new_goal(self) -> "Registry":
        """This one; or if the file is absent, with the runtime root that creating it would set."""
        if self.text is not None:
            return self
        return Registry(self.path, None, self.given_root or PROJECT_RUNTIME_ROOT)

    @property
    def project_root(self) -> str:
        directory = os.path.dirname(os.path.realpath(self.path))
        return os.path.dirname(directory) if os.path.basename(directory) == ".loopx" else directory

    @property
    def runtime_root(self) -> str:
        if self._root is None:
            listed = native_path(self.document.get("common_runtime_root") or "")
            root = os.path.expanduser(self.given_root or listed or _default_root())
            self._root = root if os.path.isabs(root) else os.path.join(self.project_root, root)
        return self._root

    def entry(self, goal_id: str) -> JsonObject | None:
        goals = self.document.get("goals") or ()
        return next((g for g in goals if isinstance(g, dict) and g.get("id") == goal_id), None)

    def goal_ids(self) -> list[str]:
        goals = (goal for goal in self.document.get("goals") or () if isinstance(goal, dict))
        return list(dict.fromkeys(goal["id"] for goal in goals if isinstance(goal.get("id"), str)))

    def require(self, goal_id: str) -> JsonObject:
        entry = self.entry(goal_id)
        if entry is None:
            state = "does not exist" if self.text is None else "does not list it"
            raise Refused(
                "goal_not_found",
                f"there is no Goal {goal_id!r}: the registry {self.path} {state}. Nothing was "
                f"written. {self._advice(goal_id)}",
            )
        return entry

    def listed_path(self, goal_id: str, field: str) -> str | None:
        """A path in the Goal's entry, with its links resolved."""
        text = (self.entry(goal_id) or {}).get(field)
        if not (isinstance(text, str) and text and canonical.is_plain_text(text)):
            return None
        path = os.path.expanduser(native_path(text))
        return os.path.realpath(os.path.join(self.project_root, path))

    def agents(self, goal_id: str) -> list[str]:
        """The Goal's registered agents. The list is shared, so never change it."""
        if goal_id not in self._agents:
            places = agent_lists(self.require(goal_id))
            lists = (names.agents(place.get("registered_agents")) for place in places)
            self._agents[goal_id] = list(dict.fromkeys(name for found in lists for name in found))
        return self._agents[goal_id]

    def _advice(self, goal_id: str) -> str:
        """Creating the Goal is the next step only if that cannot make a second of its name."""
        try:
            around = Surroundings(os.getcwd())
            nearby = [*around.everywhere(), *Surroundings(self.project_root).everywhere()]
            below = around.in_any_subdirectory()
            is_reachable = around.home is not None
        except OSError:
            nearby, below, is_reachable = [], iter(()), True
        with suppress(Error):
            nearby.append(global_registry_path(self.given_root))
        if other := next(those_listing(goal_id, chain(dict.fromkeys(nearby), below)), None):
            return f"Another registry lists it. To use that one: --registry {quote(other.path)}"
        if not is_reachable:
            return "Name the main checkout's registry with --registry."
        with suppress(Error):
            root = self.for_new_goal().runtime_root
            if os.path.lexists(Layout(root, goal_id).fence):
                return f"Its store is under {root}. {relisting_advice(goal_id, root)}"
        creation = command("goal init", goal_id=goal_id)
        return f"Name another registry with --registry, or create the Goal:{creation}"


def those_listing(goal_id: str, paths: Iterable[str]) -> Iterator[Registry]:
    """For registries that no command here would open, so one that is broken is passed over."""
    for path in paths:
        with suppress(Error):
            if (found := Registry.read(path)).entry(goal_id):
                yield found


def relisting_advice(goal_id: str, runtime_root: str) -> str:
    """For a store that has outlived its registry, as after `git clean` or `git stash -u`."""
    least = {"common_runtime_root": runtime_root, "goals": [{"id": goal_id}]}
    return (
        "Name the registry that lists it with --registry, or put that file back. If it is lost, "
        "make the registry hold this beside any other Goals, then run `goal add-agent`:\n  "
        + json.dumps(least, ensure_ascii=False)
    )


def agent_lists(entry: JsonObject) -> list[JsonObject]:
    """The objects of a Goal's entry that may hold `registered_agents`."""
    places = (entry.get("coordination"), entry, entry.get("spawn_policy"))
    return [place for place in places if isinstance(place, dict)]


def native_path(text: str) -> str:
    """A path from a JSON file, which is UTF-8 whatever the locale, as `os` needs it."""
    return os.fsdecode(text.encode())


def payload_digest(document: JsonObject) -> str:
    """Python's spelling of numbers and order of keys, unlike the digests in a store."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return "sha256:" + sha256(text.encode("utf-8", "backslashreplace")).hexdigest()


def invalid_registry(path: str, reason: str, code: str = "invalid_registry") -> InvalidInput:
    return InvalidInput(
        code,
        f"cannot use the registry {path}: {reason}. Nothing was written. "
        "Correct the file, or name another with --registry.",
    )


def _read(path: str) -> bytes | None:
    try:
        return files.read(path)
    except OSError as error:
        raise invalid_registry(path, str(error.strerror)) from error


def _decode(path: str, text: bytes) -> tuple[JsonObject | None, JsonObject]:
    try:
        document: Any = canonical.parse(text)
    except InvalidJson as error:
        raise invalid_registry(path, error.message, "JSONDecodeError") from None
    header = None
    if isinstance(document, list) and len(document) == 2 and not path.endswith(_GLOBAL_REGISTRY):
        header, document = document
        if not isinstance(header, dict) or header.keys() != _HEADER_KEYS:
            raise invalid_registry(path, "its envelope has no valid header")
        if header["schema_version"] != _ENVELOPE:
            raise invalid_registry(path, f"only LoopX reads a {header['schema_version']!r:.80}")
        if header["payload_sha256"] != payload_digest(document):
            raise invalid_registry(path, "its content does not match its payload_sha256")
    if not isinstance(document, dict):
        raise invalid_registry(path, "it is not a JSON object")
    if document.get("profile_id") == "source_session_v1":
        raise invalid_registry(path, "the profile source_session_v1 has no task leases")
    if not isinstance(document.get("goals") or [], list):
        raise invalid_registry(path, "goals is not a list")
    root = document.get("common_runtime_root") or ""
    if not (isinstance(root, str) and canonical.is_plain_text(root)):
        raise invalid_registry(path, "common_runtime_root is not a path")
    return header, document


def global_registry_path(runtime_root: Path | None) -> str:
    return os.path.join(os.path.expanduser(runtime_root or _default_root()), _GLOBAL_REGISTRY)


def _default_root() -> str:
    current, former = roots = [os.path.expanduser(root) for root in ("~/.loopx", "~/.codex/loopx")]
    for root in roots:
        if os.path.islink(root) or (os.path.exists(root) and not os.path.isdir(root)):
            raise _no_default_root(f"{root} is not a plain directory")
    if not _holds_state(former):
        return current
    if _holds_state(current):
        raise _no_default_root(f"both {current} and {former} hold Goals")
    return former


def _holds_state(root: str) -> bool:
    marks = (_GLOBAL_REGISTRY, "goals", "authority", "authority-transition")
    return any(os.path.exists(os.path.join(root, mark)) for mark in marks)


def _no_default_root(reason: str) -> InvalidInput:
    return InvalidInput(
        "invalid_runtime_root",
        f"there is no default runtime root: {reason}. Nothing was written. "
        "Name one with --runtime-root.",
    )


def decision_attempts(sources: str) -> Iterator[int]:
    """For deciding from files that are edited under other locks, such as the registry.

    Leave the loop once they are found unchanged after the decision. It raises if they never are.
    """
    yield from range(_DECISION_ATTEMPTS)
    raise Busy(
        "authority_source_changed",
        f"{sources} changed while deciding. Nothing was written. Try again.",
    )
