"""Aligned tables for people."""

from collections.abc import Iterable, Sequence
from unicodedata import combining, east_asian_width

from loopx_sqlite.cli.base import printable


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns two spaces apart under a ruled heading. `None` prints as `-`."""
    cells = [
        ["-" if cell is None else printable(cell) for cell in row] for row in (headings, *rows)
    ]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(char) in "WF") for char in text if not combining(char))
