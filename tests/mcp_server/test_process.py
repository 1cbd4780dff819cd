"""`loopx-sqlite mcp` as a real process, started and driven by the SDK's own client."""

import asyncio
import os
import signal
import subprocess
import time

import pytest
from mcp import Client, StdioServerParameters

from loopx_sqlite.leases import times
from tests.holding.support import actions, status
from tests.mcp_server.support import Model
from tests.supervision.processes import PATIENCE_SECONDS, until
from tests.support import cli
from tests.support.goals import Project


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path, todos=["todo_work"], real_time=True) as made:
        yield made


def converse(project, conversation, *options):
    """`conversation` gets the model and the server's pid. Then the client disconnects."""
    words = [*cli.EXECUTABLE, "mcp", "--goal-id", "example-goal", "--owner", "agent-a", *options]
    server = StdioServerParameters(
        command="sh", args=["-c", 'echo $$ > pid; exec "$@"', "sh", *words], cwd=project.directory
    )

    async def main():
        async with Client(server) as client:
            await conversation(Model(client), int((project.directory / "pid").read_text()))

    asyncio.run(main())


@pytest.mark.system
def test_the_lease_is_released_when_the_client_goes(project, monkeypatch):
    # Or on a slow machine the client would kill the server in the middle of its release.
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", PATIENCE_SECONDS)

    async def conversation(model, pid):
        assert await model.call("take_todo") == "You hold todo_work: Do todo_work"
        assert status(project) == "active"

    converse(project, conversation)
    assert actions(project) == ["acquire", "release"]


@pytest.mark.system
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_lease_is_released_on_a_signal(project, number):
    async def conversation(model, pid):
        await model.call("take_todo")
        os.kill(pid, number)
        until(lambda: status(project) == "released")

    converse(project, conversation)


@pytest.mark.system
def test_a_lease_is_renewed_until_the_server_is_killed_and_then_passes_on(project):
    async def killed(model, pid):
        await model.call("take_todo")
        project.edit_lease(expires_at=times.stamp(time.time() + 150))
        until(lambda: project.goal.inspect("todo_work").lease.version == 2)
        os.kill(pid, signal.SIGKILL)
        assert status(project) == "active"

    async def successor(model, pid):
        assert "An earlier attempt failed" in await model.call("take_todo")
        await model.call("complete_todo")

    converse(project, killed)
    project.edit_lease(expires_at=times.stamp(time.time() - 1))
    converse(project, successor)
    assert project.goal.show_todo("todo_work").status == "done"
    assert "release" not in actions(project)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--owner agent-z", "owner_not_registered"),
        ("--owner agent-a --ttl-seconds 1", "invalid_ttl"),
        ("--owner agent-a --idle-timeout nan", "invalid_idle_timeout"),
    ],
)
def test_a_server_that_cannot_work_says_why_on_stderr(project, options, code):
    result = project.call("mcp", *options.split())
    assert (result.status, result.stdout) == (1, "")
    assert code in result.stderr


def test_an_sdk_that_is_too_old_is_named_without_a_traceback(project, tmp_path):
    (tmp_path / "old" / "mcp").mkdir(parents=True)
    (tmp_path / "old" / "mcp" / "__init__.py").touch()
    result = subprocess.run(
        [*cli.EXECUTABLE, "mcp", "--goal-id", "example-goal", "--owner", "agent-a"],
        cwd=project.directory,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "old")},
        input="",
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("Error: mcp_not_installed")
