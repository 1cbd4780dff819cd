"""Both tools on one Goal: each carries on from what the other wrote."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from loopx_sqlite import Goal
from tests.interop.sites import HOLDER, Site, ok, refused
from tests.support import cli
from tools.peer.make_goal import GOAL_ID

# The two commands of the requirements, word for word.
INSPECT = r"""loopx --registry registry.json task-lease inspect \
  --goal-id example-goal --todo-id todo_work --format json"""
RENEW = r"""loopx --registry registry.json task-lease renew \
  --goal-id example-goal --todo-id todo_work --owner agent-a \
  --idempotency-key execution-a --expected-version 3 \
  --ttl-seconds 600 --format json"""

each_way = pytest.mark.parametrize("order", [("ours", "loopx"), ("loopx", "ours")], ids="-".join)


def renewal(todo_id, version, ttl_seconds=600):
    proof = [*HOLDER, "--expected-version", version]
    return ["task-lease renew", "--todo-id", todo_id, *proof, "--ttl-seconds", ttl_seconds]


def acquisition(todo_id):
    return ["task-lease acquire", "--todo-id", todo_id, *HOLDER]


def original_result(response):
    return [response[key] for key in ("lease", "original_receipt", "cursor", "provider_revision")]


def test_the_commands_of_the_requirements_run_as_written(site):
    def shell(command):
        programs = [os.path.dirname(path) for path in (sys.executable, site.peer.executable())]
        env = site.peer.env | {"PATH": os.pathsep.join([*programs, site.peer.env["PATH"]])}
        done = subprocess.run(
            ["bash", "-c", command], cwd=site.directory, env=env, capture_output=True, check=True
        )
        return json.loads(done.stdout)

    # LoopX chooses its Todos' ids itself, so this one is named below its command line.
    work = next(t for t in site.head().projection.member("todos") if "Do the work" in t["text"])
    site.mutate("name", {"kind": "todo_upsert", "todo": work | {"todo_id": "todo_work"}})
    site.registry = site.registry.rename(site.directory / "registry.json")
    ok(site.loopx(*acquisition("todo_work"), "--write-scope", "src/"))
    ok(site.loopx(*renewal("todo_work", 1)))
    before = ok(site.loopx(*renewal("todo_work", 2, 60)))["lease"]

    inspected = shell(INSPECT.replace("loopx", "loopx-sqlite"))
    renewed = shell(RENEW.replace("loopx", "loopx-sqlite"))

    assert (inspected["active"], inspected["lease"]) == (True, before)
    assert (renewed["status"], renewed["source_authority"]) == ("applied", f"{site.provider}_v0")
    assert "lease_path" not in renewed
    times = {key: renewed["lease"][key] for key in ("updated_at", "expires_at")}
    assert renewed["lease"] == before | times | {"version": 4}
    updated, expires = map(datetime.fromisoformat, times.values())
    assert (expires - updated).total_seconds() == 600
    assert shell(INSPECT)["lease"] == renewed["lease"]
    assert original_result(shell(RENEW)) == original_result(renewed)
    assert ok(site.loopx(*renewal("todo_work", 4)))["lease"]["version"] == 5
    assert not list(site.root.glob("goals/*/task-leases/*.json"))
    site.audit()


@each_way
def test_each_tool_renews_the_lease_and_replays_the_renewal_of_the_other(site, order):
    one, other = (getattr(site, name) for name in order)
    work = site.todos["work"]
    ok(one(*acquisition(work)))

    first = ok(other(*renewal(work, 1)))
    second = ok(one(*renewal(work, 2)))
    replay = ok(one(*renewal(work, 1)))

    assert (first["status"], second["status"]) == ("applied", "applied")
    assert (replay["status"], replay["idempotent"]) == ("replayed", True)
    assert original_result(replay) == original_result(first)
    assert refused(one(*renewal(work, 1, 601))) == "coordination_operation_identity_mismatch"
    assert ok(other(*acquisition(work)))["lease"] == second["lease"]
    assert site.audit() == int(second["cursor"])


def test_loopx_proves_and_replays_our_renewals_across_checkpoints(site):
    work, holder = site.todos["work"], {"owner": "agent-a", "idempotency_key": "execution-a"}
    with Goal.open(GOAL_ID, site.registry) as goal:
        goal.acquire(work, **holder)
        by_cursor = {}
        for version in range(1, 131):
            result = goal.renew(work, **holder, expected_version=version, ttl_seconds=600)
            by_cursor[result.cursor] = version, result.as_json()

    for cursor in (64, 65, 128):
        version, original = by_cursor[cursor]
        assert original_result(ok(site.loopx(*renewal(work, version)))) == original_result(original)
    assert site.audit() == max(by_cursor)


def test_an_open_goal_sees_what_loopx_commits_between_its_calls(site):
    work, holder = site.todos["work"], {"owner": "agent-a", "idempotency_key": "execution-a"}
    with Goal.open(GOAL_ID, site.registry) as goal:
        goal.acquire(work, **holder)
        for version in (1, 3):
            theirs = ok(site.loopx(*renewal(work, version)))["lease"]
            assert goal.inspect(work).lease.as_json() == theirs
            assert goal.renew(work, **holder, expected_version=version + 1).status == "applied"
    site.audit()


def test_loopx_leases_lists_and_adds_on_a_goal_from_goal_init(peer, driver, provider, tmp_path):
    site = Site(peer, driver, tmp_path, provider, {}, root=".loopx/runtime")
    ok(site.ours("goal init", "--provider", provider, "--agent", "agent-a"))
    ok(site.ours("todo add", "--text", "Do the work", "--todo-id", "todo_work"))

    ok(site.loopx(*acquisition("todo_work")))
    ok(site.ours(*renewal("todo_work", 1)))
    added = ok(site.loopx("todo add --role agent --task-class advancement_task --text More"))

    for tool in (site.loopx, site.ours):
        listed = {todo["todo_id"] for todo in ok(tool("todo list"))["todos"]}
        assert listed == {"todo_work", added["todo_id"]}
    assert site.audit() == 5


def test_an_older_runtime_refuses_to_renew_and_writes_no_lease_file(site):
    work = site.todos["work"]
    ok(site.ours(*acquisition(work)))
    before = site.head()

    assert refused(site.old_loopx(*renewal(work, 1))) == "legacy_writer_fence_read_failed"

    assert site.head() == before
    assert not list(site.root.glob("goals/*/task-leases/*.json"))
    assert ok(site.ours(*renewal(work, 1)))["status"] == "applied"


def test_eight_writers_four_of_each_tool_lose_no_renewal_and_meet_no_conflict(site):
    renewals = 6
    todo_ids = [ok(site.ours("todo add", "--text", f"Work {n}"))["todo_id"] for n in range(8)]
    for todo_id in todo_ids:
        ok(site.ours(*acquisition(todo_id)))
    start = site.head().cursor

    def write(tool, todo_id):
        responses = [ok(tool(*renewal(todo_id, n + 1))) for n in range(renewals)]
        assert {response["status"] for response in responses} == {"applied"}
        return [int(response["cursor"]) for response in responses]

    def our_process(*command):
        return cli.spawn(*site.arguments(*command))

    with ThreadPoolExecutor(8) as pool:
        written = list(pool.map(write, [our_process, site.loopx] * 4, todo_ids))

    cursors = sorted(cursor for cursors in written for cursor in cursors)
    assert cursors == list(range(start + 1, site.audit() + 1))
    leases = site.head().projection.member("leases")
    assert [lease["version"] for lease in leases] == [renewals + 1] * 8


def test_a_loopx_renewal_gets_its_turn_while_we_renew_without_pause(site):
    work, other = site.todos["work"], site.todos["other"]
    holder = {"owner": "agent-a", "idempotency_key": "execution-a"}
    with Goal.open(GOAL_ID, site.registry) as goal, ThreadPoolExecutor(1) as pool:
        goal.acquire(other, **holder)
        version = goal.acquire(work, **holder).lease.version
        theirs = pool.submit(site.loopx, *renewal(other, 1))
        while not theirs.done():
            version = goal.renew(work, **holder, expected_version=version).lease.version

    assert ok(theirs.result())["status"] == "applied"
    assert ok(site.loopx("task-lease inspect", "--todo-id", work))["lease"]["version"] == version
    site.audit()


def test_one_renewal_sent_through_both_tools_at_once_steps_the_version_once(site):
    work = site.todos["work"]
    start = int(ok(site.ours(*acquisition(work)))["cursor"])

    def our_process(*command):
        return cli.spawn(*site.arguments(*command))

    with ThreadPoolExecutor(4) as pool:
        sent = [pool.submit(tool, *renewal(work, 1)) for tool in [site.loopx, our_process] * 2]
    responses = [ok(future.result()) for future in sent]

    assert sorted(r["status"] for r in responses) == ["applied", *["replayed"] * 3]
    assert all(original_result(r) == original_result(responses[0]) for r in responses)
    assert site.audit() == start + 1
