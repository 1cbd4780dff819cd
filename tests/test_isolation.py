"""The sandboxes that other tests rely on do isolate."""

import os
import sys
import time

import pytest

from tests.support.isolation import ALICE, TEAM, Sandbox, descendants

pytestmark = pytest.mark.system


@pytest.mark.parametrize("pid", [1, 7])
def test_a_command_has_the_pid_and_the_user_asked_for_and_can_import_the_project(pid):
    script = "import os, loopx_sqlite; print(os.getpid(), os.getuid(), os.getgroups()); exit(3)"
    done = Sandbox(pid=pid, uid=ALICE, groups=[TEAM]).run(sys.executable, "-c", script)

    assert (done.returncode, done.stdout) == (3, f"{pid} {ALICE} [{TEAM}]\n"), done.stderr


def test_a_function_sees_no_outside_process_and_its_failure_is_reported():
    with pytest.raises(AssertionError, match="ProcessLookupError"):
        Sandbox(pid=1).call(os.kill, os.getpid(), 0)


def test_killing_a_sandbox_leaves_nothing_of_it():
    call = Sandbox(pid=2, uid=ALICE).start(time.sleep, 60)
    while len(inside := descendants(call.pid)) < 2:
        time.sleep(0.01)

    call.kill()

    assert not any(os.path.exists(f"/proc/{pid}") for pid in inside)
