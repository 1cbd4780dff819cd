"""Canonical JSON: the bytes that every digest is taken over.

They are what JavaScript's `JSON.stringify` prints for a value whose keys were sorted. orjson
prints the same except for floats, array-index keys and lone surrogates, so those are written here
and handed to it as finished fragments.
"""

import json
import math
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from loopx_sqlite.contract import json_library
from loopx_sqlite.contract.errors import InvalidJson

JsonObject = dict[str, Any]

MAX_DEPTH = 200
MAX_SAFE_INTEGER = 2**53 - 1
JS_WHITESPACE = (
    "\t\n\v\f\r \xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000\ufeff"
)
"""What JavaScript's `trim` removes, which is not what `str.strip` does."""

_MAX_ARRAY_INDEX = 2**32 - 2
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_SCALARS: frozenset[type] = frozenset({bool, type(None)})
_SCALARS_AND_TEXT = _SCALARS | {str}


def encode(value: Any, depth: int = 0) -> bytes:
    """The canonical bytes of `value`, which sits `depth` levels inside its document."""
    try:
        return encode_unchecked(_prepare(value, depth, _SCALARS_AND_TEXT, set()))
    except TypeError:  # A lone surrogate, or a key that is a subclass of str.
        return encode_unchecked(_prepare(value, depth, _SCALARS, set()))


def encode_unchecked(value: Any) -> bytes:
    """Several times quicker than `encode`, and nearly always the same. Something must check it."""
    return json_library.dumps(value)


def digest(value: Any) -> str:
    return sha256(encode(value)).hexdigest()


def embed(text: bytes) -> object:
    """Stands in a value for JSON that is canonical already, so that it is not encoded again."""
    return json_library.Fragment(text)


def decode(text: bytes | str) -> Any:
    """Parse stored JSON. Raises `ValueError`; use `parse` for text that a person supplied."""
    try:
        return json_library.loads(text)
    except (ValueError, RecursionError):  # orjson refuses lone surrogates, which values may hold.
        try:
            return json_library.standard_loads(text)
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None


def parse(text: bytes) -> Any:
    """Parse a request or a hand-edited file, refusing what would be ambiguous."""
    try:
        return json.loads(
            text, object_pairs_hook=_unique_keys, parse_constant=json_library.refuse_constant
        )
    except RecursionError:
        raise InvalidJson(_TOO_DEEP) from None
    except ValueError as error:
        raise InvalidJson(str(error)) from None


def key_order(key: str) -> tuple[int, int | str]:
    """Array indexes first, by number; then the rest, by code point."""
    if key.isdigit() and key.isascii() and len(key) <= 10:
        index = int(key)
        if str(index) == key and index <= _MAX_ARRAY_INDEX:
            return 0, index
    return 1, key


def join_members(members: dict[str, bytes]) -> bytes:
    """The canonical object whose values have these canonical texts."""
    parts = []
    for key in sorted(members, key=key_order):
        parts += [b",", json_library.dumps(key), b":", members[key]]
    return b"".join([b"{", *parts[1:], b"}"])


def is_plain_text(text: str) -> bool:
    """Whether SQLite can tell `text` from every other, as a key or as an id."""
    return "\0" not in text and (
        text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)
    )


def check_key(key: object) -> str:
    if not isinstance(key, str):
        raise InvalidJson(f"the key {key!r} is not a string")
    if not is_plain_text(key):
        raise InvalidJson(f"the key {key[:80]!a} holds NUL or a lone surrogate")
    return str.__str__(key)


def _prepare(value: Any, depth: int, safe_types: frozenset[type], plain_keys: set[str]) -> Any:
    """`value` itself if orjson prints it canonically, else a copy with fragments in it."""
    kind = type(value)
    if kind is dict:
        items: Any = value.items()
    elif kind is list:
        items = enumerate(value)
    elif kind in safe_types or (kind is int and abs(value) <= MAX_SAFE_INTEGER):
        return value
    elif isinstance(value, dict):
        return _prepare(dict(value), depth, safe_types, plain_keys)
    elif isinstance(value, list | tuple):
        return _prepare(list(value), depth, safe_types, plain_keys)
    else:
        return _prepare_scalar(value)

    if depth >= MAX_DEPTH:
        raise InvalidJson(_TOO_DEEP)
    result = value
    for key, item in items:
        if type(item) not in safe_types:
            prepared = _prepare(item, depth + 1, safe_types, plain_keys)
            if prepared is not item:
                if result is value:
                    result = value.copy()
                result[key] = prepared
    if kind is dict and not plain_keys.issuperset(value):
        if str not in safe_types or not _are_plain_keys(value):
            members = {check_key(key): encode_unchecked(item) for key, item in result.items()}
            return embed(join_members(members))
        plain_keys.update(value)
    return result


def _are_plain_keys(keys: Iterable[Any]) -> bool:
    """Whether all are text that SQLite can address, and none could be an array index."""
    try:
        return is_plain_text("".join(keys)) and not any(map(str.isdigit, keys))
    except TypeError:
        return False


def _prepare_scalar(value: Any) -> object:
    if isinstance(value, json_library.Fragment):
        return value
    if isinstance(value, str):
        # Through UTF-16, so that two surrogates that make a pair become their character.
        paired = value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
        return embed(json.dumps(paired, ensure_ascii=False).encode("utf-8", "backslashreplace"))
    if isinstance(value, float):
        return embed(_format_double(float(value)).encode())
    if isinstance(value, int):
        if value.bit_length() > 70 or _format_double(float(value)) != f"{value:d}":
            shown = f"{value:d}" if value.bit_length() <= 256 else "over 77 digits long"
            raise InvalidJson(f"a double would change the integer {shown}; send it as a string")
        return embed(b"%d" % value)
    raise InvalidJson(f"a value of type {type(value).__name__} is not JSON")


def _format_double(number: float) -> str:
    """ECMAScript's Number::toString: Python's shortest digits, placed differently."""
    if not math.isfinite(number):
        raise InvalidJson(f"{number} is not a finite number")
    if number == 0:
        return "0"
    if number < 0:
        return "-" + _format_double(-number)
    mantissa, _, exponent = repr(number).partition("e")
    whole, _, fraction = mantissa.partition(".")
    significant = (whole + fraction).lstrip("0")
    point = len(significant) - len(fraction) + int(exponent or 0)
    digits = significant.rstrip("0")
    if len(digits) <= point <= 21:
        return digits.ljust(point, "0")
    if 0 < point <= 21:
        return f"{digits[:point]}.{digits[point:]}"
    if -6 < point <= 0:
        return f"0.{'0' * -point}{digits}"
    return f"{digits[0]}.{digits[1:]}".rstrip(".") + f"e{point - 1:+d}"


def _unique_keys(pairs: list[tuple[str, Any]]) -> JsonObject:
    members: JsonObject = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key[:80]!a} appears twice in one object")
        members[key] = value
    return members
