import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopx_sqlite.contract import canonical
from loopx_sqlite.leases import read_model
from loopx_sqlite.leases.state import State, first_projection
from loopx_sqlite.unpromoted import legacy
from loopx_sqlite.unpromoted.markdown import Document, MalformedMarkdown
from tests.support import cli
from tests.support.goals import GOAL_ID
from tests.support.unpromoted import RICH_MARKDOWN, Unpromoted

SAVED = {
    "bom": lambda content: b"\xef\xbb\xbf" + content,
    "crlf": lambda content: content.replace(b"\n", b"\r\n"),
    "cr": lambda content: content.replace(b"\n", b"\r"),
    "trailing spaces": lambda content: content.replace(b"\n", b"  \n"),
    "no last newline": bytes.rstrip,
}
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_a_comment_gives_typed_fields():
    document = Document(RICH_MARKDOWN.encode())
    assert document.problems == []
    expected = {
        "text": "[P0] Café 日本語 100%",
        "priority": "P0",
        "title": "Café 日本語 100%",
        "note": "a b=c <x> 50% é",
        "required_write_scopes": ["src/**", "docs/"],
        "required_capabilities": ["shell_access"],
        "excluded_agents": ["agent-b", "agent-c"],
        "index": 1,
    }
    assert expected.items() <= document.todos["todo_work"].items()
    assert document.todos["todo_old"]["archive_state"] == "archive"
    assert document.todos["todo_read"]["goal_bound"] is True
    assert document.validations["todo_checked"]["validation_command_argv"] == ["true"]


def test_text_is_kept_whole_and_examples_are_not_todos():
    texts = [todo["text"] for todo in Document(RICH_MARKDOWN.encode()).todos.values()]
    assert "No id, and text that goes on for three lines" in texts
    assert ("Long " * 120).strip() in texts
    assert texts.count("Twice") == 2
    assert not {"An example", "Not in a Todo section"} & set(texts)


def test_a_todo_without_an_id_gets_the_one_that_loopx_gives_it():
    assert list(Document(b"## Agent Todo\n- [ ] Do the work").todos) == ["todo_3d51591f50b9"]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_markdown_reads_the_same_however_it_was_saved(save):
    content = RICH_MARKDOWN.replace("objective:", "handoff_mode: soft_claim\nobjective:").encode()
    clean, saved = Document(content), Document(save(content))
    assert (saved.mode, saved.todos, saved.problems) == ("soft_claim", clean.todos, [])


def test_non_ascii_files_and_paths_work_in_an_ascii_locale(tmp_path):
    with Unpromoted(tmp_path / "café", RICH_MARKDOWN, real_time=True) as project:
        expected = project.call("todo list").json["todos"]
        for path in (project.registry, project.markdown):
            path.write_bytes(SAVED["bom"](SAVED["crlf"](path.read_bytes())))

        def run(words, *more):
            result = cli.spawn(*project.arguments(words, *more), env=ASCII_LOCALE)
            assert result.status == 0, result.stdout
            return result.json

        assert run("todo list")["todos"] == expected
        held = run("task-lease acquire --todo-id todo_work --owner agent-a --idempotency-key k")
        assert held["lease_path"] == str(project.leases / "todo_work.json")
        expected = run("todo list")["todos"]
        assert run("goal promote --execute")["markdown"] == str(project.markdown)
        assert project.call("todo list").json["todos"] == expected
        assert project.goal.inspect("todo_work").active


@pytest.mark.parametrize(
    ("lines", "line", "reason"),
    [
        ("  <!-- loopx:todo owner=agent-a -->", 4, "a key that a Todo does not have"),
        ("  <!-- loopx:todo claimed_by=7 -->", 4, "not valid"),
        ("  <!-- loopx:todo excluded_agents=agent-a,7 -->", 4, "not valid"),
        ("  <!-- loopx:todo required_write_scopes=src,../x -->", 4, "not valid"),
        ("  <!-- loopx:todo resume_when=resume_at:2099-02-30T00:00:00Z -->", 4, "not valid"),
        ("  <!-- loopx:todo note=two words -->", 4, "%20"),
        ("  <!-- loopx:todo note=a<b -->", 4, "%3C"),
        ("  <!-- loopx:todo note=caf%E9 -->", 4, "UTF-8"),
        ("  <!-- loopx:todo note=a note=b -->", 4, "twice"),
        ("  <!-- loopx:todo todo_id=todo_two -->", 4, "another todo_id"),
        ("  <!-- loopx:todo status=done -->", 2, "its box says open"),
        ("  <!-- loopx:todo role=user -->", 2, "role=user"),
        ("<!-- loopx:todo claimed_by=agent-a -->", 4, "not indented"),
        ("  <!-- loopx:todo\n  claimed_by=agent-a -->", 4, "multi-line comment"),
        ("- [ ] Two <!-- loopx:todo claimed_by=agent-a -->", 4, "a line of its own"),
        ("- [ ] Two\n  <!-- loopx:todo todo_id=TODO_ONE -->", 4, "on line 2 has the id"),
        ("## Todo Archive\n- [x] Old\n  <!-- loopx:todo todo_id=todo_one -->", 5, "has the id"),
        ("### Agent Todo\n## Later\n- [ ] Two\n  <!-- loopx:todo note=a -->", 7, "Todo section"),
        ("  ```\n  make test\n  ```", 4, "code block"),
        ("\n```\n- [ ] Two", 5, "never closed"),
        ("1. [ ] Two", 4, "starts with"),
        ("- [~] Two", 4, "starts with"),
        ("- [ ]", 4, "has text"),
        ("and more text", 4, "indent this"),
        ("- [ ] Two\u2028halves", 4, "indent this"),
        ("- [ ] Watch the build", 4, "task_class"),
    ],
)
def test_what_loopx_would_drop_is_a_problem_on_its_line(lines, line, reason):
    content = f"## Agent Todo\n- [ ] One\n  <!-- loopx:todo todo_id=todo_one -->\n{lines}\n"
    [problem] = Document(content.encode()).problems
    assert problem.line == line
    assert reason in problem.reason


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\xef\xbb\xbf## Agent Todo\n- [ ] Caf\xe9", "line 2 is not UTF-8"),
        ("## Agent Todo".encode("utf-16"), "save the file as UTF-8"),
        ("## Agent Todo".encode("utf-16-le"), "save the file as UTF-8"),
        (b"---\nstatus: active\n## Agent Todo", "never closed"),
        (b"\n", "it is empty"),
    ],
)
def test_unreadable_markdown_is_refused_with_its_cause(project, content, reason):
    project.markdown.write_bytes(content)
    for call in (project.goal.todos, project.acquire, lambda: project.goal.promote(execute=True)):
        with project.refuses("todo_projection_unavailable") as raised:
            call()
        assert reason in raised.value.message


def test_markdown_past_the_size_limit_is_refused(project):
    os.truncate(project.markdown, (legacy.MAX_MARKDOWN_MIB << 20) + 1)
    assert "larger than 64 MiB" in project.call("todo list").json["error"]


def test_todos_in_an_event_log_are_not_overlooked(project):
    (project.directory / "events.jsonl").write_text(json.dumps({"event_type": "todo_added"}))
    with project.refuses("todo_projection_unavailable"):
        project.acquire()


@given(st.lists(st.sampled_from(RICH_MARKDOWN.split("\n")) | st.text(max_size=8), max_size=30))
def test_any_shuffle_of_lines_is_refused_or_makes_a_valid_goal(lines):
    try:
        todos = Document("\n".join(["## Agent Todo", *lines]).encode()).todos
    except MalformedMarkdown:
        return
    projection = first_projection(GOAL_ID, todos=[*todos.values()], model=read_model.MARKDOWN_MODEL)
    assert canonical.encode(State(GOAL_ID, projection).todos) == canonical.encode(todos)


@pytest.mark.parametrize(
    "written",
    [
        "excluded_agents=agent-a, agent-b",
        "excluded_agents = agent-b",
        "Excluded_Agents=agent-b",
        "excluded_agents=agent-b excluded_agents=agent-c",
        "claimed_by=agent a",
    ],
)
def test_a_todo_whose_restriction_is_mistyped_is_refused_by_its_line(project, written):
    project.replace("todo_id=todo_work", f"todo_id=todo_work {written}")
    lines = project.markdown.read_text().split("\n")
    number = next(n for n, line in enumerate(lines, 1) if written in line)

    with project.refuses("todo_projection_unavailable") as raised:
        project.acquire(owner="agent" if "claimed" in written else "agent-b")
    assert f"line {number} " in raised.value.message
    assert project.acquire("todo_other").status == "applied"
