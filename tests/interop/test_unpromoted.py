"""Unpromoted Goals beside LoopX 1.1.0, and Goals that we promote beside 2.1.1."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from tests.interop.sequences import clearing_the_way
from tests.interop.sites import HOLDER, ok, refused
from tests.support import cli
from tests.support.unpromoted import RICH_MARKDOWN
from tools.peer.loopx import HERE, Result, Worker

HEIR = ("--owner", "agent-b", "--idempotency-key", "execution-b")
TO_HEIR = ("--new-owner", "agent-b", "--new-idempotency-key", "execution-b")
# Worked out each time that LoopX lists a Todo.
DERIVED = ("resume_condition", "resume_ready", "content_revision")
ONLY_OURS = ("state", "holder", "waits_for", "attempts")


@pytest.fixture(scope="module")
def warm_old_loopx(peer):
    """The command of 1.1.0 without Python's start-up."""
    python = Path(peer.executable(old=True)).with_name("python")
    command = [python, "-P", HERE / "warm_command.py"]
    with Worker(command, env=peer.env, cwd=peer.env["HOME"]) as worker:
        yield lambda *arguments: Result(*worker("run", arguments=list(map(str, arguments))))


def markdown(site):
    [path] = site.directory.glob("*/goals/*/ACTIVE_GOAL_STATE.md")
    return path


def lease(tool, site, action, *more, version=None, todo="work"):
    expected = () if version is None else ("--expected-version", version)
    return tool(f"task-lease {action}", "--todo-id", site.todos.get(todo, todo), *more, *expected)


def lease_files(site):
    directory = Path(site.layout.legacy_leases)
    return {path.name: path.read_bytes().decode() for path in directory.rglob("*.json")}


def timeless(site, text):
    return re.sub(r"20\d\d-[\d-]+T[\d:]+Z", "TIME", text).replace(str(site.directory), "SITE")


def listed(result, *ignored):
    return {
        todo["todo_id"]: {key: todo[key] for key in todo.keys() - {*DERIVED, *ONLY_OURS, *ignored}}
        for todo in ok(result)["todos"]
    }


@pytest.mark.parametrize("first", ["ours", "old_loopx"])
def test_each_tool_continues_and_replays_the_other_s_lease(legacy_site, first):
    site = legacy_site
    one, other = (site.ours, site.old_loopx) if first == "ours" else (site.old_loopx, site.ours)
    for action, options, version in [
        ("acquire", (*HOLDER, "--write-scope", "café/"), None),
        ("renew", HOLDER, 1),
        ("transfer", (*HOLDER, *TO_HEIR), 2),
        ("release", HEIR, 3),
    ]:
        done = ok(lease(one, site, action, *options, version=version))
        before = lease_files(site)
        again = ok(lease(other, site, action, *options, version=version))
        assert (done["idempotent"], again["idempotent"]) == (False, True)
        assert again["lease"] == done["lease"] == ok(lease(other, site, "inspect"))["lease"]
        assert lease_files(site) == before
        one, other = other, one


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize(("dies", "recovers"), [("ours", "old_loopx"), ("old_loopx", "ours")])
def test_each_tool_recovers_from_the_other_s_prepared_receipt(legacy_site, dies, recovers, landed):
    site, directory = legacy_site, Path(legacy_site.layout.legacy_leases)
    path = Path(ok(lease(site.ours, site, "acquire", *HOLDER))["lease_path"])
    before = path.read_bytes()
    ok(lease(getattr(site, dies), site, "renew", *HOLDER, version=1))
    [receipt] = directory.glob(".lifecycle-operations/*.json")
    receipt.write_text(receipt.read_text().replace('"state": "committed"', '"state": "prepared"'))
    if not landed:
        path.write_bytes(before)

    again = ok(lease(getattr(site, recovers), site, "renew", *HOLDER, version=1))

    assert (again["idempotent"], again["lease"]["version"]) == (landed, 2)
    assert json.loads(receipt.read_bytes())["state"] == "committed"


def next_command(random, site, sent):
    """Mostly what the holder would send, with a share of retries and of mistakes."""
    if sent and random.random() < 0.15:
        return random.choice(sent[-4:])
    todos = ["work", "work", "work", "other", "other", "waiting", "claimed", "excluded"]
    todo = random.choice([*todos, "todo_action", "todo_repository", "todo_done", "todo_none"])
    held = ok(lease(site.ours, site, "inspect", todo=todo))["lease"] or {}
    is_held = held.get("status") == "active"
    actions = ["renew", "renew", "transfer", "release"] if is_held else ["acquire"] * 8
    action = random.choice([*actions, "acquire", "renew", "release", "inspect"])
    if action == "inspect":
        return action, todo, ()

    def either(right, *wrong):
        return right if right is not None and random.random() < 0.85 else random.choice(wrong)

    owners = ("agent-a", "agent-a", "agent-b", "agent-c", "agent-z")
    # No key of an earlier holder: LoopX lets that acquire again, and we do not.
    keys = (f"k{len(sent)}", f"j{len(sent)}", held.get("idempotency_key", "k"))
    proof = held if action != "acquire" or is_held else {}
    options = ["--owner", either(proof.get("owner"), *owners)]
    options += ["--idempotency-key", either(proof.get("idempotency_key"), *keys)]
    if action != "acquire" or random.random() < 0.3:
        options += ["--expected-version", either(held.get("version", 0), 0, 1, 2)]
    if action != "release":
        options += ["--ttl-seconds", either(3600, 3601)]
    if action == "acquire":
        options += random.choice([(), ("--write-scope", "src/**"), ("--write-scope", "é/a.py")])
    if action == "transfer":
        options += ["--new-owner", random.choice(owners)]
        options += ["--new-idempotency-key", random.choice(keys)]
    return action, todo, options


MORE_TODOS = """## Agent Todo
- [ ] For a person
  <!-- loopx:todo todo_id=todo_action task_class=user_action -->
- [ ] Elsewhere
  <!-- loopx:todo todo_id=todo_repository task_repository=git:example.com%2Fa%2Fb -->
- [x] Done
  <!-- loopx:todo todo_id=todo_done -->
"""


@pytest.mark.parametrize(
    ("seed", "mode", "length"),
    [(1, "legacy", 80), (2, "hard_lease", 80), (3, "soft_claim", 12), (4, "strict", 12)],
)
def test_a_seeded_sequence_gives_the_same_answers_and_files(
    new_site, warm_old_loopx, seed, mode, length
):
    ours, theirs, random, sent = new_site("legacy"), new_site("legacy"), Random(seed), []
    theirs.old_loopx = lambda *command: warm_old_loopx(*theirs.arguments(*command))
    for site in (ours, theirs):
        ok(lease(site.old_loopx, site, "acquire", *HOLDER))
        text = markdown(site).read_text().replace("## Agent Todo\n", MORE_TODOS)
        markdown(site).write_text(text.replace("---\n", f"---\nhandoff_mode: {mode}\n", 1))
    for step in range(length):
        if step % 20 == 19:
            for site in (ours, theirs):
                expire_one(site, step)
        action, todo, options = command = next_command(random, ours, sent)
        sent.append(command)
        for release in clearing_the_way(ours, action, options):
            assert ours.ours(*release).status == theirs.old_loopx(*release).status
        got, expected = (
            json.loads(timeless(site, lease(tool, site, action, *options, todo=todo).stdout))
            for site, tool in ((ours, ours.ours), (theirs, theirs.old_loopx))
        )
        if expected["ok"]:
            assert expected.items() <= got.items(), (command, got, expected)
        else:
            assert (got["ok"], got.get("error_code")) == (False, expected["error_code"]), command
            assert expected.keys() - got.keys() <= {"settlement"}, (command, expected)
    assert {name: timeless(ours, text) for name, text in lease_files(ours).items()} == {
        name: timeless(theirs, text) for name, text in lease_files(theirs).items()
    }


def expire_one(site, number):
    paths = sorted(Path(site.layout.legacy_leases).glob("*.json"))
    path = paths[number % len(paths)]
    text = re.sub('"expires_at": ".*"', '"expires_at": "2020-01-01T00:00:00Z"', path.read_text())
    path.write_text(text)


def test_concurrent_writers_of_both_tools_each_get_their_own_epoch(legacy_site):
    site = legacy_site

    def spawned(words, *more):
        return cli.spawn(*site.arguments(words, *more))

    def work(name, tool):
        grants = []
        for attempt in range(400):
            holder = ("--owner", "agent-a", "--idempotency-key", f"{name}-{attempt}")
            result = lease(tool, site, "acquire", *holder)
            if result.status:
                assert refused(result) == "todo_lease_conflict"
                continue
            version = result.json["lease"]["version"]
            ok(lease(tool, site, "renew", *holder, version=version))
            grants.append(ok(lease(tool, site, "release", *holder, version=version + 1))["lease"])
            if len(grants) == 3:
                break
        return grants

    with ThreadPoolExecutor(4) as pool:
        grants = [
            g for found in pool.map(work, "abcd", [spawned, site.old_loopx] * 2) for g in found
        ]
    assert sorted((grant["lease_epoch"], grant["version"]) for grant in grants) == [
        (epoch, 2 * epoch) for epoch in range(1, 13)
    ]


def test_promotion_under_loopx_s_writers_loses_nothing_that_they_were_told(legacy_site):
    site, told = legacy_site, {"versions": [1], "todos": []}
    ok(lease(site.old_loopx, site, "acquire", *HOLDER))

    def renew():
        for version in range(1, 100):
            if lease(site.old_loopx, site, "renew", *HOLDER, version=version).status:
                return
            told["versions"].append(version + 1)

    def add():
        for number in range(100):
            words = "todo add --role agent --task-class advancement_task"
            if (result := site.old_loopx(words, "--text", f"More {number}")).status:
                return
            told["todos"].append(result.json["todo_id"])

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(renew), pool.submit(add)]
        while min(map(len, told.values())) < 3 and not any(w.done() for w in writers):
            with suppress(TimeoutError):
                writers[0].result(0.05)
        ok(site.ours("goal promote --execute"))
    assert [writer.result() for writer in writers] == [None, None]
    assert 3 <= len(told["todos"]) < 100
    assert listed(site.ours("todo list")).keys() == {*site.todos.values(), *told["todos"]}
    assert ok(lease(site.ours, site, "inspect"))["lease"]["version"] == told["versions"][-1] >= 3


def test_a_goal_that_we_promote_is_served_by_2_1_1_and_refused_by_1_1_0(legacy_site, provider):
    site = legacy_site
    markdown(site).write_bytes(RICH_MARKDOWN.encode())
    site.todos, site.provider = {"work": "todo_work"}, provider
    revisions = ("completion_validation_revision", "completion_validation_revision_history")
    ours, old = (listed(tool("todo list"), *revisions) for tool in (site.ours, site.old_loopx))
    [shortened] = (todo for todo in old.values() if todo["text"].endswith("…"))
    assert ours == old | {shortened["todo_id"]: shortened | {"text": ("Long " * 120).strip()}}
    before = listed(site.loopx("todo list"))
    granted = ok(lease(site.old_loopx, site, "acquire", *HOLDER, "--write-scope", "src/**"))

    ok(site.ours("goal promote --execute", "--provider", provider))

    assert listed(site.loopx("todo list")) == before
    source = lease_files(site), markdown(site).read_bytes()
    refused(lease(site.old_loopx, site, "renew", *HOLDER, version=1))
    refused(lease(site.old_loopx, site, "acquire", *HEIR, todo="todo_checked"))
    refused(site.old_loopx("todo add --role agent --task-class advancement_task --text More"))
    assert (lease_files(site), markdown(site).read_bytes()) == source

    inspected = ok(lease(site.loopx, site, "inspect"))
    assert (inspected["active"], inspected["lease"]) == (True, granted["lease"])
    for version, tool in enumerate([site.loopx, site.ours, site.loopx], 1):
        assert ok(lease(tool, site, "renew", *HOLDER, version=version))["status"] == "applied"

    added = ok(site.loopx("todo add --role agent --task-class advancement_task --text More"))
    assert added["projection_delivery"] == "delivered", added
    assert listed(site.ours("todo list")).keys() == before.keys() | {added["todo_id"]}
    # LoopX still has the validation command, and the archived Todo still ends the wait.
    markdown(site).unlink()
    ok(lease(site.loopx, site, "acquire", *HEIR, todo="todo_checked"))
    proof = "--task-lease-idempotency-key execution-b --task-lease-expected-version 1"
    words = f"todo complete --todo-id todo_checked --agent-id agent-b {proof}"
    ok(site.loopx(f"{words} --evidence checked --no-follow-up"))
    ok(lease(site.loopx, site, "acquire", *HOLDER, todo="todo_after"))
    assert site.audit() >= 8
