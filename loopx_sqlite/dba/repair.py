"""Planning a repair, and carrying it out. The Goal's writers wait only for the last step."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import NamedTuple

from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.errors import Error, Fault, InvalidInput
from loopx_sqlite.contract.store import Progress, Store
from loopx_sqlite.contract.verdict import Expectation, LostCommit, Remedy, Verdict
from loopx_sqlite.dba import loss
from loopx_sqlite.dba.target import Target, file_target
from loopx_sqlite.dba.verify import expectation
from loopx_sqlite.goals import witness
from loopx_sqlite.sqlite.audit.mending import Judge, MendedCopy
from loopx_sqlite.sqlite.audit.verdict import Assessment, assess, newest_cursor, verify_file

_Faults = list[tuple[Fault, Remedy]]


class Repair(NamedTuple):
    verdict: Verdict
    """Of the store as it was."""
    left: _Faults
    """The faults that cannot be mended with what was given."""
    kept: str | None
    """If the store was changed, the copy of it as it was."""
    lost: list[LostCommit]
    """The commits that are given up."""
    backup_ends: int | None


def repair(
    target: Target,
    backup: str | None = None,
    *,
    execute: bool = False,
    partial: bool = False,
    accept_loss: bool = False,
    progress: Progress | None = None,
) -> Repair:
    """Mend every fault or none. With `partial`, mend those that can be and leave the rest.

    With `accept_loss`, commits that cannot be proved are given up, if that leaves a sound store.
    """
    path = _sqlite_path(target)
    backup = backup and _backup_path(backup)
    if accept_loss:
        loss.require_goal_if_any(target)
    expected = expectation(target)
    backup_ends = newest_cursor(backup) if backup else None

    def plan() -> tuple[Assessment, Repair]:
        found = assess(path, expected, progress, backup, with_mends=execute)
        lost = (accept_loss and found.verdict.loss) or []
        possible = ("repair", "repair_from_backup") if backup else ("repair",)
        left = [] if lost else [row for row in found.verdict.faults if row[1] not in possible]
        if left:  # Only a new file mends these, and it would lack the rows that are left unmended.
            left += [row for row in found.verdict.faults if row[0].name == "row_unreachable"]
        return found, Repair(found.verdict, left, None, lost, backup_ends)

    def has_work(todo: Repair) -> bool:
        return len(todo.left) < len(todo.verdict.faults) and (partial or not todo.left)

    with closing(MendedCopy(path)) as copy:
        found, planned = plan()
        if not (execute and has_work(planned)):
            return planned
        kept, rest = _name_to_keep(path), planned
        if found.first_page:  # It is mended first, and what is left is then planned again.
            with _writers_waiting(target):
                copy.install_first_page(found.first_page, kept)
            found, rest = plan()
            if rest.lost != planned.lost:
                raise _changed("the store changed during the repair. Only its header was mended")
        if has_work(rest):
            mends = [*found.mends, *(found.losses.mends() if rest.lost else ())]
            copy.prepare(mends, _judge(expected, rest, progress), is_whole=not rest.left)
            with _writers_waiting(target):
                keep_as = kept if rest is planned else _name_to_keep(path)
                if rest.lost:
                    _install_with_loss(target, expected, copy, rest.lost, keep_as)
                else:
                    copy.install(keep_as)
    return planned._replace(kept=kept)


def _judge(expected: Expectation, planned: Repair, progress: Progress | None) -> Judge:
    """Finds the faults of the mended copy that the plan did not mean to leave."""
    if expected.witnessed and expected.witnessed[0] in dict(planned.lost):
        expected = expected._replace(witnessed=None)
    allowed = {fault.cursor for fault, _ in planned.left}

    def judge(mended: str) -> list[Fault]:
        after = verify_file(mended, expected, progress)
        new = (row for row in after.faults if row not in planned.left)
        faults = [f for f, remedy in new if remedy == "repair" or f.cursor not in allowed]
        if not faults and after.last < planned.verdict.last:
            return [Fault(after.last + 1, "commit_missing", "commits")]
        return faults

    return judge


def _install_with_loss(
    target: Target, expected: Expectation, copy: MendedCopy, lost: list[LostCommit], kept: str
) -> None:
    goal, identity = target.goal, expected.identity
    witness_path = goal.authority.layout.witness(identity) if goal and identity else None
    recorded = []

    def finish(mended: Store) -> None:
        recorded.append(loss.record(mended, lost, kept))
        if witness_path:
            loss.step_witness_back(witness_path, mended, lost)

    copy.install(kept, finish)
    if witness_path:
        with suppress(OSError, Error):  # The repair is durable, and a witness may lag.
            witness.write(witness_path, *recorded[0])


def _name_to_keep(path: str) -> str:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return f"{path}.before-repair-{stamp}-{os.urandom(2).hex()}"


def _changed(what: str) -> Error:
    return InvalidInput("store_changed", f"{what}. Try again.")


@contextmanager
def _writers_waiting(target: Target) -> Iterator[None]:
    authority = target.goal and target.goal.authority
    with authority.lock if authority else nullcontext():
        if authority:
            authority.require_writable()
            if authority.store_path() != target.path:
                raise _changed("the Goal has just moved. Nothing was written")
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
