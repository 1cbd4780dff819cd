"""The identity of a linked Git worktree, which lets leases in separate checkouts share scopes."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from urllib.parse import urlsplit

from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy, InvalidInput
from loopx_sqlite.leases.scopes import covers

_DEFAULT_PORTS = {"git": 9418, "http": 80, "https": 443, "ssh": 22}
_WAIT_SECONDS = 5


def observe(path: str, scopes: Sequence[str]) -> JsonObject:
    """The `write_workspace` of a lease on `scopes` in the worktree at `path`."""
    workspace = identify(path)
    check_scopes(path, scopes)
    return workspace


def identify(path: str) -> JsonObject:
    """Asks git. The answer holds digests, so that no local path is stored."""
    with _refusing(path):
        root = _root(path)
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


def check_scopes(path: str, scopes: Sequence[str]) -> None:
    """Refuse scopes through which a write could leave the worktree. Walks what they reach."""
    if not scopes:
        raise _invalid("it needs at least one write scope")
    if _covers(scopes, ".git"):
        raise _invalid("its scopes cover .git, which every worktree shares")
    with _refusing(path):
        root = _root(path)
        for link in _links_in_reach(root, scopes):
            # A write through it could land in a checkout that another lease covers.
            if not _links_to_own_file(root, os.path.join(root, link), scopes):
                raise _invalid(f"{link} is a link, and not straight to a file in its scopes")


def repository_name(remote: str) -> str | None:
    """`git:<host>[:port]/<path>`, however the remote is spelled. None if it names no server."""
    if "://" not in remote:
        host, _, path = remote.partition(":")
        remote = f"ssh://{host}/{path}"
    try:
        url = urlsplit(remote)
        port = "" if url.port in (None, _DEFAULT_PORTS.get(url.scheme)) else f":{url.port}"
    except ValueError:
        return None
    parts = [part for part in url.path.split("/") if part]
    name = f"git:{url.hostname or ''}{port}/{'/'.join(parts).removesuffix('.git')}"
    if (
        url.scheme not in _DEFAULT_PORTS
        or any((url.password, url.query, url.fragment, {".", ".."}.intersection(parts)))
        or not re.fullmatch(r"git:[a-z0-9.-]+(:\d+)?/[\w.~+/-]+", name, re.ASCII)
    ):
        return None
    return name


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
