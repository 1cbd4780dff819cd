"""A named damage, and the places in a history that are worth damaging."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.testing.raw import Path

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


def landmarks(newest: int) -> list[int]:
    """The first commit, one inside an old window, the live checkpoint, one after it, the head."""
    live = checkpoint_of(newest)
    old = {live - WINDOW // 2} if live > 1 else set()
    return sorted({1, *old, live, (live + newest) // 2, newest})
