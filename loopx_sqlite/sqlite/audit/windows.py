"""The proofs of a history's windows, in order. For a long history, every other one is made ahead.

That takes a second process. A second thread is slower than none, because each call of `sha256`
hands the GIL over. The process only vouches for windows: it stops at the first that fails, and
whatever it has not vouched for is proved here.
"""

import os
import sys
from contextlib import closing
from typing import TYPE_CHECKING

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.sqlite.audit.raw_store import READ_ERRORS, RawStore, Unreadable
from loopx_sqlite.sqlite.walk import walk

if TYPE_CHECKING:
    from subprocess import Popen

_COMMIT_OVERHEAD_BYTES = 28 << 10  # Whatever its state, a commit costs as much as hashing this.
_WORTH_A_PROCESS_BYTES = 256 << 20


class Windows:
    def __init__(self, store: RawStore, newest: int) -> None:
        self._store, self._newest = store, newest
        self._second: Popen[bytes] | None = None
        self._vouched = 0
        extent = store.readable("read_extent", start=checkpoint_of(max(newest, 1)))
        work = newest * ((extent[0][1] if extent else 0) + _COMMIT_OVERHEAD_BYTES)
        if work >= _WORTH_A_PROCESS_BYTES and sys.executable and (os.cpu_count() or 1) > 1:
            self._second = _start_second(store.path, newest)

    def faults(self, start: int) -> list[Fault]:
        """Those of the commits after `start`, which is 0 or a checkpoint, up to `end_of` it."""
        if self._second and self._second.stdout and start % (2 * WINDOW) == WINDOW + 1:
            while self._vouched < start and (line := self._second.stdout.readline().strip()):
                self._vouched = int(line) if line.isdigit() else self._vouched
            if self._vouched == start:
                return []
        return _prove(self._store, start, self._newest)

    def close(self) -> None:
        if self._second:
            self._second.kill()  # It only reads.
            self._second.communicate()


def start_of(cursor: int) -> int:
    """Where the walk that proves this commit begins."""
    return checkpoint_of(cursor - 1) if cursor > 1 else 0


def end_of(start: int, newest: int) -> int:
    """One commit further than the window, for the next checkpoint's own delta and link."""
    return min(start + WINDOW, newest) if start else 1


def _prove(store: RawStore, start: int, newest: int) -> list[Fault]:
    last = end_of(start, newest)
    with store.snapshot() as tx:
        try:
            faults = walk(tx, start, last, known=None if start else b"{}")[0]
            if last == checkpoint_of(last):
                faults += tx.faults("verify_checkpoint", start=last)
        except READ_ERRORS as error:
            return [Fault(last, Unreadable.of(error).fault, "commits")]
    return faults


def _start_second(path: str, newest: int) -> "Popen[bytes] | None":
    from subprocess import DEVNULL, PIPE, Popen  # As slow to import as a short history to audit.

    command = [sys.executable, "-P", "-m", __package__, os.path.abspath(path), str(newest)]
    try:
        return Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)
    except OSError:
        return None


def vouch(path: str, newest: int) -> None:
    """Print the start of every other window, for as long as they are sound."""
    with closing(RawStore(path)) as store:
        for start in range(WINDOW + 1, newest, 2 * WINDOW):
            if _prove(store, start, newest):
                return
            print(start, flush=True)
