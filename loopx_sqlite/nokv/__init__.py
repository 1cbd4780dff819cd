"""The NoKV store: LoopX's envelope in a workbench, through NoKV's own Python SDK."""
