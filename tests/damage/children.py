"""Real child processes, forked so that each starts at once."""

import os
import signal
import traceback


def start(work):
    """Run `work(acknowledge)` in a child. Returns its pid and the pipe of acknowledgements."""
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(writing)
        return pid, open(reading, "rb", buffering=0)
    try:
        with open(writing, "wb", buffering=0) as pipe:
            work(lambda: pipe.write(b"."))
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def finish(pid, pipe):
    """Whether the child was killed, and how many renewals it had acknowledged."""
    with pipe:
        acknowledged = len(pipe.readall())
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status), acknowledged
