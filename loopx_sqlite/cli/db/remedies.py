"""What `db verify` and `db repair` advise: the step that loses least, and what the others lose."""

from typing import Any

from loopx_sqlite.cli.base import printable, with_global_options
from loopx_sqlite.cli.db.words import counted, listed_cursors
from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.errors import Error
from loopx_sqlite.contract.verdict import LostCommit, Verdict
from loopx_sqlite.dba import loss
from loopx_sqlite.dba.cursor_runs import runs_json
from loopx_sqlite.dba.repair import Repair
from loopx_sqlite.dba.target import Target


def after_verify(target: Target, verdict: Verdict) -> list[str]:
    remedies = {remedy for _, remedy in verdict.faults}
    if _has_failed_read(verdict):
        first = "The disk failed a read, so the data may be sound. Check the disk and verify again."
        return [first, *_restore(target, verdict, "If it goes on failing, use another disk.")]
    if "restore" in remedies:
        return _restore(target, verdict, "No repair can mend all of this.")
    if "repair_from_backup" in remedies:
        return [
            "The rest of the history cannot rebuild all of this. A backup that has those commits "
            "can, and nothing is lost:" + _repair(target, "BACKUP"),
            *_last_resort(target, verdict, "Without one, something is lost."),
        ]
    if remedies:
        return ["Nothing is lost: a repair mends all of this. See the plan:" + _repair(target)]
    return []


def after_repair(target: Target, done: Repair, backup: str | None) -> list[str]:
    verdict, again = done.verdict, _repair(target, backup)
    if done.lost and done.kept:
        return [_loss_text(done.lost, "were")]
    if done.lost:
        return [
            "A backup that has those commits would lose nothing:" + _repair(target, "BACKUP"),
            f"Without one, {_loss_text(done.lost, 'would be')} To accept that, add --execute.",
        ]
    can_mend = not done.kept and len(done.left) < len(verdict.faults)
    if not done.left:
        return [f"To mend it:{again} --execute"] if can_mend else []
    if backup:
        ends = done.backup_ends or 0
        if all((fault.cursor or 0) > ends for fault, _ in done.left):
            reason = f"The backup ends at {ends:,}, before the damage. A newer one may mend it."
        else:
            reason = f"The backup ends at {ends:,}, and has no rows whose digests fit what is left."
        advice = _last_resort(target, verdict, reason, backup, ends)
    else:
        advice = after_verify(target, verdict._replace(faults=done.left))
    if can_mend:
        advice.append(f"To mend the others meanwhile:{again} --partial --execute")
    return advice


def loss_json(lost: list[LostCommit]) -> dict[str, Any]:
    return {
        "commits": len(lost),
        "cursors": runs_json(cursor for cursor, _ in lost),
        "operation_ids": {str(cursor): name for cursor, name in lost if name},
        "operation_ids_lost": loss.ids_lost(lost),
        "prunes": list(map(str, loss.prunes(lost))),
    }


def _last_resort(
    target: Target, verdict: Verdict, reason: str, backup: str | None = None, ends: int = 0
) -> list[str]:
    if not verdict.loss:
        return _restore(target, verdict, reason, backup, ends)
    return [
        f"{reason} {_loss_text(verdict.loss, 'can be')} See the plan:"
        f"{_repair(target, backup)} --accept-loss"
    ]


def _loss_text(lost: list[LostCommit], tense: str) -> str:
    count, ids_lost, prunes = len(lost), loss.ids_lost(lost), loss.prunes(lost)
    tense = "was" if (tense, count) == ("were", 1) else tense
    sentences = [
        f"{counted(count, 'commit')} that cannot be proved {tense} given up: "
        f"{listed_cursors([cursor for cursor, _ in lost])}. Every Todo and lease stays as it is "
        "now, and every other request still replays."
    ]
    if ids_lost < count:
        sentences.append(
            f"The operation id of {_some(count - ids_lost, count)} survives: a resend is refused "
            "as receipt_lost."
        )
    if ids_lost:
        sentences.append(
            f"The operation id of {_some(ids_lost, count)} is gone: a resend will act as a new "
            "request. Whether Todos were pruned there is unknown; any that were are forgotten."
        )
    if prunes:
        sentences.append(
            f"The finished Todos that were pruned at {listed_cursors(prunes)} go too: they can no "
            "longer be shown or waited for, and their ids can be added again."
        )
    return " ".join(sentences)


def _restore(
    target: Target, verdict: Verdict, reason: str, backup: str | None = None, backup_ends: int = 0
) -> list[str]:
    goal_id = target.goal.goal_id if target.goal else "GOAL"
    provable = _provable_cursor(target)
    advice = []
    if any(fault.name == "store_rolled_back" for fault, _ in verdict.faults):
        advice.append(
            "The store lacks commits that were acknowledged. First put its newest copy back, with "
            "its -wal file if it has one, and verify again. That loses nothing."
        )
        reason = "If there is no such copy, only a restore is left."

    def restore(source: str) -> str:
        return _on_its_own_line(command("db restore", goal_id=goal_id, **{"from": source}))

    advice.append(f"{reason} A restore ends every lease, and its plan says what else it loses.")
    if provable is None or (not provable and _has_failed_read(verdict)):
        return [
            *advice,
            f"What the store still proves is unknown. This plan says:{restore('current')}",
            f"Compare it with a backup's:{restore(backup or 'BACKUP')}",
        ]
    if not provable:
        return [
            *advice,
            f"No state can be proved in the store. Restore a backup:{restore(backup or 'BACKUP')}",
            f"Without one, start again from nothing:{restore('empty')}",
        ]
    known = max(verdict.last, verdict.witnessed or 0)
    cost = "Whether any came after it is unknown"
    if known == provable and verdict.witnessed:
        cost = "No later commit was witnessed"
    elif known > provable:
        cost = (
            f"That loses at least {counted(known - provable, 'commit')}, whose changes are unknown"
        )
    own = f"The store still proves its state at commit {provable:,}. {cost}:{restore('current')}"
    newer = f"A backup that ends after that commit loses less:{restore(backup or 'BACKUP')}"
    if not backup:
        return [*advice, own, newer]
    if backup_ends > provable:
        return [*advice, f"The backup goes further than the store:{restore(backup)}", own]
    return [*advice, own]


def _has_failed_read(verdict: Verdict) -> bool:
    return any(fault.name == "read_failed" for fault, _ in verdict.faults)


def _provable_cursor(target: Target) -> int | None:
    """0 if no state can be proved; None if the store could not be asked."""
    try:
        found = target.maintenance.salvage(target.store, target.owner)
    except Error:
        return None
    return found[0] if found else 0


def _some(part: int, whole: int) -> str:
    return "that commit" if whole == 1 else "each" if part == whole else f"{part:,} of them"


def _repair(target: Target, backup: str | None = None) -> str:
    options = {"goal_id": target.goal.goal_id} if target.goal else {"path": target.name}
    return _on_its_own_line(command("db repair", **options, **({"from": backup} if backup else {})))


def _on_its_own_line(suggestion: str) -> str:
    return "\n" + printable(with_global_options(suggestion)[1:])
