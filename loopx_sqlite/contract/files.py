"""Small files that survive a crash: whole or absent, private, and on disk before we go on."""

import os
from _thread import get_ident
from contextlib import suppress

_TEMPORARY = ".tmp"
_SMALL_FILE_BYTES = 16384
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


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


def make_directory(path: str) -> None:
    """Create `path` and its parents, each private and each recorded on disk in its parent."""
    if os.path.isdir(path):
        return
    parent = os.path.dirname(os.path.abspath(path))
    make_directory(parent)
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    sync_directory(parent)


def sync_directory(path: str) -> None:
    sync(path or ".")


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def temporary_name(path: str) -> str:
    """A sibling of `path` that only this thread uses and that `sweep` can trace to its process."""
    return f"{path}.{os.getpid()}.{get_ident():x}{_TEMPORARY}"


def stage(path: str, *parts: bytes, mode: int = 0o600, sync: bool = True) -> str:
    """Write a temporary sibling of `path`, and return its name. A failure leaves nothing."""
    staged = temporary_name(path)
    try:
        descriptor = os.open(staged, _CREATE, mode)
    except FileExistsError:
        os.unlink(staged)  # Truncating instead could empty a file that a crash left linked to it.
        descriptor = os.open(staged, _CREATE, mode)
    try:
        for part in parts:
            rest = memoryview(part)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        if sync:
            os.fsync(descriptor)
    except BaseException:
        discard(staged)
        raise
    finally:
        os.close(descriptor)
    return staged


def replace(path: str, data: bytes, mode: int = 0o600) -> None:
    """Put `data` at `path`, durably, whatever was there."""
    make_directory(os.path.dirname(path) or ".")
    sweep(path)
    staged = stage(path, data, mode=mode)
    try:
        os.replace(staged, path)
    except BaseException:
        discard(staged)
        raise
    sync_directory(os.path.dirname(path))


def publish(staged: str, path: str) -> None:
    """Move a synced file to `path`, durably. Raises `FileExistsError` rather than overwrite."""
    try:
        os.link(staged, path)
    finally:
        discard(staged)
    sync_directory(os.path.dirname(path))


def discard(path: str) -> None:
    try:  # noqa: SIM105 - on the renewal path, where `suppress` costs more than the call
        os.unlink(path)
    except FileNotFoundError:
        pass


def sweep(path: str) -> None:
    """Remove the temporary siblings of `path` that dead processes left."""
    directory, name = os.path.split(path)
    for sibling in os.listdir(directory or "."):
        if sibling.startswith(f"{name}.") and _TEMPORARY in sibling:
            pid = sibling[len(name) + 1 :].partition(".")[0]
            if pid.isascii() and pid.isdigit() and not process_exists(int(pid)):
                discard(os.path.join(directory, sibling))


def process_exists(pid: int) -> bool:
    if pid <= 0:
        return False
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return not _has_exited(pid)


def _has_exited(pid: int) -> bool:
    """A killed process answers signals until its parent reaps it. Only Linux tells us so."""
    try:
        status = read(f"/proc/{pid}/status") or b""
    except OSError:
        return False
    # The first thread of a process shows as a zombie while its other threads still run.
    return b"\nState:\tZ" in status and b"\nThreads:\t1\n" in status
