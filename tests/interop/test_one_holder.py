"""What LoopX grants and records, as our rules and our history then see it."""

import json

from tests.interop.sites import HOLDER, ok, refused

RIVAL = ("--owner", "agent-b", "--idempotency-key", "execution-b")


def add(site, *todo_ids):
    for todo_id in todo_ids:
        ok(site.ours(f"todo add --todo-id {todo_id} --text {todo_id}"))


def register(site, *agents):
    registry = json.loads(site.registry.read_text())
    registry["goals"][0]["coordination"]["registered_agents"] = list(agents)
    site.registry.write_text(json.dumps(registry))


def test_a_lease_whose_scope_loopx_granted_again_stays_void_when_its_holder_returns(site):
    add(site, "todo_first", "todo_second")
    ok(site.ours("task-lease acquire --todo-id todo_first --write-scope src/", *HOLDER))
    register(site, "agent-b")
    ok(site.loopx("task-lease acquire --todo-id todo_second --write-scope src/", *RIVAL))
    register(site, "agent-a", "agent-b")

    renew = "task-lease renew --expected-version 1 --todo-id"
    assert refused(site.ours(f"{renew} todo_first", *HOLDER)) == "lease_superseded"
    ok(site.ours(f"{renew} todo_second", *RIVAL))


def test_loopx_refuses_a_revoked_key_and_waits_out_the_delay(site):
    add(site, "todo_first")
    ok(site.loopx("task-lease acquire --todo-id todo_first", *HOLDER))
    ok(site.ours("task-lease revoke --todo-id todo_first --epoch 1 --delay-seconds 600"))

    renew = "task-lease renew --todo-id todo_first --expected-version"
    assert refused(site.loopx(f"{renew} 1", *HOLDER)) == "version_mismatch"
    assert refused(site.loopx(f"{renew} 2", *HOLDER)) == "lease_cas_mismatch"
    acquire = "task-lease acquire --todo-id todo_first"
    assert refused(site.loopx(acquire, *RIVAL)) == "todo_lease_conflict"


def test_the_history_dates_the_release_when_loopx_blocks_a_leased_todo(site):
    add(site, "todo_first")
    ok(site.ours("task-lease acquire --todo-id todo_first", *HOLDER))
    block = "todo update --todo-id todo_first --status blocked --reason why --note more"
    proof = "--task-lease-idempotency-key execution-a --task-lease-expected-version 1"
    ok(site.loopx(f"{block} --agent-id agent-a {proof}"))

    lease = ok(site.ours("task-lease inspect --todo-id todo_first"))["lease"]
    event = ok(site.ours("task-lease history --todo-id todo_first"))["events"][0]
    assert (event["action"], event["owner"]) == ("release", "agent-a")
    assert event["at"] == lease["released_at"]
