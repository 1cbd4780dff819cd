"""Real `task-lease run` processes, and ways to watch them without depending on their speed."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

from tests.support import cli

PATIENCE_SECONDS = 30
LOOPX_SQLITE = shlex.join(cli.EXECUTABLE)

# A prelude that gives the command the pid of `run`, which is not its parent.
EXPORT_PID = "import os; os.environ['RUN'] = str(os.getpid())\n"
# A prelude that adds the size of the file `slept`, in seconds, to the wall clock alone.
SLEEPY_HOST = """
import os, time
skipped = lambda name: os.path.getsize(name) if os.path.exists(name) else 0
wall = time.time
time.time = lambda: wall() + skipped("slept")
"""
STAYS = "echo $$ > leader; exec sleep 600"
STUBBORN_FAMILY = """
    trap '' TERM INT HUP QUIT
    sleep 600 & echo $! > child
    echo $$ > leader
    wait
"""


def until(condition):
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.01)
    return found


def processes():
    """The parent and the state of every process, by pid."""
    columns = ["-o", "pid=", "-o", "ppid=", "-o", "stat="]
    rows = map(str.split, subprocess.check_output(["ps", "-A", *columns], text=True).splitlines())
    return {int(pid): (int(parent), state[0]) for pid, parent, state in rows}


def state(pid):
    return processes().get(pid, (0, "Z"))[1]


def is_running(pid):
    return state(pid) != "Z"


def parent(pid):
    return processes()[pid][0]


def descendants(pid):
    table, family = processes(), [pid]
    for member in family:
        family += [child for child, (its_parent, _) in table.items() if its_parent == member]
    return family[1:]


def before_order(kind, action):
    """A prelude by which `run` evaluates `action` just before it tells its guardian `kind`."""
    return f"""
import os
from loopx_sqlite.supervision.channel import Channel
send = Channel.send
def sending(channel, kind, value=None):
    if kind == {kind!r}:
        {action}
    send(channel, kind, value)
Channel.send = sending
"""


class Runs:
    """Starts runs on todo_work, each in a session of its own, and ends any that a test leaves."""

    def __init__(self, project):
        self.project = project
        self.goal = project.goal
        self.directory = project.directory
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            with suppress(ValueError):
                process.communicate(timeout=PATIENCE_SECONDS)

    def words(self, command, *options, todo="todo_work", owner="agent-a", prelude=None):
        """`command` is a shell script or a list. `prelude` is Python for `run` to begin with."""
        command = ["sh", "-c", command] if isinstance(command, str) else command
        which = ["--todo-id", todo] if todo else ["--next"]
        options = [*which, "--owner", owner, *options, "--", *command]
        arguments = self.project.arguments("task-lease run", *options, output="markdown")
        executable = cli.EXECUTABLE
        if prelude:
            main = "from loopx_sqlite.__main__ import main; main()"
            executable = [sys.executable, "-c", f"{prelude}\n{main}"]
        return [*executable, *map(str, arguments)]

    def start(self, command, *options, **how):
        process = subprocess.Popen(
            self.words(command, *options, **how),
            cwd=self.directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def run(self, command, *options, stdin=None, **how):
        return finish(self.start(command, *options, **how), stdin)

    def pid(self, name):
        """That a command has written into the file `name`."""
        path = self.directory / name
        return int(until(lambda: path.exists() and path.read_text().strip()))

    def guardian(self):
        """Once the command has started."""
        return parent(self.pid("leader"))

    @contextmanager
    def outage(self):
        """The registry is unreadable, and a `SLEEPY_HOST` has slept until a pause is due.

        A registry that is missing would be no outage, but a refusal.
        """
        registry = self.project.registry
        text = registry.read_bytes()
        registry.write_bytes(b"")
        (self.directory / "slept").write_bytes(bytes(20))
        try:
            yield
        finally:
            registry.write_bytes(text)

    def inspect(self):
        return self.goal.inspect("todo_work")

    def actions(self):
        return [event.action for event in reversed(self.goal.history("todo_work"))]


def finish(process, stdin=None):
    """Returns only when every process that inherited the run's output has ended too."""
    stdout, stderr = process.communicate(stdin, timeout=PATIENCE_SECONDS)
    assert "Traceback" not in stderr, stderr
    return cli.Result(process.returncode, stdout, stderr)


def kill(pid, number=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.kill(pid, number)
