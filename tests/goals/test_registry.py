import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from loopx_sqlite import Goal
from loopx_sqlite.goals.discovery import find_registry
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.listing import list_goals
from loopx_sqlite.goals.registry import Registry, payload_digest
from tests.support import cli
from tests.support.goals import AGENTS, refusal


def envelope(document, protocol="goal_instance_v1"):
    header = {
        "schema_version": "loopx_project_registry_envelope_v1",
        "minimum_writer_protocol": protocol,
        "payload_sha256": payload_digest(document),
    }
    return [header, document]


def test_a_registry_with_a_bom_and_crlf_reads_and_saves_under_any_locale(project):
    document = json.loads(project.registry.read_bytes()) | {"note": "naïve 目标"}
    text = json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    project.registry.write_bytes(text.encode("utf-8-sig"))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    result = cli.spawn(*project.arguments("goal add-agent", "--agent", "Agent D"), env=ascii_only)

    assert result.json["registered_agents"] == [*AGENTS, "agent-d"]
    assert json.loads(project.registry.read_bytes())["note"] == "naïve 目标"
    assert project.acquire(owner="agent-d").status == "applied"


def test_an_edit_keeps_the_envelope_the_mode_the_link_and_other_entries(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    other = {"id": "other", "weight": 1.0}
    real.write_text(json.dumps(envelope({"common_runtime_root": "rt", "goals": [other]})))
    real.chmod(0o664)
    link.symlink_to(real)

    Goal.create("new", link).close()

    saved = json.loads(real.read_bytes())
    assert saved == envelope(saved[1])
    assert [saved[1]["goals"][0], saved[1]["goals"][1]["id"]] == [other, "new"]
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o664)


def test_concurrent_edits_lose_nothing(tmp_path):
    registry, wanted = tmp_path / "registry.json", [f"goal-{n}" for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: Goal.create(name, registry, provider="file").close(), wanted))
    assert sorted(goal["id"] for goal in json.loads(registry.read_bytes())["goals"]) == wanted


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("JSONDecodeError", '{"goals": ['),
        ("JSONDecodeError", '{"goals": [], "goals": []}'),
        ("JSONDecodeError", "[" * 100_000),
        ("invalid_registry", "[]"),
        ("invalid_registry", '{"goals": {"a": 1}}'),
        ("invalid_registry", '{"common_runtime_root": 7}'),
        ("invalid_registry", json.dumps([envelope({})[0], {"edited": True}])),
        ("invalid_registry", json.dumps(envelope({"common_runtime_root": "rt"}, "newer"))),
    ],
    ids=lambda value: value[:30],
)
def test_a_registry_that_cannot_be_used_is_left_alone(tmp_path, code, text):
    registry = tmp_path / "registry.json"
    registry.write_text(text)
    with refusal(code):
        Goal.create("g", registry)
    assert registry.read_text() == text
    assert not list(tmp_path.rglob("*fence*"))


def test_agents_come_from_all_three_places_normalised_and_once_each():
    entry = {
        "id": "g",
        "coordination": {"registered_agents": ["Agent A", {"agent_id": "b"}, "9", None]},
        "registered_agents": "c",
        "spawn_policy": {"registered_agents": [{"name": "d"}, "b"]},
    }
    registry = Registry("registry.json", json.dumps({"goals": [entry]}).encode())
    assert registry.agents("g") == ["agent-a", "b", "c", "d"]


def test_the_registry_is_the_flag_the_variable_the_projects_or_the_hosts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("home/.loopx/registry.global.json", ".loopx/registry.json"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text('{"goals": [{"id": "g"}]}')
        assert find_registry("g").path == str(tmp_path / name)
    assert find_registry("g").runtime_root == str(tmp_path / "home/.loopx")
    monkeypatch.setenv("LOOPX_REGISTRY", "variable.json")
    assert find_registry("g").path == str(tmp_path / "variable.json")
    assert find_registry("g", "p/.loopx/flag.json", "rt").runtime_root == str(tmp_path / "p/rt")


def test_an_agent_is_removed_from_every_list_however_it_is_spelled(project):
    document = json.loads(project.registry.read_bytes())
    lists = {
        "registered_agents": "Agent A",
        "spawn_policy": {"registered_agents": [{"id": "agent-a"}, 7]},
    }
    document["goals"][0] |= lists
    project.registry.write_text(json.dumps(document))

    answer = project.call("goal remove-agent --agent AGENT-A --agent absent").json

    assert (answer["removed"], answer["registered_agents"]) == (["agent-a"], list(AGENTS[1:]))
    [entry] = json.loads(project.registry.read_bytes())["goals"]
    assert entry["spawn_policy"] == {"registered_agents": [7]}
    with project.refuses("owner_not_registered"):
        project.acquire()
    assert project.call("goal remove-agent --agent agent-a").json["removed"] == []


def test_goals_are_listed_from_a_subdirectory_and_a_broken_one_hides_no_other(project, monkeypatch):
    for goal_id in ("plain", "broken"):
        Goal.create(goal_id, project.registry, provider="file").close()
    Path(Layout(project.root, "broken").fence).write_text("{}")
    monkeypatch.chdir(project.root)

    assert [(goal.goal_id, goal.provider, goal.agents, goal.problem) for goal in list_goals()] == [
        ("example-goal", "sqlite", AGENTS, None),
        ("plain", "file", (), None),
        ("broken", None, (), "canonical_authority_fence_invalid"),
    ]
    assert list_goals(project.registry) == list_goals()
    [first, *_] = cli.call("goal", "list", "--format", "json").json["goals"]
    assert (first["agents"], first["registry"]) == (list(AGENTS), str(project.registry))
    assert "agent-a, agent-b, agent-c" in cli.call("goal", "list").stdout
    assert cli.call("--registry", "absent.json", "goal", "list").stdout == "No Goals.\n"


def test_a_command_under_run_need_not_name_its_goal(project, tmp_path):
    running = "task-lease run --todo-id todo_work --owner agent-a"
    inner = [*cli.EXECUTABLE, "--format", "json", "task-lease", "inspect", "--todo-id", "todo_work"]
    done = cli.spawn(*project.arguments(running, "--", *inner), cwd=tmp_path.parent)
    assert done.json["lease"]["owner"] == "agent-a"
