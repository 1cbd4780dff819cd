"""The git checkout around a directory. Every command asks, so git's files are read directly."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from loopx_sqlite.contract import files


class Checkout(NamedTuple):
    top: str
    repository: str
    """The git directory that all of the project's checkouts share."""
    main: str | None
    """The top of the main checkout, or a bare repository itself. None if it is out of reach."""
    is_submodule: bool = False

    def linked_tops(self) -> list[str]:
        """The tops of the worktrees that `git worktree add` made."""
        listing = os.path.join(self.repository, "worktrees")
        names = sorted(os.listdir(listing)) if os.path.isdir(listing) else []
        pointers = (_follow(os.path.join(listing, name, "gitdir")) for name in names)
        return [os.path.dirname(pointer) for pointer in pointers if pointer]


def around(start: str) -> Checkout | None:
    """`start` is absolute and free of symbolic links."""
    for directory in upwards(start):
        marker = os.path.join(directory, ".git")
        if _is_planted(marker, start):
            continue
        if os.path.isfile(marker) and (own := _follow(marker, "gitdir: ")):
            return _from_pointer(directory, own)
        if os.path.lexists(os.path.join(marker, "HEAD")):
            return Checkout(directory, os.path.realpath(marker), directory)
    return None


def twin_of(directory: str, path: str) -> str:
    """What stands for `directory` in the worktree that holds `path`; else `directory` itself."""
    if ours := around(directory):
        tops = filter(None, [ours.main, *ours.linked_tops()])
        if top := max(set(upwards(path)).intersection(tops), key=len, default=None):
            return os.path.join(top, os.path.relpath(directory, ours.top))
    return directory


def upwards(start: str, top: str = "/") -> Iterator[str]:
    """`start` and each of its parents, up to and including `top`."""
    yield start
    while start not in (top, parent := os.path.dirname(start)):
        yield (start := parent)


def upwards_outside_git(start: str, *, one_owner: bool) -> Iterator[str]:
    """`start` and its parents, less those in which another user has planted a `.loopx`."""
    with suppress(PermissionError):  # As after `sudo -u`, in the former user's home.
        owner = os.stat(start).st_uid
        for directory in upwards(start):
            if one_owner and os.stat(directory).st_uid != owner:
                return
            if not _is_planted(os.path.join(directory, ".loopx"), start):
                yield directory


def _is_planted(path: str, start: str) -> bool:
    """Whether another user put `path` above `start`, in a directory such as /tmp."""
    directory = os.path.dirname(path)
    return (
        directory != start
        and os.path.lexists(path)
        and bool(os.stat(directory).st_mode & stat.S_ISVTX)
        and os.lstat(path).st_uid != os.stat(start).st_uid
    )


def _from_pointer(top: str, own: str) -> Checkout:
    """A checkout whose `.git` is a file that names its `own` git directory."""
    if repository := _follow(os.path.join(own, "commondir")):
        return Checkout(top, repository, _main_checkout(repository))
    listing = os.path.dirname(own)
    if os.path.basename(listing) == "worktrees" and not os.path.isdir(own):
        return Checkout(top, os.path.dirname(listing), None)
    outer = around(os.path.dirname(top)) if "/modules/" in own and top != "/" else None
    if outer is None or outer.main == outer.top:
        return Checkout(top, own, top, is_submodule=outer is not None)
    # Each worktree clones its submodules anew, and they are all one project.
    twin = outer.main and os.path.join(outer.main, os.path.relpath(top, outer.top))
    checked_out = twin and os.path.exists(os.path.join(twin, ".git"))
    return Checkout(top, own, twin if checked_out else None, is_submodule=True)


def _main_checkout(repository: str) -> str | None:
    parent = os.path.dirname(repository)
    marker = os.path.join(parent, ".git")
    if marker == repository:
        # A container may be given the repository alone, in a directory that is not the checkout.
        is_stand_in = os.path.ismount(repository) and os.listdir(parent) == [".git"]
        return None if is_stand_in else parent
    if os.path.isfile(marker) and _follow(marker, "gitdir: ") == repository:
        return parent
    if listed := _setting(repository, "worktree"):  # As a submodule's repository has it.
        top = os.path.realpath(os.path.join(repository, listed))
        return top if os.path.exists(os.path.join(top, ".git")) else None
    return repository if _setting(repository, "bare") == "true" else None


def _setting(repository: str, name: str) -> str | None:
    """A `core` setting, in the form that git itself writes."""
    paths = (os.path.join(repository, file) for file in ("config.worktree", "config"))
    text = "\n".join(os.fsdecode(files.read(path) or b"") for path in paths)
    found = re.search(rf"^\s*{name}\s*=(.*)", text, re.MULTILINE)
    return found[1].strip().strip('"') if found else None


def _follow(path: str, prefix: str = "") -> str | None:
    """The path that the file at `path` holds, which may be relative to that file."""
    text = os.fsdecode(files.read(path) or b"").rstrip("\r\n") if os.path.isfile(path) else ""
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.realpath(os.path.join(os.path.dirname(path), text.removeprefix(prefix)))
