"""The tools, called by the SDK's own client on a server in this process."""

import asyncio
import json
from contextlib import closing

from mcp import Client

from loopx_sqlite.mcp.server import build_server
from loopx_sqlite.mcp.session import Session
from loopx_sqlite.mcp.tools import Tools
from tests.holding.support import Outage, actions, status
from tests.mcp_server.support import Model
from tests.supervision.processes import until


def converse(project, conversation, idle_seconds=None):
    async def main():
        with closing(Session(idle_seconds=idle_seconds)) as session:
            tools = Tools(project.goal, owner="agent-a", ttl_seconds=600, session=session)
            async with Client(build_server(tools)) as client:
                await conversation(Model(client))

    asyncio.run(main())


def test_the_tools_are_few_described_and_ask_for_no_key_or_version(project):
    async def conversation(model):
        tools = (await model.client.list_tools()).tools
        assert len(tools) == 7
        assert all(len(tool.description) > 40 for tool in tools)
        schemas = json.dumps([tool.input_schema for tool in tools])
        assert [word for word in ("key", "version", "owner", "epoch") if word in schemas] == []

    converse(project, conversation)


def test_a_todo_is_added_taken_failed_released_and_completed(project):
    async def conversation(model):
        added = await model.call("add_todo", text="Fix it", priority="P0", write_scopes=["src/"])
        todo_id = added.removeprefix("Added ").rstrip(".")
        taken = await model.call("take_todo")
        assert taken.startswith(f"You hold {todo_id}: ")
        assert taken.endswith("Fix it\nReserved for you: src/")
        assert (await model.call("who_holds", path="src/a.py")).startswith(f"You, for {todo_id}")
        await model.call("fail_todo", reason="no compiler")

        assert "failed: no compiler" in await model.call("take_todo", todo_id=todo_id)
        assert project.goal.inspect(todo_id).lease.write_scopes == ["src/"]
        await model.call("release_todo")
        assert await model.call("who_holds", path="src/a.py") == "Nobody holds that path."

        await model.call("take_todo", todo_id=todo_id)
        await model.call("complete_todo", todo_id=todo_id, evidence="it builds")
        events = [event.action for event in reversed(project.goal.history(todo_id))]
        assert events == ["acquire", "fail", "acquire", "release", "acquire", "complete"]

    converse(project, conversation)


def test_mistakes_are_refused_in_a_line_and_leave_the_lease_held(project):
    async def conversation(model):
        assert "no_todo_held" in await model.refused("complete_todo")
        await model.call("take_todo")
        before = project.head()
        for tool, arguments, code in [
            ("take_todo", {}, "already_holding"),
            ("complete_todo", {"todo_id": "todo_other"}, "other_todo_held"),
            ("fail_todo", {"reason": " "}, "invalid_"),
            ("add_todo", {"text": "Then", "after": ["todo_absent"]}, "todo_absent"),
            ("add_todo", {"text": "x" * 1_000_000}, "invalid_"),
            ("add_todo", {"text": "Then", "depends_on": ["todo_work"]}, "It takes text, after,"),
            ("complete_todo", {"id": "todo_other"}, "unknown_argument"),
            ("x" * 10_000, {}, "unknown_tool"),
            ("who_holds", {"path": "/etc/passwd"}, "invalid_"),
        ]:
            text = await model.refused(tool, **arguments)
            assert code in text
            assert len(text) < 700
            assert "\n" not in text
            assert not text.endswith(":")
        assert project.head() == before
        assert status(project) == "active"

    converse(project, conversation)


def test_the_held_todo_can_be_read_again_whole(project):
    async def conversation(model):
        taken = await model.call("take_todo")
        assert taken.endswith("the end")
        assert await model.call("take_todo", todo_id="todo_long") == taken
        assert len(project.goal.history()) == 1

    project.goal.add_todo("word " * 1000 + "the end", todo_id="todo_long", priority="P0")
    converse(project, conversation)


def test_with_nothing_ready_it_says_what_is_left_and_who_has_a_path(project):
    async def conversation(model):
        answer = await model.call("take_todo")
        assert answer == "No Todo is ready. Left for you: 0 ready, 2 held, 0 waiting, 0 blocked."
        holder = await model.call("who_holds", path="a.py")
        assert holder == "agent-b, for todo_work: [P1] Do todo_work"

    project.acquire(owner="agent-b", write_scopes=["*.py"])
    project.acquire("todo_other", owner="agent-b")
    converse(project, conversation)


def test_a_path_is_not_called_free_while_a_lease_cannot_be_read(project):
    async def conversation(model):
        assert "cannot be read, for todo_work" in await model.call("who_holds", path="a.py")

    project.acquire(owner="agent-b", write_scopes=["*.py"])
    project.edit_lease(version=-1)
    converse(project, conversation)


def test_a_list_is_short_however_long_the_backlog(project):
    async def conversation(model):
        lines = (await model.call("list_todos")).splitlines()
        assert "302 ready" in lines[0]
        assert (len(lines), lines[-1]) == (22, "There are more.")
        assert len(await model.call("list_todos", limit=50)) < 10_000
        await model.refused("list_todos", limit=51)

    project.goal.import_todos([{"text": f"Job {n} " + "word " * 100} for n in range(300)])
    converse(project, conversation)


def test_a_lost_lease_is_reported_once_by_the_next_call_to_any_tool(project):
    async def conversation(model):
        await model.call("take_todo")
        project.goal.revoke("todo_work", epoch=1, reason="wrong approach")
        text = await model.refused("add_todo", text="More")
        assert "lease_revoked" in text
        assert "wrong approach" in text
        assert len(project.goal.list_todos()) == 2
        assert "no_todo_held" in await model.refused("complete_todo")
        assert "todo_other" in await model.call("take_todo")

    converse(project, conversation)


def test_an_outage_pauses_the_work_and_is_no_loss(project, host):
    async def conversation(model):
        taken = await model.call("take_todo")
        outage = Outage(project)
        host(time=100)
        for tool, arguments in [("take_todo", {"todo_id": "todo_work"}), ("list_todos", {})]:
            text = await model.refused(tool, **arguments)
            assert "lease_unconfirmed" in text
            assert "Pause work" in text
        outage.end()
        assert await model.call("take_todo", todo_id="todo_work") == taken

    converse(project, conversation)


def test_an_idle_agent_loses_its_todo_and_is_told(project):
    async def conversation(model):
        await model.call("take_todo")
        until(lambda: status(project) == "released")
        assert "idle_timeout" in await model.refused("complete_todo")

    converse(project, conversation, idle_seconds=0.05)
    assert actions(project) == ["acquire", "release"]


def test_calls_made_at_once_take_one_todo(project):
    async def conversation(model):
        results = await asyncio.gather(*(model.client.call_tool("take_todo") for _ in range(4)))
        assert [result.is_error for result in results].count(False) == 1
        assert len(project.goal.history()) == 1

    converse(project, conversation)
