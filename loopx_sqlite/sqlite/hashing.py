"""`sha256(part, ...)`, the one function that Python lends to the SQL."""

import hashlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopx_sqlite.sqlite.second_core import SecondCore

Part = bytes | str | int | float | None

_WORTH_A_TICKET_BYTES = 24 << 10  # A smaller message is hashed sooner than it is handed over.
_WORTH_A_THREAD_BYTES = 256 << 10  # A proof that hashes less is over before a thread can help.


def sha256(*parts: Part) -> str:
    """The hex SHA-256 of the parts, end to end. As in `concat`, NULL counts as empty."""
    hasher = hashlib.sha256()
    for part in parts:
        if type(part) is bytes:
            hasher.update(part)
        elif part is not None:
            hasher.update(str(part).encode())
    return hasher.hexdigest()


class TwoCoreSha256:
    """The same function for one connection, sooner on large states.

    A message that starts with NULL may be answered with a ticket, an integer, and be hashed on
    another core while the SQL goes on. `sha256(ticket)` then waits for the digest, once. The
    shipped SQL takes either answer, so it runs with the plain function too. Any other message voids
    the tickets that are left, which are those of a statement that was interrupted.
    """

    def __init__(self) -> None:
        self._second_core: SecondCore | None = None
        self._bytes_in_a_row = 0

    def __call__(self, *parts: Part) -> str | int:
        if parts[0] is not None:
            self._bytes_in_a_row = 0
            if type(parts[0]) is int and self._second_core:
                return self._second_core.result(parts[0])
            self._second_core = None
            return sha256(*parts)
        size = 0
        for part in parts:
            if type(part) is bytes:
                size += len(part)
        self._bytes_in_a_row += size
        if size >= _WORTH_A_TICKET_BYTES and self._bytes_in_a_row >= _WORTH_A_THREAD_BYTES:
            if self._second_core is None:
                from loopx_sqlite.sqlite.second_core import SecondCore

                self._second_core = SecondCore(sha256)
            if ticket := self._second_core.offer(parts):
                return ticket
        return sha256(*parts)
