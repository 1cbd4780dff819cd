"""Progress of a long command, for someone who is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click


@contextmanager
def progress_line(unit: str) -> Iterator[Callable[[int, int], None] | None]:
    """A line on a terminal that counts up, and is gone at the end."""
    if not sys.stderr.isatty():
        yield None
        return
    shown = -1

    def show(done: int, total: int) -> None:
        nonlocal shown
        if (percent := 100 * done // max(total, 1)) != shown:
            shown = percent
            click.echo(f"\r{percent:3}%  {done:,} of {total:,} {unit}\x1b[K", err=True, nl=False)

    try:
        yield show
    finally:
        click.echo("\r\x1b[K", err=True, nl=False)
