"""Whatever the damage, doing just what the product advises first ends in a Goal that works."""

import shlex
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from loopx_sqlite import testing
from loopx_sqlite.contract import lost
from loopx_sqlite.sqlite import salvage
from loopx_sqlite.sqlite.backup import copy_store
from tests.damage.specimen import attempt, damage_named
from tests.damage.test_byte_flips import PAGE_BYTES, flips
from tests.support.cli import call

BACKUP_ENDS = 50
WHOLE, WITH_LOSS, RESTORED = "mended whole", "mended with loss", "restored"
HARMLESS = "nothing to mend"


@pytest.fixture(params=["no backup", "older backup"])
def backup(request, specimen, tmp_path):
    if request.param == "no backup":
        return None
    testing.roll_back(older := testing.copy(specimen.path, tmp_path / "older"), BACKUP_ENDS)
    copy_store(older, path := f"{tmp_path}/backup.sqlite")
    return path


def follow_advice(specimen, backup):
    """Run the first command that each answer suggests. Returns the plan that was carried out."""
    answer = specimen.project.call("db verify").json
    if answer["ok"] or "faults" not in answer:
        return answer
    for _ in range(4):
        commands = [c for c in answer["next_commands"] if backup or "BACKUP" not in c]
        assert not any("--execute" in c for c in commands if "restore" in c or "-loss" in c)
        words = [backup if word == "BACKUP" else word for word in shlex.split(commands[0])[1:]]
        answer = call("--format", "json", *words).json
        if answer["ok"]:
            done = call("--format", "json", *words, "--execute").json
            assert done["ok"], done
            return answer
        assert "next_commands" in answer, answer
    raise AssertionError("the advice goes round in a circle")


def surviving_cursors(specimen):
    with closing(testing.open_store(specimen.path)) as store:
        found = {entry.cursor: entry[2:] for entry in store.log(limit=1000)}
    return {e.cursor for e, _ in specimen.page.transactions if found.get(e.cursor) == e[2:]}


def outcome(specimen, backup):
    # The restore's way of proving, which shares no code with the repair's but the SQL.
    provable = {entry.cursor for entry, _ in salvage.provable_commits(specimen.path)}
    plan = follow_advice(specimen, backup)
    assert plan["ok"], plan

    goal = specimen.open()
    assert goal.verify() == []
    kept = surviving_cursors(specimen)
    gone = set(specimen.requests) - kept
    assert provable <= kept
    if plan.get("status") == "planned":
        check_restored(specimen, goal, plan, gone)
        return RESTORED

    runs = plan["loss"]["cursors"] if plan["loss"] else []
    assert gone == {c for first, last in runs for c in range(int(first), int(last) + 1)}
    assert goal.authority.store().head().projection == specimen.head.projection
    for cursor in gone:
        check_lost(specimen, goal, cursor, plan["loss"]["operation_ids"].get(str(cursor)))
    if replayable := kept & specimen.renewals.keys():
        after_the_loss = [cursor for cursor in replayable if cursor > max(gone, default=0)]
        resend, original = specimen.calls(min(after_the_loss or replayable))["resend"]
        assert resend(goal) == original
    assert specimen.renew(goal).lease.as_json() == specimen.next_lease
    return WITH_LOSS if gone else WHOLE if plan["faults"] else HARMLESS


def check_lost(specimen, goal, cursor, named):
    store = goal.authority.store()
    assert lost.is_placeholder(store.log(cursor + 1, 1)[0])
    if named:
        assert named == specimen.requests[cursor].operation_id
        assert store.commit(specimen.requests[cursor]).kind == "operation_id_exists"
        if cursor in specimen.renewals:
            assert attempt(specimen.calls(cursor)["resend"][0], goal).code == "receipt_lost"


def check_restored(specimen, goal, plan, gone):
    if plan["commits_lost"] == "unknown":
        assert plan["commits_lost_at_least"] <= len(gone)
    else:
        assert plan["commits_lost"] == len(gone)
    todos = {todo.todo_id for todo in goal.list_todos()}
    assert plan["todos_lost"] in ("unknown", sorted({"todo_work", "todo_other"} - todos))
    assert goal.leases(active=True) == []
    if "todo_work" not in todos:
        goal.add_todo("Do it again", todo_id="todo_work")
    lease = goal.acquire("todo_work", owner="agent-b", idempotency_key="afterwards").lease
    assert lease.lease_epoch > specimen.next_lease["lease_epoch"]


def totals_of(specimen, backup, cases, watchdog):
    totals, failures = Counter(), []
    for name, damage in cases:
        watchdog()
        specimen.reset()
        damage(specimen.path)
        try:
            totals[outcome(specimen, backup)] += 1
        except Exception as failure:
            failure.add_note(name)
            failures.append(failure)
    print(f"\n{'older' if backup else 'no'} backup: {totals.total()} cases: {dict(totals)}")
    if failures:
        raise ExceptionGroup("the advice failed", failures)
    return totals


def flipping(places):
    for offset, mask in places:
        yield f"byte {offset}, mask {mask}", lambda p, o=offset, m=mask: testing.flip_byte(p, o, m)


@pytest.mark.parametrize(
    ("name", "alone", "with_backup"),
    [
        ("file:header_overwritten", WHOLE, WHOLE),
        ("commits@33:deleted", WITH_LOSS, WHOLE),
        ("commits.receipts@70:garbled", WITH_LOSS, WITH_LOSS),
        ("history:rolled_back", RESTORED, RESTORED),
    ],
)
def test_the_first_advice_loses_least(specimen, backup, name, alone, with_backup):
    damage_named(specimen.path, name).apply(specimen.path)

    assert outcome(specimen, backup) == (with_backup if backup else alone)


def test_it_mends_a_sample_of_flipped_bytes(specimen, watchdog):
    totals = totals_of(specimen, None, flipping(flips(specimen, 6, seed=6)), watchdog)

    assert totals[WHOLE] + totals[WITH_LOSS]


@pytest.mark.soak
def test_it_holds_for_every_named_damage(specimen, backup, watchdog):
    cases = [(d.name, d.apply) for d in testing.damages(specimen.path)]

    totals = totals_of(specimen, backup, cases, watchdog)

    assert totals[WHOLE] > totals[WITH_LOSS] > totals[RESTORED] > 0


@pytest.mark.soak
def test_it_holds_for_seeded_byte_flips(specimen, backup, watchdog):
    totals = totals_of(specimen, backup, flipping(flips(specimen, 2000, seed=2000)), watchdog)

    assert totals[RESTORED] < totals.total() / 50


@pytest.mark.soak
def test_no_byte_of_the_header_or_the_schema_costs_a_commit(specimen, watchdog):
    page = Path(specimen.path).read_bytes()[:PAGE_BYTES]
    places = [(at, mask) for at in range(120) for mask in (1 << at % 8, 0xFF)]
    places += [(at, 1 << at % 8) for at in range(120, PAGE_BYTES, 9) if page[at]]

    assert totals_of(specimen, None, flipping(places), watchdog).keys() == {WHOLE, HARMLESS}
