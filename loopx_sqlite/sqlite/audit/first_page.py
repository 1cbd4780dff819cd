"""Mending the file's first page: SQLite's header, and the schema that follows it.

SQLite reads nothing without them, but nearly all of their bytes are the same in every store. So
the right page is guessed and tried on a copy, where the audit says whether the guess was good.
The fields are those of https://www.sqlite.org/fileformat.html#the_database_header.
"""

import os
import struct
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import apsw

from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import Error
from loopx_sqlite.contract.maintenance import new_copy
from loopx_sqlite.sqlite import file_bytes
from loopx_sqlite.sqlite.audit.leaf_pages import TABLE_LEAF
from loopx_sqlite.sqlite.audit.metadata import is_of_this_format
from loopx_sqlite.sqlite.audit.raw_store import RawStore
from loopx_sqlite.sqlite.connection import FORMAT_VERSION, Transaction
from loopx_sqlite.sqlite.paths import SIDE_FILES

HEADER_BYTES = 100

_PAGE_SIZES = [512 << shift for shift in range(8)]
_PAGE_SIZE_BY_FIELD = {size: size for size in _PAGE_SIZES[:-1]} | {1: 65536}
_USUAL_PAGE_SIZE = 4096
_INTERIOR_PAGE = 5
_WAL_MODE = 2
# A user_version that is left alone: 0 has its own mend, and the others may be other formats.
_BELIEVED_VERSIONS = range(6)
_CONSTANT_FIELDS = {
    0: b"SQLite format 3\0",
    20: bytes([0, 64, 32, 32]),  # No reserved space, and the payload fractions.
    44: (4).to_bytes(4),  # The schema format.
    52: bytes(4),  # No auto-vacuum,
    56: (1).to_bytes(4),  # UTF-8,
    64: bytes(4),  # and no incremental vacuum.
}


def forbids_writing(path: str) -> bool:
    """SQLite reads a file with an unknown write version, so no proof notices."""
    return file_bytes.read(path, 18, 1) > bytes([_WAL_MODE])


def tried_guesses(path: str) -> Generator[tuple[str, bytes], None, None]:
    """Each guess under which the file is a store: a header, or else a whole page.

    With it comes a copy that has that guess, and lasts until the next one is asked for.
    """
    for guess in _guesses(path):
        with tempfile.TemporaryDirectory(prefix="loopx-sqlite-first-page-") as directory:
            file_bytes.copy(path, copy := os.path.join(directory, "store.sqlite"))
            file_bytes.write(copy, 0, guess)
            if _is_a_store(copy):
                yield copy, guess


def install(path: str, guess: bytes, keep_as: str) -> None:
    """As it was, the file is kept in `keep_as`. A write that is torn can be mended again."""
    stored = file_bytes.read(path, 0, len(guess))
    with new_copy(keep_as, SIDE_FILES) as staged:
        file_bytes.copy(path, staged)
        wal = files.read(f"{staged}-wal")
    if wal:
        files.replace(f"{keep_as}-wal", wal)
    # Only what is wrong, since a connection from before the damage may still move the counters.
    wrong = [at for at, byte in enumerate(stored) if byte != guess[at]]
    if wrong:
        file_bytes.write(path, wrong[0], guess[wrong[0] : wrong[-1] + 1], sync=True)


def _guesses(path: str) -> Iterator[bytes]:
    stored, file_size = file_bytes.read(path, 0, _PAGE_SIZES[-1]), os.path.getsize(path)
    if file_size < 2 * _PAGE_SIZES[0]:
        return
    named = _PAGE_SIZE_BY_FIELD.get(int.from_bytes(stored[16:18]), _USUAL_PAGE_SIZE)
    header = _header(stored, _page_size_by_cells(stored) or named, file_size)
    if header != stored[:HEADER_BYTES]:
        yield header
    with closing(apsw.Connection(":memory:")) as connection:
        connection.pragma("page_size", named)
        (new := Transaction(connection, path)).rows("schema", goal_id="", identity="")
        layout, page = new.rows("audit/read_layout"), connection.serialize("main")[:named]
    with suppress(Error), closing(RawStore(path)) as store:
        if store.rows("audit/read_layout") == layout:
            return
    yield _header(stored, named, file_size) + page[HEADER_BYTES:]


def _header(stored: bytes, page_size: int, file_size: int) -> bytes:
    header = bytearray(stored[:HEADER_BYTES])
    fields = _CONSTANT_FIELDS | {
        16: (1 if page_size == _PAGE_SIZES[-1] else page_size).to_bytes(2),
        18: bytes(version if version in (1, 2) else _WAL_MODE for version in stored[18:20]),
        # A count that is too low hides rows. One that is too high is a file that was cut short.
        28: max(int.from_bytes(stored[28:32]), file_size // page_size).to_bytes(4),
    }
    if int.from_bytes(stored[60:64]) not in _BELIEVED_VERSIONS:
        fields[60] = FORMAT_VERSION.to_bytes(4)
    for offset, value in fields.items():
        header[offset : offset + len(value)] = value
    return bytes(header)


def _page_size_by_cells(stored: bytes) -> int | None:
    """A page fills from its end, so its last cell lies in its second half."""
    kind, _, count = struct.unpack_from(">BHH", stored, HEADER_BYTES)
    start = HEADER_BYTES + (12 if kind == _INTERIOR_PAGE else 8)
    if kind not in (_INTERIOR_PAGE, TABLE_LEAF) or not 0 < count <= (len(stored) - start) // 2:
        return None
    last = max(struct.unpack_from(f">{count}H", stored, start))
    return next(size for size in _PAGE_SIZES if size > last)


def _is_a_store(copy: str) -> bool:
    """It may be cut short, or damaged in other ways as well."""
    with suppress(Error), closing(RawStore(copy)) as store:
        return is_of_this_format(store)
    return False
