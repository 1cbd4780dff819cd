"""Lease commands on a Goal that several hosts share. Each `Project` is a host."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest

from loopx_sqlite import Error, Goal, OutcomeUnknown
from loopx_sqlite.postgresql import connection
from loopx_sqlite.promoted import backend
from tests.dba.replace.support import follow_advice, history, ok, refused
from tests.support import cli
from tests.support.goals import GOAL_ID, refusal
from tests.support.postgres import PASSWORD, CuttingProxy

UNAVAILABLE = "local_authority_provider_unavailable"
ACQUIRE = ("--todo-id", "todo_work", "--owner", "agent-a", "--idempotency-key", "execution-a")


@pytest.fixture
def join(project_on):
    return lambda **options: project_on("postgresql", **{"todos": (), "real_time": True} | options)


@pytest.fixture
def host(join):
    return join(todos=("todo_work", "todo_other"))


def init(directory, *more):
    words = ("goal", "init", "--goal-id", GOAL_ID, "--provider", "postgresql", *more)
    return cli.call("--registry", directory / "registry.json", "--format", "json", *words)


def in_children(works):
    """Run each in a process of its own, all at once, and return their results."""
    children = []
    for work in works:
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                os.write(writing, json.dumps(work()).encode())
            except BaseException as error:
                os.write(writing, repr(error).encode())
                os._exit(1)
            os._exit(0)
        os.close(writing)
        children.append((pid, reading))
    answers = []
    for pid, reading in children:
        with open(reading) as pipe:
            answers.append((pipe.read(), os.waitpid(pid, 0)[1]))
    assert [text for text, status in answers if status] == []
    return [json.loads(text) for text, _ in answers]


def test_a_second_host_joins_without_resetting_the_goal(host, tmp_path):
    host.acquire()
    before = history(host)
    for _ in range(2):
        joined = ok(init(tmp_path / "second", "--join", "--agent", "agent-z"))
        assert (joined["created"], joined["active_lease_count"]) == (False, 1)
    assert history(host) == before


def test_joining_a_goal_that_is_not_there_creates_nothing(host, tmp_path, postgres_server):
    assert refused(init(tmp_path / "second", "--join", "--tenant-id", "typo")) == "goal_not_found"
    assert not (tmp_path / "second").exists()
    assert postgres_server.sql("SELECT tenant_id FROM loopx_sqlite.stores") == [("default",)]


def test_tenants_keep_goals_of_one_name_apart(host, tmp_path):
    created = ok(init(tmp_path / "second", "--tenant-id", "team-b"))
    assert (created["created"], created["todo_count"]) == (True, 0)
    [selector] = Path(created["runtime_root"]).glob("authority/provider-*.json")
    assert json.loads(selector.read_text())["tenant_id"] == created["tenant_id"] == "team-b"
    assert refused(init(tmp_path / "second")) == "goal_already_exists"


@pytest.mark.usefixtures("postgres_dsn")
def test_of_hosts_that_create_a_goal_at_once_one_does_and_the_rest_join(tmp_path):
    results = in_children([lambda n=n: ok(init(tmp_path / str(n))) for n in range(4)])
    assert sorted(result["created"] for result in results) == [False, False, False, True]
    assert len({result["provider_revision"] for result in results}) == 1


@pytest.mark.parametrize("fault", ["no dsn", "server down"])
def test_without_the_server_nothing_is_served_and_nothing_else_is_tried(
    host, postgres_server, monkeypatch, tmp_path, fault
):
    host.acquire()
    if fault == "no dsn":
        monkeypatch.delenv("LOOPX_POSTGRES_DSN")
        host.goal.close()
    else:
        postgres_server.kill()
    for attempt in (host.goal.leases, lambda: host.renew(1), lambda: host.release(1)):
        with refusal(UNAVAILABLE):
            attempt()
    assert refused(host.call("task-lease acquire", *ACQUIRE)) == UNAVAILABLE
    assert refused(host.call("task-lease inspect", *ACQUIRE[:2])) == UNAVAILABLE
    assert refused(init(tmp_path / "second")) == UNAVAILABLE
    assert not (tmp_path / "second").exists()
    assert [path.suffix for path in (host.root / "authority").iterdir()] == [".json"]


def test_without_psycopg_the_refusal_says_what_to_install(host):
    code = "import sys; sys.modules['psycopg'] = None; import loopx_sqlite.__main__ as m; m.main()"
    words = map(str, host.arguments("task-lease acquire", *ACQUIRE))
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert json.loads(done.stdout)["error_code"] == UNAVAILABLE
    assert "psycopg[binary]" in done.stdout


def test_a_holder_that_this_host_has_not_registered_still_holds(host, join):
    host.acquire(write_scopes=["src/**"])
    stranger = join(agents=["agent-z"])
    assert stranger.goal.inspect("todo_work").active
    with stranger.refuses("todo_lease_conflict"):
        stranger.acquire(owner="agent-z")
    with stranger.refuses("write_scope_conflict"):
        stranger.acquire("todo_other", owner="agent-z", write_scopes=["src/a.py"])
    with pytest.raises(Error):
        stranger.goal.complete_todo("todo_work", owner="agent-z")
    with stranger.refuses("owner_not_registered"):
        stranger.renew(1)
    assert host.renew(1).status == "applied"


@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_a_renewal_whose_connection_is_cut_steps_the_version_once(
    host, postgres_server, monkeypatch, moment
):
    host.acquire()
    host.goal.close()
    with CuttingProxy(postgres_server) as proxy:
        monkeypatch.setenv("LOOPX_POSTGRES_DSN", proxy.dsn)
        proxy.cut(moment)
        try:
            first = host.renew(1).status
        except OutcomeUnknown:
            first = "ambiguous"
        expected = {"before": ["ambiguous"], "after": ["recovered"]}
        assert first in expected.get(moment, ["ambiguous", "recovered"])
        [witness] = (host.root / "loopx-sqlite").iterdir()
        assert witness.read_text().split()[0] == ("5" if first == "recovered" else "4")
        assert host.renew(1).lease.version == 2
        assert (proxy.cuts, host.head().cursor) == (1, 5)


@pytest.mark.parametrize("kills", [1, pytest.param(10, marks=pytest.mark.soak)])
def test_no_acknowledged_renewal_is_lost_or_doubled_when_the_server_is_killed(
    host, postgres_server, kills
):
    acknowledged, refusals = [host.acquire().lease.version], set()
    renewed, turned_away = threading.Event(), threading.Event()

    def crash():
        for _ in range(kills):
            renewed.clear()
            assert renewed.wait(60)
            time.sleep(random.Random(len(acknowledged)).uniform(0, 0.02))  # To fall at any step.
            postgres_server.kill()
            turned_away.clear()
            assert turned_away.wait(60)
            postgres_server.start()

    with ThreadPoolExecutor(1) as pool:
        crashes = pool.submit(crash)
        while not crashes.done():
            try:
                acknowledged.append(host.renew(acknowledged[-1]).lease.version)
                renewed.set()
            except Error as error:
                refusals.add(error.code)
                if error.code == UNAVAILABLE:
                    turned_away.set()
                time.sleep(0.01)
        crashes.result()
    acknowledged.append(host.renew(acknowledged[-1]).lease.version)
    assert UNAVAILABLE in refusals <= {UNAVAILABLE, "coordination_receipt_recovery_required"}
    assert acknowledged == list(range(1, len(acknowledged) + 1))
    assert len(history(host)) == 3 + len(acknowledged)


def test_a_server_that_lost_commits_is_refused_and_has_a_way_forward(host, postgres_server):
    host.acquire()
    host.release(1)
    postgres_server.sql("DELETE FROM loopx_sqlite.commits WHERE cursor = 5")
    postgres_server.sql(
        "UPDATE loopx_sqlite.stores SET head_cursor = 4,"
        " head_digest = (SELECT commit_digest FROM loopx_sqlite.commits WHERE cursor = 4)"
    )
    with refusal("store_rolled_back") as raised:
        host.renew(1)
    assert follow_advice(host, raised.value.message)["leases_ended"] == ["todo_work"]
    assert host.acquire(idempotency_key="new").status == "applied"


def test_32_hosts_renew_on_one_goal_and_none_loses_a_race(join, monkeypatch):
    todos = [f"todo_{n:03}" for n in range(32)]
    hosts = [join(todos=todos), *(join() for _ in todos[1:])]
    for one in hosts:
        one.goal.close()
    monkeypatch.setattr(backend, "RETRY_SECONDS", 0)
    monkeypatch.setattr(connection, "LOCK_WAIT_SECONDS", 25)  # A slow host is not a stalled one.

    def renew(one, todo_id):
        one.acquire(todo_id)
        return [one.renew(version, todo_id).status for version in (1, 2, 3)]

    results = in_children(
        [lambda pair=pair: renew(*pair) for pair in zip(hosts, todos, strict=True)]
    )
    assert results == [["applied"] * 3] * 32
    assert len(history(hosts[0])) == 1 + 32 * 5


def test_a_host_that_stalls_in_its_turn_holds_the_others_up_only_briefly(host, join, monkeypatch):
    monkeypatch.setattr(connection, "LOCK_WAIT_SECONDS", 0.3)
    monkeypatch.setattr(connection, "TURN_WAITS", 10_000)
    stalled = join().goal.authority.raw_store()
    with stalled.writing():
        monkeypatch.setattr(connection, "LOCK_WAIT_SECONDS", 25)  # Only that turn is to run out.
        assert host.acquire().status == "applied"
        assert stalled.head().cursor == 4


def test_sixteen_hosts_two_with_wrong_clocks_never_hold_one_lease_together(host, join, tmp_path):
    hosts = [join(agents=[f"agent-{n}"]) for n in range(16)]
    inside = tmp_path / "inside"

    def compete(number):
        true_time, skew = time.time, {0: 600, 1: -600}.get(number, 0)
        time.time = lambda: true_time() + skew
        goal, held = Goal.open(GOAL_ID, hosts[number].registry), []
        while len(held) < 2:
            holder = {"owner": f"agent-{number}", "idempotency_key": f"key-{number}-{len(held)}"}
            try:
                lease = goal.acquire("todo_work", **holder, ttl_seconds=120).lease
            except Error as error:
                if error.code != "todo_lease_conflict":
                    raise
                time.sleep(0.05)
                continue
            inside.mkdir()  # Fails if another holder is at work.
            lease = goal.renew(
                "todo_work", **holder, expected_version=lease.version, ttl_seconds=120
            ).lease
            held.append((lease.lease_epoch, lease.expiry - true_time()))
            inside.rmdir()
            goal.release("todo_work", **holder, expected_version=lease.version)
        return held

    held = [
        one for found in in_children([lambda n=n: compete(n) for n in range(16)]) for one in found
    ]
    assert sorted(epoch for epoch, _ in held) == list(range(1, 33))
    assert all(60 < remaining <= 120 for _, remaining in held)
    leases = [json.loads(state)["leases"] for _, state in history(host)[3:]]
    for [before], [after] in pairwise(leases):
        assert before["lease_epoch"] == after["lease_epoch"] or before["status"] == "released"


@pytest.mark.parametrize(
    "words",
    [["db verify"], ["db log"], ["db show", "--cursor", 4], ["db diff", 3, 4], ["db stats"]],
    ids=lambda words: words[0],
)
def test_the_reading_commands_serve_a_postgresql_goal(host, words):
    host.acquire()
    assert ok(host.call(*words))["ok"]
    text = host.call(*words, output="markdown").stdout
    assert ("4" if words[0] in ("db verify", "db stats") else "todo_work") in text


def test_verify_finds_damage_on_the_server(host, postgres_server):
    postgres_server.sql("UPDATE loopx_sqlite.commits SET events = '[]' WHERE cursor = 2")
    result = host.call("db verify")
    assert refused(result) == "provider_protocol_violation"
    assert [fault["cursor"] for fault in result.json["faults"]] == ["2"]


@pytest.mark.parametrize("skew", [600, -600])
def test_run_holds_and_releases_a_lease_whatever_the_host_s_clock_says(host, skew):
    code = (
        f"import time; now = time.time; time.time = lambda: now() + {skew};"
        "import loopx_sqlite.__main__ as m; m.main()"
    )
    options = (*ACQUIRE[:4], "--ttl-seconds", 60, "--", "echo", "worked")
    words = map(str, host.arguments("task-lease run", *options))
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split("\n")[0]) == (0, "worked"), done.stderr
    assert host.goal.inspect("todo_work").status == "released"


def test_credentials_are_in_no_output_and_no_file(host, postgres_server, monkeypatch, tmp_path):
    dsn, said = postgres_server.dsn, []
    commands = [
        ["task-lease acquire", *ACQUIRE],
        ["goal show"],
        ["db stats"],
        ["db backup", "--to", tmp_path / "backup"],
        ["db restore", "--from", "current", "--execute"],
        ["goal move", "--to", "postgresql", "--tenant-id", dsn],
        ["goal move", "--to", "sqlite", "--execute"],
        ["goal move", "--to", "postgresql", "--execute"],
    ]
    for given in (dsn, dsn.replace(PASSWORD, f"{PASSWORD}x"), f"{dsn}&%{PASSWORD}", PASSWORD):
        monkeypatch.setenv("LOOPX_POSTGRES_DSN", given)
        said += [host.call(*words) for words in commands]
    assert [result.status for result in said] == [0, 0, 0, 0, 0, 1, 0, 0] + [1] * 24
    assert PASSWORD not in str(said)
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert PASSWORD.encode() not in written
