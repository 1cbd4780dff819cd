"""A named damage, and what `loopx_sqlite.testing` needs of a provider whose stores are files."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.store import Store

Path = str | os.PathLike[str]
SeenBy = Literal["load", "window", "audit", "goal", "nothing"]


@dataclass(frozen=True)
class Damage:
    """One way to damage a store. `apply(path)` does it to that store, or to a copy of it."""

    name: str
    """Such as `commits.events@70:altered`."""
    cursor: int | None
    table: str
    """A table, `index` or `file`. In a File store, `committed`, `document` or `file`."""
    column: str | None
    seen_by: SeenBy
    """The cheapest proof that is sure to see it: any `load` of the head, a call that proves its
    `window`, only the `audit`, only its `goal` (selector, fence or witness), or `nothing`."""
    apply: Callable[[Path], None] = field(repr=False, compare=False)
    why_unseen: str | None = None
    """Why no proof of the store alone is sure to see it; None if one is."""


class Damaging(Protocol):
    """A provider's `damage` module. `shorten` leaves only that share of the file's bytes."""

    def damages(self, newest: int, cursors: list[int]) -> Iterator[Damage]: ...
    def overwrite(self, path: Path, offset: int, data: bytes) -> None: ...
    def shorten(self, path: Path, share: float) -> None: ...
    def copy(self, source: str, destination: str) -> None: ...
    def snapshot(self, path: str) -> dict[str, Any]: ...
    def roll_back(self, path: str, store: Store, cursor: int) -> None: ...


def cannot_damage(path: Path, reason: str) -> InvalidInput:
    return InvalidInput(
        "damage_not_applicable",
        f"cannot damage {path}: {reason}. Nothing was written. "
        "`damages(path)` lists what applies to a store.",
    )


def require_file(path: Path) -> None:
    if not os.path.isfile(path):
        raise InvalidInput(
            "store_missing", f"there is no file at {path}. Nothing was written. Check the path."
        )
