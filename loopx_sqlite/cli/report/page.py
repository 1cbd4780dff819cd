"""The report as one HTML page that loads nothing and runs no script."""

import os
import shlex
from collections import Counter, defaultdict
from pathlib import Path

from loopx_sqlite.cli.db.words import MENDED_BY, counted, listed_cursors, size
from loopx_sqlite.cli.report import timeline as lanes
from loopx_sqlite.cli.report.html import Html, grid, join, tag
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.contract.evidence import FaultQuery, Mismatch
from loopx_sqlite.dba.report.gathering import SIGNATURE, Report
from loopx_sqlite.dba.stats import records

_CELLS = 1600
_COMPLAINTS = 20
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(report: Report) -> str:
    name = report.goal_id or os.path.basename(report.target.name)
    style = Html(Path(__file__).with_name("report.css").read_text(encoding="utf-8"))
    word, sentence = verdict(report)
    timeline = join([tag("h2", "Who held which Todo"), lanes.section(report)])
    windows = join([tag("h2", "Windows"), _windows(report)])
    body = [
        tag("header", tag("p.note", "Store report"), tag("h1", name)),
        tag(
            f"section.verdict.{'sound' if report.is_sound else 'damaged'}",
            tag("strong", word),
            tag("span", sentence),
            _next_step(report),
        ),
        _figures(report),
        *((timeline, windows) if report.is_sound else (windows, _faults(report), timeline)),
        _provenance(report),
    ]
    head = tag("head", _HEAD, tag("title", f"{name}: {word.lower()}"), tag("style", style))
    return SIGNATURE + tag("html", head, tag("body", tag("main", *body)), lang="en") + "\n"


def verdict(report: Report) -> tuple[str, str]:
    word, sentence = _audit_verdict(report)
    if report.lost:
        given_up = counted(len(report.lost), "commit")
        sentence += f" A repair gave up {given_up} as lost: {listed_cursors(report.lost)}."
    return word, sentence


def _audit_verdict(report: Report) -> tuple[str, str]:
    if set(report.fault_counts) == {"store_rolled_back"}:
        return "Rolled back", "the store proves itself, but lacks a commit that this Goal made."
    if report.faults:
        first = next((fault.cursor for fault in report.faults if fault.cursor), None)
        where = f", starting at cursor {first}" if first else ""
        return "Damaged", f"the audit found {counted(report.fault_counts.total(), 'fault')}{where}."
    return "Sound", f"the audit of {counted(report.newest, 'commit')} found no fault."


def _command(report: Report, verb: str, *more: str) -> str:
    # A path works from any directory, but only a Goal has a witness to verify against.
    goal = report.target.goal if verb == "verify" else None
    where = ["--goal-id", goal.goal_id] if goal else ["--path", report.target.name]
    return shlex.join(["loopx-sqlite", "db", verb, *where, *more])


def _next_step(report: Report) -> Html | None:
    if report.is_sound:
        return None
    return tag("p", "For the steps that mend it: ", tag("code", _command(report, "verify")))


def _figures(report: Report) -> Html:
    timeline, path = report.timeline, report.target.path
    figures = {"Commits": f"{report.newest:,}"} if report.newest or report.is_sound else {}
    if report.state.value():
        figures |= {
            "Todos": f"{len(records(report.state.member('todos'))):,}",
            "Holdings": f"{timeline.holdings_by_owner.total():,}",
            "Live leases": f"{sum(lane.is_live for lane in timeline.lanes.values()):,}",
            "State": size(len(report.state.text)),
        }
        if not timeline.is_current:
            figures["Live leases"] = "unknown"
    if path:
        figures["File"] = size(os.path.getsize(path))
    return tag("dl.figures", *(tag("div", tag("dt", k), tag("dd", v)) for k, v in figures.items()))


def _windows(report: Report) -> Html:
    if not report.newest:
        return tag("p.note", "The store is empty." if report.is_sound else "None could be read.")
    total = -(-report.newest // WINDOW)
    per_cell = -(-total // _CELLS)
    stride = per_cell * WINDOW
    bad = {start for start in report.damaged_windows if start <= report.newest}
    with_loss = set(map(checkpoint_of, report.lost)) - bad
    good = report.proved_windows - bad - with_loss
    damaged, lost, proved = (
        Counter((start - 1) // stride for start in each) for each in (bad, with_loss, good)
    )
    cells = []
    for cell, first in enumerate(range(1, report.newest + 1, stride)):
        last = min(first + stride - 1, report.newest)
        is_whole = proved[cell] * WINDOW > last - first
        worst_first = {"damaged": damaged[cell], "lost": lost[cell], "sound": is_whole}
        health = next(filter(worst_first.get, worst_first), "unproved")
        title, label = f"cursors {first} to {last}: {health}", f"{first}\N{EN DASH}{last}"
        link = {"href": "#faults"} if damaged[cell] else {}
        cells.append(tag(f"a.{health}", label if total <= 48 else None, title=title, **link))
    counts = {"sound": len(good), "damaged": len(bad)}
    if with_loss:
        counts["lost"] = len(with_loss)
    counts["unproved"] = total - sum(counts.values())
    legend = (tag("span", tag(f"i.{health}"), f"{n:,} {health}") for health, n in counts.items())
    note = (
        f"A window is a checkpoint and the commits replayed from it, {WINDOW} in all. "
        "Each is proved on its own."
    )
    if with_loss:
        note += " One marked lost has placeholders for commits that a repair gave up."
    if counts["unproved"]:
        note += " An unproved one has no fault on record, but other damage stops its proof."
    if per_cell > 1:
        note += f" Each cell shows the worst of {per_cell:,} windows."
    chart = tag("div.card", tag("div.legend", *legend), tag("div.windows", *cells))
    return join([chart, tag("p.note", note)])


def _faults(report: Report) -> Html:
    by_query: dict[str, list[Fault]] = defaultdict(list)
    for fault in report.faults:
        found = report.queries.get(fault)
        by_query[found.name if found else ""].append(fault)
    total = report.fault_counts.total()
    note = None
    if total > len(report.faults):
        kinds = ", ".join(f"{n:,} {name}" for name, n in report.fault_counts.most_common())
        note = tag("p.note", f"The first {len(report.faults)} of {total:,}. In all: {kinds}.")
    cards = (_fault_card(report, name, faults) for name, faults in by_query.items())
    return join([tag("h2", "Faults", id="faults"), note, *cards])


def _fault_card(report: Report, name: str, faults: list[Fault]) -> Html:
    rows = [
        (f.cursor, tag("code.bad", f.name), tag("code", f.place), MENDED_BY[report.faults[f]])
        for f in faults
    ]
    listed = grid(["Cursor", "Fault", "Place", "Mended by"], rows)
    digests = [
        _mismatch(fault, mismatch) for fault in faults for mismatch in report.digests.get(fault, ())
    ]
    source = _query(report, report.queries[faults[0]]) if name else _no_query(report)
    return tag("div.card.fault", tag("div", listed, *digests), source)


def _mismatch(fault: Fault, mismatch: Mismatch) -> Html:
    values = {"Stored": mismatch.stored or "NULL", "Recomputed": mismatch.recomputed}
    pairs = (join([tag("dt", k), tag("dd", tag("code", v))]) for k, v in values.items())
    where = tag("p.note", tag("code", mismatch.column), f" at cursor {fault.cursor}")
    return join([where, tag("dl.digests", *pairs)])


def _query(report: Report, found: FaultQuery) -> Html:
    from loopx_sqlite.dba.query import catalog  # It brings sqlglot, which is slow to import.

    name, values, row = found
    pairs = (f"{key}={value}" for key, value in values.items() if value is not None)
    settings = [word for pair in pairs for word in ("--set", pair)]
    return tag(
        "div",
        tag("h3", f"{name}.sql"),
        tag("p.note", catalog.find(name).summary),
        tag("p.note", f"This returns {row}:"),
        tag("pre.command", _command(report, "query", name, *settings)),
    )


def _no_query(report: Report) -> Html:
    source = "No query returns these. They come from the witness, or from "
    if report.complaints is not None:
        source += "SQLite's own checks and the audit's comparison of rows."
    else:
        source += f"the proofs of a {report.target.store.provider} store, which are Python."
    complaints = [join([line, Html("\n")]) for line in (report.complaints or ())[:_COMPLAINTS]]
    return tag("div", tag("p.note", source), tag("pre", *complaints) if complaints else None)


def _provenance(report: Report) -> Html:
    integrity = "failed" if report.complaints else "ok"
    facts = {
        "Provider": report.target.store.provider,
        "Identity": report.identity or "unknown",
        "File": report.target.path,
        "Integrity check": None if report.complaints is None else integrity,
        "Made": f"{lanes.stamp(report.now)} UTC, by loopx-sqlite db report",
    }
    return tag(
        "footer", tag("dl", *(join([tag("dt", k), tag("dd", v)]) for k, v in facts.items() if v))
    )
