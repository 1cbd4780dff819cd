"""Ids as people type them, brought to the one spelling that is stored and hashed."""

from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from loopx_sqlite.contract.canonical import JS_WHITESPACE, encode, is_plain_text
from loopx_sqlite.contract.errors import InvalidInput

MAX_TEXT_CHARACTERS = 10_000

_KEPT_REASON_BYTES = 500
_TODO_CHARACTERS = frozenset(ascii_lowercase + digits + "_-")
_AGENT_CHARACTERS = _TODO_CHARACTERS | frozenset(".:@")
_KEY_CHARACTERS = _AGENT_CHARACTERS | frozenset(ascii_uppercase + "/")


def goal_id(value: object) -> str:
    text = trimmed(value)
    if text in ("", ".", "..") or "/" in text or "\\" in text or not is_plain_text(text):
        raise invalid("invalid_goal_id", "Goal id", value, "one path segment, without / or \\")
    return text


def todo_id(value: object) -> str:
    text = trimmed(value).lower()
    if not is_todo_id(text):
        rule = "todo_ and then 3 to 64 letters, digits, _ or -"
        raise invalid("invalid_todo_id", "Todo id", value, rule)
    return text


def is_todo_id(text: str) -> bool:
    return text.startswith("todo_") and 8 <= len(text) <= 69 and _TODO_CHARACTERS.issuperset(text)


def agent(value: object) -> str:
    name = agent_or_none(value)
    if name is None:
        rule = "a letter and then up to 79 letters, digits or any of _.:@-"
        raise invalid("invalid_owner", "agent name", value, rule)
    return name


def agent_list(values: Sequence[str]) -> list[str]:
    if isinstance(values, str):
        raise invalid("invalid_owner", "list of agents", values, "a list of names")
    return list(dict.fromkeys(map(agent, values)))


def agent_or_none(value: object) -> str | None:
    text = "-".join(trimmed(value).lower().split())
    valid = (
        0 < len(text) <= 80 and text[0] in ascii_lowercase and _AGENT_CHARACTERS.issuperset(text)
    )
    return text if valid else None


def agents(stored: Any) -> list[str]:
    """The valid names in a stored list or single value, each a string or an object."""
    found = []
    for entry in stored if isinstance(stored, list) else [stored]:
        if isinstance(entry, dict):
            spellings = map(entry.get, ("id", "agent_id", "name"))
            entry = next((name for name in spellings if name is not None), None)
        if name := agent_or_none(entry):
            found.append(name)
    return list(dict.fromkeys(found))


def key(value: object) -> str:
    text = trimmed(value)
    if not (0 < len(text) <= 160 and _KEY_CHARACTERS.issuperset(text)):
        rule = "1 to 160 letters, digits or any of _.:@/-"
        raise invalid("invalid_idempotency_key", "idempotency key", value, rule)
    return text


def line(code: str, what: str, text: object) -> str:
    """Free text, which LoopX shows as one line of Markdown."""
    words = " ".join(trimmed(text).split())
    if not (0 < len(words) <= MAX_TEXT_CHARACTERS and is_plain_text(words)):
        raise invalid(code, what, text, f"1 to {MAX_TEXT_CHARACTERS} characters of text")
    return words


def shortened(reason: str) -> str:
    """As much of a reason as the state keeps. Its receipt has all of it."""
    kept = reason[:_KEPT_REASON_BYTES]
    while len(encode(kept)) > _KEPT_REASON_BYTES:
        kept = kept[: len(kept) * 9 // 10]
    return kept if kept == reason else f"{kept}…"


def whole_number(code: str, what: str, value: object, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise invalid(code, what, value, f"a whole number from {least} to {most}")
    return value


def is_hex(value: object, length: int) -> bool:
    return isinstance(value, str) and len(value) == length and not value.strip("0123456789abcdef")


def trimmed(value: object) -> str:
    return value.strip(JS_WHITESPACE) if isinstance(value, str) else ""


def invalid(code: str, what: str, value: object, rule: str) -> InvalidInput:
    huge = isinstance(value, int) and value.bit_length() > 256
    shown = "given" if huge else f"{value!r:.200}"
    return InvalidInput(code, f"the {what} {shown} is not valid. Nothing was written. Give {rule}.")
