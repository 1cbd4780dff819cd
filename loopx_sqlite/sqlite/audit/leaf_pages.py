"""Finding commits and checkpoints that no search reaches, because a page above them is damaged.

The rows lie in the leaves of a b-tree, whose inner pages only point the way. So on a copy of the
file, each leaf in turn is made the table's root, and SQLite reads it. Nothing found is proved yet.
The layout is that of https://www.sqlite.org/fileformat.html.
"""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal

import apsw

from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.sqlite.backup import copy_pages, open_damaged
from loopx_sqlite.sqlite.connection import Transaction
from loopx_sqlite.sqlite.failures import DAMAGE, translated

TABLE_LEAF = 13
"""The first byte of such a page."""

_FIRST_TRUNK_OFFSET = 32


class LeafPages:
    def __init__(self, copy: Transaction) -> None:
        self._copy, self._root = copy, 0
        self._page_of: dict[tuple[str, int], int] = {}
        for page in _leaves_in_use(copy.connection):
            with suppress(*DAMAGE):
                self._move_root(page)
                for kind, cursor in copy.connection.execute(SQLITE["audit/list_leaf"]):
                    self._page_of.setdefault((kind, cursor), page)

    def row(self, kind: Literal["commit", "checkpoint"], cursor: int) -> Any:
        """That of read_commit.sql or read_checkpoint.sql, or None."""
        if page := self._page_of.get((kind, cursor)):
            with translated(self._copy.path), suppress(*DAMAGE):
                self._move_root(page)
                return self._copy.first(f"audit/read_{kind}", cursor=cursor)
        return None

    def _move_root(self, page: int) -> None:
        if page != self._root:
            self._copy.rows("audit/move_root", page=page)
            self._root = page


@contextmanager
def leaf_pages(path: str) -> Iterator[LeafPages]:
    """Raises `StoreDamaged` if the file cannot be copied, as with a bad sector."""
    with tempfile.TemporaryDirectory(prefix="loopx-sqlite-leaves-") as directory:
        copy_pages(path, copy := os.path.join(directory, "store.sqlite"))
        with closing(open_damaged(copy)) as connection:
            with translated(copy):
                connection.pragma("cell_size_check", True)
                connection.pragma("journal_mode", "off")
                (tx := Transaction(connection, copy)).rows("transaction/begin_write")
                found = LeafPages(tx)
            yield found


def _leaves_in_use(connection: apsw.Connection) -> list[int]:
    """Not those on the free list, which may still hold rows that were deleted or replaced."""
    size, count = connection.pragma("page_size"), connection.pragma("page_count")

    def read(page: int, length: int, offset: int = 0) -> bytes:
        return connection.read("main", 0, (page - 1) * size + offset, length)[1]

    free: set[int] = set()
    trunk = int.from_bytes(read(1, 4, _FIRST_TRUNK_OFFSET))
    while 1 < trunk <= count and trunk not in free:
        following, listed, *pages = struct.unpack(f">{size // 4}I", read(trunk, size))
        free.update([trunk, *pages[:listed]])
        trunk = following
    return [n for n in range(2, count + 1) if n not in free and read(n, 1)[0] == TABLE_LEAF]
