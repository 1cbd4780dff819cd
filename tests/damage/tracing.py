"""The SQL files that SQLite really runs, by transaction."""

from contextlib import contextmanager
from typing import NamedTuple

import apsw

from loopx_sqlite.contract.queries import SQLITE

_BEGINS = ("transaction/begin_read", "transaction/begin_write")


class Step(NamedTuple):
    name: str
    values: dict


@contextmanager
def tracing():
    """Yields a list that gains each transaction's steps, on old connections and on new ones."""
    transactions = []

    def trace(cursor, sql, values):
        name = next((name for name, text in SQLITE.items() if text.startswith(sql.rstrip())), None)
        if name in _BEGINS:
            transactions.append([])
        elif not cursor.connection.in_transaction:
            assert name in (None, "connect"), f"{name} ran outside a transaction"
            return True
        if name:  # Otherwise it is a file's second statement.
            transactions[-1].append(Step(name, dict(values or {})))
        return True

    def watch(connection):
        connection.exec_trace = trace

    for connection in apsw.connections():
        watch(connection)
    apsw.connection_hooks.append(watch)
    try:
        yield transactions
    finally:
        apsw.connection_hooks.remove(watch)
        for connection in apsw.connections():
            connection.exec_trace = None
