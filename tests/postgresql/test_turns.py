"""A writer's turn: what it saves, when it ends, and that no failed writer keeps it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from loopx_sqlite.contract.errors import StoreDamaged
from tests.support.postgres import CuttingProxy
from tests.support.stores import GOAL, append, grow, only, request

pytest.importorskip("psycopg")
from loopx_sqlite.postgresql import connection

pytestmark = only("postgresql")

HOLD_THE_TURN = """
import os, sys, time
from loopx_sqlite.postgresql import connection, store
connection.LOCK_WAIT_SECONDS = float(sys.argv[2])
held = store.PostgresStore(os.environ["LOOPX_POSTGRES_DSN"], sys.argv[1])
with held.writing():
    print(flush=True)
    time.sleep(60)
"""


def advisory_locks(site):
    return site.server.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")[0][0]


@contextmanager
def writer_in_its_turn(patience_seconds):
    command = [sys.executable, "-c", HOLD_THE_TURN, GOAL, str(patience_seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline()
            yield writer
        finally:
            writer.kill()


def test_a_change_and_its_receipt_take_four_round_trips(site):
    with CuttingProxy(site.server) as proxy:
        store, trips = grow(site.open(dsn=proxy.dsn), 1), []
        for number in range(2, 14):  # The first few also prepare their statements.
            proxy.round_trips = 0
            with store.writing():
                store.now()
                append(store, number)
            assert store.receipt(f"op-{number}").cursor == number
            trips.append(proxy.round_trips)

    assert min(trips) == 4


def test_the_clock_in_a_turn_is_the_servers_and_goes_on(site, monkeypatch):
    store, real = grow(site.open(), 1), time.time
    monkeypatch.setattr(time, "time", lambda: real() + 600)
    before = real()

    with store.writing():
        time.sleep(0.05)
        assert before + 0.05 <= store.now() <= real()


def test_a_commit_ends_the_turn_and_its_limit_on_silence(site, monkeypatch):
    store = grow(site.open(), 1)
    monkeypatch.setattr(connection, "LOCK_WAIT_SECONDS", 0.3)
    with store.writing():
        session = store._server.current_turn().session
        assert advisory_locks(site) == 1
        append(store, 2)
        assert advisory_locks(site) == 0

    for setting in "idle_session_timeout", "tcp_user_timeout":
        assert session.connection.execute(f"SHOW {setting}").fetchone() == ("0",)


@pytest.mark.parametrize("number", [3, 66], ids=["old window", "live window"])
def test_an_operation_that_is_in_history_conflicts_and_the_turn_still_ends(site, number):
    store = grow(site.open(), 68)

    with store.writing():
        assert store.commit(request(number, store.head().revision)).kind == "operation_id_exists"

    assert (store.head().cursor, advisory_locks(site)) == (68, 0)


def test_a_head_read_before_the_turn_is_proved_again_in_it(site):
    store = grow(site.open(), 3)
    head = store.head()
    site.server.sql("UPDATE loopx_sqlite.commits SET events = '[]' WHERE cursor = 2")

    with store.writing(), pytest.raises(StoreDamaged, match="cursor 2"):
        store.commit(request(4, head.revision))


def test_a_receipt_comes_from_the_stored_row_and_not_from_what_was_sent(site):
    store = grow(site.open(), 1)
    with store.writing():
        append(store, 2)
    site.server.sql("UPDATE loopx_sqlite.commits SET receipts = '[]' WHERE cursor = 2")

    with pytest.raises(StoreDamaged, match="cursor 2"):
        store.receipt("op-2")


def test_a_slow_writer_whose_session_was_ended_still_commits(site, monkeypatch):
    store = grow(site.open(), 1)
    monkeypatch.setattr(connection, "LOCK_WAIT_SECONDS", 0.1)

    with store.writing():
        head = store.head()
        while advisory_locks(site):
            time.sleep(0.02)
        assert store.commit(request(2, head.revision)).cursor == 2


@pytest.mark.parametrize(("fate", "patience"), [(signal.SIGKILL, 600), (signal.SIGSTOP, 0.3)])
def test_the_turn_of_a_dead_or_stopped_writer_passes_to_the_next(site, fate, patience):
    store = grow(site.open(), 1)

    with writer_in_its_turn(patience) as writer:
        os.kill(writer.pid, fate)
        with store.writing():
            assert store._server.current_turn()
            assert append(store, 2)[1].cursor == 2


@pytest.mark.system
def test_a_writer_that_stops_reading_a_large_answer_loses_its_turn(site, monkeypatch):
    stalled, store = grow(site.open(), 1), site.open()
    store.head()
    monkeypatch.setattr(connection, "LOCK_WAIT_SECONDS", 2)

    with stalled.writing():
        socket = stalled._server.current_turn().session.connection.pgconn
        socket.send_query(b"SELECT repeat('x', 50000000)")
        with store.writing():
            assert store._server.current_turn()
        stalled._server.current_turn().session.connection.close()
