"""`async with` on a hold: the loop keeps turning, and cancelling leaves nothing renewed."""

import asyncio
import threading

import pytest

from loopx_sqlite import LeaseLost
from tests.holding.support import actions, hold, intercept, status
from tests.supervision.processes import PATIENCE_SECONDS, until
from tests.support.goals import refusal

pytestmark = pytest.mark.usefixtures("frequent_reads")


def run(main):
    return asyncio.run(asyncio.wait_for(main(), PATIENCE_SECONDS))


async def eventually(condition):
    while not condition():
        await asyncio.sleep(0.005)


def forever():
    return asyncio.Event().wait()


def test_no_request_is_made_on_the_loops_thread(project):
    threads = set()

    def noting_the_thread(send, count):
        threads.add(threading.current_thread())
        return send()

    for action in ("acquire", "inspect", "renew", "release", "complete_todo", "show_todo"):
        intercept(project, action, noting_the_thread)

    async def main():
        async with hold(project) as lease:
            project.clock.now += 300
            await eventually(lambda: lease.lease.version == 2)
        async with hold(project, idempotency_key=None) as lease:
            assert lease.text == "Do todo_work"
            await lease.complete_async(evidence="done")

    run(main)
    assert threading.current_thread() not in threads
    assert actions(project) == ["acquire", "renew", "release", "acquire", "complete"]


def test_tasks_of_one_loop_wait_for_each_other(project):
    log = []

    async def work():
        async with hold(project, idempotency_key=None, wait_seconds=PATIENCE_SECONDS) as lease:
            log.append(lease.epoch)
            await asyncio.sleep(0.01)
            log.append(lease.epoch)

    async def main():
        await asyncio.gather(work(), work(), work())

    run(main)
    assert log == [1, 1, 2, 2, 3, 3]


def test_a_refusal_is_raised_on_entering(project):
    async def main():
        async with hold(project):
            pytest.fail("the block ran")

    project.acquire(owner="agent-b")
    with project.refuses("todo_lease_conflict"):
        run(main)


def test_a_loss_interrupts_the_block_and_leaves_the_task_uncancelled(project):
    async def main():
        with refusal("lease_transferred"):
            async with hold(project):
                project.transfer(1)
                await forever()
        await asyncio.sleep(0)
        return asyncio.current_task().cancelling()

    assert run(main) == 0


def test_a_block_that_swallows_the_interruption_still_ends_with_the_loss(project):
    async def main():
        async with hold(project):
            project.transfer(1)
            with pytest.raises(asyncio.CancelledError):
                await forever()

    with pytest.raises(LeaseLost):
        run(main)


def test_a_cancellation_that_coincides_with_a_loss_stays_a_cancellation(project):
    async def main():
        async with hold(project):
            project.transfer(1)
            try:
                await forever()
            finally:
                asyncio.current_task().cancel()
                await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        run(main)


def test_completing_through_the_goal_does_not_interrupt_the_block(project):
    async def main():
        async with hold(project) as lease:
            project.complete(1)
            await eventually(lease.lost.is_set)
            await asyncio.sleep(0.02)
        return "finished"

    assert run(main) == "finished"


@pytest.mark.parametrize("cancellations", [1, 3])
@pytest.mark.parametrize("during", ["acquire", "inspect", "renew", "release"])
def test_cancelling_during_any_request_ends_in_a_release(project, during, cancellations):
    answer = threading.Event()
    requests = intercept(project, during, lambda send, count: answer.wait() and send())
    lease = hold(project)

    async def work():
        async with lease:
            if during == "renew":
                project.clock.now += 300
                await forever()

    async def main():
        task = asyncio.create_task(work())
        await eventually(lambda: requests)
        for _ in range(cancellations):
            task.cancel()
            await asyncio.sleep(0)
        answer.set()
        await asyncio.wait([task])
        return task.cancelled()

    assert run(main)
    until(lease.is_closed)
    assert status(project) == "released"


def test_a_timeout_ends_a_wait_and_leaves_the_holder_alone(project):
    project.acquire(owner="agent-b")
    lease = hold(project, wait_seconds=600)

    async def main():
        async with asyncio.timeout(0.05), lease:
            pytest.fail("the block ran")

    with pytest.raises(TimeoutError):
        run(main)
    assert lease.is_closed()
    assert actions(project) == ["acquire"]
