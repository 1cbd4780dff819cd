"""Times a wheel of the working tree beside etcd, Absurd and LoopX 2.1.1, on Linux.

Figures are saved after each row. --only replaces the parts that it names, and keeps the others.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
import timeit
import traceback
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import against_loopx, age, install, queues, tables
from benchmarks import options as shared_options
from benchmarks.bench import CACHE, Bench
from tools.peer.loopx import PeerError


def parts(aged=None):
    return {
        "renewal": queues.renewal,
        "flow": queues.flow,
        "drain": queues.drain,
        "interfaces": queues.interfaces,
        "writes": against_loopx.writes,
        "memory": against_loopx.memory,
        "reads": against_loopx.reads,
        "busy-reads": against_loopx.busy_reads,
        "age": partial(age.timings, kept=aged),  # Last, because it copies gigabytes.
    }


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts(), metavar="PART", help="%(choices)s")
    parser.add_argument(
        "--output", type=Path, help=f"default: results-full.json or results-smoke.json in {CACHE}"
    )
    options = shared_options.parse(parser)
    options.output = options.output or CACHE / f"results-{options.scale.name}.json"
    return options


def describe_machine(bench):
    def output(*command):
        return subprocess.check_output(command, env=bench.peer.env, text=True).strip()

    python = bench.programs / "python"
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    with bench.worker("launcher") as launcher:
        start = [python, "-c", "import apsw, click, hashlib, orjson, os; os._exit(0)"]
        start_ms = median(bench.launch(launcher, start)[0] for _ in range(9))
    with open(bench.scratch / "synced", "wb", buffering=0) as file:

        def sync():
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fdatasync(file.fileno())

        sync_ms = median(timeit.repeat(sync, number=1, repeat=51)) * 1000
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "file_system": output("df", "--output=fstype", bench.scratch).split()[-1],
        "python": platform.python_version(),
        "sqlite": output(python, "-c", "import apsw; print(apsw.sqlite_lib_version())"),
        "node": output("node", "--version").removeprefix("v"),
        "absurd": install.ABSURD_VERSION,
        "start_ms": start_ms,
        "sync_ms": sync_ms,
    }


def run_part(name, rows, results, save):
    """Returns whether it succeeded. A part that fails keeps the rows that it had measured."""
    part = results["parts"][name] = {"run": results["run"], "load": os.getloadavg()[0], "rows": {}}
    start = time.monotonic()
    try:
        for row, figures in rows:
            part["rows"][row] = figures
            print(f"{name:11}{row:29}{_brief(figures)}", flush=True)
            save()
    except Exception:
        part["error"] = traceback.format_exc()
        print(f"{name} failed:\n{part['error']}", file=sys.stderr)
    part["seconds"] = time.monotonic() - start
    print(f"{name} took {part['seconds']:.0f} s\n", flush=True)
    save()
    return "error" not in part


def _brief(figures):
    return ", ".join(
        f"{name} ({_brief(value)})" if isinstance(value, dict) else f"{name} {tables.number(value)}"
        for name, value in figures.items()
    )


def main():
    options = parse()
    results = {"machine": {}, "parts": {}}
    if options.only and options.output.exists():
        results = json.loads(options.output.read_text())
    results |= {"run": time.time(), "scale": options.scale.name}

    def save():
        results["machine"] |= bench.server_versions
        unfinished = options.output.with_suffix(".new")
        unfinished.write_text(json.dumps(results, indent=1))
        unfinished.replace(options.output)

    with Bench.start(options.scale, options.scratch) as bench:
        results["machine"] |= describe_machine(bench)
        failed = [
            name
            for name, part in parts(options.aged).items()
            if name in (options.only or [name]) and not run_part(name, part(bench), results, save)
        ]
    print(f"{tables.everything(results)}\n\nThe figures are in {options.output}")
    if failed:
        sys.exit(f'Some parts failed. Run them again with ARGS="--only {" ".join(failed)}"')


if __name__ == "__main__":
    try:
        main()
    except PeerError as error:
        sys.exit(str(error))
