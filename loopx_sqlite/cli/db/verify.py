"""`db verify`, `db repair` and `db drill`."""

from collections import Counter
from typing import Any

import click

from loopx_sqlite.cli.base import Command, execute_option, format_option, printable, respond
from loopx_sqlite.cli.db import remedies
from loopx_sqlite.cli.db.progress import progress_line
from loopx_sqlite.cli.db.target import Target, open_target, target_options
from loopx_sqlite.cli.db.words import MENDED_BY, counted, span
from loopx_sqlite.cli.table import table
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.contract.evidence import Mismatch
from loopx_sqlite.contract.verdict import Remedy, Verdict
from loopx_sqlite.dba.repair import Repair, repair
from loopx_sqlite.dba.verify import verify, verify_window

_Faults = list[tuple[Fault, Remedy]]


@click.command("verify", cls=Command)
@target_options
@click.option("--cursor", type=click.IntRange(1), help="Prove only the window of this commit.")
@click.option("--operation-id", help="Prove only the window of this operation's commit.")
@format_option
def verify_command(
    goal_id: str | None, path: str | None, cursor: int | None, operation_id: str | None
) -> None:
    """Prove the whole history, and list every fault with the way to mend it.

    Also runs SQLite's integrity check and, for a Goal, compares the store with its witness.
    Changes nothing, and writers do not wait. Exits 1 if there is a fault.

    \b
    Example:
      loopx-sqlite db verify --goal-id example-goal
    """
    if cursor is not None and operation_id is not None:
        raise click.UsageError("Give --cursor or --operation-id, not both.")
    with open_target(goal_id, path) as target, progress_line("commits") as progress:
        if cursor is None and operation_id is None:
            verdict = verify(target, progress)
        else:
            verdict = verify_window(target, cursor, operation_id)
        advice = remedies.after_verify(target, verdict)
        faults = [fault for fault, _ in verdict.faults]
        digests = target.maintenance.mismatches(target.store, faults)
    payload = _payload(target, verdict, advice)
    for row, fault in zip(payload["faults"], faults, strict=True):
        if fault in digests:
            row["digests"] = [mismatch._asdict() for mismatch in digests[fault]]
    if faults:
        problem = f"{_count(verdict.faults)} in {target.name}; the first is {faults[0]}."
        payload |= {"ok": False, "error_code": "provider_protocol_violation", "error": problem}
    findings = _table(verdict), _digests(digests)
    respond(payload, lambda: _paragraphs(_summary(target, verdict), *findings, *advice))


@click.command("repair", cls=Command)
@target_options
@click.option(
    "--from", "backup", metavar="BACKUP", help="Take from this copy the rows whose digests fit."
)
@click.option(
    "--partial", is_flag=True, help="Mend what can be mended even if other faults must stay."
)
@click.option(
    "--accept-loss", is_flag=True, help="Give up the commits that cannot be proved. Leases go on."
)
@execute_option
@format_option
def repair_command(
    goal_id: str | None,
    path: str | None,
    backup: str | None,
    partial: bool,
    accept_loss: bool,
    execute: bool,
) -> None:
    """Rebuild what the rest of a SQLite store's history proves.

    That is the header, a checkpoint, the head, the index, a link, or a delta between two proved
    states. It mends every fault or changes nothing, and keeps a copy of the store as it was.

    \b
    Example:
      loopx-sqlite db repair --goal-id example-goal --from backup.sqlite --execute
    """
    with open_target(goal_id, path) as target, progress_line("commits") as progress:
        done = repair(
            target,
            backup,
            execute=execute,
            partial=partial,
            accept_loss=accept_loss,
            progress=progress,
        )
        advice = remedies.after_repair(target, done, backup)
    payload = _payload(target, done.verdict, advice) | {
        "executed": done.kept is not None,
        "backup": done.kept,
        "unmended": _rows(done.verdict, done.left),
    }
    if done.left:
        problem = f"{_count(done.left)} cannot be mended; the first is {done.left[0][0]}."
        written = "" if done.kept else " Nothing was written."
        payload |= {"ok": False, "error_code": "not_mendable", "error": problem + written}
    respond(payload, lambda: _paragraphs(_outcome(target, done), _table(done.verdict), *advice))


@click.command("drill", cls=Command)
@target_options
@click.option("--only", default="", metavar="TEXT", help="Only damages with this in their name.")
@format_option
def drill_command(goal_id: str | None, path: str | None, only: str) -> None:
    """Damage copies of a store in every known way, and show which proof catches each.

    The store itself is only read. Exits 1 if a damage gets past the proof that should catch it.

    \b
    Example:
      loopx-sqlite db drill --goal-id example-goal --only receipts
    """
    from loopx_sqlite.dba.drill import drill

    with open_target(goal_id, path) as target, progress_line("damages") as progress:
        done = drill(target, only, progress)
    missed = [trial.damage.name for trial in done.trials if not trial.is_as_promised]
    caught = Counter(trial.caught_by for trial in done.trials)
    payload: dict[str, Any] = {
        "ok": not missed,
        "store": target.name,
        "commits": done.of_commits,
        "commits_copied": done.commits,
        "caught_by": caught,
        "damages": [
            {
                "damage": damage.name,
                "caught_by": caught_by,
                "promised": damage.seen_by,
                "refusal": refusal,
                "why_unseen": None if refusal else damage.why_unseen,
            }
            for damage, caught_by, refusal in done.trials
        ],
    }
    if missed:
        problem = f"these got past the proof that should catch them: {', '.join(missed)}."
        payload |= {"error_code": "damage_missed", "error": problem}

    def text() -> str:
        rows = [(d.name, by, refusal or d.why_unseen) for d, by, refusal in done.trials]
        copies = (
            f"the newest {done.commits:,} of the " if done.commits < done.of_commits else "the "
        )
        return _paragraphs(
            table(("damage", "caught by", "as"), rows),
            f"Tried {len(rows)} on copies of {copies}{done.of_commits:,} commits. Caught by "
            + ", ".join(f"{name}: {count}" for name, count in caught.most_common())
            + ". The store was not changed.",
            f"damage_missed: {payload['error']}" if missed else "",
        )

    respond(payload, text)


def _payload(target: Target, verdict: Verdict, advice: list[str]) -> dict[str, Any]:
    lines = [line for paragraph in advice for line in paragraph.split("\n")]
    return {
        "ok": True,
        "store": target.name,
        "provider": target.store.provider,
        "first_cursor": str(verdict.first) if verdict.last else None,
        "last_cursor": str(verdict.last) if verdict.last else None,
        "witness_cursor": verdict.witnessed and str(verdict.witnessed),
        "integrity_check": ["ok"] if verdict.complaints == [] else verdict.complaints,
        "faults": _rows(verdict, verdict.faults),
        "loss": remedies.loss_json(verdict.loss) if verdict.loss else None,
        "next_commands": [line.strip() for line in lines if line.startswith("  loopx-sqlite ")],
    }


def _rows(verdict: Verdict, faults: _Faults) -> list[dict[str, Any]]:
    return [
        fault.as_json()
        | ({"last_cursor": str(verdict.reach[fault])} if fault in verdict.reach else {})
        | {"mendable": remedy == "repair", "remedy": remedy}
        for fault, remedy in faults
    ]


def _summary(target: Target, verdict: Verdict) -> str:
    name = printable(target.name)
    if verdict.faults:
        spanned = sum(last - (fault.cursor or 0) + 1 for fault, last in verdict.reach.items())
        return f"Damaged: {_count(verdict.faults)} in {name}" + (
            f"\n{spanned:,} commits are missing or unreadable." if spanned else ""
        )
    proved = f"Commits {verdict.first:,} to {verdict.last:,} are proved"
    checks = [proved if verdict.last else "There are no commits yet"]
    if verdict.complaints is not None:
        checks.append("SQLite's integrity check passes")
    if verdict.witnessed:
        checks.append(f"the witnessed commit, {verdict.witnessed:,}, is there")
    return f"Sound: {name}\n{'; '.join(checks)}."


def _outcome(target: Target, done: Repair) -> str:
    name, faults = printable(target.name), done.verdict.faults
    if not faults:
        return f"Nothing to mend: {name} is sound."
    if done.lost:
        kept = f"The damaged store: {printable(done.kept)}" if done.kept else "Nothing was written."
        return f"{'Mended' if done.kept else 'Can be mended'}, with loss: {name}\n{kept}"
    share = f"{len(faults) - len(done.left)} of {_count(faults)}"
    if done.kept:
        return f"Mended {share} in {name}\nThe store as it was: {printable(done.kept)}"
    return f"{share} can be mended in {name}\nNothing was written."


def _table(verdict: Verdict) -> str:
    spans = {fault: span(fault.cursor or 0, last) for fault, last in verdict.reach.items()}
    rows = [(spans.get(f, f.cursor), f.name, f.place, MENDED_BY[by]) for f, by in verdict.faults]
    complaints = [f"  {printable(line)}" for line in verdict.complaints or ()]
    return _paragraphs(
        table(("cursor", "fault", "place", "mended by"), rows) if rows else "",
        "\n".join(["SQLite's integrity check says:", *complaints]) if complaints else "",
    )


def _digests(digests: dict[Fault, list[Mismatch]]) -> str:
    return "\n".join(
        f"{column} at cursor {fault.cursor}:\n"
        f"  stored      {printable(stored or 'NULL')}\n"
        f"  recomputed  {recomputed}"
        for fault, mismatched in digests.items()
        for column, stored, recomputed in mismatched
    )


def _count(faults: _Faults) -> str:
    return counted(len(faults), "fault")


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
