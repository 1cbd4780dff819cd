from hypothesis import given, settings
from hypothesis import strategies as st

from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.sqlite.maintenance import _split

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
