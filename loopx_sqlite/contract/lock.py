"""LoopX's lock file, so that its writers and ours exclude each other.

The lock is a file that names its owner's pid, not an `flock`. A live owner is never evicted; a
dead one's file is removed by whoever first takes the claim on its token.
"""

import os
import time
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.errors import Busy, StoreUnavailable

SUFFIX = ".ts-effect.lock"

_OWNERLESS_TOKEN = "__invalid_lock_reclaim__"
_OWNERLESS_GRACE_SECONDS = 10
_FIRST_PAUSE_SECONDS = 0.0005
_LONGEST_PAUSE_SECONDS = 0.025  # LoopX's own. A crowd that polls faster starves the holder of CPU.


class FileLock:
    """Holds `guarded + SUFFIX` inside `with`. Threads may share it; it is not reentrant."""

    def __init__(
        self, guarded: str, wait_seconds: float, timeout_code: str = "lock_acquire_timeout"
    ) -> None:
        self.path = guarded + SUFFIX
        self._wait_seconds = wait_seconds
        self._timeout_code = timeout_code
        self._swept = False
        self._held = (0, 0)

    def __enter__(self) -> None:
        try:
            staged = self._stage()
            ours = (0, 0)
            try:
                ours = _identify(staged)
                self._take(staged)
                os.unlink(staged)
            except BaseException:
                self._remove_if(ours)  # An interrupt can land just after the file appeared.
                files.discard(staged)
                raise
        except OSError as error:
            raise StoreUnavailable(
                "provider_write_unavailable",
                f"cannot create the lock {self.path}: {error.strerror}. Nothing was written. "
                "Check the directory's permissions and free space, then try again.",
            ) from error
        self._held = ours

    def __exit__(self, *_: object) -> None:
        # No claim is needed: nobody else removes the lock of a live process.
        self._remove_if(self._held)

    def _stage(self) -> str:
        content = _naming_us(os.urandom(16).hex())
        if self._swept:
            with suppress(FileNotFoundError):
                return files.stage(self.path, content, sync=False)
        files.make_directory(os.path.dirname(self.path))
        files.sweep(self.path)
        self._swept = True
        return files.stage(self.path, content, sync=False)

    def _take(self, staged: str) -> None:
        deadline = time.monotonic() + self._wait_seconds
        pause = _FIRST_PAUSE_SECONDS
        while not _link(staged, self.path):
            holder = _read_holder(self.path)
            if holder and holder.stale and self._reclaim(holder):
                continue
            if time.monotonic() >= deadline:
                raise self._timed_out(holder)
            time.sleep(pause)
            pause = min(pause * 1.25, _LONGEST_PAUSE_SECONDS)

    def _reclaim(self, holder: "_Holder") -> bool:
        token_digest = sha256(holder.token.encode("utf-8", "replace")).hexdigest()
        claim = f"{self.path}.claim.{token_digest}"
        rival = _read_holder(claim)
        if rival is not None and rival.stale:
            files.discard(claim)
        staged = files.stage(claim, _naming_us(holder.token), sync=False)
        try:
            if not _link(staged, claim):
                return False
        finally:
            files.discard(staged)
        try:
            if _read_holder(self.path) != holder:
                return False
            files.discard(self.path)
            return True
        finally:
            files.discard(claim)

    def _remove_if(self, ours: tuple[int, int]) -> None:
        # A lock that cannot be removed must not turn a durable commit into a reported failure.
        with suppress(OSError):
            if _identify(self.path) == ours:
                os.unlink(self.path)

    def _timed_out(self, holder: "_Holder | None") -> Busy:
        pid = holder.pid if holder else None
        return Busy(
            self._timeout_code,
            f"{'another writer' if pid is None else f'process {pid}'} held the lock {self.path} "
            f"for the whole wait of {self._wait_seconds:g} s. Nothing was written. "
            "Try again; if that process is stuck, end it and its lock is reclaimed.",
            holder_pid=pid,
        )


class _Holder(NamedTuple):
    inode: int
    pid: int | None
    token: str
    stale: bool


def _read_holder(path: str) -> _Holder | None:
    try:
        with open(path, "rb", buffering=0) as file:
            status, content = os.fstat(file.fileno()), file.read(4096)
    except FileNotFoundError:
        return None
    with suppress(ValueError, TypeError, KeyError):
        owner = canonical.decode(content)
        pid, token = owner["pid"], owner["token"]
        if type(pid) is int and isinstance(token, str) and token.strip() and len(token) <= 256:
            return _Holder(status.st_ino, pid, token, not files.process_exists(pid))
    # LoopX creates its lock empty and then fills it, so a young empty one may be alive.
    stale = time.time() - status.st_mtime >= _OWNERLESS_GRACE_SECONDS
    return _Holder(status.st_ino, None, _OWNERLESS_TOKEN, stale)


def _identify(path: str) -> tuple[int, int]:
    """Without opening it, so that a process that is out of descriptors can still unlock."""
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns


def _naming_us(token: str) -> bytes:
    return b'{"pid":%d,"token":%b}' % (os.getpid(), canonical.encode(token))


def _link(staged: str, path: str) -> bool:
    """Exclusive creation by hard link: the file appears with its content, or not at all."""
    try:
        os.link(staged, path)
    except FileExistsError:
        return False
    return True
