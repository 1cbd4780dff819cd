"""A fence, selector or state that cannot be trusted never leads anywhere else."""

import json
import os
from pathlib import Path

import pytest

from loopx_sqlite import Goal
from loopx_sqlite.goals import fence, selector
from loopx_sqlite.goals.layout import Layout
from tests.support.goals import refusal


def rewrite(path, **fields):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_bytes()) | fields))


def test_a_store_that_lost_its_fence_refuses_every_action(any_project):
    project = any_project
    project.acquire()
    os.unlink(project.layout.fence)
    for attempt in (
        lambda: project.goal.inspect("todo_work"),
        lambda: project.acquire("todo_other"),
        lambda: project.renew(1),
        lambda: project.release(1),
        lambda: project.goal.add_todo("New"),
        lambda: Goal.create("example-goal", project.registry, provider=project.provider),
    ):
        with project.refuses("canonical_authority_required") as raised:
            attempt()
        assert raised.value.facts["recovery"] == fence.REPAIR


@pytest.mark.parametrize("provider", ["sqlite", "file"])
def test_selecting_a_provider_does_not_promote(tmp_path, provider):
    registry = tmp_path / "registry.json"
    registry.write_text('{"common_runtime_root": "rt", "goals": [{"id": "g"}]}')
    layout = Layout(tmp_path / "rt", "g")
    store = layout.open_store(provider)
    selector.write(layout, provider, store.create())
    store.close()
    with Goal.open("g", registry) as goal:
        assert not goal.authority.is_promoted()
        with refusal("canonical_authority_required"):
            goal.add_todo("New")


@pytest.mark.parametrize(
    "fields", [{"state": "open"}, {"goal_id": "other"}, {"extra": 1}, {"schema_version": "v9"}]
)
def test_an_invalid_fence_is_noticed_by_an_open_goal(project, fields):
    project.acquire()
    rewrite(project.layout.fence, **fields)
    with project.refuses("canonical_authority_fence_invalid"):
        project.renew(1)
    with project.refuses("legacy_writer_fence_read_failed"):
        project.goal.inspect("todo_work")


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("selector_invalid", {"goal_id": "other"}),
        ("selector_invalid", {"provider": "file"}),
        ("selector_invalid", {"provider": ["sqlite"]}),
        ("provider_identity_mismatch", {"store_identity": "sqlite:" + "0" * 32}),
        ("provider_missing", {"provider": "file", "store_identity": "file:" + "0" * 32}),
        ("selector_missing", None),
    ],
)
def test_a_bad_selector_never_falls_back(project, code, fields):
    head, path = project.head(), Path(project.layout.selector)
    original = path.read_bytes()
    if fields:
        rewrite(path, **fields)
    else:
        path.unlink()
    for attempt in (project.acquire, project.goal.leases):
        with refusal(f"local_authority_{code}"):
            attempt()
    path.write_bytes(original)
    assert project.head() == head
    assert not (project.root / "authority" / "file-v0").exists()


@pytest.mark.parametrize("content", [None, b""])
def test_a_selected_store_is_never_created_again(any_project, content):
    path = Path(any_project.store_path)
    any_project.goal.close()
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with refusal("local_authority_provider_missing"):
        any_project.acquire()
    assert (path.read_bytes() if path.exists() else None) == content


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("in_progress", '{"goal_id": "example-goal", "status": "rolling_back"}'),
        ("state_invalid", "{"),
    ],
)
def test_writes_wait_for_loopx_to_finish_moving_the_goal(project, code, text):
    Path(project.layout.management_state).write_text(text)
    with project.refuses(f"shadow_management_{code}"):
        project.acquire()
    assert project.goal.inspect("todo_work").status == "none"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: state.update(goal_id="other"),
        lambda state: state.update(handoff_mode=["hard_lease"]),
        lambda state: state.update(leases={}),
        lambda state: state["leases"].append(state["leases"][0]),
        lambda state: state["leases"].append({"todo_id": "todo_absent"}),
        lambda state: state["todos"].reverse(),
        lambda state: state["todos"][0].update(surprise=1),
        lambda state: state["todos"][0].update(status="done"),
        lambda state: state["todos"][0].update(done=0),
        lambda state: state["todos"][0].update(role=[]),
        lambda state: state["todos"][0].pop("text"),
        lambda state: state["todo_read_model"].update(records_sha256="0" * 64),
        lambda state: state["todo_read_model"]["contract_fields"].reverse(),
    ],
)
def test_a_projection_that_is_no_goal_is_refused(project, spoil):
    project.acquire()
    project.edit(spoil)
    for code, attempt in (
        ("invalid_canonical_lifecycle_state", lambda: project.renew(1)),
        ("invalid_canonical_acquire_state", lambda: project.acquire("todo_other")),
        ("local_authority_snapshot_invalid", project.goal.todos),
    ):
        with project.refuses(code):
            attempt()


def test_a_commit_keeps_unknown_state_and_an_older_field_list_and_sorts_leases(project):
    project.acquire()
    project.acquire("todo_other")

    def as_an_older_release(state):
        state["future"] = {"10": 1.5, "9": None}
        state["leases"].reverse()
        state["todo_read_model"]["contract_fields"].remove("completion_receipt_id")

    project.edit(as_an_older_release)
    older = project.head().projection.member("todo_read_model")
    project.renew(1)

    state = project.head().projection.value()
    assert (state["future"], state["todo_read_model"]) == ({"10": 1.5, "9": None}, older)
    assert [lease["version"] for lease in state["leases"]] == [1, 2]
