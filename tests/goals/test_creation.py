import itertools
import json
import os

import pytest

from loopx_sqlite import Goal
from loopx_sqlite.goals import fence
from loopx_sqlite.leases import members
from tests.support import cli
from tests.support.goals import PROVIDERS, refusal


def create_until(step, registry, provider):
    """Create a Goal in a process that dies just before its `step`th rename or link."""
    if (child := os.fork()) == 0:
        steps = itertools.count()

        def or_die(call):
            return lambda *args: os._exit(9) if next(steps) == step else call(*args)

        try:
            os.replace, os.link = or_die(os.replace), or_die(os.link)
            Goal.create("g", registry, provider=provider, agents=["a"])
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("provider", PROVIDERS)
def test_init_killed_at_any_step_is_finished_by_running_it_again(tmp_path, provider):
    for step in range(50):
        registry = tmp_path / str(step) / "registry.json"
        status = create_until(step, registry, provider)
        with Goal.create("g", registry, provider=provider, agents=["a"]) as goal:
            assert fence.read(goal.authority.layout)["creation_completed"]
            assert goal.add_todo("Work").cursor == 2
            assert goal.describe()["provider"] == provider
        assert len(json.loads(registry.read_bytes())["goals"]) == 1
        assert retention(registry) == {"keep_finished": 50}
        if status != 9:
            break
    assert (status, step >= 7) == (0, True)


def test_init_again_changes_nothing(any_project):
    any_project.acquire()
    before = any_project.head(), any_project.registry.read_bytes()
    again = any_project.call("goal init", "--provider", any_project.provider, "--agent", "agent-a")
    assert (again.status, again.json["created"]) == (0, False)
    assert (any_project.head(), any_project.registry.read_bytes()) == before


@pytest.mark.parametrize("options", [{"provider": "file"}, {"agents": ["agent-z"]}])
def test_init_refuses_a_different_goal_of_the_same_name(project, options):
    text = project.registry.read_bytes()
    with project.refuses("goal_already_exists"):
        Goal.create("example-goal", project.registry, **options)
    assert project.registry.read_bytes() == text


def test_init_never_takes_over_another_registrys_goal(any_project, tmp_path):
    second = tmp_path / "second.json"
    with any_project.refuses("goal_already_exists"):
        Goal.create("example-goal", second, any_project.root, provider=any_project.provider)
    assert not second.exists()


def test_init_never_fences_an_unpromoted_goal(tmp_path):
    registry = tmp_path / "registry.json"
    registry.write_text('{"common_runtime_root": "rt", "goals": [{"id": "g"}]}')
    with refusal("goal_already_exists"):
        Goal.create("g", registry)
    assert not list(tmp_path.rglob("*fence*"))


def test_init_keeps_a_new_projects_goal_in_that_project(tmp_path, monkeypatch):
    host = tmp_path / "home" / ".loopx" / "registry.global.json"
    host.parent.mkdir(parents=True)
    host.write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    made = cli.call("goal", "init", "--goal-id", "g", "--format", "json").json
    assert made["store_path"].startswith(str(tmp_path / ".loopx" / "runtime"))
    assert (list(host.parent.iterdir()), host.read_text()) == ([host], "{}")


@pytest.mark.parametrize(("goal_id", "agent"), [("a/b", "a"), ("g", "9")])
def test_init_with_a_bad_name_creates_nothing(tmp_path, goal_id, agent):
    words = ("goal", "init", "--goal-id", goal_id, "--agent", agent)
    assert cli.call("--registry", tmp_path / "registry.json", *words).status == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("provider", PROVIDERS)
def test_init_never_gives_a_goal_a_second_store_under_another_root(tmp_path, provider):
    registry = tmp_path / "registry.json"
    Goal.create("g", registry, provider=provider).close()
    with refusal("goal_already_exists") as raised:
        Goal.create("g", registry, tmp_path / "typo", provider=provider)
    assert "--runtime-root" in raised.value.message
    assert not [path for path in (tmp_path / "typo").rglob("*") if path.is_file()]


def test_init_writes_the_state_file_that_it_lists_but_never_over_one(project):
    [entry] = json.loads(project.registry.read_bytes())["goals"]
    state_file = project.directory / entry["state_file"]
    first = state_file.read_text()
    assert "## Agent Todo" in first
    state_file.unlink()
    assert project.call("goal init").json["created"] is False
    assert state_file.read_text() == first
    state_file.write_text("Edited")
    project.call("goal init")
    assert state_file.read_text() == "Edited"


def test_a_goal_id_may_be_longer_than_a_file_name(tmp_path):
    with Goal.create("g" * 300, tmp_path / "registry.json") as goal:
        assert goal.add_todo("Work").cursor == 2


def retention(registry):
    with Goal.open("g", registry) as goal:
        return goal.authority.raw_store().head().projection.value().get(members.RETENTION)


@pytest.mark.parametrize(
    ("option", "stored"),
    [
        ("", {"keep_finished": 50}),
        ("--keep-finished 0", {"keep_finished": 0}),
        ("--keep-finished all", None),
    ],
)
def test_a_new_goal_is_told_how_many_finished_todos_to_keep(tmp_path, option, stored):
    init = ["--registry", tmp_path / "registry.json", "goal", "init", "--goal-id", "g"]
    assert cli.call(*init, *option.split()).status == 0
    assert retention(tmp_path / "registry.json") == stored
    assert cli.call(*init, "--keep-finished", 7).status == 0
    assert retention(tmp_path / "registry.json") == stored


@pytest.mark.parametrize(("count", "status"), [("-1", 1), ("9" * 20, 1), ("some", 2), ("", 2)])
def test_init_with_a_bad_number_to_keep_creates_nothing(tmp_path, count, status):
    words = ("goal", "init", "--goal-id", "g", "--keep-finished", count)
    assert cli.call("--registry", tmp_path / "registry.json", *words).status == status
    assert not list(tmp_path.iterdir())
