"""Damage and fault injection, for testing a store that you can afford to lose.

See docs/corruption-testing.md. Only this, and each provider's `damage` behind it, writes damage.
"""

from loopx_sqlite.contract.damage import Damage
from loopx_sqlite.sqlite.damage.raw import flip_byte, overwrite, truncate
from loopx_sqlite.sqlite.damage.rows import add_row, delete_row, set_cell, set_index_entry
from loopx_sqlite.testing.catalogue import damages
from loopx_sqlite.testing.disk import FaultyDisk, dropped_wal
from loopx_sqlite.testing.stores import build, copy, history, open_store, roll_back, snapshot

__all__ = [
    "Damage",
    "FaultyDisk",
    "add_row",
    "build",
    "copy",
    "damages",
    "delete_row",
    "dropped_wal",
    "flip_byte",
    "history",
    "open_store",
    "overwrite",
    "roll_back",
    "set_cell",
    "set_index_entry",
    "snapshot",
    "truncate",
]
