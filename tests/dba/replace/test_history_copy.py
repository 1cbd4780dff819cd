from contextlib import closing

from loopx_sqlite.contract import maintenance
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.dba.replace import history_copy
from loopx_sqlite.sqlite.store import SqliteStore


def test_large_states_are_read_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(maintenance, "_PAGE_BYTES", 50_000)
    states = [{"n": n, "padding": "x" * 10_000} for n in range(70)]
    with closing(SqliteStore(tmp_path / "store", "g")) as store:
        store.fill(
            Commit(expected_revision=None, operation_id=f"op-{n}", projection=state)
            for n, state in enumerate(states)
        )
        limits, scan = [], store.scan
        store.scan = lambda after, limit: limits.append(limit) or scan(after, limit)
        read = history_copy.commits(store, 0, store.head())
        assert [commit.projection.value() for commit in read] == states
    assert max(limits) == 4
