import enum
import json
import pickle
import tracemalloc
from collections import OrderedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.errors import InvalidJson
from tests.support import strategies


class Colour(enum.StrEnum):
    RED = "red"


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.0, "1"),
        (-0.0, "0"),
        (-1.5, "-1.5"),
        (1e16, "10000000000000000"),
        (1e20, "100000000000000000000"),
        (1e21, "1e+21"),
        (1.25e22, "1.25e+22"),
        (1e-5, "0.00001"),
        (1.5e-6, "0.0000015"),
        (1e-7, "1e-7"),
        (5e-324, "5e-324"),
        (2**53, "9007199254740992"),
        (123456789012345680000, "123456789012345680000"),
        ('"\\\b\f\n\r\t\x1f\0', r'"\"\\\b\f\n\r\t\u001f\u0000"'),
        ("/\x7f\u2028é", '"/\x7f\u2028é"'),
        ("\udbff \x1f", r'"\udbff \u001f"'),
        ("\ud83d\ude00", '"\U0001f600"'),
        ((True, None, OrderedDict(b=1, a=2)), '[true,null,{"a":2,"b":1}]'),
        ({Colour.RED: Colour.RED}, '{"red":"red"}'),
        ([{"red": 1}, {Colour.RED: 2}], '[{"red":1},{"red":2}]'),
    ],
    ids=ascii,
)
def test_values_are_spelled_as_javascript_spells_them(value, text):
    assert canonical.encode(value) == text.encode()


def test_index_keys_come_first_by_number_and_the_rest_by_code_point():
    keys = ["0", "9", "10", "4294967294", "", "-1", "01", "4294967295", "a", "\uffff", "\U0001f600"]

    assert list(json.loads(canonical.encode(dict.fromkeys(reversed(keys))))) == keys


@pytest.mark.parametrize(
    "value",
    [float("nan"), float("-inf"), 2**53 + 1, 10**21, 10**400, b"", {1}, {1: 1}, {"\0": 1}],
    ids=lambda value: ascii(value)[:20],
)
def test_a_value_with_no_exact_form_is_refused(value):
    with pytest.raises(InvalidJson):
        canonical.encode([value])


def test_nesting_is_allowed_up_to_the_limit_and_a_cycle_is_refused():
    cycle = []
    cycle.append(cycle)

    assert len(canonical.encode(nested(canonical.MAX_DEPTH))) == 2 * canonical.MAX_DEPTH
    for value in nested(canonical.MAX_DEPTH + 1), cycle:
        with pytest.raises(InvalidJson, match="nested"):
            canonical.encode(value)


def test_short_texts_hold_no_more_memory_than_they_need():
    tracemalloc.start()
    try:
        texts = [canonical.encode(number) for number in range(1000)]
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert held_bytes < 100 * len(texts)


@given(strategies.values)
def test_encoding_survives_a_round_trip_and_leaves_the_value_alone(value):
    before = repr(value)
    text = canonical.encode(value)

    assert canonical.encode(canonical.decode(text)) == text
    assert canonical.encode(canonical.parse(text)) == text
    assert repr(value) == before


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_double_reads_back_as_itself(number):
    assert float(canonical.encode(number)) == number


@pytest.mark.parametrize("text", [b"", b"NaN", b'{"a":1,"\\u0061":2}', b"[1,]", b'"\xff"'])
def test_ambiguous_text_is_refused(text):
    with pytest.raises(InvalidJson) as refusal:
        canonical.parse(text)

    assert pickle.loads(pickle.dumps(refusal.value)).code == "invalid_json"


@pytest.mark.parametrize("text", [b"NaN", b'"\xff"', b"[" * 100_000], ids=["nan", "bytes", "deep"])
def test_damaged_stored_text_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"finite|decode|nested"):
        canonical.decode(text)
