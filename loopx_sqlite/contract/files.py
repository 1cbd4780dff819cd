"""Small files that survive a crash: whole or absent, and on disk before we go on."""

import errno
import os
import sys
import time
from contextlib import suppress

from loopx_sqlite.contract.errors import StoreUnavailable

if sys.platform == "win32":
    raise ImportError("loopx-sqlite needs POSIX file locks, which Windows lacks. Run it in WSL 2.")

import fcntl

from loopx_sqlite.contract import processes
from loopx_sqlite.contract.access import Access

_TEMPORARY = ".tmp"
_SMALL_FILE_BYTES = 16384
_ABANDONED_SECONDS = 7 * 24 * 3600
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


def read(path: str) -> bytes | None:
    """The file's bytes, or None if there is no such file. Never use this on a live database."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        # A renewal reads nine small files, and a file object costs more than reading one does.
        start = os.pread(descriptor, _SMALL_FILE_BYTES, 0)
        if len(start) < _SMALL_FILE_BYTES:
            return start
        with open(descriptor, "rb", buffering=0, closefd=False) as file:
            return file.readall()
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def make_directory(path: str, *, sync: bool = True) -> None:
    """Create `path` and its parents, each recorded on disk in its own parent."""
    if os.path.isdir(path):
        return
    path = os.path.abspath(path)
    parent = os.path.dirname(path)
    make_directory(parent)
    access = Access.for_new_directory(parent)
    if access.is_for_us_alone:
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
    else:
        _make_directory_for_others(path, access)
    if sync:
        sync_directory(parent)


def _make_directory_for_others(path: str, access: Access) -> None:
    """Aside, so that no other user ever finds it shut, even if we are killed half-way."""
    staged = temporary_name(path)
    os.mkdir(staged, 0o700)
    try:
        descriptor = os.open(staged, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            access.give_to(descriptor)
        finally:
            os.close(descriptor)
        if not os.path.lexists(path):
            os.rename(staged, path)
    except OSError:
        if not os.path.isdir(path):  # Otherwise another process made it first.
            raise
    finally:
        with suppress(FileNotFoundError):
            os.rmdir(staged)


def sync_directory(path: str) -> None:
    sync(path or ".")


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_descriptor(descriptor: int) -> None:
    """Use this, never `os.fsync`, which on macOS stops at the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:  # Network drives have only the plain one.
                raise
    os.fsync(descriptor)


def temporary_name(path: str) -> str:
    """A new name beside `path`, which `sweep` can trace to this process."""
    return f"{path}.{os.getpid()}.{processes.pid_namespace()}.{os.urandom(4).hex()}{_TEMPORARY}"


def stage(path: str, *parts: bytes, like: str | None = None, sync: bool = True) -> str:
    """Write a temporary sibling of `path`, and return its name. A failure leaves nothing.

    It gets the owner, group and mode that suit `path`, or `like` if it is to replace that.
    """
    staged, access = temporary_name(path), Access.of(like or path)
    descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        access.give_to(descriptor)
        for part in parts:
            write_all(descriptor, part)
        if sync:
            sync_descriptor(descriptor)
    except BaseException:
        discard(staged)
        raise
    finally:
        os.close(descriptor)
    return staged


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def replace(path: str, data: bytes) -> None:
    """Put `data` at `path`, durably, whatever was there. Its owner, group and mode stay."""
    make_directory(os.path.dirname(path) or ".")
    sweep(path)
    staged = stage(path, data)
    try:
        os.replace(staged, path)
    except BaseException:
        discard(staged)
        raise
    sync_directory(os.path.dirname(path))


def create(path: str, data: bytes = b"", *, like: str | None = None) -> bool:
    """Make a file that need not survive a crash, unless it exists. Returns whether we made it.

    Unlike with `O_CREAT`, it appears with its content and already open to its other users.
    """
    make_directory(os.path.dirname(path) or ".")
    sweep(path)
    staged = stage(path, data, like=like, sync=False)
    try:
        link(staged, path)
    except FileExistsError:
        return False
    finally:
        discard(staged)
    return True


def open_or_create(path: str, flags: int) -> int:
    """A descriptor of a file that is changed in place. Root must not be led on by a symlink."""
    try:
        return os.open(path, flags | os.O_NOFOLLOW)
    except FileNotFoundError:
        create(path)
        return os.open(path, flags | os.O_NOFOLLOW)


def publish(staged: str, path: str) -> None:
    """Move a synced file to `path`, durably. Raises `FileExistsError` rather than overwrite."""
    try:
        link(staged, path)
    finally:
        discard(staged)
    sync_directory(os.path.dirname(path))


def link(existing: str, path: str) -> None:
    """Give a file that we may write a second name. Raises `FileExistsError` if that is taken."""
    try:
        os.link(existing, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, *_UNSUPPORTED):
            raise
        raise StoreUnavailable(
            "provider_write_unavailable",
            f"cannot create {path}: its file system has no hard links, as with FAT, exFAT and some "
            "shared folders. Nothing was written. Use a directory on another file system.",
        ) from error


def discard(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def sweep(path: str) -> None:
    """Remove the temporary siblings of `path` that dead processes left."""
    directory, name = os.path.split(path)
    for sibling in os.listdir(directory or "."):
        if sibling.startswith(f"{name}.") and _TEMPORARY in sibling:
            staged = os.path.join(directory, sibling)
            with suppress(OSError):
                if _is_abandoned(staged, *sibling[len(name) + 1 :].split(".")[:2]):
                    os.unlink(staged)


def _is_abandoned(staged: str, pid: str, namespace: str = "") -> bool:
    if not (pid.isascii() and pid.isdigit()):
        return False
    if namespace == processes.pid_namespace():
        return not processes.exists(int(pid))
    return time.time() - os.lstat(staged).st_ctime > _ABANDONED_SECONDS  # Its pid says nothing.
