"""Planning a repair, and carrying it out. The Goal's writers wait only for the last step."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import NamedTuple

from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.errors import Fault, InvalidInput
from loopx_sqlite.contract.store import Progress
from loopx_sqlite.contract.verdict import Remedy, Verdict
from loopx_sqlite.dba.target import Target, file_target
from loopx_sqlite.dba.verify import expectation
from loopx_sqlite.sqlite.audit.findings import Mend
from loopx_sqlite.sqlite.audit.mending import MendedCopy
from loopx_sqlite.sqlite.audit.verdict import verify_file


class Repair(NamedTuple):
    verdict: Verdict
    """Of the store as it was."""
    left: list[tuple[Fault, Remedy]]
    """The faults that cannot be mended with what was given."""
    kept: str | None
    """If the store was changed, the copy of it as it was."""


def repair(
    target: Target,
    backup: str | None = None,
    *,
    execute: bool = False,
    partial: bool = False,
    progress: Progress | None = None,
) -> Repair:
    """Mend every fault or none. With `partial`, mend those that can be and leave the rest."""
    path = _sqlite_path(target)
    backup = backup and _backup_path(backup)
    expected = expectation(target)
    with closing(MendedCopy(path)) as copy:
        mends: list[Mend] = []
        verdict = verify_file(path, expected, progress, backup, mends.append if execute else None)
        possible = ("repair", "repair_from_backup") if backup else ("repair",)
        left = [row for row in verdict.faults if row[1] not in possible]
        if not execute or len(left) == len(verdict.faults) or (left and not partial):
            return Repair(verdict, left, None)

        def judge(mended: str) -> list[Fault]:
            after = verify_file(mended, expected, progress)
            allowed = {fault.cursor for fault, _ in left}
            return [
                f for f, remedy in after.faults if remedy == "repair" or f.cursor not in allowed
            ]

        copy.prepare(mends, judge, is_whole=not left)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        kept = f"{path}.before-repair-{stamp}-{os.urandom(2).hex()}"
        with _writers_waiting(target):
            copy.install(kept)
    return Repair(verdict, left, kept)


@contextmanager
def _writers_waiting(target: Target) -> Iterator[None]:
    authority = target.goal and target.goal.authority
    with authority.lock if authority else nullcontext():
        if authority:
            authority.require_writable()
            if authority.store_path() != target.path:
                raise InvalidInput(
                    "store_changed", "the Goal has just moved. Nothing was written. Try again."
                )
        yield


def _sqlite_path(target: Target) -> str:
    if path := target.maintenance.database(target.store):
        return path
    goal_id = target.goal.goal_id if target.goal else "GOAL"
    raise InvalidInput(
        "sqlite_store_required",
        f"only a SQLite store can be mended row by row, and this is a {target.store.provider} "
        "store. Nothing was written. Put a backup in its place:"
        + command("db restore", goal_id=goal_id, **{"from": "BACKUP"}),
    )


def _backup_path(backup: str) -> str:
    source = file_target(backup)
    with closing(source.store):
        path = source.sqlite_path("--from")
        source.store.identity()
    return path
