"""Damage to the rows of a PostgreSQL store."""

import pytest

from loopx_sqlite.contract.errors import StoreDamaged, StoreUnsupported
from tests.support.stores import grow, only, request

pytestmark = only("postgresql")

COMMITS, STORES = "loopx_sqlite.commits", "loopx_sqlite.stores"
DAMAGES = [
    *(
        f"UPDATE {COMMITS} SET {change}"
        for change in [
            "operation_id = 'hidden'",
            "previous_digest = repeat('0', 64)",
            "commit_digest = repeat('0', 64)",
            "commit_digest = left(commit_digest, 1)",
            "state = replace(state, 'count', 'mount')",
            "state = '{'",
            "events = '[]'",
            "receipts = '[{}]'",
            "receipts = '[1]'",
        ]
    ),
    f"DELETE FROM {COMMITS}",
]


def damaged(site, damage, cursor):
    """A store of 68 commits that was opened while it was sound, and its head then."""
    store = grow(site.open(), 68)
    head = store.head()
    site.server.sql(f"{damage} WHERE cursor = {cursor}")
    return store, head


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("cursor", [65, 66, 68], ids=["checkpoint", "middle", "head"])
def test_damage_in_the_live_window_refuses_reads_and_commits(site, damage, cursor):
    warm, head = damaged(site, damage, cursor)
    before = site.durable()

    for store in warm, site.open():
        with pytest.raises(StoreDamaged, match=f"cursor ({cursor}|{cursor + 1})"):
            store.head()
        with pytest.raises(StoreDamaged):
            store.receipt(f"op-{cursor}")
        with pytest.raises(StoreDamaged):
            store.commit(request(69, head.revision))
    assert next(warm.audit()).cursor in (cursor, cursor + 1)
    assert site.durable() == before


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_in_an_old_window_refuses_only_what_rests_on_it(site, damage):
    store, head = damaged(site, damage, 10)

    for call in lambda: store.receipt("op-11"), lambda: store.scan(8, 1), store.log:
        with pytest.raises(StoreDamaged, match=r"cursor 1[01]"):
            call()
    assert next(store.audit()).cursor in (10, 11)
    assert store.receipt("op-9").cursor == 9
    assert store.commit(request(69, head.revision)).cursor == 69


@pytest.mark.parametrize(
    "damage",
    [
        f"DELETE FROM {COMMITS}",
        f"UPDATE {STORES} SET head_cursor = 2",
        f"UPDATE {STORES} SET head_cursor = 4",
        f"UPDATE {STORES} SET head_cursor = 1000000000000",
        f"UPDATE {STORES} SET head_cursor = 0, head_digest = NULL",
        f"UPDATE {STORES} SET head_digest = repeat('0', 64)",
        f"UPDATE {STORES} SET store_identity = 'postgresql:' || repeat('0', 32)",
        f"INSERT INTO {COMMITS} SELECT store_id, 9, 'x', '', '', '{{}}', '[]', '[]' FROM {STORES}",
    ],
)
def test_a_head_that_does_not_match_its_history_is_damage(site, damage):
    warm = grow(site.open(), 3)
    warm.head()
    site.server.sql(damage)

    for store in warm, site.open():
        with pytest.raises(StoreDamaged):
            store.head()
    assert list(warm.audit())


def test_the_audit_goes_on_past_a_damaged_window(site):
    store = grow(site.open(), 200)
    site.server.sql(f"DELETE FROM {COMMITS} WHERE cursor IN (3, 65)")
    site.server.sql(f"UPDATE {COMMITS} SET events = '[]' WHERE cursor = 130")

    assert [fault.cursor for fault in store.audit()] == [3, 65, 130]


@pytest.mark.parametrize(
    "change",
    [
        f"DROP TABLE {COMMITS}",
        f"DROP TABLE {STORES} CASCADE",
        f"UPDATE {STORES} SET schema_version = 'loopx_sqlite_postgresql_store_v2'",
    ],
)
def test_a_lost_table_or_a_newer_format_is_never_taken_for_an_empty_store(site, change):
    store = grow(site.open(), 1)
    site.server.sql(change)

    for call in store.head, lambda: store.commit(request(1)):
        with pytest.raises(StoreUnsupported):
            call()
