"""LoopX on a Goal that has used imports, waits, failures, cancelling and pruning."""

from loopx_sqlite import Goal
from tests.interop.sites import HOLDER, ok, refused
from tools.peer.make_goal import GOAL_ID

BACKLOG = [
    {"todo_id": "todo_old", "text": "Old", "priority": "P0"},
    {"todo_id": "todo_kept", "text": "Kept", "priority": "P0", "after": "todo_old"},
    {"todo_id": "todo_poison", "text": "Poison", "priority": "P0", "max_attempts": 1},
    {"todo_id": "todo_one", "text": "One", "priority": "P0", "write_scopes": ["src/"]},
    {"todo_id": "todo_two", "text": "Two", "task_repository": "git:example.org/one"},
    {"todo_id": "todo_both", "text": "Both", "after": ["todo_kept", "todo_one", "todo_two"]},
    {"todo_id": "todo_dropped", "text": "Dropped", "after": "todo_kept"},
    {"todo_id": "todo_stuck", "text": "Stuck", "after": "todo_dropped"},
]


def finish_next(goal, key):
    holder = {"owner": "agent-a", "idempotency_key": key}
    todo_id = goal.acquire_next(**holder).lease.todo_id
    if todo_id == "todo_poison":
        return goal.fail_todo(todo_id, **holder, reason="It broke").todo_id
    return goal.complete_todo(todo_id, **holder, current_version=True).todo_id


def loopx_finishes(site, todo_id):
    ok(site.loopx(f"task-lease acquire --todo-id {todo_id}", *HOLDER))
    proof = "--task-lease-idempotency-key execution-a --task-lease-expected-version 1"
    ok(site.loopx(f"todo complete --todo-id {todo_id} --agent-id agent-a {proof} --evidence done"))


def test_loopx_lists_leases_edits_and_completes_and_we_carry_on(site):
    with Goal.open(GOAL_ID, site.registry) as goal:
        goal.import_todos(BACKLOG)
        finished = [finish_next(goal, f"key-{number}") for number in range(4)]
        assert finished == ["todo_old", "todo_kept", "todo_poison", "todo_one"]
        goal.cancel_todo("todo_dropped", reason="Not needed")
        assert goal.prune_todos(0, execute=True)["pruned_count"] == 1

        listed = site.loopx("todo list")
        assert ok(listed)
        assert "todo_both" in listed.stdout
        for todo_id in ("todo_both", "todo_stuck"):
            acquire = site.loopx(f"task-lease acquire --todo-id {todo_id}", *HOLDER)
            assert refused(acquire) == "todo_dependency_pending"
        edit = ok(site.loopx("todo update --todo-id todo_both --agent-id agent-a --text Edited"))
        assert edit["projection_delivery"] == "delivered"
        loopx_finishes(site, "todo_two")
        added = ok(site.loopx("todo add --role agent --text Theirs"))["todo_id"]
        loopx_finishes(site, added)

        both = goal.show_todo("todo_both")
        assert (both.state, both.text) == ("ready", "[P1] Edited")
        assert goal.show_todo("todo_poison").failures[0]["reason"] == "It broke"
        assert goal.show_todo("todo_old").is_pruned
        goal.reopen_todo("todo_poison")
        goal.update_todo("todo_both", priority="P0")
        assert [finish_next(goal, key) for key in "ab"] == ["todo_poison", "todo_both"]
        assert goal.prune_todos(0, execute=True)["pruned_count"] == 5

    ok(site.loopx("todo list"))
    site.audit()
