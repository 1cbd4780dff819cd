"""Importing, updating, cancelling and reopening Todos."""

import io
import json
import tempfile
from uuid import uuid4

import pytest

from tests.support.goals import refusal

LINES = [
    {"text": "Ship it", "after": ["todo_build", "todo_test"], "priority": "P0"},
    {"text": "Build café", "todo_id": "todo_build", "write_scopes": ["src/"]},
    {"text": "[P2] Test it", "todo_id": "todo_test", "after": "todo_build", "max_attempts": 5},
]
CLEAN = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in LINES)


def import_text(goal, text):
    return goal.import_todos(io.BytesIO(text if isinstance(text, bytes) else text.encode()))


def drain(goal):
    done = []
    while goal.backlog("agent-a").ready:
        holder = {"owner": "agent-a", "idempotency_key": uuid4().hex}
        done.append(goal.acquire_next(**holder).lease.todo_id)
        goal.complete_todo(done[-1], **holder, expected_version=1)
    return done


def test_a_file_is_one_commit_and_importing_it_again_changes_nothing(every_project):
    goal, before = every_project.goal, every_project.head().cursor
    first = import_text(goal, CLEAN)
    assert (first.cursor, first.added_count) == (before + 1, 3)
    assert drain(goal) == ["todo_build", "todo_test", first.todo_ids[0]]
    goal.prune_todos(0, execute=True)

    again = import_text(goal, CLEAN)
    assert (again.status, again.added_count, again.todo_ids) == ("replayed", 0, first.todo_ids)
    longer = goal.import_todos([*LINES, {"text": "Celebrate", "after": first.todo_ids[:1]}])
    assert (longer.added_count, drain(goal)) == (1, longer.todo_ids[3:])


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n  \n" + CLEAN.replace("\n", "\n\n").rstrip(),
        CLEAN.replace('"text"', '"Text"').replace("todo_build", "TODO_Build").replace("P0", "p0"),
        CLEAN.replace(": 5}", ": 5.0}"),
    ],
    ids=["BOM", "CRLF", "blank lines", "letter case", "5.0"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(project, saved):
    clean = import_text(project.goal, CLEAN)
    assert import_text(project.goal, saved).cursor == clean.cursor


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_another_encoding_is_named(project, encoding):
    with project.refuses("invalid_todo_import") as raised:
        import_text(project.goal, CLEAN.encode(encoding))
    assert "UTF-8" in raised.value.message


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("\ufeff\r\n", "is empty"),
        (json.dumps(LINES, indent=2), "is a JSON array"),
        (json.dumps(LINES[0], indent=2), "span several lines"),
    ],
)
def test_a_file_of_another_shape_is_named_as_that(project, saved, cause):
    with project.refuses("invalid_todo_import") as raised:
        import_text(project.goal, saved)
    assert cause in raised.value.message


def test_every_bad_line_is_named_and_nothing_is_added(project):
    lines = [
        '{"text": "Good"}',
        "Just words",
        '{"txt": "A typo"}',
        '{"text": "Urgent", "priority": "P7"}',
        '{"text": "Scoped", "write_scopes": "src/"}',
        '{"text": "Different", "todo_id": "todo_work"}',
        '{"text": "One", "todo_id": "todo_twin"}',
        '{"text": "Two", "todo_id": "todo_twin"}',
        '{"text": "Claimed", "claimed_by": "agent-z"}',
        '{"text": "Hen", "todo_id": "todo_hen", "after": ["todo_egg"]}',
        '{"text": "Egg", "todo_id": "todo_egg", "after": ["todo_hen"]}',
    ]
    with project.refuses("invalid_todo_import") as raised:
        import_text(project.goal, "\n".join(lines))
    assert [each["line"] for each in raised.value.facts["problems"]] == [2, 3, 4, 5, 6, 8, 9, 10]

    with project.refuses("invalid_todo_import") as raised:
        project.goal.import_todos([{"text": "Good"}, {"text": "Lost", "after": "todo_absent"}])
    assert "line 2: there is no Todo todo_absent" in raised.value.message


@pytest.mark.parametrize(
    ("text", "stored"),
    [("[P0-critical] Fix it", "[P0] [critical] Fix it"), ("[p2 soon]Fix it", "[P2] [soon] Fix it")],
)
def test_a_priority_is_read_from_a_longer_tag_whose_words_are_kept(project, text, stored):
    assert project.goal.show_todo(project.goal.add_todo(text).todo_id).text == stored


@pytest.mark.parametrize(
    ("code", "text", "options"),
    [
        ("invalid_priority", "[P7] Fix it", {}),
        ("invalid_priority", "[P0] Fix it", {"priority": "P1"}),
        ("todo_dependency_unknown", "New", {"after": ["todo_work", "todo_absent"]}),
        ("invalid_max_attempts", "New", {"max_attempts": 0}),
        ("invalid_write_scope", "New", {"write_scopes": ["/etc"]}),
    ],
)
def test_a_todo_that_makes_no_sense_is_not_added(project, code, text, options):
    with project.refuses(code):
        project.goal.add_todo(text, **options)


def test_a_password_in_a_repository_is_neither_stored_nor_echoed(project):
    with project.refuses("invalid_task_repository") as raised:
        project.goal.add_todo("New", task_repository="https://me:hunter2@example.org/one")
    assert "hunter2" not in str(raised.value)


def test_an_update_changes_only_what_it_names_and_a_key_makes_it_a_replay(every_project):
    goal = every_project.goal
    goal.add_todo("First", todo_id="todo_first")
    goal.add_todo("[P3] Wrok", todo_id="todo_work", write_scopes=["src/"], after="todo_first")

    fixed = goal.update_todo("todo_work", text="Work", idempotency_key="fix")
    goal.update_todo("todo_work", priority="P0", after=[], task_repository="git:example.org/one")
    again = goal.update_todo("todo_work", text="Work", idempotency_key="fix")

    assert (again.status, again.cursor) == ("replayed", fixed.cursor)
    todo = goal.show_todo("todo_work")
    assert (todo.text, todo.state, todo.write_scopes) == ("[P0] Work", "ready", ["src/"])
    assert goal.update_todo("todo_work", priority="P0").status == "no_change"


def test_an_update_refuses_a_cycle_through_any_of_several_waits(project):
    project.goal.add_todo("Last", todo_id="todo_last", after=["todo_other", "todo_work"])
    with project.refuses("todo_dependency_invalid") as raised:
        project.goal.update_todo("todo_work", after="todo_last")
    assert set(raised.value.facts["cycle"]) == {"todo_last", "todo_work"}


def test_what_a_lease_rests_on_cannot_change_while_it_is_held(project):
    project.acquire()
    for change in ({"after": "todo_other"}, {"write_scopes": ["src/"]}):
        with project.refuses("todo_lease_conflict"):
            project.goal.update_todo("todo_work", **change)
    assert project.goal.update_todo("todo_work", text="Better words").status == "applied"


def test_cancelling_never_starts_what_waited_and_reopening_brings_its_waits_back(every_project):
    goal = every_project.goal
    goal.add_todo("First", todo_id="todo_first")
    goal.add_todo("Middle", todo_id="todo_middle", after="todo_first")
    goal.add_todo("Last", todo_id="todo_last", after="todo_middle")

    goal.cancel_todo("todo_middle", reason="Not needed")
    assert goal.cancel_todo("todo_middle").status == "no_change"
    assert [todo.state for todo in goal.list_todos()] == ["ready", "waiting", "cancelled"]

    goal.reopen_todo("todo_middle")
    assert drain(goal) == ["todo_first", "todo_middle", "todo_last"]
    with refusal("todo_not_reopenable"):
        goal.reopen_todo("todo_first")


def test_the_holder_of_a_cancelled_todo_must_stop_but_keeps_its_scopes_meanwhile(project):
    project.acquire(write_scopes=["src/"])
    project.goal.cancel_todo("todo_work")

    for request in (project.renew, project.complete):
        with project.refuses("todo_not_open"):
            request(1)
    with project.refuses("write_scope_conflict"):
        project.acquire("todo_other", write_scopes=["src/"])


def test_new_waits_of_a_cancelled_todo_give_loopx_nothing_to_resume(project):
    goal = project.goal
    goal.cancel_todo("todo_work")
    goal.update_todo("todo_work", after="todo_other")
    assert "resume_when" not in goal.show_todo("todo_work").record

    goal.reopen_todo("todo_work")
    assert goal.show_todo("todo_work").record["resume_when"] == "todo_done:todo_other"


def test_a_lease_that_ran_out_before_reopening_is_not_a_new_attempt(project):
    goal = project.goal
    goal.update_todo("todo_work", max_attempts=1)
    goal.acquire_next(owner="agent-a", idempotency_key="a", ttl_seconds=60)
    goal.cancel_todo("todo_work")
    project.clock.now += 60
    goal.reopen_todo("todo_work")

    assert goal.acquire_next(owner="agent-a", idempotency_key="b").lease.todo_id == "todo_work"
    assert [event.action for event in goal.history()] == ["acquire", "acquire"]


def test_a_new_priority_replaces_the_old_one_in_a_todo_without_a_title(project):
    project.edit(lambda state: state["todos"][1].pop("title"))
    project.goal.update_todo("todo_work", priority="P0")
    assert project.goal.show_todo("todo_work").text == "[P0] Do todo_work"


def test_cancelling_does_not_get_round_a_gate(project):
    project.edit_todo(completion_validation_required=True)
    with project.refuses("completion_requires_loopx"):
        project.goal.cancel_todo("todo_work")


def test_lines_that_differ_only_in_their_priority_tag_are_two_todos(project):
    lines = [{"text": "[P1 frontend] Add tests"}, {"text": "[P1 backend] Add tests"}]
    assert project.goal.import_todos(lines).added_count == 2


@pytest.mark.parametrize("key", ["after", "write_scopes", "task_repository"])
def test_a_line_that_has_lost_a_key_is_not_taken_for_the_todo_that_has_it(project, key):
    line = {"text": "It", "todo_id": "todo_new", "after": ["todo_work"], "write_scopes": ["src/"]}
    line["task_repository"] = "https://example.org/one"
    project.goal.import_todos([line])
    assert project.goal.import_todos([line, {"text": "More"}]).added_count == 1

    with refusal("invalid_todo_import"):
        project.goal.import_todos([line | {key: None}])


@pytest.mark.parametrize("kind", [tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile])
def test_any_binary_file_is_read_as_a_file(project, kind):
    with kind() as file:
        file.write(CLEAN.encode())
        file.seek(0)
        assert project.goal.import_todos(file).added_count == len(LINES)


def test_a_file_that_is_open_as_text_is_refused(project):
    with refusal("invalid_todo_import"):
        project.goal.import_todos(io.StringIO(CLEAN))


@pytest.mark.parametrize(
    "spelling",
    [
        "https://example.org/team/one.git",
        "git@example.org:team/one",
        "git://example.org/team/one",
        "git:example.org/team/one.git",
        "git:Example.org/team/one/",
        "git:example.org:22/team/one",
    ],
)
def test_a_repository_has_one_name_however_it_is_spelled(project, spelling):
    project.goal.update_todo("todo_work", task_repository=spelling)
    stored = project.goal.show_todo("todo_work").record["task_repository"]
    assert stored == "git:example.org/team/one"


@pytest.mark.parametrize("path", ["team/one", "../one", "/srv/one", "./a:b/one", "git:one"])
def test_a_repository_without_a_server_is_refused(project, path):
    with project.refuses("invalid_task_repository"):
        project.goal.add_todo("It", task_repository=path)


def test_a_todo_stores_no_scope_that_loopx_would_split(project):
    goal = project.goal
    added = goal.add_todo("It", write_scopes=["src/cli.{cpp,h}"]).todo_id
    assert goal.show_todo(added).write_scopes == ["src/cli.cpp", "src/cli.h"]
    for scope in ("a,b", "a;b", "a|b"):
        with project.refuses("invalid_write_scope"):
            goal.update_todo(added, write_scopes=[scope])
