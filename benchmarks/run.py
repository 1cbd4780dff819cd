"""Times a wheel of the working tree against LoopX 2.1.1, on Linux, and writes figures as JSON.

--only takes rows, or the first words of their names:
  command-renew command-cold command-inspect renew commit load scan replay receipt audit
  mixed long huge growth writers other call postgresql
For example: make bench ARGS="--only replay,scan-text --sizes 1MiB --providers sqlite"
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import alone, compared, wheel
from benchmarks.bench import CACHE, SIZES, Bench
from tools.peer.loopx import Peer, PeerError

PROVIDERS = ("sqlite", "file", "postgresql")
SECTIONS = (
    compared.usual,
    compared.unusual,
    compared.growth,
    compared.eight_writers,
    alone.commands,
    alone.calls,
    alone.postgresql,
)


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for flag, known in (("--only", ()), ("--sizes", tuple(SIZES)), ("--providers", PROVIDERS)):
        parser.add_argument(flag, type=lambda t: t.split(","), default=known, help=",".join(known))
    parser.add_argument(
        "--samples", type=int, choices=(1, 2, 4, 8, 16, 32), help="at most this many in a cell"
    )
    name = "partial.json" if sys.argv[1:] else "results.json"
    parser.add_argument(
        "--output",
        type=Path,
        default=CACHE / name,
        help=f"default: results.json in {CACHE}, or partial.json if any option is given",
    )
    options = parser.parse_args()
    if unknown := {*options.sizes, *options.providers} - {*SIZES, *PROVIDERS}:
        parser.error(f"no such size or provider: {', '.join(sorted(unknown))}")
    return options


def machine(bench):
    def output(*command):
        return subprocess.check_output(command, env=bench.peer.env, text=True).strip()

    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    sqlite = "import apsw; print(apsw.sqlite_lib_version())"
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "file_system": output("df", "--output=fstype", bench.scratch).split()[-1],
        "python": platform.python_version(),
        "sqlite": output(bench.programs / "python", "-c", sqlite),
        "node": output("node", "--version").removeprefix("v"),
        "load": os.getloadavg()[0],
    }


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that daemons are still stopped.
    options, start = parse(), time.monotonic()
    CACHE.mkdir(parents=True, exist_ok=True)
    programs = wheel.install(CACHE / "venv")
    # Not in the system's temporary directory, which may be memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, Peer(scratch) as peer:
        bench = Bench(peer, programs, Path(scratch), options)
        results = {"machine": machine(bench), "floors": alone.floors(bench), "cells": bench.cells}
        print(json.dumps(results["floors"]))
        try:
            for section in SECTIONS:
                section(bench)
        finally:
            options.output.write_text(json.dumps(results, indent=1))
    if not bench.cells:
        sys.exit("No row matches that selection. --help lists the rows.")
    print(f"Wrote {options.output} after {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    try:
        main()
    except PeerError as error:
        sys.exit(str(error))
