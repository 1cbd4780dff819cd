"""Real LoopX, as the peer of the interop tests and the benchmarks."""
