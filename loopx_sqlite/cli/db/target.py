"""`(--goal-id G | --path FILE)`, which every `db` command shares."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import click

from loopx_sqlite.cli.base import GOAL_ID_VARIABLE
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.dba.target import Target, file_target, goal_target

__all__ = ["Target", "open_target", "target_options"]

_Callback = TypeVar("_Callback", bound=Callable[..., Any])


def target_options(callback: _Callback) -> _Callback:
    """Adds the parameters `goal_id` and `path`, to be passed on to `open_target`."""
    path = click.option(
        "--path", metavar="FILE", help="A store's file, SQLite or File, instead of a Goal."
    )
    return click.option("--goal-id", help="The Goal whose store to use.")(path(callback))


@contextmanager
def open_target(goal_id: str | None, path: str | None) -> Iterator[Target]:
    """The store, which exists but has not been proved yet, and is closed afterwards."""
    if goal_id is None and path is None:
        goal_id = os.environ.get(GOAL_ID_VARIABLE) or None
    with ExitStack() as stack:
        if goal_id is not None and path is None:
            target = goal_target(stack.enter_context(open_goal(goal_id)))
        elif path is not None and goal_id is None:
            target = file_target(path)
        else:
            raise click.UsageError("Give either --goal-id or --path.")
        stack.callback(target.store.close)
        yield target
