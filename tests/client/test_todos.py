import pytest

from loopx_sqlite.leases import read_model


def test_adding_the_same_todo_again_finds_the_first(any_project):
    goal = any_project.goal
    first, again = goal.add_todo("[p2] Write\r\n it"), goal.add_todo("[P2] Write it")
    assert (first.status, again.status, again.todo_id) == ("applied", "no_change", first.todo_id)
    assert [todo["text"] for todo in goal.todos()].count("[P2] Write it") == 1


@pytest.mark.parametrize(
    ("code", "text", "options"),
    [
        ("invalid_todo_text", " \n", {}),
        ("invalid_todo_id", "New", {"todo_id": "work"}),
        ("invalid_resume_when", "New", {"resume_when": "tomorrow"}),
        ("invalid_resume_when", "New", {"resume_when": "resume_at:9999-12-31T23:00:00-05:00"}),
        (
            "todo_dependency_invalid",
            "New",
            {"todo_id": "todo_new", "resume_when": "todo_done:todo_new"},
        ),
        ("invalid_owner", "New", {"excluded_agents": "agent"}),
        ("actor_not_registered", "New", {"claimed_by": "agent-z"}),
        ("actor_excluded", "New", {"claimed_by": "agent-a", "excluded_agents": ["agent-a"]}),
        ("todo_already_exists", "New", {"todo_id": "todo_work"}),
        ("todo_semantic_duplicate_conflict", "Do todo_work", {"claimed_by": "agent-a"}),
    ],
)
def test_a_todo_that_cannot_be_added_changes_nothing(project, code, text, options):
    with project.refuses(code):
        project.goal.add_todo(text, **options)


def test_a_goal_that_came_from_markdown_gets_todos_in_its_own_form(project):
    markdown = {"schema_version": read_model.MARKDOWN_MODEL}
    fields = {"contract_fields": read_model.FIELDS[read_model.MARKDOWN_MODEL]}
    project.edit(lambda value: value["todo_read_model"].update(markdown | fields))
    project.goal.add_todo("New", todo_id="todo_new")
    assert project.goal.todos()[0]["source_section"] == "Agent Todo"


def test_completing_closes_the_todo_and_releases_its_lease_in_one_commit(any_project):
    project, goal = any_project, any_project.goal
    goal.add_todo("Next", todo_id="todo_next", resume_when="todo_done:todo_work")
    acquired = project.acquire()

    done = project.complete(1, evidence="tests pass")

    assert done.cursor == project.head().cursor == acquired.cursor + 1
    assert (done.lease.status, done.lease.version) == ("released", 1)
    closed = {"status": "done", "done": True, "evidence": "tests pass"}
    assert closed.items() <= goal.todos()[-1].items()
    assert project.complete(1, evidence="tests pass").status == "replayed"
    assert project.acquire("todo_next").status == "applied"


@pytest.mark.parametrize(
    ("code", "version", "options"),
    [
        ("lease_fence_required", 1, {"idempotency_key": None}),
        ("version_required", None, {}),
        ("version_mismatch", 2, {}),
        ("lease_cas_mismatch", 1, {"owner": "agent-b"}),
        ("actor_not_registered", 1, {"owner": "agent-z"}),
        ("handoff_mode_requires_lease", 1, {"todo_id": "todo_other"}),
        ("todo_not_found", 1, {"todo_id": "todo_absent"}),
    ],
)
def test_completing_needs_proof_of_the_lease(project, code, version, options):
    project.acquire()
    with project.refuses(code):
        project.complete(version, **options)


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("completion_requires_loopx", {"completion_validation_required": True}),
        ("completion_requires_loopx", {"action_kind": "joint_probe"}),
        ("completion_requires_loopx", {"explore_result_node_refs": ["node"]}),
        ("completion_requires_loopx", {"replan_obligation_id": "replan-0123456789abcdef"}),
        ("completion_requires_loopx", {"task_class": "continuous_monitor"}),
        ("todo_dependency_pending", {"resume_when": "todo_done:todo_other"}),
        ("claim_owner_mismatch", {"claimed_by": "agent-b"}),
        ("handoff_mode_lease_claim_divergence", {"status": "blocked"}),
    ],
)
def test_completing_never_skips_what_the_todo_demands(project, code, fields):
    project.acquire()
    project.edit_todo(**fields)
    with project.refuses(code):
        project.complete(1)


def test_an_expired_lease_cannot_complete(project):
    project.acquire()
    project.clock.now += 600
    with project.refuses("handoff_mode_requires_lease"):
        project.complete(1)


def test_a_completion_has_the_ids_that_loopx_gives_it(project):
    todo_id = project.goal.add_todo("Work", todo_id="todo_3f1a5033fb6284a3733496f5").todo_id
    project.acquire(todo_id)
    project.complete(1, todo_id)
    todo = project.goal.todos()[0]
    assert todo["completion_turn_key"] == "local_completion_99702ea5c16df99806fa7edb82184d57"
    assert todo["completion_receipt_id"] == (
        "tcw_5ec643d8dee08e0891c153cbe9f44ca5854a171220f6b386eefd686c8242262c"
    )


def test_an_older_list_of_fields_stays_until_a_record_needs_a_newer_one(project):
    def fields():
        return project.head().projection.member("todo_read_model")["contract_fields"]

    older = [name for name in fields() if name != "completion_receipt_id"]
    project.edit(lambda state: state["todo_read_model"].update(contract_fields=older))
    project.acquire()
    project.renew(1)
    project.goal.add_todo("More")
    assert fields() == older

    project.complete(2)
    assert "completion_receipt_id" in fields()


def test_a_goal_in_the_retired_mode_is_told_how_loopx_migrates_it(project):
    project.edit(lambda state: state.update(handoff_mode="legacy"))
    with project.refuses("handoff_mode_retired") as raised:
        project.acquire()
    assert "loopx handoff-mode plan-migration" in raised.value.message
    assert "loopx handoff-mode migrate" in raised.value.message


def test_an_empty_worktree_is_refused_rather_than_ignored(project):
    flags = "--todo-id todo_work --owner agent-a --idempotency-key a --write-scope src/"
    refused = project.call(f"task-lease acquire {flags}", "--write-worktree", "")
    assert refused.json["error_code"] == "invalid_worktree_lease_request"
