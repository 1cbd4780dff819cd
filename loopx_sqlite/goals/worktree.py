"""The identity of a linked Git worktree, which lets leases in separate checkouts share scopes."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256

from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy, InvalidInput
from loopx_sqlite.leases.scopes import covers
from loopx_sqlite.leases.workspace import repository_name

_WAIT_SECONDS = 5


class Worktree:
    """A `Workspace`, made for one request, since it remembers what it saw of the files."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Asks git. `record` holds digests, so that no local path is stored."""
        self._path = os.fspath(path)
        self._confined: dict[tuple[str, ...], bool] = {}
        with _refusing(self._path):
            self._root = _root(self._path)
            self.record = _identify(self._root)

    def check_scopes(self, scopes: Sequence[str]) -> None:
        """Refuse scopes through which a write could leave the worktree. Walks what they reach."""
        if not scopes:
            raise _invalid("it needs at least one write scope")
        if _covers(scopes, ".git"):
            raise _invalid("its scopes cover .git, which every worktree shares")
        with _refusing(self._path):
            for link in _links_in_reach(self._root, scopes):
                # A write through it could land in a checkout that another lease covers.
                if not _links_to_own_file(self._root, os.path.join(self._root, link), scopes):
                    raise _invalid(f"{link} is a link, and not straight to a file in its scopes")

    def confines(self, scopes: Sequence[str]) -> bool:
        if (key := tuple(scopes)) not in self._confined:
            try:
                self.check_scopes(scopes)
                self._confined[key] = True
            except InvalidInput:
                self._confined[key] = False
        return self._confined[key]


def _identify(root: str) -> JsonObject:
    asked = ("--show-toplevel", "--absolute-git-dir", "--git-common-dir")
    top, own, common = (
        os.path.realpath(os.path.join(root, _run("git", "-C", root, "rev-parse", question)))
        for question in asked
    )
    if top != root or own == common:
        raise _invalid(f"{root} is not the root of a checkout made by `git worktree add`")
    repository = repository_name(_run("git", "-C", root, "remote", "get-url", "origin"))
    if repository is None:
        raise _invalid("its origin is not the address of a Git server, free of credentials")
    return {
        "host": _digest(_machine_id()),
        "common_directory": _directory_id(common),
        "worktree": _directory_id(root),
        "repository": repository,
    }


def _root(path: str) -> str:
    if not path:
        raise _invalid("its path is empty, as from a variable that is not set")
    return os.path.realpath(os.path.expanduser(path), strict=True)


@contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _invalid(f"{error.filename}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise _unanswered(path, f"took over {error.timeout:g} s") from error
    except subprocess.CalledProcessError as error:
        if error.returncode < 0:
            raise _unanswered(path, "was killed") from error
        said = os.fsdecode(error.stderr).partition("\n")[0]  # Such as that it is another user's.
        raise _invalid(f"{path} is not a Git worktree with a usable origin ({said})") from error
    except (subprocess.SubprocessError, ValueError) as error:
        raise _invalid(f"{path} is not a Git worktree with a usable origin") from error


def _unanswered(path: str, why: str) -> Busy:
    return Busy(
        "worktree_check_unfinished",
        f"git {why} while it looked at the worktree {path}. Nothing was written. Try again.",
    )


def _covers(scopes: Sequence[str], path: str) -> bool:
    return any(covers(scope, path) for scope in scopes)


def _links_in_reach(directory: str, scopes: Sequence[str], prefix: str = "") -> Iterator[str]:
    """The links that a write within `scopes` could go through, relative to the checkout."""
    with os.scandir(directory) as entries:
        passages = [entry for entry in entries if entry.is_symlink() or entry.is_dir()]
    for entry in passages:
        if not _covers(scopes, f"{prefix}{entry.name}/"):
            continue
        if entry.is_symlink():
            yield prefix + entry.name
        else:
            yield from _links_in_reach(entry.path, scopes, f"{prefix}{entry.name}/")


def _links_to_own_file(root: str, link: str, scopes: Sequence[str]) -> bool:
    target = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
    inside = os.path.relpath(target, root)
    return (
        os.path.realpath(link) == target
        and os.path.isfile(target)
        and {"..", ".git"}.isdisjoint(inside.split("/"))
        and _covers(scopes, inside)
    )


def _machine_id() -> str:
    if sys.platform == "darwin":
        listing = _run("ioreg", "-rd1", "-c", "IOPlatformExpertDevice")
        found = "".join(re.findall(r'"IOPlatformUUID"\s*=\s*"([^"]+)"', listing))
    else:
        found = (files.read("/etc/machine-id") or b"").decode().strip()
    if not found:
        raise _invalid("this host has no machine id to tell its worktrees from another's")
    return found


def _directory_id(path: str) -> str:
    status = os.stat(path)
    return _digest(f"{status.st_dev}:{status.st_ino}")


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _run(*command: str) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_WAIT_SECONDS
    )
    return os.fsdecode(done.stdout).removesuffix("\n")


def _invalid(reason: str) -> InvalidInput:
    return InvalidInput(
        "invalid_worktree_lease_request",
        f"cannot lease the worktree: {reason}. Nothing was written. "
        "Correct that, or acquire without --write-worktree.",
    )
