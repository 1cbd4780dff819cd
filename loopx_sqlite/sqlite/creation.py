"""Making a new store. It is built aside, so that it appears whole or not at all."""

import os
from contextlib import suppress

import apsw

from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import Fault, StoreDamaged
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import new_identity
from loopx_sqlite.sqlite.connection import enable_wal
from loopx_sqlite.sqlite.failures import translate
from loopx_sqlite.sqlite.paths import SIDE_FILES


def create_store(path: str, goal_id: str, identity: str | None = None) -> None:
    """Put an empty store at `path`, unless a file is there already."""
    has_wal = os.path.exists(f"{path}-wal") and os.path.getsize(f"{path}-wal") > 0
    if os.path.exists(path):
        return
    if has_wal:
        # It holds a lost store's last commits, and SQLite would replay them into the new one.
        raise StoreDamaged(path, [Fault(None, "wal_without_database", "database")])
    try:
        files.make_directory(os.path.dirname(path) or ".")
        files.sweep(path)
        staged = files.stage(path, sync=False)
        try:
            _write_schema(staged, goal_id, identity or new_identity("sqlite"))
            with suppress(FileExistsError):  # Another process made it first.
                files.publish(staged, path)
        finally:
            for suffix in ("", *SIDE_FILES):
                files.discard(staged + suffix)
    except (apsw.Error, OSError) as error:
        raise translate(error, path, write=True) from error


def _write_schema(path: str, goal_id: str, identity: str) -> None:
    connection = apsw.Connection(os.path.abspath(path))
    try:
        connection.execute(SQLITE["connect"]).fetchall()
        with connection:
            connection.execute(SQLITE["schema"], {"goal_id": goal_id, "identity": identity})
        enable_wal(connection, path)
        connection.execute(SQLITE["read_identity"]).fetchall()  # WAL fails only on first use.
    finally:
        connection.close()
