import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopx_sqlite import (
    Busy,
    Goal,
    LeaseLost,
    OutcomeUnknown,
    Refused,
    StoreDamaged,
    StoreUnavailable,
)
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.holding import keeper, retrying
from tests.holding.support import actions, hold, intercept, lose_first_response, status
from tests.supervision.processes import PATIENCE_SECONDS, until
from tests.support.goals import GOAL_ID, Project, refusal
from tests.support.unpromoted import Unpromoted

pytestmark = pytest.mark.usefixtures("rare_reads")


def renew_directly(project, version, ttl_seconds):
    holder = {"owner": "agent-a", "idempotency_key": "execution-a"}
    with project.open() as goal:
        goal.renew("todo_work", **holder, expected_version=version, ttl_seconds=ttl_seconds)


def failing(error):
    def instead(send, count):
        raise error

    return instead


def test_a_block_holds_the_lease_renews_it_after_a_third_and_releases_it(any_project):
    with hold(any_project, write_scopes=["src/"]) as lease:
        assert (lease.epoch, lease.lease.write_scopes) == (1, ["src/"])
        any_project.clock.now += 199
        lease.refresh()
        assert lease.lease.version == 1
        any_project.clock.now += 1
        lease.refresh()
        assert (lease.lease.version, lease.lease.expiry) == (2, any_project.clock.now + 600)

    assert actions(any_project) == ["acquire", "renew", "release"]
    assert lease.released
    assert not lease.lost.is_set()
    with refusal("lease_not_held"):
        lease.check()
    with refusal("hold_already_used"), lease:
        pass


def test_it_renews_unasked(project, frequent_reads):
    with hold(project) as lease:
        project.clock.now += 200
        until(lambda: lease.lease.version == 2)


def test_each_hold_makes_a_key_of_its_own(project):
    for epoch in (1, 2):
        with hold(project, idempotency_key=None) as lease:
            assert lease.epoch == epoch


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"ttl_seconds": 2}, "invalid_ttl"),
        ({"wait_seconds": -1}, "invalid_wait"),
        ({"wait_seconds": float("nan")}, "invalid_wait"),
        ({"margin_seconds": 201}, "invalid_margin"),
        ({"write_scopes": "src"}, "invalid_write_scope"),
        ({"write_scopes": ["src"], "adopt": "key"}, "invalid_adoption"),
        ({"owner": "agent-z", "wait_seconds": 600}, "owner_not_registered"),
    ],
)
def test_a_hold_that_cannot_work_is_refused_at_once(project, options, code):
    with project.refuses(code), hold(project, **options):
        pass


@pytest.mark.parametrize("skew_seconds", [-600, 600])
def test_the_deadline_follows_the_goals_clock_and_not_the_hosts(project, skew_seconds):
    goal = Goal.open(GOAL_ID, project.registry, clock=lambda: time.time() + skew_seconds)
    with goal, goal.hold("todo_work", owner="agent-a", ttl_seconds=300) as lease:
        true_seconds = goal.inspect("todo_work").seconds_left - 10
        assert true_seconds - PATIENCE_SECONDS < lease.deadline.seconds_left() <= true_seconds


def test_the_deadline_allows_for_an_expiry_that_was_rounded_down(project):
    project.clock.now += 0.999
    with hold(project, margin_seconds=0) as lease:
        assert lease.deadline.seconds_left() <= 599.002


def test_a_replayed_acquire_gets_the_time_that_is_left_and_not_a_new_ttl(project):
    def late_replay(send, count):
        project.clock.now += 150 * (count == 2)
        return lose_first_response(send, count)

    intercept(project, "acquire", late_replay)
    with hold(project, margin_seconds=0) as lease:
        assert 400 < lease.deadline.seconds_left() <= 450


@pytest.mark.parametrize("kind", [Project, Unpromoted])
def test_two_holds_never_share_a_lease_through_its_key(tmp_path, kind):
    with kind(tmp_path) as project, hold(project) as first:
        with project.refuses("idempotency_key_reuse"), hold(project, wait_seconds=600):
            pass
        first.refresh()


@pytest.mark.parametrize("kind", [Project, Unpromoted])
def test_only_one_hold_adopts_a_lease_and_it_keeps_the_scopes(tmp_path, kind):
    adopting = {"idempotency_key": None, "adopt": "execution-a"}
    with kind(tmp_path) as project:
        project.acquire(write_scopes=["src/"], ttl_seconds=60)
        with hold(project, **adopting) as lease:
            assert (lease.epoch, lease.lease.write_scopes) == (2, ["src/"])
            with project.refuses("lease_cas_mismatch"), hold(project, **adopting):
                pass
            lease.refresh()
        assert status(project) == "released"


def test_a_slow_reading_of_the_clock_neither_lengthens_nor_shortens_the_lease(project, host):
    def slow(send, count):
        if count == 1:
            host(time=100, monotonic=100)
            project.clock.now += 100
        return send()

    with hold(project, margin_seconds=0) as lease:
        intercept(project, "inspect", slow)
        lease.refresh()
        assert 450 < lease.deadline.seconds_left() <= 500


@pytest.mark.parametrize("action", ["acquire", "renew", "release"])
def test_a_lost_response_is_resent_unchanged_and_acts_once(project, action):
    requests = intercept(project, action, lose_first_response)
    with hold(project) as lease:
        project.clock.now += 300
        lease.refresh()
        lease.refresh()
        assert lease.lease.version == 2

    assert requests == [requests[0]] * 2
    assert actions(project) == ["acquire", "renew", "release"]
    assert lease.released


def test_an_acquire_that_stays_in_doubt_is_reported_so_and_not_left_held(project, monkeypatch):
    monkeypatch.setattr(retrying, "_PATIENCE_SECONDS", 0)
    busy = failing(Busy("lock_acquire_timeout", "Nothing was written."))
    intercept(project, "acquire", lambda send, n: (busy if n > 1 else lose_first_response)(send, n))
    with pytest.raises(OutcomeUnknown), hold(project):
        pass
    until(lambda: status(project) == "released")


def test_a_replayed_renewal_is_history_and_grants_no_time(project):
    def late_replay(send, count):
        if count == 2:
            renew_directly(project, 2, 450)
        return lose_first_response(send, count)

    intercept(project, "renew", late_replay)
    with hold(project, margin_seconds=0) as lease:
        project.clock.now += 300
        lease.refresh()
        lease.refresh()
        assert lease.lease.version == 3
        assert lease.deadline.seconds_left() <= 450


@pytest.mark.parametrize("kind", [Busy, StoreUnavailable])
def test_a_store_in_trouble_is_retried_and_is_no_loss(project, kind):
    mended = threading.Event()

    def troubled(send, count):
        if not mended.is_set():
            raise kind("some_trouble", "it is in trouble")
        return send()

    intercept(project, "renew", troubled)
    with hold(project) as lease:
        project.clock.now += 300
        lease.refresh()
        assert isinstance(lease.trouble, kind)
        mended.set()
        lease.refresh()
        assert (lease.trouble, lease.lease.version) == (None, 2)


def test_trouble_that_lasts_until_the_deadline_is_named_as_the_cause(project):
    intercept(project, "renew", failing(Busy("lock_acquire_timeout", "process 7 held the lock")))
    lease = hold(project).__enter__()
    project.clock.now += 300
    lease.refresh()
    project.clock.now += 295
    with refusal("lease_not_renewed") as raised:
        lease.refresh()
    assert lease.close() is raised.value
    assert raised.value.facts["cause_code"] == "lock_acquire_timeout"
    assert "process 7 held the lock" in raised.value.message


@pytest.mark.parametrize(
    "error",
    [
        Refused("goal_acceptance_stale", "no"),
        StoreDamaged("store", [Fault(1, "commit_missing", "commits")]),
        ZeroDivisionError(),
    ],
)
def test_a_definite_failure_to_renew_is_a_loss_at_once(project, error):
    intercept(project, "renew", failing(error))
    lease = hold(project).__enter__()
    project.clock.now += 300
    with pytest.raises(LeaseLost) as raised:
        lease.refresh()
    assert raised.value.__cause__ is error
    assert status(project) == "active"  # Others stay out until the work has stopped.
    lease.close()
    assert status(project) == "released"


def test_a_loss_leaves_the_command_that_its_cause_suggests_fit_to_paste(project):
    advice = "Do this:\n  loopx-sqlite goal show --goal-id example-goal"
    with refusal("some_rule") as raised, hold(project) as lease:
        intercept(project, "renew", failing(Refused("some_rule", advice)))
        project.clock.now += 300
        lease.refresh()
    assert f"{advice}\n" in raised.value.message


def expire(project):
    project.clock.now += 600


def take_over(project):
    expire(project)
    project.acquire(owner="agent-b", idempotency_key="execution-b")


def release_and_take(project):
    project.release(1)
    project.acquire(owner="agent-b", idempotency_key="execution-b")


def revoke_and_take(project):
    project.goal.revoke("todo_work", epoch=1, delay_seconds=0)
    project.acquire(owner="agent-b", idempotency_key="execution-b")


ENDINGS = [
    (lambda project: project.goal.revoke("todo_work", epoch=1), "lease_revoked"),
    (lambda project: project.goal.revoke("todo_work", epoch=1, delay_seconds=0), "lease_revoked"),
    (revoke_and_take, "lease_revoked"),
    (expire, "lease_expired"),
    (take_over, "lease_taken"),
    (release_and_take, "lease_released"),
    (lambda project: project.release(1), "lease_released"),
    (lambda project: project.transfer(1), "lease_transferred"),
    (lambda project: project.edit_todo(excluded_agents=["agent-a"]), "owner_excluded_from_todo"),
]


@pytest.mark.parametrize(("end", "code"), ENDINGS)
def test_leaving_the_block_after_an_unnoticed_loss_raises(project, end, code):
    with refusal(code), hold(project):
        end(project)
    seen = project.goal.inspect("todo_work")
    assert seen.active == (seen.lease.owner == "agent-b")


def test_a_loss_sets_the_event_calls_back_once_and_fails_the_check(project, frequent_reads):
    told = []
    lease = hold(project, on_lost=told.append).__enter__()
    project.transfer(1)
    assert lease.lost.wait(PATIENCE_SECONDS)
    with refusal("lease_transferred") as raised:
        lease.check()
    with refusal("lease_transferred"):
        lease.release()
    assert until(lambda: told) == [raised.value]


@pytest.mark.parametrize(("leave", "seen"), [(sys.exit, LeaseLost), (lambda: 1 / 0, Exception)])
def test_no_way_out_of_the_block_hides_a_loss(project, leave, seen):
    def work():
        with hold(project):
            project.transfer(1)
            leave()

    with pytest.raises(seen, match="lease_transferred"):
        work()


@pytest.mark.parametrize("moved", [{"time": 595}, {"monotonic": 595, "time": -3600}])
def test_either_clock_ends_the_lease_while_the_store_does_not_answer(project, host, moved):
    answer, told = threading.Event(), threading.Event()
    lease = hold(project, on_lost=lambda loss: told.set()).__enter__()
    intercept(project, "inspect", lambda send, count: answer.wait() and send())
    host(**moved)
    assert told.wait(PATIENCE_SECONDS)
    answer.set()
    with refusal("lease_not_renewed"):
        lease.release()


def test_a_hung_renewal_neither_hangs_the_exit_nor_revives_the_lease(
    project, monkeypatch, frequent_reads
):
    monkeypatch.setattr(keeper, "_RELEASE_WAIT_SECONDS", 0.05)
    answer = threading.Event()
    requests = intercept(project, "renew", lambda send, count: answer.wait() and send())
    with hold(project) as lease:
        project.clock.now += 200
        until(lambda: requests)

    assert not lease.released
    answer.set()
    until(lambda: lease.released)
    assert actions(project) == ["acquire", "renew", "release"]


def test_a_renewal_that_lands_just_before_the_release_costs_it_another_try(project):
    def overtaken(send, count):
        if count == 1:
            project.renew(1)
        return send()

    intercept(project, "release", overtaken)
    with hold(project):
        pass
    assert actions(project) == ["acquire", "renew", "release"]


def test_the_work_may_renew_first(project):
    def overtaken(send, count):
        if count == 1:
            renew_directly(project, 1, 2700)
        return send()

    intercept(project, "renew", overtaken)
    with hold(project) as lease:
        project.clock.now += 300
        lease.refresh()
        assert lease.deadline.seconds_left() > 2000


def test_complete_closes_the_todo_at_the_current_version(project):
    with hold(project) as lease:
        project.renew(1)
        assert lease.complete(evidence="done").status == "applied"
    assert actions(project) == ["acquire", "renew", "complete"]
    assert not lease.lost.is_set()


def test_completing_the_todo_through_the_goal_ends_the_lease_and_is_no_failure(project):
    with hold(project) as lease:
        project.complete(1)
        with refusal("todo_completed"):
            lease.refresh()
    assert actions(project) == ["acquire", "complete"]


@pytest.mark.parametrize("todo_id", ["todo_work", "todo_other"])
def test_waiting_for_a_todo_or_scope_only_reads_until_it_is_free(project, todo_id):
    project.acquire(write_scopes=["src/"])
    acquires = intercept(project, "acquire", lambda send, count: send())

    def freed_later(send, count):
        if count == 3:
            project.release(1)
        return send()

    intercept(project, "inspect", freed_later)
    options = {"owner": "agent-b", "idempotency_key": None, "write_scopes": ["src/a.py"]}
    with hold(project, todo_id, wait_seconds=600, **options):
        assert len(acquires) == 2


@pytest.mark.parametrize(
    "disable",
    [
        lambda project: project.goal.revoke("todo_work", epoch=1),
        lambda project: project.edit_todo(excluded_agents=["agent-a"]),
    ],
    ids=["revoked", "holder ineligible"],
)
def test_waiting_outlasts_a_lease_that_is_unusable_but_keeps_others_out(project, disable):
    def ends_later(send, count):
        project.clock.now += 600 * (count == 3)
        return send()

    project.acquire()
    disable(project)
    acquires = intercept(project, "acquire", lambda send, count: send())
    intercept(project, "inspect", ends_later)
    with hold(project, owner="agent-b", idempotency_key=None, wait_seconds=600):
        assert len(acquires) == 2


def test_a_wait_that_runs_out_gives_the_refusal(project):
    project.acquire(idempotency_key="another")
    with project.refuses("todo_lease_conflict"), hold(project, wait_seconds=0.05):
        pass


def test_an_acquire_that_lands_after_the_wait_was_given_up_is_released(project, monkeypatch):
    monkeypatch.setattr(keeper, "_STALLED_WAIT_SECONDS", 0.01)
    answer = threading.Event()
    requests = intercept(project, "acquire", lambda send, count: answer.wait() and send())
    lease = hold(project)
    lease.start()
    until(lambda: requests)
    lease.close()
    answer.set()
    until(lambda: lease.released)
    assert actions(project) == ["acquire", "release"]


def test_threads_take_turns_through_one_goal(project):
    log = []

    def work(_):
        with hold(project, idempotency_key=None, wait_seconds=PATIENCE_SECONDS) as lease:
            log.append(lease.epoch)
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(lambda _: lease.refresh(), range(2)))
            log.append(lease.epoch)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert log == [1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_neither_holds_nor_releases_its_parents_lease(project):
    with hold(project) as lease:
        pid = os.fork()
        if pid == 0:
            try:
                project.clock.now += 300
                for call in (lease.check, lease.refresh, lease.complete):
                    with refusal("lease_not_held"):
                        call()
                assert lease.lost.is_set()
                lease.__exit__(None, None, None)
                with hold(project, "todo_other"):
                    pass
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        lease.refresh()
        assert actions(project) == ["acquire"]
    assert project.goal.inspect("todo_other").status == "released"
