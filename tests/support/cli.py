"""Run the command, in this process for speed or as a real process."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

from click.testing import CliRunner

from loopx_sqlite.cli.app import cli

EXECUTABLE = [sys.executable, "-m", "loopx_sqlite"]


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def call(*arguments, stdin=None):
    """In this process. An exception that would print as a traceback fails the test."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), stdin, catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr)


def spawn(*arguments, stdin=None, env=None, cwd=None, timeout=60):
    """As a real process; `env` adds to this one's environment."""
    done = subprocess.run(
        [*EXECUTABLE, *map(str, arguments)],
        input=stdin or "",
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        encoding="utf-8",
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def shown_on_a_terminal(stream, *arguments):
    """All that a real process writes to `stream`, "stdout" or "stderr", when that is a terminal."""
    screen, terminal = os.openpty()
    streams = {"stdout": subprocess.DEVNULL, stream: terminal}
    with subprocess.Popen([*EXECUTABLE, *map(str, arguments)], **streams) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with EIO.
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 0, shown
    return shown
