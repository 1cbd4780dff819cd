from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

from loopx_sqlite.contract import maintenance
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.dba.replace import history_copy
from loopx_sqlite.sqlite.maintenance import _split
from loopx_sqlite.sqlite.store import SqliteStore

# Few keys and values, so that the end of a nested object often looks like the end of the state.
KEYS = st.sampled_from(["a", "b", "10", "9", "", '":1,"b'])
LEAVES = st.sampled_from([1, 11, 1e21, ',"b":1', "\\", None])
STATES = st.dictionaries(KEYS, LEAVES | st.dictionaries(KEYS, LEAVES, max_size=2))


@settings(max_examples=150)
@given(st.lists(STATES, min_size=2, max_size=5))
def test_splitting_a_state_by_the_one_before_never_changes_it(states):
    members = {}
    for state in map(Projection.of, states):
        members = _split(state.text, members)
        assert members == {key: state.member_text(key) for key in state.value()}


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
        read = history_copy.commits(store, 0, store.head(), to_write=True)
        assert [commit.projection.value() for commit in read] == states
    assert max(limits) == 4
