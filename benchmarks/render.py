"""Puts a benchmark's figures between the markers in docs/performance.md, and draws its chart."""

import argparse
import json
from pathlib import Path

from benchmarks.bench import CACHE
from benchmarks.wheel import ROOT

START, END = "<!-- figures: written by make bench-docs -->", "<!-- end of figures -->"
TITLES = {
    "sqlite": "SQLite Goals",
    "file": "File Goals",
    "mixed": "Histories that mix renewals with edits, inserts and far-apart changes",
    "long": "Long histories",
    "huge": "A 10 MiB Goal",
    "writers": "Eight writers at once",
    "other": "Other commands and calls",
    "postgresql": "PostgreSQL renewals, by number of clients",
}
MEMORY_GOALS_MIB = {"8KiB": 32, "64KiB": 32, "1MiB": 48}
GROWTH_GOAL = 1.25
CHARTED = ("command-renew", "command-inspect", "renew", "commit", "load", "replay", "audit")


def table(rows):
    """Markdown, without the columns that are empty throughout."""
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    lines = [headings, ["---"] * len(headings), *([row[h] for h in headings] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(is_met):
    return "met" if is_met else "**missed**"


def row_of(cell, floors):
    def both(key):
        tools = filter(cell.get, ("ours", "loopx"))
        return " / ".join(filter(None, (number(cell[tool].get(key)) for tool in tools)))

    goal, floor = cell.get("goal"), None
    if any(cell.get("floor", ())):
        costs = (floors["python_with_click"], floors["sync"], floors["sha256"][cell["size"]])
        floor = sum(count * cost for count, cost in zip(cell["floor"], costs, strict=True))
    return {
        "What": cell["label"],
        "Store": "" if cell["section"] in ("sqlite", "file") else cell.get("provider", ""),
        "Size": cell.get("size", ""),
        "Commits": number(cell.get("commits")) if cell.get("commits") != 130 else "",
        "Median, ms": both("median_ms"),
        "p95, ms": both("p95_ms"),
        "Per second": both("per_second"),
        "Peak, MiB": both("peak_mib"),
        "Samples": str(cell["ours"]["samples"]),
        "Floor, ms": number(floor),
        "Ratio": number(cell.get("ratio")),
        "Goal": f"{goal}: {verdict(cell['ratio'] >= goal)}" if goal else "",
    }


def other_goals(cells):
    def row(what, ours, loopx, goal):
        figures = f"{number(ours)} / {number(loopx)}"
        return {"What": what, "Measured": figures, "At most": f"{goal}: {verdict(ours <= goal)}"}

    for size, goal in MEMORY_GOALS_MIB.items():
        if found := select(cells, "command-cold", size):
            peaks = (found[0][tool]["peak_mib"] for tool in ("ours", "loopx"))
            yield row(f"Peak MiB of a renewal, {size}", *peaks, goal)
    for cell in cells:
        if cell["row"] == "growth":
            yield row(cell["label"], cell["ours"]["growth"], cell["loopx"]["growth"], GROWTH_GOAL)


def select(cells, row, size):
    return [
        c for c in cells if (c["row"], c.get("size"), c.get("provider")) == (row, size, "sqlite")
    ]


def figures(results):
    floors, cells = results["floors"], results["cells"]
    parts = [
        "Measured by `make bench` on {cores} cores of {processor}, on {file_system}, with Python "
        "{python} and SQLite {sqlite}; LoopX 2.1.1 ran on Node {node}.".format(
            **results["machine"]
        ),
        "A pair of figures is ours / LoopX's, and a ratio is LoopX's median over ours. The memory "
        "of a LoopX command includes its daemon. A history has 130 commits unless stated.",
        f"Floors add up what one core cannot avoid: starting Python with Click "
        f"({number(floors['python_with_click'])} ms), a sync ({number(floors['sync'])} ms) and "
        f"SHA-256 ({number(floors['sha256']['1MiB'])} ms for each MiB).",
    ]
    for section, title in TITLES.items():
        if rows := [row_of(cell, floors) for cell in cells if cell["section"] == section]:
            parts += [f"## {title}", table(rows)]
    if rows := list(other_goals(cells)):
        parts += ["## Memory and growth", table(rows)]
    return "\n\n".join([START, *parts, END])


def chart(cells):
    """For each call on a 64 KiB SQLite Goal, our time as a share of LoopX's."""
    shown = [cell for row in CHARTED for cell in select(cells, row, "64KiB")]
    height = 56 + 34 * len(shown)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" width="760" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="760" height="{height}" rx="6" fill="#fff"/>',
        '<text x="16" y="26" font-weight="bold">Median time on a 64 KiB SQLite Goal: '
        '<tspan fill="#0969da">loopx-sqlite</tspan> and <tspan fill="#6e7781">LoopX</tspan></text>',
    ]
    for index, cell in enumerate(shown):
        top = 46 + 34 * index
        times = [cell[tool]["median_ms"] for tool in ("ours", "loopx")]
        parts.append(f'<text x="16" y="{top + 17}">{cell["label"].replace("`", "")}</text>')
        for y, time, colour in zip((top, top + 13), times, ("#0969da", "#afb8c1"), strict=True):
            width = round(310 * time / max(times), 1)
            parts.append(f'<rect x="310" y="{y}" width="{width}" height="11" fill="{colour}"/>')
            label = f'x="{315 + width:.1f}" y="{y + 10}" font-size="11"'
            parts.append(f"<text {label}>{number(time)} ms</text>")
        label = f'x="744" y="{top + 17}" text-anchor="end" font-weight="bold"'
        parts.append(f"<text {label}>{cell['ratio']:.1f}&#215;</text>")
    return "\n".join([*parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=CACHE / "results.json")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    options = parser.parse_args()
    if not options.results.exists():
        parser.error(f"there is no {options.results}. Run `make bench` first.")
    results, page = json.loads(options.results.read_text()), options.docs / "performance.md"
    text = page.read_text("utf-8") if page.exists() else "# Performance\n\n"
    before, _, rest = text.partition(START)
    page.write_text(before + figures(results) + (rest.partition(END)[2] or "\n"), "utf-8")
    (options.docs / "performance.svg").write_text(chart(results["cells"]))


if __name__ == "__main__":
    main()
