"""One store for a project, from whichever directory or worktree a command is run."""

import json
import os
import shutil
import subprocess
from contextlib import chdir
from shlex import quote

import pytest

from loopx_sqlite.goals import surroundings
from loopx_sqlite.goals.creation import create_goal
from loopx_sqlite.goals.discovery import find_registry
from tests.support import cli
from tests.support.goals import PROVIDERS
from tests.support.isolation import ALICE, BOB, Sandbox

REGISTRY = ".loopx/registry.json"
INIT = "goal init --agent a --agent b"


def git(directory, words, *more):
    settings = "-c user.name=test -c user.email=test@example.org -c protocol.file.allow=always"
    arguments = ["git", *settings.split(), *words.split(), *map(str, more)]
    return subprocess.run(arguments, cwd=directory, check=True, capture_output=True).stdout.decode()


def repository(top, options=""):
    (top / "src").mkdir(parents=True)
    (top / "src/main.py").touch()
    git(top, f"init {options}")
    commit(top)
    return top


def commit(top, options=""):
    git(top, f"add -A {options}")
    git(top, "commit --allow-empty -m work")


def worktree(top, path):
    git(top, "worktree add", path)
    return path


def arguments(words, registry=None):
    named = ["--registry", registry] if registry else []
    return [*named, "--format", "json", *words.split(), "--goal-id", "g"]


def at(directory, words, registry=None):
    with chdir(directory):
        return cli.call(*arguments(words, registry)).json


def start(directory, registry=None, provider="sqlite"):
    """A Goal with one Todo. Returns its store's path."""
    made = at(directory, f"{INIT} --provider {provider}", registry)
    assert made["created"]
    assert at(directory, "todo add --text Work --todo-id todo_work", registry)["ok"]
    return made["store_path"]


def acquiring(owner):
    return f"task-lease acquire --todo-id todo_work --owner {owner} --idempotency-key key-{owner}"


def stores_seen(*directories):
    shown = (at(directory, "goal show") for directory in directories)
    return {goal.get("store_path") or goal["error_code"] for goal in shown}


def refused_without_a_second(directory, code):
    """Returns the message, which must not send anyone to `goal init`."""
    for words in ("goal show", acquiring("b"), INIT):
        answer = at(directory, words)
        assert answer["error_code"] == code
        assert "goal init" not in answer["error"]
    return answer["error"]


def unhide(top):
    """As release 0.1.0 left a project."""
    for path in list((top / ".loopx").rglob(".gitignore")):
        path.unlink()


@pytest.fixture
def main(tmp_path):
    return repository(tmp_path / "main")


def test_two_checkouts_share_one_store_that_git_never_sees(main, tmp_path):
    start(main)
    assert git(main, "status --porcelain") == ""
    commit(main)
    linked = worktree(main, tmp_path / "linked")

    first = cli.spawn(*arguments(acquiring("a")), cwd=main / "src")
    second = cli.spawn(*arguments(acquiring("b")), cwd=linked)

    assert (first.status, second.json["error_code"]) == (0, "todo_lease_conflict")
    assert git(main, "ls-files") == "src/main.py\n"
    assert git(main, "status --porcelain") == ""
    assert not (linked / ".loopx").exists()


@pytest.mark.parametrize("origin", ["main", "main/src", "linked/src", "main/.trees/inner"])
def test_a_goal_made_anywhere_in_a_project_is_found_everywhere_in_it(main, tmp_path, origin):
    linked, inner = worktree(main, tmp_path / "linked"), worktree(main, main / ".trees/inner")
    (tmp_path / "alias").symlink_to(linked / "src")
    (linked / "only/here/.git").mkdir(parents=True)  # Empty, so no repository.
    places = (main, main / "src", linked, linked / "only/here", inner / "src", tmp_path / "alias")

    store = start(tmp_path / origin)

    assert store.startswith(f"{main}/.loopx/runtime/")
    assert stores_seen(*places) == {store}
    assert [at(place, INIT)["created"] for place in places] == [False] * len(places)


def test_a_project_within_a_repository_is_found_at_its_place_in_each_worktree(main, tmp_path):
    store = start(main / "src", REGISTRY)
    linked = worktree(main, tmp_path / "linked")
    assert stores_seen(main / "src", linked / "src") == {store}


def named_without_a_second(directory, registry):
    shown, made = at(directory, "goal show"), at(directory, INIT)
    assert (shown["error_code"], made["error_code"]) == ("goal_not_found", "goal_ambiguous")
    for answer in (shown, made):
        assert answer["error"].endswith(f"--registry {registry}")
        assert "goal init" not in answer["error"]


@pytest.mark.parametrize("origin", ["main/src", "main/ignored/a b", "linked/src"])
def test_a_goal_in_a_subdirectory_is_named_from_the_rest_of_the_project(main, tmp_path, origin):
    linked = worktree(main, tmp_path / "linked")
    (main / ".gitignore").write_text("ignored\n")
    for directory in (main / "docs", tmp_path / origin):
        directory.mkdir(parents=True, exist_ok=True)
    start(tmp_path / origin, REGISTRY)

    for directory in (main, main / "docs", linked):
        named_without_a_second(directory, quote(f"{tmp_path / origin / REGISTRY}"))

    assert not (main / ".loopx").exists()
    assert at(main, INIT, REGISTRY)["created"]


def test_outside_git_a_goal_below_is_named_unless_it_is_a_checkouts(main, tmp_path):
    start(main)
    assert "loopx-sqlite goal init" in at(tmp_path, "goal show")["error"]
    (tmp_path / "a/b").mkdir(parents=True)
    start(tmp_path / "a/b")
    named_without_a_second(tmp_path, tmp_path / "a/b" / REGISTRY)


def test_the_search_downwards_is_bounded_and_passes_over_what_is_not_ours(main, monkeypatch):
    for name in ("src/deep/er", "broken/.loopx", "pipe/.loopx"):
        (main / name).mkdir(parents=True)
    start(main / "src/deep/er", REGISTRY)
    start(repository(main / "vendor"))
    (main / "broken" / REGISTRY).write_text("<<<<<<< HEAD")
    os.mkfifo(main / "pipe" / REGISTRY)
    (main / "loop").symlink_to(main)
    named_without_a_second(main, main / "src/deep/er" / REGISTRY)

    monkeypatch.setattr(surroundings, "MAX_DIRECTORIES", 5)
    assert at(main, INIT)["created"]


@pytest.mark.parametrize("link", [".loopx", REGISTRY])
def test_a_link_to_a_registry_that_is_not_mounted_gets_no_second(main, tmp_path, link):
    (main / link).parent.mkdir(exist_ok=True)
    (main / link).symlink_to(tmp_path / "unmounted" / link)
    assert "unmounted" in refused_without_a_second(main / "src", "invalid_registry")
    assert not (tmp_path / "unmounted").exists()


def test_a_store_whose_registry_is_lost_is_listed_again_as_advised(main):
    start(main)
    assert at(main, acquiring("a"))["ok"]
    (main / REGISTRY).unlink()

    shown, made = (at(main, words)["error"] for words in ("goal show", INIT))

    assert "goal init" not in shown
    assert shown.splitlines()[-1] == made.splitlines()[-1]
    (main / REGISTRY).write_text(shown.splitlines()[-1])
    assert at(main, "goal add-agent --agent a --agent b")["ok"]
    assert at(main, acquiring("b"))["error_code"] == "todo_lease_conflict"


def test_a_deleted_current_directory_is_named(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert "current directory" in cli.call(*arguments("goal show")).json["error"]


@pytest.mark.parametrize("made_in", ["home", "main", "main/src", "another"])
def test_init_makes_no_second_of_a_goal_that_only_the_host_lists(
    main, tmp_path, monkeypatch, made_in
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    store = start(main, "@host-global")
    host = tmp_path / "home/.loopx/registry.global.json"
    document = json.loads(host.read_bytes())
    document["goals"][0]["repo"] = str(tmp_path / made_in)
    host.write_text(json.dumps(document))

    answer = at(main, INIT)

    if made_in == "another":
        assert answer["created"]
    else:
        assert (answer["error_code"], answer["registries"]) == ("goal_ambiguous", [str(host)])
        assert stores_seen(main) == {store}


@pytest.mark.parametrize("name", ["bare.git", "held/.bare", "held/.git"])
def test_the_worktrees_of_a_bare_repository_share_a_store(main, tmp_path, name):
    bare = tmp_path / name
    git(tmp_path, "clone --bare", main, bare)
    if bare.name == ".bare":
        (bare.parent / ".git").write_text("gitdir: ./.bare\n")
    left, right = worktree(bare, tmp_path / "left"), worktree(bare, tmp_path / "right")

    store = start(left)
    git(bare, "worktree remove", left)

    assert stores_seen(right / "src", bare if name == "bare.git" else bare.parent) == {store}


def test_a_submodule_has_one_store_in_all_of_its_checkouts(main, tmp_path):
    git(main, "submodule add", repository(tmp_path / "library"), "part")
    commit(main)
    linked = worktree(main, tmp_path / "linked")
    git(linked, "submodule update --init")
    own_worktree = worktree(main / "part", tmp_path / "part-linked")

    store = start(linked / "part/src")

    assert store.startswith(f"{main}/part/.loopx/")
    assert stores_seen(main / "part", linked / "part", own_worktree) == {store}


def test_the_search_stops_at_the_top_of_a_checkout_but_names_a_goal_above_it(main, tmp_path):
    git(main, "submodule add", repository(tmp_path / "library"), "part")
    nested = repository(main / "vendor")
    outer_store = start(main)

    for inner in (main / "part", nested):
        answer = at(inner, "goal show")
        assert answer["error_code"] == "goal_not_found"
        assert answer["error"].endswith(f"--registry {main / REGISTRY}")
    assert at(main / "part", INIT)["error_code"] == "goal_ambiguous"
    assert start(nested) != outer_store


@pytest.mark.parametrize("committed", [False, True])
def test_a_worktree_without_its_main_checkout_is_refused(main, tmp_path, committed):
    start(main)
    commit(main, "--force" if committed else "")
    linked = worktree(main, tmp_path / "linked")
    moved = main.rename(tmp_path / "moved")

    assert str(main) in refused_without_a_second(linked / "src", "main_checkout_unreachable")
    assert not main.exists()
    assert at(linked, acquiring("a"), moved / REGISTRY)["ok"]


def test_a_worktree_that_cannot_tell_where_its_main_checkout_is_is_refused(tmp_path):
    main = repository(tmp_path / "main", f"--separate-git-dir {tmp_path}/kept")
    store = start(main)
    assert stores_seen(main / "src") == {store}
    refused_without_a_second(worktree(main, tmp_path / "linked"), "main_checkout_unreachable")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_store_that_was_committed_to_git_is_not_used_in_a_worktree(main, tmp_path, provider):
    store = start(main, provider=provider)
    unhide(main)
    commit(main)
    linked = worktree(main, tmp_path / "linked")
    assert os.path.exists(store.replace(str(main), str(linked)))

    assert at(main, acquiring("a"))["ok"]
    assert at(linked, acquiring("b"))["error_code"] == "todo_lease_conflict"
    assert git(linked, "status --porcelain") == ""


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_committed_copy_that_was_written_to_is_not_passed_over(main, tmp_path, provider):
    start(main, provider=provider)
    commit(main, "--force")
    linked = worktree(main, tmp_path / "linked")
    assert at(main, acquiring("a"))["ok"]
    assert at(linked, acquiring("b"), REGISTRY)["ok"]

    message = refused_without_a_second(linked, "goal_ambiguous")

    assert all(f"--registry {top / REGISTRY}" in message for top in (main, linked))
    shutil.rmtree(linked / ".loopx")
    assert at(linked, acquiring("b"))["error_code"] == "todo_lease_conflict"


def test_a_committed_copy_does_not_stand_in_for_a_lost_original(main, tmp_path):
    start(main)
    commit(main, "--force")
    linked = worktree(main, tmp_path / "linked")
    shutil.rmtree(main / ".loopx")
    for top in (main, linked):
        refused_without_a_second(top, "goal_ambiguous")


def test_a_committed_or_linked_registry_leads_to_the_main_checkouts_store(main, tmp_path):
    store = start(main)
    aliased = worktree(main, tmp_path / "aliased")
    (aliased / ".loopx").symlink_to(main / ".loopx")
    commit(main, f"--force {REGISTRY}")
    assert stores_seen(aliased, worktree(main, tmp_path / "linked")) == {store}


def test_a_goal_that_was_made_inside_a_worktree_still_opens(main, tmp_path):
    linked, other = worktree(main, tmp_path / "linked"), worktree(main, tmp_path / "other")
    store = start(linked, REGISTRY)

    assert stores_seen(linked / "src", other, main) == {store}
    assert at(main, INIT)["created"] is False
    shutil.rmtree(main)
    assert stores_seen(linked) == {store}


@pytest.mark.parametrize(
    ("first", "second"), [("main", "linked"), ("other", "linked"), ("main", "main/src")]
)
def test_two_goals_of_one_name_are_refused_and_both_named(main, tmp_path, first, second):
    for name in ("linked", "other"):
        worktree(main, tmp_path / name)
    stores = {name: start(tmp_path / name, REGISTRY) for name in (first, second)}

    message = refused_without_a_second(tmp_path / second, "goal_ambiguous")

    for name, store in stores.items():
        assert f"--registry {tmp_path / name / REGISTRY}" in message
        assert at(tmp_path / name, "goal show", REGISTRY)["store_path"] == store


def test_a_named_registry_is_not_searched_for_and_no_second_is_advised(main):
    start(main)
    answer = at(main / "src", "goal show", REGISTRY)
    assert answer["error_code"] == "goal_not_found"
    assert answer["error"].endswith(f"--registry {main / REGISTRY}")


def test_a_registry_that_cannot_be_read_is_not_passed_over(main):
    start(main)
    (main / REGISTRY).write_text("<<<<<<< HEAD")
    refused_without_a_second(main / "src", "JSONDecodeError")


def test_outside_git_the_goal_is_found_from_below(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    assert "loopx-sqlite goal init" in at(tmp_path / "a/b", "goal show")["error"]
    store = start(tmp_path)
    assert stores_seen(tmp_path / "a/b") == {store}
    assert at(tmp_path / "a/b", INIT)["created"] is False


@pytest.mark.parametrize("root", [".", "src", "stores"])
def test_git_sees_no_store_under_any_root_and_still_sees_the_users_files(main, root):
    (main / "src/new.py").touch()
    with chdir(main):
        create_goal("g", runtime_root=root)
    assert git(main, "status --porcelain -uall") == "?? src/new.py\n"


def test_an_existing_store_is_hidden_by_a_write_and_its_registry_left_alone(main):
    start(main)
    shutil.rmtree(main / ".loopx/goals")
    unhide(main)
    assert at(main, acquiring("a"))["ok"]
    seen = git(main, "status --porcelain -uall").split()[1::2]
    assert seen == [REGISTRY, f"{REGISTRY}.lock"]


@pytest.fixture
def with_host_copy(main, tmp_path):
    """As `loopx bootstrap` leaves a project: its Goal is in the host's registry too."""
    host = tmp_path / "root/registry.global.json"
    create_goal("g", agents=["a"], registry=main / REGISTRY, runtime_root=host.parent)
    document = json.loads((main / REGISTRY).read_bytes())
    document["goals"][0]["source_registry"] = str(main / REGISTRY)
    host.write_text(json.dumps(document))
    return main / REGISTRY, host


@pytest.mark.parametrize("edited", [0, 1], ids=["project", "host"])
def test_an_edit_reaches_the_projects_registry_and_the_hosts_copy(main, with_host_copy, edited):
    def agents():
        return [at(main, "goal show", path)["registered_agents"] for path in with_host_copy]

    assert at(main, "goal add-agent --agent b", with_host_copy[edited])["added"] == ["b"]
    assert agents() == [["a", "b"]] * 2
    assert at(main, "goal remove-agent --agent a", with_host_copy[edited])["removed"] == ["a"]
    assert agents() == [["b"]] * 2


def test_an_edit_leaves_another_projects_goal_of_the_same_name(main, with_host_copy):
    host = with_host_copy[1]
    host.write_text(text := host.read_text().replace(str(main), "/another/project"))
    assert at(main, "goal add-agent --agent b")["added"] == ["b"]
    assert host.read_text() == text


@pytest.mark.system
def test_outside_git_another_users_directory_ends_the_search(tmp_path):
    start(tmp_path)
    (tmp_path / "theirs").mkdir()
    os.chown(tmp_path / "theirs", ALICE, ALICE)
    answer = at(tmp_path / "theirs", "goal show")
    assert answer["error_code"] == "goal_not_found"
    assert answer["error"].endswith(f"--registry {tmp_path / REGISTRY}")


@pytest.mark.system
@pytest.mark.parametrize("planted", [".git", ".loopx"])
def test_what_another_user_left_in_a_public_directory_is_not_ours(tmp_path, planted):
    public = tmp_path / "public"
    repository(public) if planted == ".git" else (public / "src").mkdir(parents=True)
    start(public)
    public.chmod(0o1777)
    for name in {planted, ".loopx"}:
        os.chown(public / name, BOB, BOB)
    answer = at(public / "src", "goal show")
    assert answer["error_code"] == "goal_not_found"
    assert str(public / REGISTRY) not in answer["error"]


@pytest.mark.system
def test_a_container_with_a_worktree_and_only_the_repository_is_refused(main, tmp_path):
    start(main)
    linked = worktree(main, tmp_path / "linked")

    def in_container():
        script = """mkdir kept; mount --bind main/.git kept; mount -t tmpfs none main
            mkdir main/.git; mount --bind kept main/.git"""
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
        refused_without_a_second(linked, "main_checkout_unreachable")

    Sandbox().call(in_container)


@pytest.mark.system
@pytest.mark.parametrize("start_in", ["private", "private/below"])
def test_the_hosts_goal_is_found_from_a_directory_that_is_closed_to_us(public_path, start_in):
    home = public_path / "home"
    (public_path / "private/below").mkdir(parents=True)
    (public_path / "private").chmod(0o700)
    home.mkdir()
    os.chown(home, ALICE, ALICE)

    def as_alice():
        os.environ["HOME"] = str(home)
        create_goal("g", registry="@host-global")
        return find_registry("g").path

    with chdir(public_path / start_in):
        assert Sandbox(uid=ALICE).call(as_alice) == f"{home}/.loopx/registry.global.json"
