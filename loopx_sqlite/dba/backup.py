"""Backing a store up while it is in use, into one new file that has passed the full audit."""

import errno
import os
from contextlib import closing
from itertools import islice
from typing import Any

from loopx_sqlite import providers
from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Fault, StoreDamaged, StoreUnavailable
from loopx_sqlite.contract.maintenance import (
    LocalMaintenance,
    backup_exists,
    backup_failed,
    discard_store,
    new_copy,
)
from loopx_sqlite.contract.store import Progress, Store
from loopx_sqlite.dba.replace.history_copy import NOT_WRITTEN, HistoryCopy
from loopx_sqlite.dba.target import Target

_FAULTS_SHOWN = 10


def back_up(target: Target, destination: str, progress: Progress | None = None) -> JsonObject:
    """A store that is a file gives one of its own kind, and any other the default provider's."""
    path = os.path.abspath(destination)
    if os.path.lexists(path) or (target.path and path.startswith(f"{target.path}-")):
        raise backup_exists(path)
    if target.goal:
        target.goal.authority.store().head()  # A copy would not show that it is rolled back.
    try:
        return _write_and_prove(target, path, progress)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise backup_failed(target.name, path, "that disk is full, or too nearly so") from error
    except StoreUnavailable as error:
        if error.code != NOT_WRITTEN:
            raise
        raise backup_failed(target.name, path, error.facts["cause"]) from error


def _write_and_prove(target: Target, path: str, progress: Progress | None) -> JsonObject:
    kind = providers.file_maintenance(target.store.provider)
    with new_copy(path, kind.side_files) as staged:
        if target.path:
            kind.copy(target.path, staged)
        else:
            _export(target.store, kind, f"{path}.export", staged, progress)
        with closing(kind.provider.open_file(staged, None)) as copy:
            if faults := list(islice(copy.audit(progress), _FAULTS_SHOWN)):
                raise StoreDamaged(target.name, faults)
            head, goal_id = copy.head(), copy.goal_id
        if complaints := kind.complaints(staged):
            raise StoreDamaged(target.name, [Fault(None, "file_corrupt", complaints[0])])
    return {
        "store": target.name,
        "backup": path,
        "cursor": str(head.cursor) if head else None,
        "verified": True,
        "goal_id": goal_id,
        "bytes": os.path.getsize(path),
    }


def _export(
    store: Store, kind: LocalMaintenance[Any], beside: str, staged: str, progress: Progress | None
) -> None:
    """Copy commit by commit, into a store of another kind."""
    scratch = files.temporary_name(beside)
    files.sweep(beside)
    try:
        with closing(kind.provider.open_file(scratch, store.goal_id, existing_only=False)) as copy:
            copy.create()
            HistoryCopy(store, copy).fill(progress)
        kind.copy(scratch, staged)
    finally:
        discard_store(scratch, kind.side_files)
