"""The lock that keeps a file's other writers out, ours and LoopX's.

Ours are kept out by an `flock`, which the kernel honours whatever their pid namespace or user, and
drops when its holder dies. LoopX is kept out by its own lock file. While the lock is in use, these
lie beside the guarded file:

    .ts-effect.lock.kernel   What is locked. Its holder writes its name in it.
    .ts-effect.lock          LoopX's lock file. When it is ours, it is a hard link to the first.
    .ts-effect.lock.queue/   The waiters, since `flock` keeps no order and has no time limit.
"""

import fcntl
import os
import time
from contextlib import suppress
from threading import get_ident

from loopx_sqlite.contract import files, lock_file, lock_queue, processes, suspension
from loopx_sqlite.contract.access import Access
from loopx_sqlite.contract.errors import Busy, StoreUnavailable

SUFFIX = ".ts-effect.lock"


class _Turn:
    """One attempt at a lock, and if it succeeds, the holding of it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.kernel_lock = ""  # Its name, once we hold it.
        self._kernel_path = f"{path}.kernel"
        self._descriptor = -1
        self._inode = self._old_size = 0
        self._content = b""
        self.thread = suspension.postpone()

    def lock_kernel(self) -> bool:
        try:
            self._descriptor = self._open_kernel_file()
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError):
            return False
        status = os.fstat(self._descriptor)
        self._inode, self._old_size = status.st_ino, status.st_size
        if not self._is_at(self._kernel_path):  # Its last holder removed it after we opened it.
            return False
        # A copy of the file, or the same one under another kernel, is another lock.
        self.kernel_lock = f"{processes.boot_id()}:{self._inode}"
        return True

    def link_lock_file(self) -> bool:
        """A link appears with its content or not at all, so a kill never leaves it nameless."""
        token_json = b'"%b"' % os.urandom(16).hex().encode()
        self._content = lock_file.naming_us(token_json, self.kernel_lock)
        files.write_all(self._descriptor, self._content)
        if self._old_size > len(self._content):  # A dead holder's was longer.
            os.ftruncate(self._descriptor, len(self._content))
        try:
            files.link(self._kernel_path, self.path)
        except FileExistsError:
            return False
        return True

    def has_lock_file(self) -> bool:
        """Opens nothing, so that a process that is out of descriptors can still unlock."""
        return self._is_at(self.path) and os.pread(self._descriptor, 4096, 0) == self._content

    def end(self) -> None:
        """Never fails: that would turn a durable commit into a reported failure."""
        try:
            if self.kernel_lock:
                with suppress(OSError):
                    self._remove_files()
                with suppress(OSError):  # Closing is not enough while a child is about to exec.
                    fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        finally:
            processes.close_unshared(self._descriptor)
            suspension.allow(self.thread)

    def _remove_files(self) -> None:
        if self.has_lock_file():
            os.unlink(self.path)
        elif self._is_at(self.path):
            return  # A dead holder's lock file is known to be dead only while this file stays.
        os.unlink(self._kernel_path)

    def _open_kernel_file(self) -> int:
        directory = os.path.dirname(self.path) or "."
        try:
            access = Access.for_new_file(directory)
        except FileNotFoundError:
            files.make_directory(directory)
            access = Access.for_new_file(directory)
        if access.is_for_us_alone:
            return processes.open_unshared(self._kernel_path, os.O_RDWR | os.O_CREAT)
        if not os.path.lexists(self._kernel_path):
            files.create(self._kernel_path)
        return processes.open_unshared(self._kernel_path, os.O_RDWR)

    def _is_at(self, path: str) -> bool:
        try:
            return os.stat(path).st_ino == self._inode
        except FileNotFoundError:
            return False


_held: list[_Turn] = []
os.register_at_fork(after_in_child=_held.clear)


def require_still_held() -> None:
    """Call before a rename that these locks guard. LoopX takes a lock whose pid it cannot see."""
    for turn in _held.copy():
        if turn.thread == get_ident() and not turn.has_lock_file():
            raise Busy(
                "lock_lost",
                f"another program removed the lock {turn.path} while we held it. Nothing was "
                "written. Try again. If that was LoopX, run it in the same pid namespace as us.",
            )


class FileLock:
    """Holds `guarded + SUFFIX` inside `with`. Threads may share it; it is not reentrant.

    A child that is forked inside the block does not hold the lock, and cannot release it.
    """

    def __init__(
        self, guarded: str, wait_seconds: float, timeout_code: str = "lock_acquire_timeout"
    ) -> None:
        self.path = guarded + SUFFIX
        self._queue = f"{self.path}.queue"
        self._wait_seconds = wait_seconds
        self._timeout_code = timeout_code
        self._turn: _Turn | None = None
        self._watched: tuple[lock_file.Holder | None, float] = None, 0
        suspension.install()

    def __enter__(self) -> None:
        before = self._turn
        try:
            if lock_queue.waiters(self._queue) or not self._try():
                self._wait()
        except BaseException as error:
            if (turn := self._turn) and turn is not before and turn.thread == get_ident():
                self.__exit__()  # An interrupt landed just after it was taken.
            if not isinstance(error, OSError):
                raise
            raise StoreUnavailable(
                "provider_write_unavailable",
                f"cannot create the lock {self.path}: {error.strerror}. Nothing was written. "
                "Check the directory's permissions and free space, then try again.",
            ) from error

    def __exit__(self, *_: object) -> None:
        turn, self._turn = self._turn, None
        if turn is None or turn not in _held:
            return
        try:
            _held.remove(turn)
        finally:
            turn.end()
        lock_queue.wake_first(self._queue)

    def is_held_by_this_thread(self) -> bool:
        """Through this object or any other for the same path."""
        return any((turn.path, turn.thread) == (self.path, get_ident()) for turn in _held.copy())

    def _wait(self) -> None:
        deadline = time.monotonic() + self._wait_seconds
        place = lock_queue.Place(self._queue)
        try:
            while not (place.is_first() and self._try()):
                if (remaining_seconds := deadline - time.monotonic()) <= 0:
                    raise self._timed_out()
                place.wait(remaining_seconds)
        finally:
            place.leave()

    def _try(self) -> bool:
        """Both locks or neither, so that a waiter that is stopped holds nothing."""
        turn = _Turn(self.path)
        try:
            if turn.lock_kernel() and self._clear_lock_file(turn) and turn.link_lock_file():
                self._turn = turn
                _held.append(turn)
        finally:
            if turn not in _held:
                turn.end()
        return turn in _held

    def _clear_lock_file(self, turn: _Turn) -> bool:
        if not os.access(self.path, os.F_OK) or (holder := lock_file.read(self.path)) is None:
            return True
        if self._watched[0] != holder:
            self._watched = holder, time.monotonic()
        is_gone = holder.is_gone(turn.kernel_lock, time.monotonic() - self._watched[1])
        return is_gone and lock_file.reclaim(self.path, holder, turn.kernel_lock)

    def _timed_out(self) -> Busy:
        holder = lock_file.read(self.path)
        pid = holder.visible_pid if holder else None
        if pid:
            who, advice = f"process {pid}", "; if it is stuck, end it and its lock is reclaimed"
        elif holder and holder.kernel_lock:
            who = f"a writer in another pid namespace (process {holder.pid} there)"
            advice = "; if its container is paused, resume it"
        elif holder:
            who = "a writer that cannot be seen from here"
            advice = f"; its lock is reclaimed once it is {lock_file.UNSEEN_GRACE_SECONDS} s old"
        else:
            who, advice = "another writer", ""
        return Busy(
            self._timeout_code,
            f"{who} held the lock {self.path} at the end of a wait of {self._wait_seconds:g} s. "
            f"Nothing was written. Try again{advice}.",
            holder_pid=pid,
        )
