"""The calls by which Python code, rather than SQLite, changes the disk."""

import os
from contextlib import contextmanager
from functools import partial

import pytest


@contextmanager
def intercepted(before):
    """Run `before(n)` ahead of the nth call. Yields the names of the calls so far."""
    calls = []

    def call(name, real, *arguments, **options):
        if (name, *arguments[1:]) != ("open", os.O_RDONLY):
            calls.append(name)
            before(len(calls))
        return real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("open", "write", "fsync", "link", "replace"):
            patch.setattr(os, name, partial(call, name, getattr(os, name)))
        yield calls
