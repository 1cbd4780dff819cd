"""The library that reads and writes JSON for `canonical`: orjson, unless memory is limited.

orjson reserves up to 90 times the size of its text, and crashes the process if that is refused.
So under `ulimit -v` or `ulimit -d` the standard library, which raises `MemoryError`, does the work.
"""

import json
from collections.abc import Callable
from typing import Any, NoReturn

import orjson

from loopx_sqlite.contract import memory

_ORJSON_BUFFER_BYTES = 4096
_format_scalar = json.JSONEncoder(ensure_ascii=False).encode


class _StandardFragment:
    __slots__ = ("text",)

    def __init__(self, text: bytes) -> None:
        self.text = text


def refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a finite number")


def standard_loads(text: bytes | str) -> Any:
    """Unlike orjson, this accepts lone surrogates."""
    source = text if isinstance(text, str) else text.decode()
    return json.loads(source, parse_constant=refuse_constant)


def _orjson_dumps(value: Any) -> bytes:
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    # Each result keeps orjson's whole buffer, and callers keep one for every member and record.
    return bytes(memoryview(text)) if len(text) < _ORJSON_BUFFER_BYTES else text


def _standard_dumps(value: Any) -> bytes:
    try:
        return _join(value)
    except (UnicodeEncodeError, RecursionError) as error:
        raise TypeError(str(error)) from None


def _join(value: Any) -> bytes:
    # Not `json.dumps`, which cannot take in text that is JSON already.
    if isinstance(value, _StandardFragment):
        return value.text
    if isinstance(value, dict):
        members = [b"%b:%b" % (_join(key), _join(value[key])) for key in sorted(value)]
        return b"{%b}" % b",".join(members)
    if isinstance(value, list):
        return b"[%b]" % b",".join(map(_join, value))
    return _format_scalar(value).encode()


Fragment: type[Any] = _StandardFragment if memory.IS_LIMITED else orjson.Fragment
"""Wraps JSON text that `dumps` copies as it is."""

dumps: Callable[[Any], bytes] = _standard_dumps if memory.IS_LIMITED else _orjson_dumps
"""Compact JSON with sorted keys. Raises `TypeError` on a lone surrogate or very deep nesting."""

loads: Callable[[bytes | str], Any] = standard_loads if memory.IS_LIMITED else orjson.loads
