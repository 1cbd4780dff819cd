import os
import random
import subprocess
from fnmatch import fnmatchcase
from itertools import combinations_with_replacement, product

import pytest

from loopx_sqlite.goals import worktree
from loopx_sqlite.leases import scopes
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.scopes import covers, overlap

LEFT = {"host": "h", "common_directory": "c", "worktree": "left", "repository": "git:x.org/one"}
RIGHT = LEFT | {"worktree": "right"}


def lease(*write_scopes, **fields):
    return Lease({"todo_id": "todo_work", "write_scopes": list(write_scopes), **fields})


@pytest.mark.parametrize(
    "pair",
    [
        *("a a", "* a", "** a/b", "./ a", ". a.py", ". *.py", "b/ b/x.py", "src src/x.py"),
        *("./c/x c/x", "a//b a/b", "e/* e/a/b", "f/** f", "d/e/** d/", "d/e/** d", "*.py a/b.py"),
        *("**/*.py src/", "src/*.py src/deep/", "Makefile *.py", ".github **/*.yml", "a*.py *b.py"),
        *("conf.d conf.d/x", "conf.d conf.d/*.py", "conf.d/ *.py", "etc/conf.d **/conf.d/*.py"),
        *("app/[id] app/[id]/page.tsx", "app/[id]/*.tsx app/[id]/page.tsx", "app/[id]/x app/i/x"),
        *("app/[...slug] **/*.tsx", r"app/\[id\] app/[id]/x.py", r"a\*b.c a[*]b.c", "é?.py é😀.py"),
        *("[^a].py b.py", "[^a].py a.py", "[[:digit:]].py 7.py", "v{1..3}.md v2.md"),
        *("{src,lib}/ lib/x.py", "{a,{b,c}}.py c.*", "packages/*/src/ packages/a/src/x.py"),
    ],
)
def test_scopes_that_may_share_a_file_overlap(pair):
    left, right = pair.split()
    assert overlap(left, right)
    assert overlap(right, left)


@pytest.mark.parametrize(
    "pair",
    [
        *("a b", "src src2/x", "a/ ab/", "A a", "d/*.py d/x.md", "d/* e/*", "dd/** d", "d/a* d/b/"),
        *("*.py README.md", "d/*.py d/*.md", "conf.d *.py", "x/conf.d y*/conf.d/*", "d/* d?"),
        *("[a-m]*.py [n-z]*.py", "[!a].py a.py", "src/*.{c,h} src/*.py", "a/**/b?c.x a/b/c.x"),
        *("app/[id]/page.tsx app/[slug]/page.tsx", "{{name}}/a.py {{name}}/b.py"),
    ],
)
def test_scopes_that_share_no_file_do_not(pair):
    left, right = pair.split()
    assert not overlap(left, right)
    assert not overlap(right, left)


@pytest.mark.parametrize(
    ("held", "wanted", "granted"),
    [
        ("src/**/*.py", "src/main.py", False),
        ("src/cli.{cpp,h}", "src/cli.h", False),
        ("src", "**/*.py", False),
        ("app/[id]/page.tsx", "app/[slug]/layout.tsx", True),
        ("README.md", "**/*.py", True),
    ],
)
def test_a_second_lease_is_granted_only_on_other_files(project, held, wanted, granted):
    project.acquire(write_scopes=[held])
    if granted:
        assert project.acquire("todo_other", write_scopes=[wanted]).lease.write_scopes == [wanted]
    else:
        with project.refuses("write_scope_conflict"):
            project.acquire("todo_other", write_scopes=[wanted])


class Judges:
    """Every path of up to seven characters over `a`, `b` and `/`, and who matches which."""

    def __init__(self, directory):
        self.directory = directory
        spellings = ("".join(path) for size in range(1, 8) for path in product("ab/", repeat=size))
        self.paths = [path for path in spellings if all(path.split("/"))]
        self.git(0, "init")
        empty = self.git(0, "hash-object", "-w", "--stdin").strip()
        # An index for each depth, since in one tree a name is not both a file and a directory.
        for depth in range(4):
            rows = [f"100644 {empty}\t{path}\n" for path in self.paths if path.count("/") == depth]
            self.git(depth, "update-index", "--index-info", text="".join(rows))

    def git(self, depth, *arguments, text=""):
        env = os.environ | {"GIT_INDEX_FILE": str(self.directory / f"index-{depth}")}
        options = {"cwd": self.directory, "env": env, "input": text, "text": True}
        return subprocess.check_output(["git", *arguments], stderr=subprocess.DEVNULL, **options)

    def matched_by(self, scope):
        listed = "".join(self.git(depth, "ls-files", f":(glob){scope}") for depth in range(4))
        return {*listed.split(), *(path for path in self.paths if fnmatchcase(path, scope))}


def random_scope(rng, atoms):
    while True:
        parts = [
            "**" if rng.random() < 0.25 else "".join(rng.choices(atoms, k=rng.randint(1, 3)))
            for _ in range(rng.randint(1, 3))
        ]
        # What `a**/b` matches depends on the release of git.
        if not any("**" in part and part != "**" for part in parts):
            return "/".join(parts)


def shortest_match(scope):
    return len("/".join(part.replace("*", "") or "a" for part in scope.split("/")))


@pytest.mark.parametrize(
    ("seed", "count"),
    [(0, 40), *(pytest.param(seed, 150, marks=pytest.mark.soak) for seed in range(1, 5))],
)
def test_overlap_agrees_with_fnmatch_and_git(tmp_path, seed, count):
    judges, rng = Judges(tmp_path), random.Random(seed)
    plain, classes = ["a", "b", "*", "?"], ["[ab]", "[!a]", "[^a]", "[b-z]"]
    drawn = {random_scope(rng, atoms) for atoms in (plain, plain + classes) * count}
    matched = {scope: judges.matched_by(scope) for scope in sorted(drawn)}

    verdicts = set()
    for left, right in combinations_with_replacement(matched, 2):
        shared = not matched[left].isdisjoint(matched[right])
        verdicts.add(shared)
        # The judges hold no long path, and none in which a bracket could match itself.
        if shared or ("[" not in left + right and shortest_match(left) + shortest_match(right) < 7):
            assert overlap(left, right) == shared, (left, right)
    assert verdicts == {True, False}
    for scope, paths in matched.items():
        for path in rng.sample(judges.paths, 40):
            if not scope.startswith(f"{path}/"):
                assert covers(scope, path) == (path in paths), (scope, path)


def test_a_path_is_never_read_as_a_pattern():
    assert covers("app/*/page.tsx", "./app/[id]/page.tsx")
    assert not covers("app/i/page.tsx", "app/[id]/page.tsx")
    assert not covers("a.c", "a.{c,h}")
    assert not covers("*.py", "Makefile")
    assert covers("*.py", "Makefile/")
    assert covers("src/x.py", "src")


@pytest.mark.parametrize(
    ("unfit", "cause"),
    [
        (["{a,b}" * 32], "more than 256 paths"),
        (["{,}" * 53], "more than 256 paths"),
        (["{1..99999999999}"], "more than 256 paths"),
        (["{..,a}/x"], "outside the project"),
        (["{/etc,a}"], "outside the project"),
        ([f"d{number}/{{1..200}}.py" for number in range(21)], "more than 4096 paths"),
        ([f"d{number}/*" for number in range(257)], "more than 256 of them"),
        (["*a" * 5000], "160 characters"),
    ],
)
def test_scopes_past_a_limit_are_refused_and_if_stored_reach_everything(project, unfit, cause):
    with project.refuses("invalid_write_scope") as raised:
        project.acquire(write_scopes=unfit)
    assert cause in raised.value.message

    project.acquire(write_scopes=["src/"])
    project.edit_lease(write_scopes=unfit)
    with project.refuses("write_scope_conflict"):
        project.acquire("todo_other", write_scopes=["unrelated.txt"])
    assert project.renew(1).lease.version == 2


def test_a_comparison_that_would_take_too_long_counts_as_overlap():
    def intricate(ending, count):
        return lease(*(f"{'*a' * 30}*{number}{ending}?" for number in range(count)))

    assert not scopes.clashes(intricate("x", 1), intricate("y", 1))
    assert scopes.clashes(intricate("x", 256), intricate("y", 256))


def test_long_lists_of_ordinary_scopes_are_still_compared_exactly():
    files = lease(*(f"src/package_{number}/module.py" for number in range(4096)))
    assert not scopes.clashes(files, lease("src/**/test_*.py", "src/**/*.md", "docs/"))
    assert not scopes.clashes(files, lease(*(f"src/other_{number}/*.py" for number in range(256))))
    assert scopes.clashes(files, lease("src/*_4095/*.py"))


@pytest.mark.parametrize(
    ("held", "wanted", "outcome"),
    [
        (None, None, "conflict"),
        (LEFT, LEFT, "conflict"),
        (LEFT, None, "conflict"),
        (None, LEFT, "advisory"),
        (LEFT, RIGHT, "advisory"),
    ],
)
def test_a_lease_for_a_worktree_conflicts_only_within_it(held, wanted, outcome):
    first, second = lease("src/", write_workspace=held), lease("src/", write_workspace=wanted)
    conflict, advisories = scopes.collisions(second.record, [first])
    assert ["conflict"] * bool(conflict) + ["advisory"] * len(advisories) == [outcome]
    for clashes in (scopes.clashes, scopes.clashes_for_loopx):
        assert clashes(first, second) == clashes(second, first) == (held == wanted)


def test_leases_in_other_repositories_or_without_scopes_do_not_clash():
    one = lease("**", write_repository="git:x.org/one")
    for clashes in (scopes.clashes, scopes.clashes_for_loopx):
        assert clashes(one, lease("a", write_repository="git:x.org/ONE"))
        assert clashes(one, lease("a"))
        assert not clashes(one, lease("a", write_repository="git:x.org/two"))
        assert not clashes(one, lease())


@pytest.fixture
def linked(project, tmp_path, monkeypatch):
    """A linked worktree of todo_other's repository, and the current directory."""
    monkeypatch.setattr(worktree, "_machine_id", lambda: "one-host")  # Containers have none.
    for step in (
        "init",
        "-c user.name=test -c user.email=test@example.org commit --allow-empty -m start",
        "remote add origin git@example.org:team/one.git",
        "worktree add linked",
    ):
        subprocess.run(["git", *step.split()], cwd=tmp_path, check=True, capture_output=True)
    project.edit_todo("todo_other", task_repository="git:example.org/team/one")
    monkeypatch.chdir(tmp_path / "linked")
    return tmp_path / "linked"


IN_WORKTREE = (
    "task-lease acquire --todo-id todo_other --owner agent-b --idempotency-key execution-b "
    "--write-scope **/*.py"
)


def test_a_worktree_is_granted_beside_a_lease_without_one(project, linked):
    project.acquire(write_scopes=["src/"])
    granted = project.call(IN_WORKTREE, "--write-worktree", linked).json
    assert [other["todo_id"] for other in granted["integration_overlap_advisories"]] == [
        "todo_work"
    ]
    assert project.renew(1).lease.version == 2


def test_an_empty_worktree_path_is_neither_ignored_nor_the_current_directory(project, linked):
    before = project.head()
    answer = project.call(IN_WORKTREE, "--write-worktree", "").json
    assert (answer["error_code"], project.head()) == ("invalid_worktree_lease_request", before)


def test_containers_with_machine_ids_of_their_own_conflict_in_one_worktree(
    project, linked, monkeypatch
):
    project.edit_todo("todo_work", task_repository="git:example.org/team/one")
    project.acquire(write_scopes=["src/"], write_worktree=str(linked))
    monkeypatch.setattr(worktree, "_machine_id", lambda: "a-container")
    answer = project.call(IN_WORKTREE, "--write-worktree", linked).json
    assert answer["error_code"] == "write_scope_conflict"


def test_loopx_grants_one_worktree_side_by_side_under_two_machine_ids():
    first, second = (lease("src/", write_workspace=LEFT | {"host": host}) for host in "ab")
    assert scopes.clashes(first, second)
    assert not scopes.clashes_for_loopx(first, second)


def test_a_worktree_that_git_refuses_is_refused_with_gits_reason(project, linked):
    subprocess.run(["git", "remote", "remove", "origin"], cwd=linked, check=True)
    answer = project.call(IN_WORKTREE, "--write-worktree", linked).json
    assert answer["error_code"] == "invalid_worktree_lease_request"
    assert "'origin'" in answer["error"]
