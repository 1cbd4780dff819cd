"""The digest of the live window that was proved last, kept in a file for the next process.

It is only ever compared with the digest of rows that have just been read. So one that is stale,
torn, foreign or absent matches nothing, and costs a proof.
"""

import os
from contextlib import suppress

from loopx_sqlite.contract import files

# Raise the number when the proof grows stricter, so that what the old one passed is proved again.
_FORMAT = b"window-v1"


def read(path: str, cursor: int) -> str | None:
    """The digest of the window that ends at `cursor`, if that is the one on file."""
    try:
        line = (files.read(path) or b"").partition(b"\n")[0]
    except OSError:
        return None
    label, _, digest = line.rpartition(b" ")
    return digest.decode(errors="replace") if label == b"%b %d" % (_FORMAT, cursor) else None


def write(path: str, cursor: int, digest: str) -> None:
    """In place and unsynced. A failure is ignored, as the commit is durable already."""
    with suppress(OSError):
        descriptor = files.open_or_create(path, os.O_WRONLY)
        try:
            os.write(descriptor, b"%b %d %b\n" % (_FORMAT, cursor, digest.encode()))
        finally:
            os.close(descriptor)
