"""LoopX's lock file: whom it names, and when it may be taken from them.

It holds a pid and a token. Ours also names the kernel lock that its writer held, so whoever holds
that lock now knows that the writer is gone. Of any other writer there is only the pid to go by.
"""

import os
import time
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from loopx_sqlite.contract import canonical, files, processes

# A writer that we cannot see may be alive in another pid namespace.
UNSEEN_GRACE_SECONDS = 20

_OWNERLESS_TOKEN = "__invalid_lock_reclaim__"


class Holder(NamedTuple):
    inode: int
    written_at: float
    token: str = _OWNERLESS_TOKEN
    pid: int | None = None
    kernel_lock: object = None
    pid_namespace: object = None

    @property
    def visible_pid(self) -> int | None:
        """Its pid, if that names it here and it is alive."""
        is_here = self.pid_namespace in (None, processes.pid_namespace())
        return self.pid if self.pid and is_here and processes.exists(self.pid) else None

    def is_gone(self, kernel_lock: str, watched_seconds: float = 0) -> bool:
        """Hold `kernel_lock`. Having watched the file helps when the clock has stepped back."""
        if self.kernel_lock == kernel_lock:
            return True
        age_seconds = max(time.time() - self.written_at, watched_seconds)
        return age_seconds >= UNSEEN_GRACE_SECONDS and self.visible_pid is None


def naming_us(token_json: bytes, kernel_lock: str) -> bytes:
    fields = os.getpid(), token_json, kernel_lock.encode(), processes.pid_namespace().encode()
    return b'{"pid":%d,"token":%b,"kernel_lock":"%b","pid_namespace":"%b"}' % fields


def read(path: str) -> Holder | None:
    try:
        try:
            with open(path, "rb", buffering=0) as file:
                status, content = os.fstat(file.fileno()), file.read(4096)
        except PermissionError:  # Another user's LoopX made it, and private.
            status, content = os.stat(path), b""
    except FileNotFoundError:
        return None
    with suppress(ValueError, TypeError, KeyError):
        owner = canonical.decode(content)
        pid, token = owner["pid"], owner["token"]
        if type(pid) is int and isinstance(token, str) and token.strip() and len(token) <= 256:
            marks = owner.get("kernel_lock"), owner.get("pid_namespace")
            return Holder(status.st_ino, status.st_mtime, token, pid, *marks)
    return Holder(status.st_ino, status.st_mtime)  # LoopX creates it empty, and then fills it.


def reclaim(path: str, holder: Holder, kernel_lock: str) -> bool:
    """Remove a lock file whose holder is gone, under the claim that LoopX takes to do the same."""
    claim = f"{path}.claim.{sha256(holder.token.encode('utf-8', 'replace')).hexdigest()}"
    if (rival := read(claim)) and rival.is_gone(kernel_lock):
        files.discard(claim)
    if not files.create(claim, naming_us(canonical.encode(holder.token), kernel_lock)):
        return False
    try:
        if read(path) != holder:
            return False
        files.discard(path)
        return True
    finally:
        files.discard(claim)
