"""Run real LoopX in a sandbox: its own HOME, its own daemons, usage reports off."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
# Taken now, because setup's cache is under the real HOME and tests replace that.
_AMBIENT = {name: value for name, value in os.environ.items() if not name.startswith("LOOPX")}
_NAMES = "PATH LOOPX LOOPX_OLD LOOPX_PACKAGE_DIR LOOPX_USAGE_PING DO_NOT_TRACK".split()  # noqa: SIM905


class PeerError(Exception):
    """LoopX is missing, or did not do what it was asked."""


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Peer:
    """Installs LoopX if need be. Leaving the `with` block stops the daemons that it started."""

    def __init__(self, scratch):
        # LoopX finds its daemon through TMPDIR, so no one else's is used or stopped.
        home, self._temporary = Path(scratch, "home"), Path(scratch, "tmp")
        for directory in (home, self._temporary):
            directory.mkdir(parents=True, exist_ok=True)
        self.env = _AMBIENT | _set_up() | {"HOME": str(home), "TMPDIR": str(self._temporary)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop_daemons()

    def executable(self, *, old=False):
        return self.env["LOOPX_OLD" if old else "LOOPX"]

    def run(self, *arguments, old=False, cwd=None):
        """`loopx ARGUMENTS`, in release 2.1.1 or, with `old`, 1.1.0."""
        done = subprocess.run(
            [self.executable(old=old), *map(str, arguments)],
            env=self.env,
            cwd=cwd or self.env["HOME"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=180,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def daemons(self):
        """Process ids, by the file in which each daemon announced itself."""
        announcements = self._temporary.glob("loopx-effect-runtime-*/runtime-*.json")
        return {path: json.loads(path.read_bytes())["pid"] for path in announcements}

    def stop_daemons(self):
        for announcement, pid in self.daemons().items():
            # The id may have passed to another process if the daemon was killed.
            if str(announcement) in _command_line(pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            deadline = time.monotonic() + 10
            while str(announcement) in _command_line(pid):
                if time.monotonic() > deadline:
                    raise PeerError(f"LoopX's daemon, process {pid}, did not stop")
                time.sleep(0.02)
            announcement.unlink(missing_ok=True)


class Worker:
    """A long-lived process that answers each line of JSON with a `result` or an `error`."""

    def __init__(self, command, **options):
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=60)

    def __call__(self, call, **arguments):
        self._process.stdin.write(json.dumps({"call": call, **arguments}).encode() + b"\n")
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        answer = json.loads(line) if line else {"error": "the process ended"}
        if "error" in answer:
            raise PeerError(f"{call}: {answer['error']}")
        return answer["result"]


class Driver(Worker):
    """LoopX's own modules, in Node. See driver.mjs for the calls."""

    def __init__(self, peer):
        super().__init__(["node", "--no-warnings", HERE / "driver.mjs"], env=peer.env)

    def store(self, provider, directory, goal_id, method, *args):
        """One method of a LoopX store that is opened afresh, such as `loadAuthority`."""
        where = {"provider": provider, "directory": str(directory), "goal_id": goal_id}
        return self("store", **where, method=method, args=args)


class WarmCommand(Worker):
    """The `loopx` command of 2.1.1 without Python's start-up, for tests that run hundreds."""

    def __init__(self, peer):
        python = Path(peer.executable()).with_name("python")
        # -P keeps this directory, and so this module, from hiding the package `loopx`.
        command = [python, "-P", HERE / "warm_command.py"]
        super().__init__(command, env=peer.env, cwd=peer.env["HOME"])

    def run(self, *arguments):
        return Result(*self("run", arguments=list(map(str, arguments))))


def _set_up():
    script = 'exports=$("$0") && eval "$exports" && for name; do printenv "$name"; done'
    done = subprocess.run(
        ["bash", "-c", script, HERE / "setup", *_NAMES],
        env=_AMBIENT,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise PeerError(f"tools/peer/setup failed:\n{done.stderr}")
    return dict(zip(_NAMES, done.stdout.splitlines(), strict=True))


def _command_line(pid):
    if Path("/proc/self").exists():
        with suppress(OSError):
            return Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
        return ""
    listing = ["ps", "-ww", "-o", "command=", "-p", str(pid)]
    return subprocess.run(listing, capture_output=True, text=True).stdout
