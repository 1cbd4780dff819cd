"""Rows of a query as a table, JSON or CSV, printed as they come."""

import codecs
import csv
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice

import click

from loopx_sqlite.cli.base import echo, failure, printable
from loopx_sqlite.cli.db.words import clipped
from loopx_sqlite.cli.table import table
from loopx_sqlite.contract.errors import Error

Rows = Iterable[Sequence[object]]

_ROWS_PER_TABLE = 1000
_BYTES_PER_TABLE = 1 << 20


@contextmanager
def damaged_text_allowed() -> Iterator[None]:
    """Let text that is not UTF-8 be fetched, with its bad bytes as in `surrogateescape`.

    APSW has no text factory: it decodes with the handler called "strict", and a row that fails is
    lost. Replacing that handler affects the whole process, which only a command may do.
    """
    strict, lenient = codecs.lookup_error("strict"), codecs.lookup_error("surrogateescape")
    codecs.register_error(
        "strict",
        lambda error: (lenient if isinstance(error, UnicodeDecodeError) else strict)(error),
    )
    try:
        yield
    finally:
        codecs.register_error("strict", strict)


def as_text(cell: object) -> str:
    """A blob as its SQL literal, and each byte of text that is not UTF-8 as `\\xNN`."""
    if isinstance(cell, bytes):
        return f"x'{cell.hex()}'"
    text = str(cell)
    if text.isascii():
        return text
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def spreadsheet_safe(cell: object) -> object:
    """Text that a spreadsheet would run as a formula, behind the apostrophe that stops it."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def print_table(columns: list[str], rows: Rows, width: int) -> None:
    """A long result is several tables, since aligning one would mean holding all of it."""
    cells = (
        [clipped("NULL" if cell is None else as_text(cell), width) for cell in row] for row in rows
    )
    count = 0
    while (page := list(_page(cells))) or not count:
        echo("\n" * bool(count) + table(list(map(as_text, columns)), page))
        if not page:
            break
        count += len(page)
    echo(f"({count} row{'s' * (count != 1)})")


def print_json(columns: list[str], rows: Rows, values: Mapping[str, object] | None) -> None:
    """`ok` comes last, so that a failure part-way still leaves one valid object."""
    write = sys.stdout.buffer.write
    write(b"{")
    if values is not None:
        write(f'"values":{json.dumps(values, separators=(",", ":"))},'.encode())
    write(f'"columns":[{_json_cells(columns)}],"rows":['.encode())
    outcome: dict[str, object] = {"ok": True}
    try:
        for number, row in enumerate(rows):
            write(f"{',' * bool(number)}[{_json_cells(row)}]".encode())
    except Error as error:
        outcome = failure(error)
    echo("]," + json.dumps(outcome, separators=(",", ":"))[1:])
    if not outcome["ok"]:
        raise click.exceptions.Exit(1)


def print_csv(columns: list[str], rows: Rows) -> None:
    """Only a terminal gets control characters escaped."""
    shown = printable if sys.stdout.isatty() else str
    writer = csv.writer(_Utf8Output())
    for row in chain([columns], rows):
        writer.writerow([None if c is None else shown(as_text(spreadsheet_safe(c))) for c in row])


class _Utf8Output:
    def write(self, text: str) -> None:
        sys.stdout.buffer.write(text.encode())


def _page(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    held = 0
    for row in islice(rows, _ROWS_PER_TABLE):
        yield row
        held += sum(map(len, row))
        if held > _BYTES_PER_TABLE:
            return


def _json_cells(row: Sequence[object]) -> str:
    return ",".join(map(_json_cell, row))


def _json_cell(cell: object) -> str:
    if isinstance(cell, bytes):
        return f'{{"hex":"{cell.hex()}"}}'
    if isinstance(cell, float) and math.isinf(cell):
        return "9e999" if cell > 0 else "-9e999"  # As SQLite spells it; `Infinity` is not JSON.
    return json.dumps(as_text(cell) if isinstance(cell, str) else cell)
