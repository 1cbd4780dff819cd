"""Both tools in one project, each finding the Goal in its own way."""

import json
from pathlib import Path

from tests.interop.sites import ok, refused
from tests.support import cli


def tools(peer, goal_id):
    def arguments(words, more):
        return ["--format", "json", *words.split(), *more, "--goal-id", goal_id]

    def ours(cwd, words, *more):
        return cli.spawn(*arguments(words, more), cwd=cwd, env={"HOME": peer.env["HOME"]})

    def loopx(cwd, words, *more):
        return peer.run(*arguments(words, more), cwd=cwd)

    return ours, loopx


def test_an_agent_that_we_register_is_known_from_every_directory(peer, tmp_path):
    ours, loopx = tools(peer, "shared-goal")
    below = tmp_path / "src"
    below.mkdir()
    ok(loopx(tmp_path, "bootstrap --project . --objective Ship"))
    ok(loopx(tmp_path, "configure-goal --registered-agent a --execute"))
    todo_id = ok(ours(below, "todo add --text Work"))["todo_id"]
    acquire = f"task-lease acquire --todo-id {todo_id} --idempotency-key key --owner"

    ok(ours(tmp_path, "goal add-agent --agent b"))
    ok(ours(tmp_path, acquire, "b"))

    # From below, LoopX reads the host's registry.
    for tool in (ours, loopx):
        assert refused(tool(below, acquire, "a")) == "todo_lease_conflict"
    host = Path(peer.env["HOME"], ".loopx/registry.global.json")
    for path in (tmp_path / ".loopx/registry.json", host):
        [entry] = [g for g in json.loads(path.read_bytes())["goals"] if g["id"] == "shared-goal"]
        assert entry["coordination"]["registered_agents"] == ["a", "b"]
    ok(ours(below, "goal remove-agent --agent a"))
    for directory in (tmp_path, below):
        assert refused(loopx(directory, acquire, "a")) == "owner_not_registered"


def test_loopx_schedules_work_on_a_goal_that_we_created(peer, tmp_path):
    ours, loopx = tools(peer, "our-goal")
    ok(ours(tmp_path, "goal init --agent a"))
    ok(ours(tmp_path, "todo add --text Work"))

    assert ok(loopx(tmp_path, "quota should-run --agent-id a"))["should_run"] is True

    added = ok(loopx(tmp_path, "todo add --role agent --task-class advancement_task --text More"))
    assert added["projection_delivery"] == "delivered"
    assert "Work" in (tmp_path / ".loopx/goals/our-goal/ACTIVE_GOAL_STATE.md").read_text()
