"""`run` under an interactive shell on a real pseudo-terminal."""

import os
import select
import shlex
import signal
import subprocess
import sys

import pytest

from tests.supervision.processes import SLEEPY_HOST, STAYS, is_running, kill, parent, state, until

ECHOES = 'echo $$ > leader; read line; echo "got $line"'
_LOGIN = "import os, sys; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting'])"


class Shell:
    def __init__(self, directory):
        self._master, slave = os.openpty()
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-c", _LOGIN],
            stdin=slave,
            cwd=directory,
            env=os.environ | {"PS1": "ready> ", "HISTFILE": "/dev/null", "LC_ALL": "C"},
        )
        os.close(slave)
        self._unread = ""
        self.expect("ready> ")
        self.type("stty -echo; set -b\n")
        self.expect("ready> ")

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, text):
        """Returns what came before it."""

        def shown():
            if select.select([self._master], [], [], 0)[0]:
                self._unread += os.read(self._master, 4096).decode()
            return text in self._unread

        try:
            until(shown)
        except AssertionError:
            pytest.fail(f"{text!r} never came after {self._unread!r}")
        before, _, self._unread = self._unread.partition(text)
        return before

    def status(self):
        self.expect("ready> ")
        self.type('echo "$?."\n')
        return int(self.expect(".\r\n").split()[-1])

    def close(self):
        os.close(self._master)
        self._process.wait()


@pytest.fixture
def shell(runs):
    opened = Shell(runs.directory)
    yield opened
    opened.close()


def line(runs, command, *options, **how):
    """A line of input is short, so the words go in a script."""
    (runs.directory / "run").write_text("exec " + shlex.join(runs.words(command, *options, **how)))
    return "sh run"


def test_the_command_reads_the_terminal_and_a_script_gets_it_back(runs, shell):
    shell.type(f"sh -c '{line(runs, ECHOES)}; read next; echo then $next'\n")
    runs.pid("leader")
    shell.type("one\ntwo\n")
    shell.expect("got one")
    shell.expect("then two")
    assert shell.status() == 0


def test_ctrl_c_ends_the_command_and_the_script_around_it(runs, shell):
    shell.type(f"bash -c '{line(runs, STAYS)}; touch went-on'\n")
    runs.pid("leader")
    shell.type("\x03")
    assert shell.status() == 130
    assert runs.inspect().status == "released"
    assert not (runs.directory / "went-on").exists()


@pytest.mark.parametrize(
    "script",
    [
        "trap 'exit 0' INT; echo $$ > leader; while :; do sleep 0.02; done",
        "trap 'exit 130' INT; stty echo; echo $$ > leader; while :; do sleep 0.02; done",
    ],
    ids=["in the background", "with the terminal"],
)
@pytest.mark.system
def test_ctrl_c_ends_a_drain_and_neither_completes_nor_fails_the_todo(runs, shell, script):
    shell.type(line(runs, script, "--drain", "--complete", todo=None) + "\n")
    runs.pid("leader")
    shell.type("\x03")
    assert shell.status() == 130
    assert [event.action for event in runs.goal.history()] == ["release", "acquire"]


def test_a_command_that_handles_ctrl_c_goes_on(runs, shell):
    script = (
        f"trap 'echo caught; done=1' INT; echo $$ > leader; until [ $done ]; do :; done; {ECHOES}"
    )
    shell.type(line(runs, script, "--grace-seconds", 0) + "\n")
    runs.pid("leader")
    shell.type("\x03")
    shell.expect("caught")
    shell.type("more\n")
    shell.expect("got more")
    assert shell.status() == 0


@pytest.mark.parametrize("pipe", ["", " | cat"])
def test_ctrl_z_suspends_the_job_and_fg_resumes_it(runs, shell, pipe):
    script = "mkfifo go; echo $$ > leader; read line < go; " + ECHOES
    shell.type(line(runs, script) + pipe + "\n")
    leader = runs.pid("leader")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.expect("ready> ")
    assert state(leader) == "T"
    assert runs.inspect().active

    shell.type("fg\n")
    until(lambda: state(leader) != "T")
    (runs.directory / "go").write_text("\n")
    shell.type("again\n")
    shell.expect("got again")
    assert shell.status() == 0


def test_a_background_command_that_wants_the_terminal_waits_for_fg(runs, shell):
    shell.type(line(runs, ECHOES) + " &\n")
    shell.expect("Stopped")
    shell.type("fg\n")
    shell.expect("sh run")
    shell.type("late\n")
    shell.expect("got late")


@pytest.mark.system
def test_ctrl_c_ends_a_command_that_is_paused_for_an_outage(runs, shell):
    shell.type(line(runs, STAYS, "--grace-seconds", 0, prelude=SLEEPY_HOST) + "\n")
    leader = runs.pid("leader")
    with runs.outage():
        shell.expect("the command is paused")
        shell.type("\x03")
        until(lambda: not is_running(leader))
    shell.expect("ready> ")


@pytest.mark.system
def test_a_paused_command_has_its_terminal_back_before_it_goes_on(runs, shell):
    # Like an interactive shell it ignores TTIN, so a read from the background would fail.
    script = f"trap '' TTIN; {ECHOES}"
    shell.type(f"sh -c '{line(runs, script, prelude=SLEEPY_HOST)}; echo ended'\n")
    leader = runs.pid("leader")
    run = parent(parent(parent(leader)))
    with runs.outage():
        shell.expect("the command is paused")
        kill(run, signal.SIGSTOP)  # However slow `run` is to hear that the pause is over.
    until(lambda: state(leader) != "T")
    shell.type("more\n")
    try:
        shell.expect("got more")
    finally:
        kill(run, signal.SIGCONT)
    shell.expect("ended")


@pytest.mark.system
def test_ctrl_z_during_a_pause_suspends_the_job_until_fg(runs, shell):
    shell.type(line(runs, ECHOES, prelude=SLEEPY_HOST) + "\n")
    runs.pid("leader")
    with runs.outage():
        shell.expect("the command is paused")
        shell.type("\x1a")
        shell.expect("Stopped")
        shell.expect("ready> ")
    shell.type("fg\n")
    shell.expect("the command goes on")
    shell.type("again\n")
    shell.expect("got again")
    assert shell.status() == 0


def test_closing_the_terminal_ends_the_command_and_releases(runs):
    shell = Shell(runs.directory)
    shell.type(line(runs, STAYS) + "\n")
    leader = runs.pid("leader")
    shell.close()
    until(lambda: runs.inspect().status == "released")
    assert not is_running(leader)
