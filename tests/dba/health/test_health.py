"""`goal health` tells sound, needs attention, damaged and could not check apart."""

import os
import re
import shutil
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import apsw
import pytest

from loopx_sqlite import testing
from loopx_sqlite.dba import health
from tests.dba.replace.support import PROVIDERS, contents, move
from tests.goals.test_witness import rolled_back
from tests.support import cli
from tests.support.goals import Project
from tests.support.isolation import Sandbox
from tests.support.unpromoted import Unpromoted


def verdict(project):
    project.goal.close()
    result = project.call("goal health")
    return result.status, result.json["status"], [p["code"] for p in result.json["problems"]]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_sound_goal_is_measured_and_left_as_it_was(tmp_path, request, provider):
    if provider == "postgresql":
        request.getfixturevalue("postgres_dsn")
    with Project(tmp_path, provider, real_time=True) as made:
        made.acquire()
        made.goal.close()
        before = contents(tmp_path)
        result = made.call("goal health")
        found = result.json
        assert (result.status, found["status"], found["problems"]) == (0, "sound", [])
        assert (found["cursor"], found["witness_cursor"], found["live_leases"]) == ("4", "4", 1)
        assert found["state_bytes"] == len(made.head().projection.text)
        assert found["store_bytes"] == (made.store_path and os.path.getsize(made.store_path))
        assert contents(tmp_path) == before


def test_a_lease_that_ran_out_needs_attention_until_it_is_revoked(project):
    project.clock.now = time.time() - 601
    project.acquire()
    assert verdict(project) == (1, "attention", ["leases_ran_out"])
    project.clock.now += 601
    assert project.goal.health().expired_leases == 1
    project.goal.revoke("todo_work", epoch=1)
    assert verdict(project) == (0, "sound", [])


@pytest.mark.system
def test_a_state_that_is_nearly_full_is_told_the_way_out(project):
    project.edit_todo(note="x" * (13 << 20))
    assert verdict(project) == (1, "attention", ["state_nearly_full"])
    assert "todo prune --goal-id" in project.call("goal health", output="markdown").stdout


def test_a_wal_that_a_reader_holds_back_needs_attention_until_the_reader_ends(project, monkeypatch):
    monkeypatch.setattr(health, "_LARGE_WAL_BYTES", 10_000)
    with closing(apsw.Connection(project.store_path)) as reader:
        reader.execute("BEGIN; SELECT * FROM head").fetchall()
        project.acquire()
        assert verdict(project) == (1, "attention", ["wal_large"])
    assert verdict(project) == (0, "sound", [])


@pytest.mark.system
def test_a_disk_that_is_nearly_full_needs_attention(tmp_path):
    def inside():
        assert os.system(f"mount -t tmpfs -o size=50m tmpfs {tmp_path}") == 0
        return verdict(Project(tmp_path))

    assert Sandbox().call(inside) == (1, "attention", ["disk_nearly_full"])


@pytest.mark.system
def test_a_file_system_that_has_become_read_only_needs_attention(tmp_path):
    def inside():
        assert os.system(f"mount -t tmpfs -o size=200m tmpfs {tmp_path}") == 0
        with Project(tmp_path) as project:
            project.acquire()
        assert os.system(f"mount -o remount,ro {tmp_path}") == 0
        return verdict(project)

    assert Sandbox().call(inside) == (1, "attention", ["disk_read_only"])


DAMAGE = {
    "rolled back": rolled_back,
    "cut short": lambda p: testing.truncate(p.store_path, 200),
    "store gone": lambda p: os.unlink(p.store_path),
    "root gone": lambda p: shutil.rmtree(p.root),
    "fence gone": lambda p: os.unlink(p.layout.fence),
    "selector invalid": lambda p: Path(p.layout.selector).write_text("{"),
    "state invalid": lambda p: p.edit(lambda value: value.update(todos=[{"todo_id": "todo_x"}])),
    "lease corrupt": lambda p: (p.acquire(), p.edit_lease(version=-1)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_whatever_stops_requests_is_damage(any_project, damage):
    any_project.goal.close()
    DAMAGE[damage](any_project)
    status, name, codes = verdict(any_project)
    assert (status, name, len(codes)) == (2, "damaged", 1)


def test_the_live_window_is_proved_and_older_ones_are_not_read(project):
    project.acquire()
    for version in range(1, 65):
        project.renew(version)
    project.goal.close()
    testing.set_cell(project.store_path, "commits", "receipts", "[]", 10)
    assert verdict(project)[1] == "sound"
    testing.set_cell(project.store_path, "commits", "receipts", "[]", 66)
    assert verdict(project)[1] == "damaged"


def test_what_says_nothing_of_the_goal_could_not_be_checked(project, tmp_path):
    check = ["--registry", project.registry, "goal", "health"]
    assert cli.call(*check).status == 3
    assert cli.call(*check, "--goal-id", "other").status == 3
    result = cli.call("--registry", tmp_path / "none", *check[2:], "--goal-id", "g", *PROMETHEUS)
    assert (result.status, 'loopx_goal_health{goal_id="g"} 3' in result.stdout) == (3, True)
    assert verdict(Unpromoted(tmp_path / "old")) == (3, "unknown", ["canonical_authority_required"])


def test_a_server_that_cannot_be_reached_is_not_damage(tmp_path, postgres_dsn, monkeypatch):
    with Project(tmp_path, "postgresql") as made:
        monkeypatch.setenv("LOOPX_POSTGRES_DSN", f"host={tmp_path}")
        assert verdict(made)[:2] == (3, "unknown")


def test_a_move_in_the_middle_of_the_check_is_not_damage(project, monkeypatch):
    def move_first(path):
        monkeypatch.setattr(health.witness, "read", read)
        move(project, "file")
        return read(path)

    read = health.witness.read
    monkeypatch.setattr(health, "witness", SimpleNamespace(read=move_first))
    found = project.goal.health()
    assert (found.status, found.provider) == ("sound", "file")


PROMETHEUS = ("--format", "prometheus")


def test_prometheus_gets_a_typed_gauge_for_each_measure(project):
    project.clock.now = time.time() - 601
    project.acquire()
    result = project.call("goal health", *PROMETHEUS)
    gauge = r"# HELP (\w+) .+\n# TYPE \1 gauge\n\1\{goal_id=\"example-goal\"(.*)\} ([0-9.]+)\n"
    assert re.sub(gauge, "", result.stdout) == ""
    values = {name + labels: float(n) for name, labels, n in re.findall(gauge, result.stdout)}
    assert values["loopx_goal_health"] == result.status == 1
    assert values['loopx_goal_problem,code="leases_ran_out"'] == 1
    assert (values["loopx_goal_head_cursor"], values["loopx_goal_expired_leases"]) == (4, 1)
