"""Run a command or a function as a container would: with its own pids, or as another user.

It needs Linux and root, so a test that uses it is marked `system`.

    Sandbox(pid=1).run(*cli.EXECUTABLE, "--help")
    Sandbox(uid=ALICE, groups=[TEAM]).call(os.getuid)

Files that another user must reach go in the `public_path` fixture, since `tmp_path` is private.
"""

import ctypes
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

# Ids need no entry in /etc/passwd.
ALICE, BOB, CAROL, TEAM = 61001, 61002, 61003, 61000

_NEW_MOUNTS, _NEW_PIDS = 0x20000, 0x20000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_SET_PARENT_DEATH_SIGNAL, _SET_DUMPABLE = 1, 4
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Sandbox:
    """With `pid`, the work has that pid in a new pid namespace. `gid` defaults to `uid`."""

    pid: int | None = None
    uid: int | None = None
    gid: int | None = None
    groups: tuple[int, ...] | list[int] = ()
    umask: int = 0o022

    def command(self, *arguments):
        """Arguments for `subprocess`. Killing that process kills its whole pid namespace."""
        return [sys.executable, "-I", __file__, json.dumps(asdict(self)), *map(str, arguments)]

    def run(self, *arguments, timeout=60, **options):
        return subprocess.run(
            self.command(*arguments), capture_output=True, text=True, timeout=timeout, **options
        )

    def start(self, function, *arguments):
        """Call `function` in a forked child, which needs nothing but its result to be picklable."""
        outcome = tempfile.TemporaryFile()  # noqa: SIM115 - `Call.result` closes it
        if child := os.fork():
            return Call(child, outcome)
        try:
            try:
                self.enter()
                result = True, function(*arguments)
            except BaseException:
                result = False, traceback.format_exc()
            pickle.dump(result, outcome)
            outcome.flush()
        finally:
            os._exit(0)

    def call(self, function, *arguments):
        return self.start(function, *arguments).result()

    def enter(self):
        """Move this process in. With `pid`, it is a descendant that returns."""
        _check(_libc.unshare(_NEW_MOUNTS | (_NEW_PIDS if self.pid else 0)))
        _mount("none", "/", flags=_RECURSIVE | _PRIVATE)  # No mount below is seen outside.
        if self.pid:
            _continue_in_child()
            _die_with_parent()
            _mount("proc", "/proc", "proc")
            for _ in range(2, self.pid):
                os.waitpid(os.fork() or os._exit(0), 0)
            if self.pid > 1:
                _continue_in_child()
        if self.uid is not None:
            _expose_python()
            os.setgroups(self.groups)
            os.setgid(self.uid if self.gid is None else self.gid)
            os.setuid(self.uid)
            _check(_libc.prctl(_SET_DUMPABLE, 1))  # Changing user undid both of these.
            _die_with_parent()
        os.umask(self.umask)


class Call:
    """A function that is running in a sandbox."""

    def __init__(self, pid, outcome):
        self.pid = pid
        self._outcome = outcome

    def result(self):
        """Wait for it. An exception there, or its death, is an `AssertionError` here."""
        _, status = os.waitpid(self.pid, 0)
        with self._outcome as outcome:
            outcome.seek(0)
            text = outcome.read()
        assert text, f"the sandbox ended with status {os.waitstatus_to_exitcode(status)}"
        returned, value = pickle.loads(text)
        assert returned, value
        return value

    def kill(self):
        """Returns once nothing in the sandbox is left running."""
        kill(self.pid)
        os.waitpid(self.pid, 0)
        self._outcome.close()


def descendants(pid):
    """The processes below `pid`, parents first, by their pids in our namespace."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, listing.read_text().split())
    return children + [below for child in children for below in descendants(child)]


def kill(pid):
    """Kill a sandbox from its process 1, so that `pid` exits only when all inside are gone."""
    with suppress(FileNotFoundError, ProcessLookupError):  # It has ended by itself.
        namespaces = {os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("pid", "pid_for_children")}
        inside = descendants(pid) if len(namespaces) > 1 else []
        pid = inside[0] if inside else pid
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def _continue_in_child():
    """The parent stays behind to reap orphans, as an init does, and ends as the child ends."""
    if child := os.fork():
        while (ended := os.wait())[0] != child:
            pass
        status = os.waitstatus_to_exitcode(ended[1])
        os._exit(status if status >= 0 else 128 - status)


def _die_with_parent():
    _check(_libc.prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL)))


def _expose_python():
    """Let every user reach the interpreter and the project, in this mount namespace only.

    A private directory above them is covered with an empty one, and they alone are put back.
    """
    places = sys.base_prefix, sys.prefix, Path(__file__).parents[2]
    needed = {Path(place).resolve() for place in places}
    originals = {path: os.open(path, os.O_PATH) for path in sorted(needed)}
    os.umask(0o022)
    for path, original in originals.items():
        for directory in reversed(path.parents):
            if directory.exists() and not directory.stat().st_mode & 0o001:
                _mount("tmpfs", directory, "tmpfs", options="mode=755")
        if not path.exists():
            path.mkdir(parents=True)
            _mount(f"/proc/self/fd/{original}", path, flags=_BIND | _RECURSIVE)
        os.close(original)


def _mount(source, target, kind="", flags=0, options=""):
    source, target, kind, options = map(os.fsencode, (source, target, kind, options))
    _check(_libc.mount(source, target, kind, ctypes.c_ulong(flags), options))


def _check(status):
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    Sandbox(**json.loads(sys.argv[1])).enter()
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and exec would keep that.
        signal.signal(ignored, signal.SIG_DFL)
    os.execvp(sys.argv[2], sys.argv[2:])
else:
    import pytest  # Not in the launcher, which it would slow down.

    @pytest.fixture
    def public_path():
        """As `tmp_path`, but every user can enter it."""
        with tempfile.TemporaryDirectory(prefix="loopx-sqlite-test-") as directory:
            os.chmod(directory, 0o755)
            yield Path(directory)
