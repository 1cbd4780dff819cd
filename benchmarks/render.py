"""Puts a benchmark's tables between their markers in docs/performance.md, and draws its chart."""

import argparse
import json
import re
from pathlib import Path

from benchmarks import chart
from benchmarks.bench import CACHE, FULL
from benchmarks.install import ROOT
from benchmarks.run import parts
from benchmarks.tables import TABLES, Figures

_MARKED = re.compile(r"(<!-- make bench-docs: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MACHINE = """\
Measured in {runs} of `make bench` on {cores} cores of {processor}, on {file_system}, where a sync \
takes {sync_ms:.2f} ms and Python starts with our libraries in {start_ms:.0f} ms.
Python {python}, SQLite {sqlite}, PostgreSQL {postgresql}, etcd {etcd}, Absurd {absurd}, and LoopX \
2.1.1 on Node {node}."""


def fill_page(page, results):
    runs = len({part["run"] for part in results["parts"].values()})
    texts = {name: table(Figures(results)) for name, table in TABLES.items()}
    in_words = "one run" if runs == 1 else f"{runs} runs"
    texts["machine"] = _MACHINE.format(runs=in_words, **results["machine"])
    return _MARKED.sub(lambda found: f"{found[1]}\n{texts[found[2]]}\n\n{found[3]}", page)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=CACHE / "results-full.json")
    parser.add_argument("--to", type=Path, metavar="DIRECTORY", help="in place of docs/")
    options = parser.parse_args()
    if not options.results.exists():
        parser.error(f"there is no {options.results}. Run `make bench` first.")
    results = json.loads(options.results.read_text())
    whole = [n for n, part in results["parts"].items() if "seconds" in part and "error" not in part]
    if lacking := " ".join(name for name in parts() if name not in whole):
        parser.error(f'some parts are not measured. Run: make bench ARGS="--only {lacking}"')
    if results["scale"] != FULL.name and not options.to:
        parser.error("a smoke run's figures do not belong in docs/. Give --to DIRECTORY.")
    directory = options.to or ROOT / "docs"
    page = fill_page((ROOT / "docs/performance.md").read_text("utf-8"), results)
    (directory / "performance.md").write_text(page, "utf-8")
    (directory / "performance.svg").write_text(chart.draw(Figures(results)), "utf-8")


if __name__ == "__main__":
    main()
