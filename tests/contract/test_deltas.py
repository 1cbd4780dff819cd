import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.errors import InvalidJson
from loopx_sqlite.contract.projection import Projection
from tests.support import strategies

pairs = strategies.objects.flatmap(
    lambda before: st.tuples(st.just(before), strategies.changed(before) | strategies.objects)
)


def test_checkpoints_fall_every_64_commits_from_the_first():
    assert list(map(deltas.checkpoint_of, [1, 64, 65, 128, 129])) == [1, 1, 65, 65, 129]


@given(pairs)
def test_a_stored_delta_rebuilds_the_next_projection_and_leaves_the_last_alone(pair):
    before, after = map(Projection.of, pair)
    stored = canonical.encode(deltas.wrap(after.operations_from(before)))
    operations, state = deltas.unwrap(canonical.decode(stored)), before.value()

    assert canonical.encode(deltas.apply(state, operations)) == after.text
    assert canonical.encode(state) == before.text
    assert Projection(before.text).edited(operations).text == after.text
    assert (operations == []) == (before == after)


@pytest.mark.parametrize(("one", "other"), [(1, True), ([0], [False]), ({"a": 1}, {"a": True})])
def test_a_number_that_becomes_a_boolean_is_a_change(one, other):
    assert deltas.between({"k": [one]}, {"k": [other]}, []) == [deltas.splice(["k"], 0, 1, [other])]


def test_far_apart_changes_do_not_store_what_lies_between():
    before = list(range(100))

    assert deltas.between(before, [-1, *before[1:-1], -2], ["k"]) == [
        deltas.splice(["k"], 0, 1, [-1]),
        deltas.splice(["k"], 99, 1, [-2]),
    ]


@pytest.mark.parametrize(
    "operation",
    [
        None,
        {"op": ["set"], "path": ["a"], "value": 1},
        {"op": "set", "path": ["a"]},
        {"op": "set", "path": [], "value": 1},
        {"op": "remove", "path": [0]},
        {"op": "remove", "path": ["a"], "value": 1},
        deltas.splice(["a"], -1, 0, []),
        deltas.splice(["a"], 0, True, []),
        deltas.splice(["a"], 0, 0, "text"),
    ],
    ids=str,
)
def test_a_malformed_operation_is_refused(operation):
    with pytest.raises(deltas.BadDelta, match="delta_malformed"):
        deltas.unwrap(deltas.wrap([operation]))


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "set", "path": ["absent", "a"], "value": 1},
        {"op": "set", "path": ["list", "0"], "value": 1},
        {"op": "remove", "path": ["absent"]},
        deltas.splice(["object"], 0, 0, []),
        deltas.splice(["list"], 2, 0, [1]),
        deltas.splice(["list"], 1, 1, []),
    ],
    ids=str,
)
def test_an_operation_that_does_not_fit_the_state_is_refused(operation):
    with pytest.raises(deltas.BadDelta, match="delta_does_not_apply"):
        deltas.apply({"list": [1], "object": {}}, [operation])


def test_a_projection_is_cut_off_from_the_value_it_was_made_of_and_those_it_gives():
    value = {"items": [1]}
    projection = Projection.of(value)
    value["items"].append(2)
    projection.value()["items"].append(3)

    assert projection.member("items") == [1]
    assert projection.digest == canonical.digest({"items": [1]})


def test_an_edit_shares_the_members_that_it_did_not_touch():
    before = Projection(b'{"leases":[1],"todos":[{}]}')
    after = before.edited([deltas.splice(["leases"], 0, 1, [2])])

    assert after.member("todos") is before.member("todos")
    assert (before.member("leases"), after.member_text("leases")) == ([1], b"[2]")


def test_an_edit_is_reused_as_the_delta_only_from_the_projection_it_was_made_on():
    edited = Projection.of({"a": 1}).edited([{"op": "set", "path": ["b"], "value": 2}])

    assert deltas.apply({"a": 0}, edited.operations_from(Projection.of({"a": 0}))) == edited.value()


def test_an_edit_cannot_bring_in_what_a_projection_may_not_hold():
    with pytest.raises(InvalidJson):
        Projection.of({}).edited([{"op": "set", "path": ["\0"], "value": 1}])
