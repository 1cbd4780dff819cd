"""What only a shared server has: tenants, one clock, and stores that retire."""

import time

import pytest

from loopx_sqlite.contract.errors import StoreUnsupported
from tests.support.postgres import PASSWORD
from tests.support.stores import append, everything, grow, only, request

pytestmark = only("postgresql")


def test_tenants_may_use_the_same_goal_id(site):
    ours, theirs = grow(site.open(), 2), grow(site.open(tenant_id="theirs"), 1)

    assert (ours.head().cursor, theirs.head().cursor) == (2, 1)
    assert theirs.receipt("op-2") is None


def test_now_is_the_servers_clock_and_not_this_hosts(site, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 600)

    assert real() - 0.001 <= site.open().now() <= real() + 0.001


def test_a_retired_store_refuses_a_host_that_had_it_open(site):
    host = grow(site.open(), 2)
    before = everything(host)
    sent = request(3, before[0].revision)

    assert site.open().record.retire("sqlite on build-1")

    for call in host.head, host.create, host.scan, lambda: host.commit(sent):
        with pytest.raises(StoreUnsupported, match=r"store_retired: .* sqlite on build-1"):
            call()
    archive = site.open(read_retired=True)
    with pytest.raises(StoreUnsupported, match="store_retired"):
        archive.commit(sent)
    assert everything(archive) == before
    assert host.record.retired_to() == "sqlite on build-1"
    assert host.record.reinstate()
    assert host.commit(sent).cursor == 3


def test_retiring_stops_a_commit_that_has_already_read_the_head(site, monkeypatch):
    host = grow(site.open(), 1)
    write = host._server.write

    def retire_then_write(*arguments, **parameters):
        site.open().record.retire("elsewhere")
        return write(*arguments, **parameters)

    monkeypatch.setattr(host._server, "write", retire_then_write)
    with pytest.raises(StoreUnsupported, match="store_retired"):
        append(host, 2)
    assert site.open(read_retired=True).head().cursor == 1


def test_a_goal_moves_back_beside_its_retired_copy(site):
    store = grow(site.open(), 2)
    old_host = site.open(identity=store.identity(), existing_only=True)
    identity = grow(site.open(tenant_id="incoming:copy"), 3).identity()
    incoming = site.open(tenant_id="incoming:copy", identity=identity).record
    assert not incoming.put_in_service("default")
    store.record.retire("elsewhere")

    assert incoming.put_in_service("default")
    assert store.head().cursor == 3
    with pytest.raises(StoreUnsupported, match="identity_mismatch"):
        old_host.head()
    assert site.server.sql("SELECT count(*) FROM loopx_sqlite.commits") == [(5,)]


def test_a_role_with_only_the_documented_rights_can_add_and_use_a_goal(site):
    site.open("first-goal").create()
    with site.server.admin() as admin:
        admin.execute(f"CREATE ROLE worker LOGIN PASSWORD '{PASSWORD}'")
    site.server.sql(
        "GRANT USAGE ON SCHEMA loopx_sqlite TO worker;"
        "GRANT SELECT, INSERT ON loopx_sqlite.stores, loopx_sqlite.commits TO worker;"
        "GRANT UPDATE ON loopx_sqlite.stores TO worker"
    )
    store = grow(site.open(dsn=site.server.dsn.replace("agent:", "worker:")), 2)

    assert append(store, 3)[1].cursor == 3
    assert list(store.audit()) == []
