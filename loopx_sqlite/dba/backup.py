"""Backing a store up while it is in use, into one new file that has passed the full audit."""

import os
from collections.abc import Callable
from contextlib import closing
from itertools import islice

from file_provider.store import FileStore
from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Fault, InvalidInput, StoreDamaged
from loopx_sqlite.contract.store import Store
from loopx_sqlite.dba.replace.transcript import Progress, Transcript
from loopx_sqlite.dba.target import Target
from loopx_sqlite.sqlite.audit import integrity_complaints
from loopx_sqlite.sqlite.backup import copy_store, discard_database
from loopx_sqlite.sqlite.store import SqliteStore

_FAULTS_SHOWN = 10


def back_up(target: Target, destination: str, progress: Progress | None = None) -> JsonObject:
    """A File store gives a File document; the others give a SQLite file. Never overwrites."""
    path = os.path.abspath(destination)
    if os.path.lexists(path) or (target.path and path.startswith(f"{target.path}-")):
        raise _taken(path)
    if target.goal:
        target.goal.authority.store().head()  # A copy would not show that it is rolled back.
    summary: JsonObject = {"store": target.name, "backup": path}
    provider = target.store.provider

    def check(staged: str) -> None:
        kind = FileStore if provider == "file" else SqliteStore
        with closing(kind(staged, None)) as copy:
            summary.update(_audited(copy, target.name, progress), goal_id=copy.goal_id)
        if kind is SqliteStore and (complaints := integrity_complaints(staged)):
            raise StoreDamaged(target.name, [Fault(None, "file_corrupt", complaints[0])])

    if target.path is None:
        _export(target, path, check, progress)
    elif provider == "file":
        _copy_document(target.path, path, check)
    else:
        copy_store(target.path, path, check)
    return summary | {"bytes": os.path.getsize(path)}


def _audited(copy: Store, original: str, progress: Progress | None) -> JsonObject:
    if faults := list(islice(copy.audit(progress), _FAULTS_SHOWN)):
        raise StoreDamaged(original, faults)
    head = copy.head()
    return {"cursor": str(head.cursor) if head else None, "verified": True}


def _copy_document(source: str, path: str, check: Callable[[str], None]) -> None:
    files.make_directory(os.path.dirname(path))
    files.sweep(path)
    staged = files.stage(path, files.read(source) or b"")  # Writers replace it whole.
    try:
        check(staged)
        files.publish(staged, path)
    except FileExistsError:
        raise _taken(path) from None
    finally:
        files.discard(staged)


def _export(
    target: Target, path: str, check: Callable[[str], None], progress: Progress | None
) -> None:
    assert target.goal is not None
    scratch = files.temporary_name(f"{path}.export")
    files.make_directory(os.path.dirname(path))
    files.sweep(f"{path}.export")
    try:
        with closing(SqliteStore(scratch, target.goal.goal_id)) as copy:
            copy.create()
            Transcript(target.store, copy).fill(progress)
        copy_store(scratch, path, check)
    finally:
        discard_database(scratch)


def _taken(path: str) -> InvalidInput:
    return InvalidInput(
        "backup_exists",
        f"the name {path} is taken, and a backup never overwrites. Nothing was written. "
        "Choose another.",
    )
