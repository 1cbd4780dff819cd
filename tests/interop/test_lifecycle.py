"""Transfer, worktree leases and completion, begun by one tool and carried on by the other."""

import subprocess

import pytest

from tests.interop.sites import HOLDER, ok, refused

HEIR = ("--owner", "agent-b", "--idempotency-key", "execution-b")
TO_HEIR = ("--new-owner", "agent-b", "--new-idempotency-key", "execution-b")
REPOSITORY = "git:example.invalid/team/project"
COMPLETION = (
    "todo complete --agent-id agent-a "
    "--task-lease-idempotency-key execution-a --task-lease-expected-version 1"
)

each_way = pytest.mark.parametrize("order", [("ours", "loopx"), ("loopx", "ours")], ids="-".join)


def listed(tool, todo_id):
    return next(todo for todo in ok(tool("todo list"))["todos"] if todo["todo_id"] == todo_id)


def record(site, member, todo_id):
    return next(r for r in site.head().projection.member(member) if r["todo_id"] == todo_id)


@each_way
def test_a_transfer_with_its_claim_is_replayed_and_honoured_by_the_other_tool(site, order):
    one, other = (getattr(site, name) for name in order)
    todo = ("--todo-id", site.todos["claimed"])
    transfer = ("task-lease transfer --expected-version 1", *todo, *HOLDER, *TO_HEIR)
    ok(other("task-lease acquire", *todo, *HOLDER))
    assert refused(one(*transfer)) == "owner_conflicts_with_claim"

    moved = ok(one(*transfer, "--transfer-claim"))

    replay = ok(other(*transfer, "--transfer-claim"))
    assert (replay["status"], replay["original_receipt"]) == ("replayed", moved["original_receipt"])
    assert listed(other, site.todos["claimed"])["claimed_by"] == "agent-b"
    renewal = ("task-lease renew --expected-version 2", *todo)
    assert refused(other(*renewal, *HOLDER)) == "owner_conflicts_with_claim"
    assert ok(other(*renewal, *HEIR))["lease"]["lease_epoch"] == 2
    assert ok(one("task-lease release --expected-version 3", *todo, *HEIR))["released"]
    site.audit()


@pytest.fixture
def worktrees(tmp_path):
    def git(words, *more):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, *words.split(), *more]
        subprocess.run(command, cwd=tmp_path / "main", check=True, capture_output=True)

    (tmp_path / "main").mkdir()
    git("init")
    git("remote add origin git@example.invalid:team/project.git")
    git("commit --allow-empty --message first")
    for name in ("left", "right"):
        git("worktree add", tmp_path / name)
    return tmp_path / "left", tmp_path / "right"


@each_way
def test_both_tools_tell_the_same_worktrees_apart(site, order, worktrees):
    one, other = (getattr(site, name) for name in order)
    left, right = worktrees
    for name in ("work", "other"):
        placed = record(site, "todos", site.todos[name]) | {"task_repository": REPOSITORY}
        site.mutate(f"place-{name}", {"kind": "todo_upsert", "todo": placed})
    acquire = ("task-lease acquire --write-scope src/**", "--todo-id")
    first = (*acquire, site.todos["work"], *HOLDER, "--write-worktree", left)
    second = (*acquire, site.todos["other"], *HEIR, "--write-worktree")

    held = ok(one(*first))

    # The worktree's identity is part of the request, so a replay shows that both derive one.
    assert ok(other(*first))["original_receipt"] == held["original_receipt"]
    assert refused(other(*second, left)) == "write_scope_conflict"
    assert refused(other(*second, left.with_name("main"))) == "invalid_worktree_lease_request"
    beside = ok(other(*second, right))
    assert beside["integration_overlap_advisories"] == [
        {
            "todo_id": site.todos["work"],
            "owner": "agent-a",
            "write_scopes": ["src/**"],
            "reason": "independent_worktree_integration_overlap",
        }
    ]
    assert ok(one(*second, right))["original_receipt"] == beside["original_receipt"]
    site.audit()


def test_loopx_lists_and_edits_a_goal_after_we_complete_a_todo(site):
    work, waiting, other = (site.todos[name] for name in ("work", "waiting", "other"))
    ok(site.loopx("task-lease acquire", "--todo-id", work, *HOLDER))
    acquire_waiting = ("task-lease acquire", "--todo-id", waiting, *HEIR)
    assert refused(site.loopx(*acquire_waiting)) == "todo_dependency_pending"

    ok(site.ours(COMPLETION, "--todo-id", work, "--evidence", "Tests pass"))

    done = listed(site.loopx, work)
    assert (done["status"], done["evidence"]) == ("done", "Tests pass")
    inspected = ok(site.loopx("task-lease inspect", "--todo-id", work))
    assert (inspected["active"], inspected["lease"]["status"]) == (False, "released")
    ok(site.loopx(*acquire_waiting))
    ok(site.loopx("todo update --agent-id agent-a --note Later", "--todo-id", other))
    ok(site.loopx("todo add --role agent --task-class advancement_task --text More"))
    assert listed(site.ours, other)["note"] == "Later"
    markdown = (site.directory / ".loopx/goals/example-goal/ACTIVE_GOAL_STATE.md").read_text()
    assert "- [x] [P1] Do the work" in markdown
    site.audit()


@pytest.mark.parametrize("options", [(), ("--evidence", "Tests pass", "--no-follow-up")], ids=len)
def test_both_tools_leave_the_same_records_when_they_complete_a_todo(new_site, provider, options):
    def records_after_completion(tool_name):
        site = new_site(provider)
        tool, work = getattr(site, tool_name), site.todos["work"]
        ok(site.ours("task-lease acquire", "--todo-id", work, *HOLDER))
        wrong_key = COMPLETION.replace("execution-a", "execution-z")
        refusal = refused(tool(wrong_key, "--todo-id", work, *options))
        ok(tool(COMPLETION, "--todo-id", work, *options))
        assert listed(site.ours, work)["status"] == "done"
        return refusal, [
            {key: key.endswith("_at") or value for key, value in record(site, name, work).items()}
            for name in ("todos", "leases")
        ]

    assert records_after_completion("ours") == records_after_completion("loopx")
