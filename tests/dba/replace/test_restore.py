import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from loopx_sqlite import Error, Goal, testing
from loopx_sqlite.contract import lock
from loopx_sqlite.contract.store import Commit, Conflict
from loopx_sqlite.dba.replace import history_copy
from loopx_sqlite.dba.replace.restore import restore as restore_goal
from loopx_sqlite.dba.target import file_target
from loopx_sqlite.sqlite.maintenance import MAINTENANCE
from tests.dba.replace.support import (
    PROVIDERS,
    back_up,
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


def works(project):
    """Whether a new execution can take todo_work, which an earlier one held."""
    granted = project.acquire(owner="agent-b", idempotency_key=os.urandom(4).hex())
    return granted.status == "applied" and granted.lease.lease_epoch > 10**12


def message_of(project):
    project.goal.close()
    with pytest.raises(Error) as raised:
        project.renew(1)
    return raised.value.message


@pytest.mark.parametrize("provider", PROVIDERS)
def test_no_lease_epoch_or_revision_survives_a_restore(project_on, provider):
    project = project_on(provider)
    project.acquire()
    project.renew(1)
    backup, copied = back_up(project), history(project)
    revisions = [project.head().revision]
    project.transfer(2)
    revisions.append(project.head().revision)
    project.acquire("todo_other")
    project.goal.add_todo("Lost", todo_id="todo_lost")
    project.acquire("todo_lost")
    before = time.time() * 1000

    done = restore(project, backup)

    assert done["leases_ended"] == ["todo_lost", "todo_other", "todo_work"]
    assert (done["todos_lost"], done["history_kept"]) == (["todo_lost"], True)
    assert history(project)[:-1] == copied
    assert [listed.status for listed in project.goal.leases()] == ["released", "released"]
    with project.refuses("idempotency_key_reuse"):
        project.acquire()
    with project.refuses("lease_not_active"):
        project.renew(2)
    assert project.renew(1).status == "replayed"
    for basis in revisions:
        stale = Commit(expected_revision=basis, operation_id="late", projection={})
        assert isinstance(project.goal.authority.store().commit(stale), Conflict)
    project.goal.add_todo("Lost", todo_id="todo_lost")
    for todo_id in ("todo_work", "todo_other", "todo_lost"):
        assert project.acquire(todo_id, idempotency_key="new").lease.lease_epoch > before


def test_epochs_rise_even_if_the_clock_has_gone_back(any_project, monkeypatch):
    backup = back_up(any_project)
    restore(any_project, backup)
    first = any_project.acquire().lease.lease_epoch
    monkeypatch.setattr(time, "time", lambda: 1e9)
    restore(any_project, backup)
    assert any_project.acquire().lease.lease_epoch > first


def test_the_replaced_store_is_kept_and_closing_it_later_harms_neither(any_project):
    project = any_project
    backup = back_up(project)
    project.acquire()
    project.renew(1)
    replaced, name = history(project), os.path.basename(project.store_path)
    kept = restore(project, backup)["kept"]
    with project.open() as other:
        other.add_todo("After", todo_id="todo_after")
        project.goal.close()  # Its connection is to the old file, and must leave the new WAL be.
        assert len(project.goal.todos()) == 3
    with closing(file_target(f"{kept}/{name}").store) as store:
        assert history_of(store) == replaced


def test_another_process_s_snapshot_neither_blocks_a_restore_nor_costs_a_commit(project):
    backup, name = back_up(project), os.path.basename(project.store_path)
    code = (
        "import apsw, sys; store = apsw.Connection(sys.argv[1]); store.execute('BEGIN');"
        "print(store.pragma('user_version'), flush=True); sys.stdin.read(); store.close()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, project.store_path], **pipes) as reader:
        assert reader.stdout.readline() == b"2\n"
        project.acquire()
        replaced = history(project)
        kept = restore(project, backup)["kept"]
        assert os.path.getsize(f"{kept}/{name}-wal")
        assert works(project)
    assert os.path.getsize(f"{project.store_path}-wal")
    assert len(history(project)) == 5
    with closing(file_target(f"{kept}/{name}").store) as store:
        assert history_of(store) == replaced


def test_a_file_put_in_the_place_of_one_set_aside_never_displaces_it(tmp_path):
    for text in ("first", "second"):
        (tmp_path / "store").write_text(text)
        MAINTENANCE.set_aside(str(tmp_path / "store"), str(tmp_path / "kept"))
    assert sorted(contents(tmp_path).values()) == [b"first", b"second"]
    assert not (tmp_path / "store").exists()


def test_a_backup_named_current_is_not_mistaken_for_the_store(project, monkeypatch):
    back_up(project, "current")
    monkeypatch.chdir(project.directory)
    assert refused(project.call("db restore", "--from", "current")) == "ambiguous_source"
    assert restore(project, "./current")["source"] == str(project.directory / "current")


def test_the_plan_writes_nothing(any_project):
    backup = back_up(any_project)
    any_project.acquire()
    any_project.goal.close()
    before = contents(any_project.directory)
    plan = ok(any_project.call("db restore", "--from", backup))
    assert (plan["executed"], plan["source_cursor"], plan["replaced_cursor"]) == (False, "3", "4")
    assert contents(any_project.directory) == before


def test_the_refusal_of_a_rolled_back_store_names_the_way_out(any_project):
    rolled_back(any_project)
    assert follow_advice(any_project, message_of(any_project))["history_kept"]
    assert works(any_project)


def test_the_store_s_own_path_means_the_current_store(any_project):
    rolled_back(any_project)
    restore(any_project, any_project.store_path)
    assert works(any_project)


@pytest.mark.parametrize("loss", ["gone", "empty", "garbage", "whole root"])
@pytest.mark.parametrize("has_backup", [True, False])
def test_a_goal_whose_store_is_lost_has_a_way_forward(any_project, loss, has_backup):
    project = any_project
    project.acquire()
    backup, path = back_up(project), Path(project.store_path)
    project.goal.close()
    if loss == "whole root":
        shutil.rmtree(project.root / "authority")
        shutil.rmtree(project.root / "authority-transition")
    elif loss == "gone":
        path.unlink()
    else:
        path.write_bytes(b"" if loss == "empty" else b"\xff" * 9000)
    result = project.call("db restore", "--from", "current", "--execute")
    assert refused(result) == "nothing_to_restore"
    if has_backup:
        restore(project, backup)
    else:
        follow_advice(project, result.json["error"], "--from empty")
        project.goal.add_todo("Again", todo_id="todo_work")
    assert project.goal.describe()["provider"] == project.provider
    assert works(project)


def test_a_wal_without_its_database_is_kept_and_not_played_into_the_new_store(project):
    project.acquire()
    backup, path = back_up(project), Path(project.store_path)
    project.goal.close()
    path.unlink()
    Path(f"{path}-wal").write_bytes(b"the last commits")
    kept = restore(project, backup)["kept"]
    assert Path(kept, f"{path.name}-wal").read_bytes() == b"the last commits"
    assert works(project)


@pytest.mark.parametrize(
    ("file", "text"), [("selector", "{"), ("fence", None), ("selector", None), ("fence", "{")]
)
def test_a_lost_selector_or_fence_is_made_again(any_project, file, text):
    any_project.acquire()
    path = Path(getattr(any_project.layout, file))
    path.write_text(text) if text else path.unlink()
    done = restore(any_project, "current")
    assert (done["provider"], done["history_kept"]) == (any_project.provider, True)
    assert works(any_project)


def test_without_a_selector_a_stale_store_beside_the_real_one_is_not_taken(any_project):
    project, path = any_project, Path(any_project.store_path)
    project.goal.close()
    stale = path.read_bytes()
    provider = move(project, "file" if project.provider == "sqlite" else "sqlite")["provider"]
    project.acquire()
    path.write_bytes(stale)
    os.unlink(project.layout.selector)
    done = restore(project, "current")
    assert (done["provider"], done["source_cursor"]) == (provider, "4")


@pytest.mark.parametrize("left", [None, "file:" + "1" * 32, "garbage\n"])
def test_the_identity_that_file_goals_share_is_put_back_and_never_changed(project_on, left):
    project = project_on("file")
    project.acquire()
    path = project.root / "authority" / "file-v0" / "store-identity"
    identity = path.read_text()
    with Goal.create("neighbour", project.registry, provider="file") as neighbour:
        path.write_text(left) if left else path.unlink()
        follow_advice(project, message_of(project), "db restore")
        assert works(project)
        if left and left.startswith("file:"):  # As LoopX leaves it. Newer Goals may be using it.
            assert path.read_text() == left
        else:
            assert path.read_text() == identity
            assert neighbour.todos() == []


@pytest.mark.parametrize("stride", [23, pytest.param(1, marks=pytest.mark.soak)])
@pytest.mark.parametrize("provider", ["sqlite", "file"])
def test_every_known_damage_has_a_way_forward(project_on, provider, stride):
    project = project_on(provider)
    project.acquire()
    for version in range(1, 66):
        project.renew(version)
    project.goal.close()
    path, sound = project.store_path, project.directory / "sound"
    shutil.copytree(project.root, sound)
    outcomes = set()
    for damage in testing.damages(path)[::stride]:
        project.goal.close()
        shutil.rmtree(project.root)
        shutil.copytree(sound, project.root)
        damage.apply(path)
        result = project.call("db restore", "--from", "current", "--execute")
        if result.status and refused(result) == "provider_protocol_violation":
            result = project.call("db restore", "--from", "current", "--execute", "--salvage")
        if result.status:
            assert damage.name in ("history:deleted", "file:emptied", "file:header_overwritten")
            assert refused(result) == "nothing_to_restore", damage.name
            restore(project, "empty")
            project.goal.add_todo("Again", todo_id="todo_work")
        outcomes.add(result.json.get("history_kept"))
        assert works(project), damage.name
        history(project)
    assert False in outcomes


def test_damage_to_the_head_falls_back_to_the_newest_provable_commit(any_project):
    project = any_project
    project.acquire()
    project.goal.add_todo("Newest", todo_id="todo_newest")
    project.goal.close()
    if project.provider == "sqlite":
        testing.set_cell(project.store_path, "head", "projection", "{}")
    else:
        testing.truncate(project.store_path, os.path.getsize(project.store_path) - 500)
    done = restore(project, "current")
    assert (done["source_cursor"], done["history_kept"], done["todo_count"]) == ("5", True, 3)
    assert works(project)


@pytest.mark.parametrize(
    ("damage", "newest"),
    [
        ("commits SET events = '[]' WHERE cursor = 5", "4"),
        ("stores SET head_cursor = 1000000000", "5"),
        ("stores SET head_cursor = 2", "5"),
    ],
)
def test_a_damaged_server_gives_its_newest_provable_commit(
    project_on, postgres_server, damage, newest
):
    project = project_on("postgresql")
    project.acquire()
    project.renew(1)
    postgres_server.sql(f"UPDATE loopx_sqlite.{damage}")
    done = restore(project, "current")
    assert (done["source_cursor"], done["history_kept"], done["todo_count"]) == (newest, True, 2)
    assert works(project)


@pytest.mark.parametrize("first", ["postgresql", "sqlite"])
def test_a_lost_runtime_root_never_leads_to_a_local_rival(project_on, monkeypatch, first):
    project = project_on(first, "postgresql")
    move(project, "postgresql")
    backup = back_up(project)
    project.goal.close()
    shutil.rmtree(project.root)
    with monkeypatch.context() as patch:
        if first == "postgresql":
            patch.delenv("LOOPX_POSTGRES_DSN")
        result = project.call("db restore", "--from", backup, "--execute")
    assert refused(result) == "local_authority_selector_missing"
    assert not os.path.exists(project.layout.store_path("sqlite"))
    assert restore(project, "current", "--tenant-id", "default")["provider"] == "postgresql"
    assert works(project)


@pytest.mark.parametrize("has_selector", [True, False])
def test_a_mistyped_tenant_makes_no_second_goal(project_on, postgres_server, has_selector):
    project = project_on("postgresql")
    backup = back_up(project)
    if not has_selector:
        os.unlink(project.layout.selector)
    result = project.call("db restore", "--from", backup, "--tenant-id", "defualt", "--execute")
    assert refused(result) == "invalid_tenant_id"
    assert postgres_server.sql("SELECT tenant_id FROM loopx_sqlite.stores") == [("default",)]


def test_a_damaged_backup_is_used_only_when_asked_to_salvage_it(project):
    project.acquire()
    backup = back_up(project)
    testing.set_cell(backup, "commits", "events", "[]", 2)
    before = project.head()
    result = project.call("db restore", "--from", backup, "--execute")
    assert refused(result) == "backup_damaged"
    assert project.head() == before
    assert list((project.root / "authority" / "replaced").iterdir()) == []
    assert not follow_advice(project, result.json["error"])["history_kept"]
    assert works(project)


def test_another_goal_s_backup_is_refused(project):
    with Goal.create("other", project.registry) as other:
        path = other.authority.store_path()
    with project.refuses("nothing_to_restore") as raised:
        restore_goal(project.goal, path, execute=True)
    assert "--from empty" not in raised.value.message


def test_a_goal_does_not_start_from_nothing_while_its_todos_can_be_proved(any_project):
    with any_project.refuses("store_not_lost") as raised:
        restore_goal(any_project.goal, "empty", execute=True)
    assert follow_advice(any_project, raised.value.message)["todo_count"] == 2


@pytest.mark.parametrize("fields", [{"expires_at": "soon"}, {"version": -1}, {"lease_epoch": []}])
def test_a_corrupt_lease_is_ended_like_any_other(project, fields):
    project.acquire()
    project.edit_lease(**fields)
    with refusal("corrupt_lease"):
        project.renew(1)
    restore(project, "current")
    assert works(project)


def test_a_goal_that_was_never_promoted_keeps_its_lease_files(project):
    backup = back_up(project)
    project.goal.close()
    shutil.rmtree(project.root)
    os.makedirs(project.layout.legacy_leases)
    Path(project.layout.legacy_leases, "todo_work.json").write_text("{}")
    result = project.call("db restore", "--from", backup, "--execute")
    assert refused(result) == "canonical_authority_required"
    assert not os.path.exists(project.layout.fence)


def test_a_restored_store_has_the_mode_of_the_one_that_it_replaces(any_project):
    os.chmod(any_project.store_path, 0o640)
    restore(any_project, "current")
    assert os.stat(any_project.store_path).st_mode & 0o777 == 0o640


def test_a_restore_whose_lock_was_removed_does_not_switch(project, monkeypatch):
    def append_and_lose_the_lock(store, commit):
        append(store, commit)
        os.unlink(f"{project.layout.management_directory}/maintenance{lock.SUFFIX}")

    before, append = history(project), history_copy.append
    monkeypatch.setattr(history_copy, "append", append_and_lose_the_lock)
    result = project.call("db restore", "--from", "current", "--execute")
    assert result.json["error_code"] == "lock_lost"
    assert history(project) == before
