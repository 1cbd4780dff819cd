import os
import re
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract import maintenance
from loopx_sqlite.dba.replace.history_copy import HistoryCopy
from loopx_sqlite.dba.replace.move import move as move_goal
from loopx_sqlite.dba.target import file_target
from loopx_sqlite.postgresql.record import StoreRecord
from loopx_sqlite.sqlite.store import SqliteStore
from tests.dba.replace.support import (
    contents,
    follow_advice,
    history,
    history_of,
    move,
    ok,
    refused,
    restore,
)
from tests.goals.test_witness import rolled_back
from tests.support.goals import refusal


def test_a_round_trip_keeps_every_commit_the_live_lease_and_old_replays(project_on, monkeypatch):
    monkeypatch.setattr(maintenance, "PAGE_COMMITS", 10)
    project = project_on("sqlite", "postgresql", real_time=True)
    project.acquire()
    project.edit(lambda value: value.update(odd={"10": 1e21, "9": "é\u0000", "": [0.1]}))
    first = project.renew(1).lease
    for version in range(2, 66):
        project.renew(version)
    for version, provider in enumerate(("file", "postgresql", "sqlite"), 66):
        before = history(project)
        assert move(project, provider)["active_lease_count"] == 1
        assert project.goal.describe()["provider"] == provider
        assert history(project) == before
        replay = project.renew(1)
        assert (replay.status, replay.lease) == ("replayed", first)
        assert project.acquire().lease.version == version
        assert project.renew(version).status == "applied"


def test_the_source_is_kept_where_a_lost_selector_cannot_revive_it(any_project):
    project = any_project
    project.acquire()
    before, name = history(project), os.path.basename(project.store_path)
    kept = move(project, "file" if project.provider == "sqlite" else "sqlite")["kept"]
    with closing(file_target(f"{kept}/{name}").store) as store:
        assert history_of(store) == before
    assert not list((project.root / "authority").glob(f"*-v0/{name}*"))


def test_a_source_that_loopx_left_in_place_is_set_aside(project_on):
    project = project_on("file")
    path = Path(project.store_path)
    stale = path.read_bytes()
    move(project, "sqlite")
    path.write_bytes(stale)
    project.acquire()
    kept = move(project, "file")["kept"]
    assert Path(kept, path.name).read_bytes() == stale
    assert project.renew(1).status == "applied"


def test_the_plan_and_a_move_to_the_same_place_write_nothing(project):
    project.goal.close()
    before = contents(project.directory)
    assert ok(project.call("goal move", "--to", "file"))["status"] == "planned"
    assert move(project, "sqlite")["status"] == "unchanged"
    assert contents(project.directory) == before


def test_a_move_between_files_needs_no_psycopg(project):
    code = "import sys; sys.modules['psycopg'] = None; import loopx_sqlite.__main__ as m; m.main()"
    words = map(str, project.arguments("goal move", "--to", "file", "--execute"))
    subprocess.run([sys.executable, "-c", code, *words], check=True)
    assert project.goal.describe()["provider"] == "file"


def test_a_rolled_back_store_is_not_laundered_by_a_move(project):
    rolled_back(project)
    assert refused(project.call("goal move", "--to", "file", "--execute")) == "store_rolled_back"


def test_a_damaged_history_does_not_move(project):
    project.acquire()
    project.goal.close()
    testing.set_cell(project.store_path, "commits", "events", "[]", 2)
    with project.refuses("provider_protocol_violation"):
        move_goal(project.goal, "file", execute=True)


def test_a_copy_that_differs_is_not_used(project_on, monkeypatch):
    project, fill = project_on("file"), SqliteStore.fill

    def losing_receipts(store, commits):
        fill(store, (setattr(commit, "receipts", b"[]") or commit for commit in commits))

    monkeypatch.setattr(SqliteStore, "fill", losing_receipts)
    with project.refuses("copy_not_verified"):
        move_goal(project.goal, "sqlite", execute=True)
    assert not os.path.exists(project.layout.store_path("sqlite"))


def test_agents_never_notice_a_move(project_on):
    project = project_on("sqlite", "postgresql", real_time=True)
    project.acquire()
    stop, versions, seen, errors = threading.Event(), [1], set(), []

    def repeat(step, has_run):
        with project.open() as goal:
            try:
                while not stop.wait(0.003):
                    step(goal)
                    has_run.set()
            except Exception as error:
                errors.append(error)

    def renew(goal):
        holder = {"owner": "agent-a", "idempotency_key": "execution-a"}
        renewed = goal.renew("todo_work", **holder, expected_version=versions[-1])
        versions.append(renewed.lease.version)

    steps = renew, lambda goal: seen.add(goal.inspect("todo_work").status)
    have_run = [threading.Event() for _ in steps]
    threads = [threading.Thread(target=repeat, args=a) for a in zip(steps, have_run, strict=True)]
    for thread in threads:
        thread.start()
    try:
        for provider in ("file", "postgresql", "sqlite", "postgresql", "file", "sqlite"):
            move(project, provider)
            for has_run in have_run:  # However busy the machine, both agents meet each store.
                has_run.clear()
                assert has_run.wait(60), errors
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert (errors, seen) == ([], {"active"})
    assert len(history(project)) == 3 + versions[-1] > 6


def test_what_another_host_writes_during_a_move_goes_along(project_on, monkeypatch):
    mover = project_on("postgresql", real_time=True, agents=["agent-a"])
    other = project_on("postgresql", real_time=True, agents=["agent-b"], todos=())
    other.acquire(owner="agent-b")
    retire = StoreRecord.retire

    def at_the_last_moment(store, moved_to):
        other.renew(1, owner="agent-b")
        return retire(store, moved_to)

    monkeypatch.setattr(StoreRecord, "retire", at_the_last_moment)
    assert move(mover, "sqlite")["agents_registered"] == ["agent-b"]

    assert mover.goal.inspect("todo_work").lease.version == 2
    with mover.refuses("todo_lease_conflict"):
        mover.acquire()
    with refusal("store_retired"):
        other.renew(2, owner="agent-b")
    for words in (["goal move", "--to", "file"], ["db restore", "--from", "current"]):
        assert refused(other.call(*words, "--execute")) == "store_retired"
    assert refused(other.call("goal init", "--provider", "postgresql")) == "store_retired"


def test_of_two_hosts_that_move_a_goal_at_once_only_one_gets_it(project_on, monkeypatch):
    slow, quick = project_on("postgresql"), project_on("postgresql", todos=())
    retire = StoreRecord.retire

    def overtaken(store, moved_to):
        monkeypatch.setattr(StoreRecord, "retire", retire)
        move_goal(quick.goal, "file", execute=True)
        return retire(store, moved_to)

    monkeypatch.setattr(StoreRecord, "retire", overtaken)
    with refusal("store_retired"):
        move_goal(slow.goal, "sqlite", execute=True)
    with refusal("store_retired"):
        slow.acquire()
    assert quick.acquire().status == "applied"


@pytest.mark.parametrize("how", ["restore", "move off and back"])
def test_other_hosts_are_told_how_to_join_a_replaced_store(project_on, postgres_server, how):
    first, other = project_on("postgresql"), project_on("postgresql", todos=())
    if how == "restore":
        restore(first, "current")
    else:
        move(first, "sqlite")
        move(first, "postgresql")
    with refusal("local_authority_provider_identity_mismatch") as raised:
        other.acquire()
    assert follow_advice(other, raised.value.message)["created"] is False
    assert other.acquire().status == "applied"
    assert first.renew(1).status == "applied"
    assert postgres_server.sql("SELECT count(*) FROM loopx_sqlite.stores") == [(2,)]


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_move_never_takes_the_place_of_a_goal_in_service(
    project_on, postgres_server, monkeypatch, when
):
    project, near = project_on("sqlite", "postgresql"), HistoryCopy.catch_up_early
    if when == "before":
        project_on("postgresql")
    else:
        monkeypatch.setattr(HistoryCopy, "catch_up_early", lambda _: project_on("postgresql"))
    with project.refuses("goal_already_exists"):
        move_goal(project.goal, "postgresql", execute=True)
    assert postgres_server.sql("SELECT tenant_id FROM loopx_sqlite.stores") == [("default",)]
    monkeypatch.setattr(HistoryCopy, "catch_up_early", near)
    assert move(project, "postgresql", "--tenant-id", "ours")["tenant_id"] == "ours"
    assert project.acquire().status == "applied"


def test_a_goal_whose_server_lost_it_is_restored_there(project_on, postgres_server):
    project = project_on("postgresql")
    ok(project.call("db backup", "--to", project.directory / "backup"))
    postgres_server.sql("DROP SCHEMA loopx_sqlite CASCADE")
    project.goal.close()
    with refusal("local_authority_provider_missing"):
        project.acquire()
    restore(project, project.directory / "backup")
    assert project.acquire().status == "applied"


def test_a_lost_selector_never_leads_to_a_local_rival_of_a_postgresql_goal(project_on):
    project = project_on("sqlite", "postgresql")
    ok(project.call("db backup", "--to", project.directory / "b"))
    move(project, "postgresql")
    project.acquire()
    os.unlink(project.layout.selector)
    result = project.call("db restore", "--from", project.directory / "b", "--execute")
    assert refused(result) == "local_authority_selector_missing"
    follow_advice(project, result.json["error"].replace("TENANT", "default"))
    assert project.renew(1).status == "applied"


def test_a_read_that_a_move_and_another_thread_overtake_is_answered_by_the_new_store(project_on):
    project = project_on("sqlite")
    project.acquire()
    authority = project.goal.authority

    def overtaken():
        del authority.store
        old_store = authority.store()
        move(project, "file")
        project.goal.inspect("todo_work")
        return old_store

    authority.store = overtaken

    inspection = project.goal.inspect("todo_work")

    assert (inspection.active, inspection.as_json()["source_authority"]) == (True, "file_v0")


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_move_does_not_register_the_holder_of_a_lease_that_is_over(project_on, ending):
    project = project_on("postgresql", real_time=ending == "revoked")
    if ending == "expired":
        project.clock.now = time.time() - 7200
    project.acquire(owner="agent-b")
    if ending == "revoked":
        project.goal.revoke("todo_work", epoch=1, delay_seconds=3600)
    project.goal.remove_agents("agent-b")

    assert move(project, "sqlite")["agents_registered"] == []


@pytest.mark.parametrize("provider", ["file", "postgresql"])
def test_a_selector_from_before_a_move_leads_to_the_new_store_and_never_to_a_second(
    project_on, provider
):
    project = project_on("sqlite", "postgresql", real_time=True)
    selector = Path(project.layout.selector)
    project.acquire()
    earlier = selector.read_bytes()
    tenant_id = move(project, provider)["tenant_id"]
    selector.write_bytes(earlier)
    project.goal.close()

    with refusal("local_authority_selector_invalid") as raised:
        project.renew(1)
    assert project.call("db restore", "--from", "empty", "--execute").status == 1
    if tenant_id:
        follow_advice(project, raised.value.message.replace("TENANT", tenant_id), "--join")
    else:
        selector.write_text(re.search(r"\{.*\}", raised.value.message)[0])
    assert project.renew(1).status == "applied"


def test_a_file_store_that_loopx_migrates_back_to_is_not_taken_for_an_old_one(project_on):
    project = project_on("file", real_time=True)
    selector, store = Path(project.layout.selector), Path(project.store_path)
    earlier = selector.read_bytes()
    kept = move(project, "sqlite")["kept"]
    store.write_bytes(Path(kept, store.name).read_bytes())
    selector.write_bytes(earlier)
    project.goal.close()

    assert project.acquire().status == "applied"
