"""A hold never says that the lease is held on news so old that a revocation could have passed."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopx_sqlite import StoreUnavailable
from loopx_sqlite.holding import keeper, lookout
from loopx_sqlite.holding.deadline import TICK_SECONDS
from loopx_sqlite.leases.revocation import DEFAULT_DELAY_SECONDS
from tests.holding.support import Outage, hold, intercept
from tests.supervision.processes import PATIENCE_SECONDS, until
from tests.support.goals import refusal

TOLD_AFTER_SECONDS = lookout.TRUST_SECONDS + keeper._LAST_CHANCE_TICKS * TICK_SECONDS


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(keeper, "_LAST_CHANCE_TICKS", 0)


def test_a_cut_off_holder_is_told_5_seconds_before_a_default_revocation_lets_others_in():
    assert TOLD_AFTER_SECONDS + 5 <= DEFAULT_DELAY_SECONDS


def test_an_outage_is_a_loss_long_before_the_expiry(project, host, impatient):
    told = []
    lease = hold(project, on_lost=told.append).__enter__()
    outage = Outage(project)
    lease.try_to_refresh()
    assert isinstance(lease.trouble, StoreUnavailable)
    host(time=10)
    with refusal("lease_unconfirmed") as raised:
        lease.check()
    assert lease.lost.is_set()
    assert until(lambda: told) == [raised.value]
    assert raised.value.facts["cause_code"] == "store_down"
    outage.end()
    assert lease.close() is raised.value


def test_an_outage_interrupts_an_async_block(project, host, impatient):
    async def main():
        async with hold(project):
            outage = Outage(project)
            host(time=10)
            try:
                await asyncio.sleep(PATIENCE_SECONDS)
            finally:
                outage.end()

    with refusal("lease_unconfirmed"):
        asyncio.run(main())


@pytest.mark.parametrize("revoked", [False, True])
def test_riding_out_an_outage_makes_check_wait_for_the_answer(project, host, impatient, revoked):
    lease = hold(project, ride_out_outages=True).__enter__()
    outage = Outage(project)
    host(time=100)
    with ThreadPoolExecutor() as pool:
        checked = pool.submit(lease.check)
        until(lambda: len(outage.requests) >= 2)
        assert (checked.done(), lease.is_confirmed, lease.loss) == (False, False, None)
        if revoked:
            project.goal.revoke("todo_work", epoch=1)
        outage.end()
    assert getattr(checked.exception(), "code", None) == ("lease_revoked" if revoked else None)
    lease.close()


def test_a_holder_that_slept_reads_the_lease_before_check_returns(project, host):
    lease = hold(project).__enter__()
    host(time=100)
    lease.check()
    project.goal.revoke("todo_work", epoch=1)
    host(time=100)
    with refusal("lease_revoked"):
        lease.check()
    lease.close()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_block_does_not_begin_on_a_first_reading_that_is_old_already(project, host, is_async):
    def slow(send, count):
        seen = send()
        if count == 1:
            project.goal.revoke("todo_work", epoch=1)
            host(time=100)
        return seen

    async def main():
        async with hold(project):
            pytest.fail("the block ran")

    intercept(project, "inspect", slow)
    with refusal("lease_revoked"):
        asyncio.run(main()) if is_async else hold(project).__enter__()


def test_a_renewal_that_is_stuck_on_the_lock_is_no_outage(project, host):
    answer = threading.Event()
    requests = intercept(project, "renew", lambda send, count: answer.wait() and send())
    with hold(project) as lease, ThreadPoolExecutor() as pool:
        project.clock.now += 300
        pool.submit(lease.refresh)
        until(lambda: requests)
        host(time=100)
        try:
            lease.check()
        finally:
            answer.set()
