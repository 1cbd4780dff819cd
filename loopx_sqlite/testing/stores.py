"""Whole stores: building, copying, rolling back and taking a snapshot."""

import os
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from loopx_sqlite import providers
from loopx_sqlite.contract import files
from loopx_sqlite.contract.damage import Damaging, Path, cannot_damage, require_file
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.store import Commit, Store

GOAL_ID = "example-goal"


def history(count: int) -> list[Commit]:
    """Commits `op-1` to `op-<count>`, whose deltas set, remove and splice. Bases are None."""
    return [
        Commit(
            expected_revision=None,
            operation_id=f"op-{n}",
            projection={
                "count": n,
                "recent": list(range(max(n - 2, 1), n + 1)),
                "turn": {"odd" if n % 2 else "even": n},
                "unchanged": "é" * 20,
            },
            events=[{"kind": "counted", "to": n}],
            receipts=[{"result": n}],
        )
        for n in range(1, count + 1)
    ]


def build(path: Path, commits: int | Iterable[Commit], goal_id: str = GOAL_ID) -> str:
    """Make a store of these commits, or of `history(commits)`. A `.json` path is a File store."""
    path = os.fspath(path)
    with closing(providers.of_file(path).open_file(path, goal_id, existing_only=False)) as store:
        store.fill(history(commits) if isinstance(commits, int) else commits)
    return path


def open_store(path: Path, goal_id: str | None = GOAL_ID) -> Store:
    """The store in an existing file. Without `goal_id` it is any Goal's, and File is read-only."""
    require_file(path := os.fspath(path))
    return providers.of_file(path).open_file(path, goal_id)


def copy(source: Path, destination: Path) -> str:
    """Copy a store, in use or not, to a new path. Damage is copied too.

    A File store's `store-identity` goes with it, unless the destination's directory has one.
    """
    source, destination = os.fspath(source), os.path.abspath(destination)
    provider = _damaging(source)
    side_files = providers.file_maintenance(providers.of_file(source).name).side_files
    if any(os.path.lexists(destination + suffix) for suffix in ("", *side_files)):
        raise InvalidInput(
            "destination_exists",
            f"{destination} or its WAL exists. Nothing was written. Give a new path.",
        )
    files.make_directory(os.path.dirname(destination))
    provider.copy(source, destination)
    return destination


def snapshot(path: Path) -> dict[str, Any]:
    """What is durably stored, to compare with `==`: `{"table.column": [(row, type, bytes)]}`.

    For a File store, or where SQLite cannot read the rows, it holds the file's bytes instead.
    """
    return _damaging(path).snapshot(os.fspath(path))


def roll_back(path: Path, cursor: int) -> None:
    """Leave a sound store as it was at `cursor`, as an older copy would. At 0 it is empty."""
    with closing(open_store(path, None)) as store:
        head = store.head()
        if head is None or not 0 <= cursor < head.cursor:
            raise cannot_damage(path, f"cursor {cursor} is not before its head")
        _damaging(path).roll_back(os.fspath(path), store, cursor)


def _damaging(path: Path) -> Damaging:
    require_file(path)
    return providers.damaging(providers.of_file(os.fspath(path)).name)
