import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path
from threading import Event

import pytest

from loopx_sqlite import Error
from loopx_sqlite.contract.lock import SUFFIX, FileLock
from loopx_sqlite.goals import selector
from loopx_sqlite.unpromoted import promotion
from tests.dba.replace.support import back_up, follow_advice, move, restore
from tests.support import cli
from tests.support.goals import PROVIDERS, refusal
from tests.support.unpromoted import RICH_MARKDOWN, Unpromoted, killed_at


def select(project, provider):
    with closing(project.layout.open_store(provider)) as store:
        selector.write(project.layout, provider, store.create())


@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_todo_and_lease_is_carried_and_the_source_is_kept(tmp_path, provider):
    with Unpromoted(tmp_path, RICH_MARKDOWN) as project:
        project.acquire(write_scopes=["src/"])
        project.acquire("todo_after")
        project.release(1, "todo_after")
        todos, leases = project.goal.todos(), [held.lease for held in project.goal.leases()]
        source, plan = project.files(), project.goal.promote(provider)

        assert project.goal.promote(provider, execute=True) == plan | {"status": "promoted"}

        assert (plan["todo_count"], plan["lease_count"], plan["live_lease_count"]) == (15, 2, 1)
        assert project.goal.todos() == todos
        assert [held.lease for held in project.goal.leases()] == leases
        assert project.renew(1).as_json()["source_authority"] == f"{provider}_v0"
        assert project.goal.promote(execute=True)["status"] == "already_promoted"
        assert source.items() <= project.files().items()


@pytest.mark.parametrize(
    ("before", "after"),
    [("legacy", "hard_lease"), ("hard_lease", "hard_lease"), ("soft_claim", "soft_claim")],
)
def test_only_the_retired_mode_changes(project, before, after):
    project.replace("status: active", f'handoff_mode: "{before}"')
    project.goal.promote(execute=True)
    assert project.goal.describe()["handoff_mode"] == after


@pytest.mark.parametrize(
    ("selected", "wanted", "used"),
    [
        (None, None, "sqlite"),
        ("file", None, "file"),
        ("sqlite", None, "sqlite"),
        ("file", "sqlite", "sqlite"),
        ("sqlite", "file", "file"),
    ],
)
def test_the_provider_is_the_one_asked_for_else_the_selected_one(project, selected, wanted, used):
    if selected:
        select(project, selected)
    project.goal.promote(wanted, execute=True)
    assert project.goal.describe()["provider"] == used


def test_the_locks_are_taken_in_loopx_s_order_and_held_as_the_fence_rises(project, monkeypatch):
    taken, held, enter, replace = [], [], FileLock.__enter__, os.replace
    monkeypatch.setattr(FileLock, "__enter__", lambda lock: taken.append(lock.path) or enter(lock))

    def watch(staged, path):
        if path == project.layout.fence:
            held.extend(filter(os.path.exists, taken))
        replace(staged, path)

    monkeypatch.setattr(os, "replace", watch)
    project.goal.promote(execute=True)
    assert [os.path.basename(path).removesuffix(SUFFIX) for path in held] == [
        "maintenance",
        "legacy-todo-writer-392ff2e8eec8e787",
        "STATE.md",
        "legacy-task-lease-writer-392ff2e8eec8e787",
        ".task-leases",
        "legacy-writer-fence-392ff2e8eec8e787.json",
    ]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_kill_at_any_step_leaves_one_authority_and_a_rerun_finishes(tmp_path, provider):
    servers = []
    for step in count():
        with Unpromoted(tmp_path / str(step)) as project:
            project.acquire()
            todos = project.goal.todos()
            killed = killed_at(step, lambda: project.goal.promote(provider, execute=True))
            fenced = os.path.exists(project.layout.fence)
            try:
                server = "store" if project.renew(1).cursor else "files"
            except Error:
                server = "nobody"
            assert (server == "files") == (project.lease_file()["version"] == 2) == (not fenced)
            if fenced:  # From here on, nothing depends on the source.
                project.markdown.unlink()
                shutil.rmtree(project.leases)

            project.goal.promote(None if fenced else provider, execute=True)

            held = project.goal.inspect("todo_work")
            assert (held.active, held.lease.version) == (True, 1 if server == "nobody" else 2)
            assert (project.goal.todos(), project.goal.describe()["provider"]) == (todos, provider)
            assert list(project.goal.authority.store().audit()) == []
            assert not list(project.root.glob("loopx-sqlite/promotion-*"))
            servers.append(server)
        if not killed:
            break
    assert list(dict.fromkeys(servers)) == ["files", "nobody", "store"]


@pytest.fixture
def cut_short(project):
    """The fence is up, but a file stood where the store belongs."""
    project.acquire()
    blocker, planned = project.root / "authority", os.replace
    with pytest.MonkeyPatch.context() as patch, refusal("promotion_unfinished"):
        patch.setattr(os, "replace", lambda *paths: planned(*paths) or blocker.touch())
        project.goal.promote(execute=True)
    blocker.unlink()
    return project


def test_an_unfinished_promotion_says_so_and_keeps_its_provider(cut_short):
    assert "cut short" in cut_short.call("goal promote", output="markdown").stdout
    with cut_short.refuses("promotion_unfinished"):
        cut_short.goal.promote("file", execute=True)
    assert cut_short.call("goal promote --execute").json["status"] == "promoted"
    assert cut_short.renew(1).cursor == 2


@pytest.mark.parametrize("words", ["task-lease list", "db restore --from empty --execute"])
def test_an_unfinished_promotion_is_not_mistaken_for_a_lost_store(cut_short, words):
    with cut_short.refuses("promotion_unfinished"):
        cut_short.goal.inspect("todo_work")
    follow_advice(cut_short, cut_short.call(words).json["error"])
    assert cut_short.goal.inspect("todo_work").active


def test_a_reader_waits_for_a_promotion_that_is_running(project, monkeypatch):
    project.acquire()
    readings, write, wait = [], selector.write, promotion.await_end
    waiting = Event()
    monkeypatch.setattr(promotion, "await_end", lambda *call: waiting.set() or wait(*call))

    def read_meanwhile(*call):
        readings.append(pool.submit(reader.inspect, "todo_work"))
        assert waiting.wait(30)
        write(*call)

    monkeypatch.setattr(selector, "write", read_meanwhile)
    with project.open() as reader, ThreadPoolExecutor(1) as pool:
        project.goal.promote(execute=True)
        assert readings[0].result().active


def test_a_plan_that_a_crash_left_behind_never_fills_a_second_store(cut_short):
    [plan] = cut_short.root.glob("loopx-sqlite/promotion-*")
    text = plan.read_bytes()
    cut_short.goal.promote(execute=True)
    plan.write_bytes(text)
    cut_short.release(1)
    move(cut_short, "file")
    os.unlink(cut_short.store_path)
    with cut_short.refuses("local_authority_provider_missing"):
        cut_short.goal.promote(execute=True)


def test_a_promoted_goal_that_lost_its_store_and_fence_can_be_restored(project):
    project.acquire()
    project.goal.promote(execute=True)
    backup = back_up(project)
    project.goal.close()
    for directory in ("authority", "authority-transition"):
        shutil.rmtree(project.root / directory)
    assert restore(project, backup)["leases_ended"] == ["todo_work"]
    assert project.acquire(idempotency_key="new").lease.lease_epoch > 10**12


def test_a_plan_that_the_fence_does_not_name_is_not_used(cut_short):
    [plan] = cut_short.root.glob("loopx-sqlite/promotion-*")
    plan.write_bytes(plan.read_bytes().replace(b"agent-a", b"agent-c"))
    with cut_short.refuses("canonical_lease_authority_unavailable"):
        cut_short.goal.promote(execute=True)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("lost", [["fence"], ["store"], ["fence", "store"]], ids="+".join)
def test_promoting_again_never_revives_a_released_lease(project, provider, lost):
    project.acquire()
    project.goal.promote(provider, execute=True)
    project.release(1)
    paths = {"fence": project.layout.fence, "store": project.store_path}
    project.goal.close()
    for name in lost:
        os.unlink(paths[name])
    for call in (lambda: project.goal.promote(execute=True), lambda: project.renew(1)):
        with pytest.raises(Error):
            call()
    assert not any(os.path.exists(paths[name]) for name in lost)
    assert project.lease_file()["version"] == 1


def test_markdown_that_cannot_be_carried_is_refused_by_line(project):
    project.replace("status: active", "handoff_mode: strict")
    project.replace("todo_id=todo_other", "todo_id=todo_other owner=agent-a")
    before = project.files()
    for words in ("goal promote", "goal promote --execute"):
        result = project.call(words)
        assert (result.status, result.json["error_code"]) == (1, "markdown_not_promotable")
        assert [problem["line"] for problem in result.json["problems"]] == [2, 10]
        assert "line 10: 'owner=agent-a'" in result.json["error"]
    assert project.files() == before


@pytest.mark.parametrize(
    ("todo_id", "new_id", "left"),
    [("todo_waiting", "todo_waiting", []), ("todo_other", "todo_new", ["todo_other"])],
    ids=["waiting Todo", "deleted Todo"],
)
def test_a_live_lease_that_would_not_survive_holds_promotion_back(project, todo_id, new_id, left):
    project.acquire(todo_id)
    project.replace(todo_id, new_id)
    with project.refuses("live_lease_not_promotable"):
        project.goal.promote(execute=True)
    project.clock.now += 600
    assert project.goal.promote(execute=True)["leases_left_behind"] == left


def test_a_corrupt_lease_file_holds_promotion_back(project):
    project.acquire()
    project.edit_lease(expires_at="soon")
    with project.refuses("corrupt_lease"):
        project.goal.promote(execute=True)


def test_a_promoted_renewal_needs_neither_the_source_files_nor_their_code(tmp_path):
    with Unpromoted(tmp_path, real_time=True) as project:
        project.acquire()
        project.goal.promote(execute=True)
        project.markdown.unlink()
        Path(project.leases, "todo_work.json").write_text("garbage")
        before = project.files(project.leases)
        words = "task-lease renew --todo-id todo_work --owner agent-a --idempotency-key execution-a"
        arguments = project.arguments(words, "--expected-version", 1)
        result = cli.spawn(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert result.json["status"] == "applied"
        assert project.files(project.leases) == before
    imported = {line.split()[-1].rpartition(".")[2] for line in result.stderr.splitlines()}
    assert "promoted" in imported
    assert not imported & {"unpromoted", "lease_files", "legacy", "markdown", "promotion"}
