"""Times loopx-sqlite against real LoopX. `python -m benchmarks.run --help` says how."""
