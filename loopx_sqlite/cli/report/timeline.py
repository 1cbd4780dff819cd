"""The report's timeline. However long the history, it draws a bounded number of bars."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from loopx_sqlite.cli.db.words import clipped, counted
from loopx_sqlite.cli.report.html import Html, grid, join, tag
from loopx_sqlite.dba.report.gathering import Report
from loopx_sqlite.dba.report.timeline import Lane
from loopx_sqlite.dba.stats import records

_LANES = 40
_BARS_PER_LANE = 150
_COLOURS = 8
_TICKS = 4
_UNPROVED_MARGIN = 0.15


def section(report: Report) -> Html:
    timeline = report.timeline
    if not timeline.lanes:
        return tag("p.note", "No proved state holds a lease.")
    by_recency = sorted(timeline.lanes.items(), key=lambda item: item[1].times[-1], reverse=True)
    lanes = sorted(by_recency[:_LANES], key=lambda item: (item[1].times[0], item[0]))
    drawn = [lane.times for lane in (*dict(lanes).values(), timeline.unproved) if lane.times]
    start = min(map(min, drawn))
    span = max(max(map(max, drawn)) - start, _TICKS)
    gaps = []
    if timeline.unproved_before is not None:
        # Nothing tells when they began, so the chart gains a margin for them.
        until, margin = max(timeline.unproved_before, start), span * _UNPROVED_MARGIN
        start, span = start - margin, span + margin
        width = f"left:0;width:{(until - start) / span:.2%}"
        gaps.append(tag("i", style=width, title=f"unproved: until {stamp(until)}"))
    gaps += _bars(timeline.unproved, start, span, {})
    busiest = timeline.holdings_by_owner.most_common(_COLOURS)
    colours = {owner: f"c{number}" for number, (owner, _) in enumerate(sorted(busiest))}
    texts = {
        str(t.get("todo_id")): t.get("text", "") for t in records(report.state.member("todos"))
    }

    legend = [tag("span", tag(f"i.{colour}"), owner) for owner, colour in colours.items()]
    if others := len(timeline.holdings_by_owner) - len(colours):
        legend.append(tag("span", tag("i.other"), counted(others, "other agent")))
    rows = [
        tag(
            "div.lane",
            tag(
                "div.label",
                tag("code", clipped(todo_id, 80)),
                tag("small", clipped(str(texts.get(todo_id, "")), 200)),
            ),
            tag("div.track", *_bars(lane, start, span, colours)),
            tag("div.now", tag("span.pill.live", "live") if lane.is_live else None),
        )
        for todo_id, lane in lanes
    ]
    if gaps:
        label = tag("div.label", tag("small", "Unproved commits"))
        rows.append(tag("div.lane", label, tag("div.track.gaps", *gaps)))
    ticks = [stamp(start + span * n / _TICKS).split() for n in range(_TICKS + 1)]
    axis = tag("div.axis", *(tag("span", clock, tag("small", day)) for day, clock in ticks))

    notes = ["Times are UTC, as the writers' clocks gave them."]
    if len(by_recency) > _LANES:
        notes.append(f"These are the {_LANES} Todos held last, of {len(by_recency):,}.")
    if any(len(lane.owners) > _BARS_PER_LANE for _, lane in lanes):
        notes.append("In a crowded lane, each slice shows the agent that held it longest.")
    if report.lost or not report.is_sound:
        notes.append("Commits that could not be proved are left out.")
    return join(
        [
            tag("div.card", tag("div.legend", *legend), *rows, tag("div.lane", tag("div"), axis)),
            tag("p.note", " ".join(notes)),
            _recent(report, colours),
        ]
    )


def stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))


def _bars(lane: Lane, start: float, span: float, colours: dict[str, str]) -> Iterator[Html]:
    crowded = len(lane.owners) > _BARS_PER_LANE
    for since, until, owner in _sliced(lane, start, span) if crowded else lane:
        left, width = (since - start) / span, (until - since) / span
        yield tag(
            f"i.{colours.get(owner, 'other')}",
            style=f"left:{left:.2%};width:{width:.2%}",
            title=f"{'mostly ' * crowded}{clipped(owner, 80)}: {stamp(since)} to {stamp(until)}",
        )


def _sliced(lane: Lane, start: float, span: float) -> Iterator[tuple[float, float, str]]:
    step = span / _BARS_PER_LANE
    held: list[dict[str, float]] = [defaultdict(float) for _ in range(_BARS_PER_LANE)]
    for since, until, owner in lane:
        first, last = (min(int((t - start) / step), _BARS_PER_LANE - 1) for t in (since, until))
        for n in range(first, last + 1):
            held[n][owner] += min(until, start + (n + 1) * step) - max(since, start + n * step)
    longest = [max(by, key=by.__getitem__, default=None) for by in held]
    for holder, run in groupby(range(_BARS_PER_LANE), longest.__getitem__):
        if holder is not None:
            slices = list(run)
            yield start + slices[0] * step, start + (slices[-1] + 1) * step, holder


def _recent(report: Report, colours: dict[str, str]) -> Html:
    recent, total = report.timeline.recent, report.timeline.holdings_by_owner.total()
    rows = [
        (
            tag("code", clipped(held.todo_id, 80)),
            join([tag(f"i.{colours.get(held.owner, 'other')}"), clipped(held.owner, 80)]),
            held.lease_epoch,
            held.first_cursor,
            stamp(held.start),
            stamp(held.expiry if held.ending == "live" else held.end),
            f"{held.renewals:,}",
            tag(f"span.pill.{held.ending.split()[0]}", held.ending),
        )
        for held in sorted(recent, key=lambda held: -held.first_cursor)
    ]
    which = "All holdings" if total == len(rows) else f"The last {len(rows)} holdings of {total:,}"
    headings = ["Todo", "Holder", "Epoch", "Cursor", "From", "Until", "Renewals", "Outcome"]
    return tag("details.card", tag("summary", which), grid(headings, rows), open="")
