"""A live lease keeps others out until it ends, and one whose scope has gone never comes back."""

import json

import pytest

from loopx_sqlite.leases import times
from tests.support.goals import START, refusal
from tests.support.unpromoted import Unpromoted

RIVAL = {"owner": "agent-b", "idempotency_key": "execution-b"}
SRC = {"write_scopes": ["src/"]}


@pytest.fixture(params=["store", "lease files"])
def anywhere(request, project, tmp_path_factory):
    if request.param == "store":
        yield project
    else:
        with Unpromoted(tmp_path_factory.mktemp("unpromoted")) as made:
            yield made


def register(project, *agents):
    registry = json.loads(project.registry.read_text())
    registry["goals"][0]["coordination"]["registered_agents"] = list(agents)
    project.registry.write_text(json.dumps(registry))


def grant_as_loopx(project, scope, *, seconds_later):
    """A lease on todo_other, written without ending any other."""
    now = START + seconds_later
    record = project.goal.inspect("todo_work").lease.as_json() | RIVAL
    record |= {"todo_id": "todo_other", "write_scopes": [scope], "version": 1}
    record |= dict.fromkeys(("acquired_at", "updated_at"), times.stamp(now))
    record["expires_at"] = times.stamp(now + 600)
    project.edit(lambda state: state["leases"].insert(0, record))


def test_a_holder_that_is_taken_out_of_the_registry_keeps_its_todo_and_scope(anywhere):
    anywhere.acquire(**SRC)
    register(anywhere, "agent-b")

    with anywhere.refuses("todo_lease_conflict"):
        anywhere.acquire(**RIVAL)
    with anywhere.refuses("write_scope_conflict"):
        anywhere.acquire("todo_other", **RIVAL, **SRC)
    seen = anywhere.goal.inspect("todo_work")
    assert (seen.active, seen.keeps_others_out) == (False, True)

    register(anywhere, "agent-a", "agent-b")
    assert anywhere.renew(1).status == "applied"


def test_a_grant_ends_the_expired_lease_that_a_clock_step_could_revive(anywhere):
    anywhere.acquire(**SRC)
    anywhere.clock.now += 601
    anywhere.acquire("todo_other", **RIVAL, write_scopes=["src/main.py"])
    anywhere.clock.now -= 2

    with anywhere.refuses("lease_not_active"):
        anywhere.renew(1)
    with anywhere.refuses("lease_not_active"):
        anywhere.transfer(1)
    with anywhere.refuses("idempotency_key_reuse"):
        anywhere.acquire(**SRC)
    assert anywhere.goal.inspect("todo_work").status == "expired"
    assert anywhere.renew(1, "todo_other", **RIVAL).status == "applied"


def test_the_history_shows_the_lease_that_a_grant_ended(project):
    project.acquire(**SRC)
    project.clock.now += 601
    granted = project.acquire("todo_other", **RIVAL, **SRC)

    ended, taken = project.goal.history(limit=1)
    assert (ended.action, ended.owner, ended.cursor) == ("expire", "agent-a", granted.cursor)
    assert (taken.action, taken.owner) == ("acquire", "agent-b")


@pytest.mark.parametrize(("scope", "seconds_later"), [("src/", 1), ("src/", 601), ("./src", 601)])
def test_where_loopx_granted_the_scope_again_the_earlier_lease_loses(project, scope, seconds_later):
    project.acquire(**SRC)
    grant_as_loopx(project, scope, seconds_later=seconds_later)

    assert project.goal.inspect("todo_work").status == "lease_superseded"
    for request in (project.renew, project.transfer, project.complete):
        with project.refuses("lease_superseded"):
            request(1)
    with project.refuses("lease_superseded"):
        project.acquire(**SRC)


def test_a_superseded_lease_stays_void_once_the_later_one_is_released_and_replaced(project):
    project.acquire(**SRC)
    grant_as_loopx(project, "src/", seconds_later=5)
    project.clock.now += 10
    project.release(1, "todo_other", **RIVAL)
    with project.refuses("lease_superseded"):
        project.renew(1)

    project.acquire("todo_other", owner="agent-c", idempotency_key="unscoped")
    with project.refuses("lease_revoked"):
        project.renew(1)


def test_two_leases_that_loopx_granted_side_by_side_both_renew(project):
    project.acquire(write_scopes=["src"])
    grant_as_loopx(project, "src/main.py", seconds_later=5)

    assert project.renew(1).status == "applied"
    assert project.renew(1, "todo_other", **RIVAL).status == "applied"


def test_revoking_spends_the_key_at_once_and_lets_others_in_after_the_delay(anywhere):
    anywhere.acquire(**SRC)
    revoked = anywhere.goal.revoke("todo_work", epoch=1, reason="the host is gone")

    assert (revoked.status, revoked.lease.revocation["reason"]) == ("applied", "the host is gone")
    assert anywhere.goal.inspect("todo_work").status == "lease_revoked"
    for key in ("execution-a", revoked.lease.idempotency_key):
        for request in (anywhere.renew, anywhere.transfer, anywhere.release):
            with anywhere.refuses("lease_revoked"):
                request(revoked.lease.version, idempotency_key=key)
    with anywhere.refuses("lease_revoked"):
        anywhere.acquire(**SRC)

    anywhere.clock.now += 14
    with anywhere.refuses("todo_lease_conflict"):
        anywhere.acquire(**RIVAL)
    with anywhere.refuses("write_scope_conflict"):
        anywhere.acquire("todo_other", **RIVAL, **SRC)
    anywhere.clock.now += 1
    assert anywhere.acquire(**RIVAL).lease.lease_epoch == 2


def test_revoking_again_shortens_the_delay_and_never_lengthens_it(anywhere):
    anywhere.acquire()
    anywhere.clock.now += 0.5

    def revoke(seconds):
        return anywhere.goal.revoke("todo_work", epoch=1, delay_seconds=seconds).lease

    mistaken = revoke(15_000)
    assert revoke(15_000) == revoke(20_000) == mistaken
    shortened = revoke(15)
    assert (shortened.expiry, shortened.revocation) == (START + 16, mistaken.revocation)
    assert revoke(0).execution_key == "execution-a"
    assert anywhere.acquire(**RIVAL).lease.lease_epoch == 2


def test_a_revoked_holder_cannot_complete(project):
    project.acquire()
    project.goal.revoke("todo_work", epoch=1)
    with project.refuses("lease_revoked"):
        project.complete(1)


def test_a_resent_revocation_never_touches_a_later_holder(any_project):
    goal = any_project.goal
    any_project.acquire()
    first = goal.revoke("todo_work", epoch=1, delay_seconds=0)
    later = any_project.acquire(**RIVAL).lease

    again = goal.revoke("todo_work", epoch=1, delay_seconds=0)
    assert (again.status, again.cursor) == ("replayed", first.cursor)
    assert (goal.inspect("todo_work").lease, goal.inspect("todo_work").active) == (later, True)
    assert [event.action for event in goal.history()] == ["acquire", "revoke", "acquire"]


def test_revoking_another_epoch_is_refused(anywhere):
    anywhere.acquire()
    anywhere.transfer(1)
    for epoch in (1, 3):
        with anywhere.refuses("lease_epoch_mismatch"):
            anywhere.goal.revoke("todo_work", epoch=epoch)
    with refusal("invalid_delay"):
        anywhere.goal.revoke("todo_work", epoch=2, delay_seconds=-1)


def test_revoking_an_expired_lease_does_not_bring_it_back_for_the_delay(project):
    project.acquire()
    project.clock.now += 600
    project.goal.revoke("todo_work", epoch=1)
    assert project.acquire(**RIVAL).status == "applied"


def test_the_command_revokes_without_a_key_or_a_registered_holder(project):
    project.acquire()
    register(project, "agent-b")
    done = project.call("task-lease revoke --todo-id todo_work --epoch 1 --reason gone").json
    assert (done["status"], done["action"], done["reason"]) == ("applied", "revoke", "gone")
