"""Reading a store that may be damaged: rows as bytes, and a failed read as a value."""

from functools import cached_property
from typing import Any, NamedTuple

import apsw

from loopx_sqlite.sqlite.backup import open_damaged
from loopx_sqlite.sqlite.connection import Database, Transaction, configure, connect

READ_ERRORS = (
    apsw.CorruptError,
    apsw.SQLError,
    apsw.IOError,
    apsw.TooBigError,
    UnicodeDecodeError,
)


class Unreadable(NamedTuple):
    fault: str

    @classmethod
    def of(cls, error: Exception) -> "Unreadable":
        if isinstance(error, apsw.IOError):
            return cls("read_failed")
        return cls("schema_mismatch" if isinstance(error, apsw.SQLError) else "file_corrupt")


class CommitRow(NamedTuple):
    operation_id: bytes | None
    commit_digest: bytes | None
    state_digest: bytes | None
    parent_state_digest: bytes | None
    delta: bytes | None
    events: bytes | None
    receipts: bytes | None
    mistyped: str = ""

    def cells(self) -> dict[str, Any]:
        return dict(zip(self._fields[:-1], self, strict=False))


class StateRow(NamedTuple):
    """A checkpoint or the head."""

    cursor: int | None
    projection: bytes | None
    digest: bytes | None
    mistyped: str


class Evidence(Database):
    """A store's rows. Outside `transaction`, each read is a snapshot of its own."""

    opens_normally = True

    def rows(self, name: str, /, **parameters: Any) -> list[Any] | Unreadable:
        with self._turn:
            tx = self._connected()
            try:
                return tx.rows(name, **parameters)
            except READ_ERRORS as error:
                return Unreadable.of(error)

    def readable(self, name: str, /, **parameters: Any) -> list[Any]:
        """The rows, or none if they cannot be read."""
        rows = self.rows(name, **parameters)
        return [] if isinstance(rows, Unreadable) else rows

    def commit(self, cursor: int) -> CommitRow | Unreadable | None:
        rows = self.rows("audit/read_commit", cursor=cursor)
        if isinstance(rows, Unreadable):
            return rows
        return CommitRow(*rows[0]) if rows else None

    def checkpoint(self, cursor: int) -> StateRow | Unreadable | None:
        rows = self.rows("audit/read_checkpoint", cursor=cursor)
        if isinstance(rows, Unreadable):
            return rows
        return StateRow(*rows[0]) if rows else None

    def pragma(self, name: str) -> int:
        with self._turn:
            value: int = self._connected().connection.pragma(name)
        return value

    @cached_property
    def indexed_ids(self) -> dict[int, bytes]:
        """The operation id that the index has for a cursor, where the table has another."""
        return dict(self.readable("audit/find_wrong_entries"))

    def _connected(self) -> Transaction:
        if self._open is None:
            try:
                connection = connect(self.path)
            except (apsw.CorruptError, UnicodeDecodeError):
                connection = _open_anyway(self.path)
                self.opens_normally = False
            self._open = Transaction(connection, self.path)
        return self._open


def _open_anyway(path: str) -> apsw.Connection:
    connection = open_damaged(path)
    try:
        configure(connection)
    except BaseException:
        connection.close(True)
        raise
    return connection
