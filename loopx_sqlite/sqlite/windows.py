"""The proofs of a history's windows, in order. For a long history, every other one is made ahead.

That takes a second process. A second thread is slower than none, because each call of `sha256`
hands the GIL over. The process only vouches for windows: it stops at the first that fails, and
whatever it has not vouched for is proved here.
"""

import os
import subprocess
import sys
from contextlib import closing, suppress

from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.sqlite.evidence import READ_ERRORS, Evidence, Unreadable
from loopx_sqlite.sqlite.walk import walk

_COMMIT_OVERHEAD_BYTES = 28 << 10  # Whatever its state, a commit costs as much as hashing this.
_WORTH_A_PROCESS_BYTES = 256 << 20


class Windows:
    def __init__(self, store: Evidence, newest: int) -> None:
        self._store, self._newest = store, newest
        self._second: subprocess.Popen[bytes] | None = None
        self._vouched = 0
        extent = store.readable("read_extent", start=checkpoint_of(max(newest, 1)))
        work = newest * ((extent[0][1] if extent else 0) + _COMMIT_OVERHEAD_BYTES)
        if work >= _WORTH_A_PROCESS_BYTES and sys.executable and (os.cpu_count() or 1) > 1:
            with suppress(OSError):
                self._second = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        __name__,
                        os.path.abspath(store.path),
                        str(newest),
                    ],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )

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


def _prove(store: Evidence, start: int, newest: int) -> list[Fault]:
    last = end_of(start, newest)
    with store.transaction() as tx:
        try:
            faults = walk(tx, start, last, known=None if start else b"{}")[0]
            if last == checkpoint_of(last):
                faults += tx.faults("verify_checkpoint", start=last)
        except READ_ERRORS as error:
            return [Fault(last, Unreadable.of(error).fault, "commits")]
    return faults


def _vouch(path: str, newest: int) -> None:
    with closing(Evidence(path)) as store:
        for start in range(WINDOW + 1, newest, 2 * WINDOW):
            if _prove(store, start, newest):
                return
            print(start, flush=True)


if __name__ == "__main__":
    _vouch(sys.argv[1], int(sys.argv[2]))
