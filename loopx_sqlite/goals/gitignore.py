"""Keeping stores out of git, which would hand each checkout a copy that grants the same leases."""

import os
from contextlib import suppress

from loopx_sqlite.contract import files

_TEXT = b"# A copy of these files would grant the same leases again. Never commit them.\n*\n"
_STORE_DIRECTORIES = ("authority", "authority-transition", "loopx-sqlite")


def hide(directory: str) -> None:
    """A `.gitignore` that is there already is the user's to keep."""
    path = os.path.join(directory, ".gitignore")
    if not os.path.lexists(path):
        files.replace(path, _TEXT)


def hide_stores(runtime_root: str) -> None:
    """The whole root; or, if it holds files that may be meant for git, only the stores."""
    if _is_hidden(runtime_root):
        return
    if set(os.listdir(runtime_root)).issubset(_STORE_DIRECTORIES):
        hide(runtime_root)
    else:
        for name in _STORE_DIRECTORIES:
            hide(os.path.join(runtime_root, name))


def hide_stores_if_in_git(runtime_root: str) -> None:
    """For a Goal that we did not create. A write must not fail for the sake of this."""
    with suppress(OSError):
        if not _is_hidden(runtime_root):
            from loopx_sqlite.goals import checkouts

            if checkouts.around(os.path.realpath(runtime_root)):
                hide_stores(runtime_root)


def _is_hidden(directory: str) -> bool:
    return files.read(os.path.join(directory, ".gitignore")) == _TEXT
