"""The `loopx-sqlite` executable."""

import gc
import os
import sys


def main() -> None:
    if sys.platform == "win32":
        sys.exit("loopx-sqlite needs POSIX file locks, which Windows lacks. Run it in WSL 2.")
    if sys.getfilesystemencoding() == "ascii":  # It would garble arguments and paths in UTF-8.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Most of a short command is Python starting and stopping. Imports make no garbage worth
    # collecting, and each command closes what it opens, so there is nothing to tear down.
    gc.disable()
    from loopx_sqlite.cli.app import cli

    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    status = 0
    try:
        cli(prog_name="loopx-sqlite")
    except SystemExit as stop:
        status = int(stop.code or 0)
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):  # None if it was closed at the start.
            stream.flush()
    except OSError:
        status = status or 1
    os._exit(status)


if __name__ == "__main__":
    main()
