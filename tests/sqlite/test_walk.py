"""The walk in verify_window.sql, against the Python mirror and against plain expectations."""

import json
import tempfile
from contextlib import contextmanager

import apsw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.errors import StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.queries import SQLITE
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.dba.query import readonly
from loopx_sqlite.sqlite import walk
from loopx_sqlite.sqlite.connection import Transaction
from loopx_sqlite.sqlite.store import SqliteStore
from tests.support import strategies


@contextmanager
def store_of(states):
    with tempfile.TemporaryDirectory() as directory, SqliteStore(f"{directory}/s", "g") as store:
        store.fill(
            Commit(expected_revision=None, operation_id=f"op-{index}", projection=state)
            for index, state in enumerate(states, 1)
        )
        yield store


def rewrite(store, sql, *bindings):
    connection = apsw.Connection(store.path)
    connection.execute(sql, bindings)
    connection.close()


def set_delta(store, cursor, delta):
    text = delta if isinstance(delta, str) else canonical.encode(deltas.wrap(delta)).decode()
    rewrite(store, "UPDATE commits SET delta = ? WHERE cursor = ?", text, cursor)


def texts(store):
    return [projection.text for _, projection in store.scan(0, 1000).transactions]


@settings(max_examples=150)
@given(st.data())
def test_deltas_applied_in_sql_rebuild_every_projection_across_a_checkpoint(data):
    states = [data.draw(strategies.objects)] * 61
    for _ in range(8):
        states.append(data.draw(strategies.changed(states[-1])))

    with store_of(states) as store:
        assert texts(store) == [canonical.encode(state) for state in states]
        assert list(store.audit()) == []


@settings(max_examples=150)
@given(st.data())
def test_any_equivalent_delta_is_accepted_not_only_the_one_we_would_write(data):
    before = after = data.draw(strategies.objects)
    operations = []
    for _ in range(5):
        previous, after = after, data.draw(strategies.changed(after))
        parsed = canonical.decode(canonical.encode([previous, after]))
        operations += deltas.between(*parsed, [])

    with store_of([before, after]) as store:
        set_delta(store, 2, operations)
        assert texts(store) == [canonical.encode(before), canonical.encode(after)]


def test_a_new_key_takes_its_canonical_place_whatever_its_siblings():
    keys = strategies.AWKWARD_KEYS
    whole = dict.fromkeys(keys, 1e-7)
    states = []
    for key in keys:
        without = {name: value for name, value in whole.items() if name != key}
        states += [{**without, "in": without}, {**whole, "in": whole}]

    with store_of(states) as store:
        assert texts(store) == [canonical.encode(state) for state in states]


def test_a_top_level_scalar_keeps_its_spelling_when_a_later_member_changes():
    scalars = [*strategies.AWKWARD_NUMBERS, *strategies.AWKWARD_TEXTS, 2**63 + 192, True, None]
    members = {f"a{index}": scalar for index, scalar in enumerate(scalars)}
    states = [{**members, "z": index} for index in range(2)]

    with store_of(states) as store:
        assert texts(store) == [canonical.encode(state) for state in states]


@pytest.mark.parametrize("insert", [[], [1e-7], ["\\/<", None], [[1], {"a": "\ud800"}, True]])
def test_a_splice_works_on_every_range(insert):
    items = [0.5, "/", [2]]
    for start in range(4):
        for end in range(start, 4):
            after = {"a": {"b": items[:start] + insert + items[end:]}}
            with store_of([{"a": {"b": items}}, after]) as store:
                set_delta(store, 2, [deltas.splice(["a", "b"], start, end - start, insert)])
                assert texts(store)[1] == canonical.encode(after)


STATE = {"list": [1, 2], "object": {"a": 1}, "text": "x"}
SPLICE = {"op": "splice", "path": ["list"], "index": 0, "remove": 0, "insert": []}
SET = {"op": "set", "path": ["text"], "value": "x"}


def without(operation, field):
    return {name: value for name, value in operation.items() if name != field}


BAD_OPERATIONS = [
    *((without(SPLICE, field), "delta_malformed") for field in SPLICE),
    *((without(SET, field), "delta_malformed") for field in SET),
    *(({**good, "extra": 1}, "delta_malformed") for good in (SET, SPLICE)),
    *(({**SET, "path": path}, "delta_malformed") for path in ([], "text", [0], {"a": "text"})),
    *(
        ({**SPLICE, field: value}, "delta_malformed")
        for field in ("index", "remove")
        for value in (-1, "0", 0.5, False, None)
    ),
    ({**SPLICE, "insert": {}}, "delta_malformed"),
    ({**SET, "op": "add"}, "delta_malformed"),
    ({"op": "remove", "path": ["absent"], "value": 1}, "delta_malformed"),
    ("set", "delta_malformed"),
    (None, "delta_malformed"),
    ({"op": "remove", "path": ["absent"]}, "delta_does_not_apply"),
    ({"op": "remove", "path": ["object", "absent"]}, "delta_does_not_apply"),
    ({"op": "remove", "path": ["list", "0"]}, "delta_does_not_apply"),
    ({**SET, "path": ["absent", "a"]}, "delta_does_not_apply"),
    ({**SET, "path": ["text", "a"]}, "delta_does_not_apply"),
    ({**SET, "path": ["list", "0"]}, "delta_does_not_apply"),
    ({**SPLICE, "path": ["object"]}, "delta_does_not_apply"),
    ({**SPLICE, "path": ["absent"]}, "delta_does_not_apply"),
    *(
        ({**SPLICE, "path": [name], "index": 1, "insert": [3]}, "delta_does_not_apply")
        for name in ("object", "text", "absent")
    ),
    ({**SPLICE, "index": 3}, "delta_does_not_apply"),
    ({**SPLICE, "index": 2, "remove": 1, "insert": [3]}, "delta_does_not_apply"),
]


@pytest.mark.parametrize(("operation", "fault"), BAD_OPERATIONS, ids=json.dumps)
def test_sql_and_its_mirror_refuse_a_bad_operation_even_if_skipping_it_fits(operation, fault):
    with pytest.raises(deltas.BadDelta, match=fault):
        deltas.apply(STATE, deltas.unwrap(deltas.wrap([operation])))

    with store_of([STATE] * 3) as store:
        set_delta(store, 2, [operation])
        with pytest.raises(StoreDamaged) as refusal:
            store.receipt("op-3")
        assert refusal.value.faults[0] == (2, fault, "commits.delta")


@pytest.mark.parametrize("cursor", [1, 2])
@pytest.mark.parametrize(
    "delta",
    [
        "",
        "[]",
        '{"operations":[]}',
        '{"schema_version":"authority_state_delta_v0"}',
        '{"schema_version":"authority_state_delta_v1","operations":[]}',
        '{"schema_version":"authority_state_delta_v0","operations":{}}',
        '{"schema_version":"authority_state_delta_v0","operations":[],"extra":1}',
        '{"schema_version":"authority_state_delta_v0","operations":[],}',
    ],
)
def test_a_malformed_delta_is_refused_even_on_a_checkpoint(cursor, delta):
    with store_of([STATE] * 3) as store:
        set_delta(store, cursor, delta)
        with pytest.raises(StoreDamaged) as refusal:
            store.receipt("op-3")
        assert refusal.value.faults == [(cursor, "delta_malformed", "commits.delta")]


@pytest.mark.parametrize(
    ("mistake", "dropped"),
    [("cursor < (SELECT last FROM bounds)", 3), ("cursor > 1", 1), ("cursor <> 2", 2)],
)
def test_a_commit_that_a_step_drops_is_refused_not_passed(monkeypatch, mistake, dropped):
    sql, end_of_states = SQLITE["verify_window"], "GROUP BY cursor\n"
    assert sql.count(end_of_states) == 1
    planted = sql.replace(end_of_states, f"AND {mistake} {end_of_states}")

    with store_of([STATE] * 3) as store:
        monkeypatch.setitem(SQLITE, "verify_window", planted)
        with pytest.raises(StoreDamaged) as refusal:
            store.receipt("op-3")
        assert refusal.value.faults == [(dropped, "commit_unproved", "commits")]


@pytest.mark.parametrize(
    ("column", "value", "fault"),
    [
        ("delta", json.dumps(deltas.wrap([])), "state_digest_mismatch"),
        ("parent_state_digest", "0" * 64, "parent_mismatch"),
    ],
    ids=["delta", "link"],
)
def test_a_checkpoint_commits_delta_and_link_are_proved_from_the_window_before(
    column, value, fault
):
    with store_of([{"a": index} for index in range(66)]) as store:
        rewrite(store, f"UPDATE commits SET {column} = ? WHERE cursor = 65", value)

        assert store.receipt("op-65").cursor == 65
        assert [(found.cursor, found.place) for found in store.audit()] == [
            (65, f"commits.{column}")
        ]
        with pytest.raises(StoreDamaged, match=f"{fault} at cursor 65 "):
            store.scan(63, 2)


def test_the_proof_hashes_each_state_as_it_is_made_rather_than_keep_them_all():
    values = dict.fromkeys(["start", "cursor", "known", "states_from"])
    with store_of([STATE]) as store:
        plan = [step.strip() for step in readonly.plan(store.path, SQLITE["verify_window"], values)]

    assert any(step.endswith("CO-ROUTINE states") for step in plan)


def test_a_walk_cut_into_short_runs_gives_the_same_states_and_faults(monkeypatch):
    monkeypatch.setattr(walk, "_WALK_BYTES", 1)
    states = [{"a": [index], "b": index // 7} for index in range(70)]
    with store_of(states) as store:
        assert texts(store) == [canonical.encode(state) for state in states]
        for cursor in range(2, 12):
            rewrite(store, "UPDATE commits SET events = '[{}]' WHERE cursor = ?", cursor)
            with pytest.raises(StoreDamaged, match=f"commit_digest_mismatch at cursor {cursor} "):
                store.receipt("op-20")
            rewrite(store, "UPDATE commits SET events = '[]' WHERE cursor = ?", cursor)


def test_a_sound_store_with_nul_in_a_key_is_unsupported_not_damaged():
    with store_of([{"a": {}}] * 3) as store:
        # As LoopX would write it: sound, but SQLite reads both keys as one.
        sets = [{"op": "set", "path": ["a", f"k\0{name}"], "value": 1} for name in "xy"]
        removes = [{"op": "remove", "path": operation["path"]} for operation in sets]
        set_delta(store, 2, json.dumps(deltas.wrap(sets + removes)))
        with pytest.raises(StoreUnsupported, match="at cursor 2"):
            store.receipt("op-3")


@pytest.mark.parametrize("cursor", [2, 9, 20])
@pytest.mark.parametrize("column", ["state_digest", "commit_digest"])
def test_both_digests_of_a_large_state_are_compared(column, cursor):
    states = [{"a": index, "large": "x" * 300_000} for index in range(22)]
    with store_of(states) as store:
        assert texts(store) == [canonical.encode(state) for state in states]
        rewrite(store, f"UPDATE commits SET {column} = ? WHERE cursor = ?", "0" * 64, cursor)
        with pytest.raises(StoreDamaged) as refusal:
            store.receipt("op-20")
        assert refusal.value.faults[0][:2] == (cursor, f"{column}_mismatch")


def test_a_splice_is_not_misled_by_text_that_resembles_its_markers():
    items = ["\\/from", '"\\/from', "/to", 1, 2, ",", "é"]
    for start, insert in [(3, []), (3, [4, 5]), (0, [])]:
        after = {"a": items[:start] + insert + items[start + 2 :]}
        with store_of([{"a": items}, after]) as store:
            set_delta(store, 2, [deltas.splice(["a"], start, 2, insert)])
            assert texts(store)[1] == canonical.encode(after)


@pytest.mark.parametrize(("edited", "runs"), [("small", 1), ("large", 4)])
def test_a_walk_is_cut_into_runs_only_if_it_would_keep_too_much(monkeypatch, edited, runs):
    large = ["x" * 100_000]
    base = {"small": [], "large": large}
    states = [base | {edited: [*base[edited], index]} for index in range(64)]
    names, run = [], Transaction.rows

    def recording(tx, name, /, **parameters):
        names.append(name)
        return run(tx, name, **parameters)

    with store_of(states) as store:
        monkeypatch.setattr(walk, "_WALK_BYTES", 1_650_000)
        monkeypatch.setattr(Transaction, "rows", recording)
        assert store.receipt("op-64").cursor == 64

    assert names.count("verify_window") == runs
