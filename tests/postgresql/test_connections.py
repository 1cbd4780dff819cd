"""Lost connections, crashes, waits and credentials."""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from loopx_sqlite.contract.errors import Busy, OutcomeUnknown, StoreUnavailable, StoreUnsupported
from loopx_sqlite.contract.store import Applied
from tests.support.cli import call
from tests.support.postgres import PASSWORD, CuttingProxy
from tests.support.stores import append, grow, only, request

psycopg = pytest.importorskip("psycopg")
from loopx_sqlite.postgresql import connection  # noqa: E402

pytestmark = only("postgresql")

LOCK_THE_HEAD = "SELECT FROM loopx_sqlite.stores FOR UPDATE"


@pytest.fixture
def proxy(site):
    with CuttingProxy(site.server) as proxy:
        yield proxy


def wait_for_a_blocked_session(server):
    deadline = time.monotonic() + 10
    while not server.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
        assert time.monotonic() < deadline


@pytest.mark.parametrize(("moment", "landed"), [("before", False), ("after", True)])
def test_a_cut_commit_is_ambiguous_and_its_retry_lands_once(site, proxy, moment, landed):
    store = grow(site.open(), 1)
    sent, cut = request(2, store.head().revision), site.open(dsn=proxy.dsn)
    proxy.cut(moment)

    with pytest.raises(OutcomeUnknown):
        cut.commit(sent)

    assert (cut.receipt("op-2") is not None) == landed
    assert isinstance(cut.commit(sent), Applied) != landed
    assert cut.receipt("op-2").cursor == store.head().cursor == 2


def test_a_commit_cut_while_it_runs_can_land_late_but_only_once(site, proxy):
    store = grow(site.open(), 1)
    sent, cut = request(2, store.head().revision), site.open(dsn=proxy.dsn)
    proxy.cut("during")

    with psycopg.connect(site.server.dsn) as holder:
        holder.execute(LOCK_THE_HEAD)
        with pytest.raises(OutcomeUnknown):
            cut.commit(sent)
        wait_for_a_blocked_session(site.server)
        assert cut.receipt("op-2") is None
    cut.commit(sent)

    assert cut.receipt("op-2").cursor == store.head().cursor == 2
    assert list(store.audit()) == []


def test_a_connection_cut_before_the_write_is_replaced_unnoticed(site, proxy):
    sent = request(2, grow(site.open(), 1).head().revision)
    proxy.cut("after", marker=b"known_unchanged")

    assert site.open(dsn=proxy.dsn).commit(sent).cursor == 2
    assert proxy.cuts == 1


@pytest.mark.parametrize(
    ("moment", "marker", "error", "commits"),
    [
        ("during", CuttingProxy.APPEND, StoreUnavailable, 0),
        ("before", b"COMMIT;", OutcomeUnknown, 0),
        ("after", b"COMMIT;", OutcomeUnknown, 3),
    ],
)
def test_a_cut_fill_is_all_or_nothing(site, proxy, moment, marker, error, commits):
    store = site.open(dsn=proxy.dsn)
    proxy.cut(moment, marker)

    with pytest.raises(error):
        grow(store, 3)

    assert len(store.scan().transactions) == commits


def test_a_silent_server_is_not_waited_for_for_ever(site, proxy, monkeypatch):
    sent = request(2, grow(site.open(), 1).head().revision)
    store = site.open(dsn=proxy.dsn)
    store.head()
    monkeypatch.setattr(connection, "ANSWER_WAIT_SECONDS", 0.5)
    proxy.cut("stall")

    with pytest.raises(OutcomeUnknown, match="did not answer in time"):
        store.commit(sent)


def test_a_commit_on_an_open_store_takes_two_round_trips(site, proxy):
    store = grow(site.open(dsn=proxy.dsn), 1)
    for number in range(2, 12):  # Until both statements are prepared.
        _, applied = append(store, number)
    proxy.round_trips = 0

    store.commit(request(12, applied.revision))

    assert proxy.round_trips == 2


def test_a_held_head_is_busy_for_commits_and_free_for_reads(site, monkeypatch):
    monkeypatch.setattr(connection, "LOCK_WAIT_SECONDS", 0.05)
    store = grow(site.open(), 1)

    with psycopg.connect(site.server.dsn) as holder:
        holder.execute(LOCK_THE_HEAD)
        with pytest.raises(Busy, match="provider_lock_timeout"):
            store.commit(request(2, store.head().revision))

    assert append(store, 2)[1].cursor == 2


def test_a_crash_loses_no_acknowledged_commit_even_if_the_session_asked_for_less(site):
    store = grow(site.open(dsn=f"{site.server.dsn}&options=-csynchronous_commit%3Doff"), 1)
    holder = psycopg.connect(site.server.dsn)
    _, applied = append(store, 2)
    holder.execute(LOCK_THE_HEAD)
    sent = request(3, applied.revision)

    with ThreadPoolExecutor(1) as pool:
        in_flight = pool.submit(store.commit, sent)
        wait_for_a_blocked_session(site.server)
        site.server.kill()
    holder.close()
    assert isinstance(in_flight.exception(), OutcomeUnknown)
    with pytest.raises(StoreUnavailable, match="local_authority_provider_unavailable"):
        store.head()
    site.server.start()

    assert store.head()[:3] == applied
    assert store.commit(sent).cursor == 3


@pytest.mark.parametrize(
    ("dsn", "cause"),
    [
        ("postgresql://agent:{secret}x@127.0.0.1:{port}/goals", "rejected the user or password"),
        ("postgresql://agent:{secret}@127.0.0.1:{port}/{secret}", "does not exist"),
        ("postgresql://agent:%zz{secret}@127.0.0.1:{port}/goals", "malformed"),
        ("host=127.0.0.1 port={port} password=two {secret}", "malformed"),
        ("host=127.0.0.1 port={port} sslmode={secret}", "cannot connect"),
        ("host=127.0.0.1 port={port} connect_timeout={secret}", "malformed"),
    ],
)
def test_credentials_reach_no_message_and_no_chained_exception(site, monkeypatch, dsn, cause):
    dsn = dsn.format(secret=PASSWORD, port=site.server.port)
    monkeypatch.setenv("LOOPX_POSTGRES_DSN", dsn)

    with pytest.raises(StoreUnavailable, match=cause) as refusal:
        site.open(dsn=dsn).head()
    result = call("store", "head", *site.arguments)

    assert refusal.value.__cause__ is refusal.value.__context__ is None
    assert (result.status, result.json["status"]) == (1, "unavailable")
    told = [*traceback.format_exception(refusal.value), result.stdout, result.stderr]
    assert PASSWORD not in "".join(told)


@contextmanager
def database_in(encoding, server):
    with server.admin() as admin:
        admin.execute(f"CREATE DATABASE encoded OWNER agent TEMPLATE template0 ENCODING {encoding}")
        try:
            yield server.dsn.replace("/goals", "/encoded")
        finally:
            admin.execute("DROP DATABASE encoded (FORCE)")


@pytest.mark.parametrize("encoding", ["EUC_JP", "EUC_JIS_2004", "EUC_TW"])
def test_an_encoding_that_can_change_text_is_refused_on_connecting(site, encoding):
    with database_in(encoding, site.server) as dsn:
        with pytest.raises(StoreUnsupported, match=f"database_encoding_unsupported: .* {encoding}"):
            site.open(dsn=dsn).commit(request(1, projection={"text": "a ¦ b"}))

        with psycopg.connect(dsn, client_encoding="UTF8") as database:
            assert database.execute("SELECT to_regnamespace('loopx_sqlite')").fetchone() == (None,)


def test_a_narrow_encoding_keeps_the_text_that_it_can_hold_and_refuses_the_rest(site):
    with database_in("LATIN1", site.server) as dsn:
        append(site.open(dsn=dsn), 1, projection={"text": "a ¦ b"})
        with pytest.raises(StoreUnavailable, match=r"no equivalent .* Nothing was written"):
            append(site.open(dsn=dsn), 2, projection={"text": "a ☃ b"})

        assert site.open(dsn=dsn).head().projection.value() == {"text": "a ¦ b"}


def test_without_a_connection_string_no_server_is_tried(site, monkeypatch):
    monkeypatch.delenv("LOOPX_POSTGRES_DSN")
    monkeypatch.setattr(connection._Connection, "connect", lambda **_: pytest.fail("connected"))

    result = call("store", "head", *site.arguments).json

    assert result["reason_code"] == "local_authority_provider_unavailable"
    assert "LOOPX_POSTGRES_DSN is not set" in result["reason"]
