"""The registry files that a command could mean, seen from the directory in which it runs."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from loopx_sqlite.goals import checkouts

PROJECT_REGISTRY = ".loopx/registry.json"
MAX_DIRECTORIES = 20_000
"""How many a search downwards reads. It takes the shallowest first."""
_NO_PROJECTS = (".git", "node_modules", "site-packages", "__pycache__")


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError as error:
        error.strerror = "the current directory has been deleted"
        raise


class Surroundings:
    """Each list holds files that exist, the nearest first."""

    def __init__(self, start: str) -> None:
        self.start = start
        self.checkout = checkout = checkouts.around(start)
        self.home = checkout.main if checkout else start
        """Where a first registry goes. None if the main checkout is out of reach."""

    def main_directories(self) -> Iterable[str]:
        """This directory's twin in the main checkout, and its parents up to the top.

        Outside git: this directory, and its parents as far as they have the same owner.
        """
        if self.checkout is None:
            return checkouts.upwards_outside_git(self.start, one_owner=True)
        return self._same_place_in(self.home) if self.home else ()

    @cached_property
    def in_main_checkout(self) -> list[str]:
        return _present(self.main_directories())

    @cached_property
    def in_this_worktree(self) -> list[str]:
        if self.checkout is None or self.checkout.top == self.home:
            return []
        return _present(self._same_place_in(self.checkout.top))

    @cached_property
    def in_other_worktrees(self) -> list[str]:
        if self.checkout is None:
            return []
        tops = (top for top in self.checkout.linked_tops() if top != self.checkout.top)
        directories = (directory for top in tops for directory in self._same_place_in(top))
        return [path for path in _present(directories) if os.path.exists(path)]

    def in_any_subdirectory(self) -> Iterator[str]:
        """Version 0.1 and LoopX make a registry wherever they are run. Slow: it walks the tree."""
        checkout = self.checkout
        if checkout is None:
            return _downwards([self.start], lambda entry: _is_plainly_below(entry, self.start))
        tops = dict.fromkeys([self.home, checkout.top, *checkout.linked_tops()])
        return _downwards(
            [top for top in tops if top and top != checkout.repository],
            lambda entry: entry.path not in tops and not os.path.isdir(f"{entry.path}/.git"),
        )

    def broken_link(self) -> str | None:
        """A link that stands where a registry is looked for, and leads nowhere."""
        for directory in self.main_directories():
            registry = os.path.join(directory, PROJECT_REGISTRY)
            for path in (os.path.dirname(registry), registry):
                if os.path.islink(path) and not os.path.exists(path):
                    return path
        return None

    def enclosing(self) -> "Surroundings | None":
        """The surroundings of the directory that holds this checkout."""
        if self.checkout is None or self.checkout.top == "/":
            return None
        return Surroundings(os.path.dirname(self.checkout.top))

    def everywhere(self) -> list[str]:
        """Those of this project and of any around it. For advice, never for opening a Goal."""
        if self.checkout is None:
            return _present(checkouts.upwards_outside_git(self.start, one_owner=False))
        outer = self.enclosing()
        own = self.in_main_checkout + self.in_this_worktree + self.in_other_worktrees
        return own + (outer.everywhere() if outer else [])

    def _same_place_in(self, top: str) -> Iterable[str]:
        assert self.checkout
        inside = os.path.relpath(self.start, self.checkout.top)
        return checkouts.upwards(os.path.normpath(os.path.join(top, inside)), top)


def _downwards(tops: list[str], may_enter: Callable[[os.DirEntry[str]], bool]) -> Iterator[str]:
    pending, room = deque(tops), MAX_DIRECTORIES - len(tops)
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                if entry.name == ".loopx":
                    if os.path.isfile(registry := f"{entry.path}/registry.json"):
                        yield registry
                elif room > 0 and _is_subdirectory(entry) and may_enter(entry):
                    pending.append(entry.path)
                    room -= 1


def _is_subdirectory(entry: os.DirEntry[str]) -> bool:
    return entry.name not in _NO_PROJECTS and entry.is_dir(follow_symlinks=False)


def _is_plainly_below(entry: os.DirEntry[str], start: str) -> bool:
    """Whether a search upwards from `entry` would reach `start`, on one file system."""
    theirs, ours = entry.stat(), os.stat(start)
    is_alike = (theirs.st_uid, theirs.st_dev) == (ours.st_uid, ours.st_dev)
    return is_alike and not os.path.lexists(f"{entry.path}/.git")


def _present(directories: Iterable[str]) -> list[str]:
    paths = (os.path.join(directory, PROJECT_REGISTRY) for directory in directories)
    return [path for path in paths if _may_exist(path)]


def _may_exist(path: str) -> bool:
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        # Reading it will say what is wrong. Passing it over could lead to a second store.
        return os.path.lexists(os.path.dirname(path))
    return True
