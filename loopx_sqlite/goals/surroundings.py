"""The registry files that a command could mean, seen from the directory in which it runs."""

import os
from collections.abc import Iterable
from functools import cached_property

from loopx_sqlite.goals import checkouts

PROJECT_REGISTRY = ".loopx/registry.json"


class Surroundings:
    """Each list holds files that exist, the nearest first."""

    def __init__(self, start: str) -> None:
        self.start = start
        self.checkout = checkout = checkouts.around(start)
        self.home = checkout.main if checkout else start
        """Where a first registry goes. None if the main checkout is out of reach."""

    def main_directories(self) -> Iterable[str]:
        """This place in the main checkout and its parents. Outside git, those with its owner."""
        if self.checkout is None:
            return checkouts.upwards_with_one_owner(self.start)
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

    def enclosing(self) -> "Surroundings | None":
        """Those of the directory that holds this checkout, which no command searches."""
        if self.checkout is None or self.checkout.top == "/":
            return None
        return Surroundings(os.path.dirname(self.checkout.top))

    def everywhere(self) -> list[str]:
        """Those of this project and of any around it. For advice, never for opening a Goal."""
        outer = self.enclosing()
        own = self.in_main_checkout + self.in_this_worktree + self.in_other_worktrees
        return own + (outer.everywhere() if outer else [])

    def _same_place_in(self, top: str) -> Iterable[str]:
        assert self.checkout
        inside = os.path.relpath(self.start, self.checkout.top)
        return checkouts.upwards(os.path.normpath(os.path.join(top, inside)), top)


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
