"""A disk that fails on cue, and a WAL that gets lost."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Literal, get_args

import apsw

from loopx_sqlite.contract import files
from loopx_sqlite.contract.damage import Path
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.sqlite.damage import raw

Operation = Literal["read", "write", "sync"]


class FaultyDisk(apsw.VFS):
    """Inside `with`, SQLite connections that open in this process do their I/O through it.

    The `nth` `operation` fails, counting from 1, and with `persist` so does each one after. With
    no operation nothing fails, and `counts` tells how many there are to fail. A connection that is
    open already is not affected, so close the store or Goal first; it reopens by itself. A block
    in which none opens is an error, as it has tested nothing.

    `error` is what SQLite is told: `apsw.FullError` is a full disk. `before` is called just ahead
    of the failure, for example to kill the process.
    """

    def __init__(
        self,
        operation: Operation | None = None,
        nth: int = 1,
        *,
        persist: bool = False,
        error: type[apsw.Error] = apsw.IOError,
        before: Callable[[], object] | None = None,
    ) -> None:
        if operation not in (None, *get_args(Operation)) or nth < 1:
            raise ValueError("operation is 'read', 'write', 'sync' or None, and nth counts from 1")
        self.counts = dict.fromkeys(get_args(Operation), 0)
        self.failures = 0
        self._operation, self._nth, self._persist = operation, nth, persist
        self._error, self._before = error, before
        self._name, self._base = f"faulty-{id(self):x}", apsw.vfs_names()[0]
        self._is_active = self._was_used = False

    def __enter__(self) -> "FaultyDisk":
        super().__init__(self._name, self._base, makedefault=True)
        self._is_active = True
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self._is_active = False  # A connection may outlive the block. Its disk is sound again.
        apsw.set_default_vfs(self._base)
        self.unregister()
        if not (self._was_used or raised):
            raise InvalidInput(
                "disk_not_used",
                "no SQLite connection opened inside the FaultyDisk block, so nothing could fail. "
                "Close the Goal or store before the block; it reopens by itself.",
            )

    def xOpen(self, name: Any, flags: list[int]) -> apsw.VFSFile:
        self._was_used = True
        return _File(self._step, self._base, name, flags)

    def _step(self, operation: Operation) -> None:
        if not self._is_active:
            return
        count = self.counts[operation] = self.counts[operation] + 1
        is_due = count >= self._nth if self._persist else count == self._nth
        if operation == self._operation and is_due:
            if self._before:
                self._before()
            self.failures += 1
            raise self._error(f"{operation} {count} was made to fail")


class _File(apsw.VFSFile):
    def __init__(
        self, step: Callable[[Operation], None], base: str, name: Any, flags: list[int]
    ) -> None:
        super().__init__(base, name, flags)
        self._step = step

    def xRead(self, amount: int, offset: int) -> bytes:
        self._step("read")
        return super().xRead(amount, offset)

    def xWrite(self, data: Any, offset: int) -> None:
        self._step("write")
        super().xWrite(data, offset)

    def xSync(self, flags: int) -> None:
        self._step("sync")
        super().xSync(flags)


@contextmanager
def dropped_wal(path: Path) -> Iterator[None]:
    """Commits made inside `with` stay in the WAL, which is then deleted.

    Close every store and Goal on this file before the block ends.
    """
    raw.checkpoint(path)
    with closing(raw.connect(path)) as reader:
        reader.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        # No checkpoint can pass this snapshot.
        reader.execute(SQLITE["transaction/begin_read"])
        reader.execute(SQLITE["read_identity"]).fetchall()
        yield
    for suffix in ("-wal", "-shm"):
        files.discard(os.fspath(path) + suffix)
