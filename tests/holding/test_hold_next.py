"""`Goal.hold_next`, and `Hold.fail`."""

import asyncio

import pytest

from loopx_sqlite import Busy, OutcomeUnknown
from loopx_sqlite.holding import retrying
from tests.holding.support import actions, hold, intercept, lose_first_response, status
from tests.supervision.processes import until
from tests.support.goals import refusal

pytestmark = pytest.mark.usefixtures("rare_reads")


def hold_next(project, **options):
    return project.goal.hold_next(**{"owner": "agent-a", "ttl_seconds": 600} | options)


def reasons(project):
    return [failure["reason"] for failure in project.goal.show_todo("todo_work").failures]


def hold_everything(project):
    for todo_id in ("todo_work", "todo_other"):
        project.acquire(todo_id, owner="agent-b")


def test_each_hold_gets_another_todo_until_none_is_ready(any_project):
    with hold_next(any_project) as first, hold_next(any_project) as second:
        assert (first.todo_id, first.text) == ("todo_work", "Do todo_work")
        assert second.todo_id == "todo_other"
        with any_project.refuses("no_todo_ready"), hold_next(any_project):
            pass
    assert actions(any_project) == ["acquire", "release"]
    assert reasons(any_project) == []


def test_it_names_no_todo_before_the_block(project):
    with refusal("lease_not_held"):
        _ = hold_next(project).todo_id


def test_fail_records_the_reason_at_the_current_version(project):
    with hold(project) as lease:
        project.renew(1)
        lease.fail("the tests fail")
    assert actions(project) == ["acquire", "renew", "fail"]
    assert reasons(project) == ["the tests fail"]
    assert not lease.lost.is_set()


def test_a_failure_that_is_refused_leaves_the_lease_held(project):
    with hold(project) as lease:
        with project.refuses("invalid_reason"):
            lease.fail("")
        lease.refresh()


def test_failing_the_todo_through_the_goal_is_a_loss(project):
    with refusal("todo_failed"), hold(project):
        project.goal.fail_todo(
            "todo_work", owner="agent-a", idempotency_key="execution-a", reason="no"
        )


@pytest.mark.parametrize(
    ("action", "ending"),
    [("acquire_next", "complete"), ("complete_todo", "complete"), ("fail_todo", "fail")],
)
def test_a_lost_response_is_resent_and_acts_once(project, action, ending):
    requests = intercept(project, action, lose_first_response)
    with hold_next(project) as lease:
        lease.fail("no") if ending == "fail" else lease.complete()
    assert requests == [requests[0]] * 2
    assert [event.action for event in project.goal.history()] == [ending, "acquire"]


def test_a_grant_that_stays_in_doubt_is_found_by_its_key_and_released(project, monkeypatch):
    def never_answered(send, count):
        if count == 1:
            lose_first_response(send, count)
        raise Busy("lock_acquire_timeout", "Nothing was written.")

    monkeypatch.setattr(retrying, "_PATIENCE_SECONDS", 0)
    intercept(project, "acquire_next", never_answered)
    with pytest.raises(OutcomeUnknown), hold_next(project):
        pass
    until(lambda: status(project) == "released")


def test_a_lease_that_ran_out_counts_though_the_hold_then_releases_it(project):
    with refusal("lease_expired"), hold_next(project):
        project.clock.now += 600
    with hold_next(project) as lease:
        assert lease.todo_id == "todo_other"
    assert len(reasons(project)) == 1


@pytest.mark.parametrize("options", [{"wait_seconds": 600}, {"drain": True}])
def test_waiting_only_reads_until_a_todo_is_ready(project, options):
    def freed_later(send, count):
        if count == 3:
            project.release(1, "todo_other", owner="agent-b")
        return send()

    hold_everything(project)
    attempts = intercept(project, "acquire_next", lambda send, count: send())
    intercept(project, "backlog", freed_later)
    with hold_next(project, **options) as lease:
        assert (lease.todo_id, len(attempts)) == ("todo_other", 2)


def test_a_drain_stops_waiting_when_the_others_finish_everything(project):
    def finished_later(send, count):
        if count == 2:
            for todo_id in ("todo_work", "todo_other"):
                project.complete(1, todo_id, owner="agent-b")
        return send()

    hold_everything(project)
    intercept(project, "backlog", finished_later)
    with refusal("no_todo_ready"), hold_next(project, drain=True):
        pass


def test_tasks_of_one_loop_drain_a_backlog(project):
    project.goal.import_todos([{"text": f"Do {number}"} for number in range(8)])
    done = []

    async def work():
        with refusal("no_todo_ready"):
            while True:
                async with hold_next(project, drain=True) as lease:
                    if lease.todo_id == "todo_work" and lease.epoch == 1:
                        await lease.fail_async("once")
                    else:
                        done.append((await lease.complete_async()).todo_id)

    async def main():
        await asyncio.gather(work(), work(), work())

    asyncio.run(main())
    assert len(done) == len(set(done)) == 10


def test_a_todo_held_by_name_reserves_its_own_scopes_unless_others_are_given(project):
    goal = project.goal
    for todo_id in ("todo_work", "todo_other"):
        goal.update_todo(todo_id, write_scopes=["src/"])
    with goal.hold("todo_work", owner="agent-a"):
        with project.refuses("no_todo_ready"), goal.hold_next(owner="agent-b"):
            pass
        with project.refuses("write_scope_conflict"), goal.hold("todo_other", owner="agent-b"):
            pass
        with goal.hold("todo_other", owner="agent-b", write_scopes=["docs/"]) as held:
            assert held.lease.write_scopes == ["docs/"]
