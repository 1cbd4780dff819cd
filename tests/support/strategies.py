"""Hypothesis strategies for the JSON that stores accept, leaning on what trips encoders."""

from hypothesis import strategies as st

AWKWARD_KEYS = [
    *("", "__proto__", "0", "9", "10", "01", "-1", "4294967294", "4294967295", "a", "a.b", "a[0]"),
    *('"', "\\", '\\"', "$", "'", "\n", "\x1f", "\x7f", "é", "\u2028", "\uffff", "\U0001f600", "²"),
]
AWKWARD_TEXTS = [
    "",
    "\0",
    "a\0b",
    "\ud800",
    "x\udfffy",
    '"\\u0041"',
    "\\u0041",
    "[1]",
    "한",
    "null",
]
AWKWARD_NUMBERS = [0, 1, -0.0, 1.0, 0.1, 1e16, 1e21, 1e-5, 1e-7, 5e-324, 123456789012345680000]

keys = st.sampled_from(AWKWARD_KEYS) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=4
)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.sampled_from(AWKWARD_NUMBERS),
    st.integers(-(2**53), 2**53),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(AWKWARD_TEXTS),
    st.text(st.characters(), max_size=6),
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(keys, inner, max_size=5),
    max_leaves=12,
)
objects = st.dictionaries(keys, values, max_size=5)


@st.composite
def changed(draw, value, top=True):
    """A copy of `value` with a small change somewhere inside, so that deltas go deep."""
    if not isinstance(value, dict | list) or (not top and draw(st.integers(0, 7)) == 0):
        return draw(values)
    if isinstance(value, list):
        start = draw(st.integers(0, len(value)))
        end = draw(st.integers(start, len(value)))
        return value[:start] + draw(st.lists(values, max_size=3)) + value[end:]
    action = draw(st.sampled_from(["descend", "descend", "add", "remove"])) if value else "add"
    if action == "add":
        return {**value, draw(keys): draw(values)}
    key = draw(st.sampled_from(sorted(value)))
    if action == "remove":
        return {name: item for name, item in value.items() if name != key}
    return {**value, key: draw(changed(value[key], top=False))}
