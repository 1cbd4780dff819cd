"""Damage to a SQLite store, for `loopx_sqlite.testing`: see `contract.damage.Damaging`."""

import os
from contextlib import closing, suppress
from typing import Any

import apsw

from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Store
from loopx_sqlite.sqlite.backup import copy_store
from loopx_sqlite.sqlite.damage import raw, rows
from loopx_sqlite.sqlite.damage.catalogue import damages as damages
from loopx_sqlite.sqlite.damage.raw import overwrite as overwrite
from loopx_sqlite.sqlite.damage.raw import shorten as shorten
from loopx_sqlite.sqlite.failures import translate


def copy(source: str, destination: str) -> None:
    try:
        copy_store(source, destination)
        # A backup stands alone, but this copy is to behave as the store does.
        with closing(raw.connect(destination)) as connection, suppress(apsw.CorruptError):
            connection.pragma("synchronous", "off")
            connection.pragma("journal_mode", "wal")
    except (apsw.Error, OSError) as error:
        raise translate(error, source) from error


def snapshot(path: str) -> dict[str, Any]:
    if not os.path.getsize(path):
        return {"file": b""}
    queries = {
        f"{table}.{column}": rows.template(path, "read_column", table, column)
        for table, columns in rows.COLUMNS.items()
        for column in columns
    } | {"index": SQLITE["testing/read_index"]}
    found: dict[str, Any] = {}
    with closing(raw.connect(path)) as connection:
        connection.execute(SQLITE["transaction/begin_read"])
        for name, sql in queries.items():
            try:
                found[name] = connection.execute(sql).fetchall()
            except (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, UnicodeDecodeError):
                found[name] = None
    return found | {"file": raw.read(path)} if None in found.values() else found


def roll_back(path: str, store: Store, cursor: int) -> None:
    state = store.scan(cursor - 1, 1).transactions[0][1].text if cursor else None
    store.close()
    rows.roll_back_to(path, cursor, state)
