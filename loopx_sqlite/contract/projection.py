"""A Goal's state at one cursor, as an immutable value."""

import gc
from collections.abc import Container
from contextlib import suppress
from hashlib import sha256
from typing import Any, TypeVar

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import InvalidJson

_T = TypeVar("_T")


class Projection:
    """Canonical text, with its digest and its parsed members worked out when first needed.

    Projections are large and commits change little of them. So one that is made from another
    keeps the text and the parsed value of each top-level member that did not change, and
    `before.member("todos") is after.member("todos")` says that the Todos are the same. A
    member that is a list also keeps the text and the value of each item that a splice leaves.
    """

    __slots__ = (
        "_digest",
        "_edit",
        "_item_texts",
        "_member_digests",
        "_member_texts",
        "_members",
        "text",
    )

    def __init__(self, text: bytes, digest: str | None = None) -> None:
        """Wrap the text of an object that is known to be canonical. Otherwise use `of`."""
        self.text = text
        self._digest = digest
        self._members: JsonObject | None = None
        self._member_texts: dict[str, bytes] | None = None
        self._member_digests: dict[str, str] = {}
        self._item_texts: dict[str, list[bytes]] = {}
        self._edit: tuple[bytes, list[JsonObject]] | None = None

    @classmethod
    def of(cls, value: JsonObject) -> "Projection":
        """Encode `value`; later changes to it do not reach the projection."""
        if not isinstance(value, dict):
            raise InvalidJson("a projection must be an object")
        return cls.of_members(_encode_members(value), {})

    @classmethod
    def of_members(cls, texts: dict[str, bytes], parsed: JsonObject) -> "Projection":
        """Join canonical member texts. It takes ownership of them and of any values in `parsed`."""
        projection = cls(canonical.join_members(texts))
        projection._member_texts, projection._members = texts, parsed
        return projection

    @property
    def digest(self) -> str:
        if self._digest is None:
            self._digest = sha256(self.text).hexdigest()
        return self._digest

    def value(self) -> JsonObject:
        """A fresh copy that the caller may change."""
        # Parsing makes no garbage, but Python 3.11 would spend as long again on looking for some.
        was_collecting = gc.isenabled()
        try:
            if was_collecting:  # Otherwise another thread's pause could be made permanent.
                gc.disable()
            value: JsonObject = canonical.decode(self.text)
        finally:
            if was_collecting:
                gc.enable()
        return value

    def member(self, key: str, default: Any = None) -> Any:
        """One top-level value. It is shared between callers, so never change it."""
        members = self._parsed_members()
        if key not in members and self._member_texts and key in self._member_texts:
            members[key] = canonical.decode(self._member_texts[key])
        return members.get(key, default)

    def member_text(self, key: str) -> bytes:
        """The canonical text of one top-level value."""
        return self._texts()[key]

    def member_digest(self, key: str) -> str:
        """The SHA-256 of that text."""
        if key not in self._member_digests:
            self._member_digests[key] = sha256(self.member_text(key)).hexdigest()
        return self._member_digests[key]

    def edited(self, operations: list[JsonObject], *, same_delta: bool = False) -> "Projection":
        """The projection after these delta operations, which it takes ownership of.

        With `same_delta`, they continue those that made this projection.
        """
        texts = self._texts()
        by_member: dict[str, list[JsonObject]] = {}
        for operation in operations:
            by_member.setdefault(operation["path"][0], []).append(operation)
        changed = deltas.apply({k: self.member(k) for k in by_member if k in texts}, operations)

        new_texts, items = _except(texts, by_member), _except(self._item_texts, by_member)
        for key, value in changed.items():
            if all(each["op"] == "splice" and each["path"] == [key] for each in by_member[key]):
                items[key] = _spliced(self._items(key), by_member[key])
                new_texts[key] = _join_items(items[key])
            else:
                new_texts |= _encode_members({key: value})
        result = self.of_members(new_texts, _except(self._parsed_members(), by_member) | changed)
        result._item_texts = items
        result._member_digests = _except(self._member_digests, by_member)
        origin, earlier = self._edit if same_delta and self._edit else (self.text, [])
        result._edit = origin, earlier + operations
        return result

    def operations_from(self, before: "Projection") -> list[JsonObject]:
        """Delta operations that turn `before` into this projection."""
        if self._edit and self._edit[0] == before.text:
            return self._edit[1]
        old, new = before._texts(), self._texts()
        return deltas.between(
            {key: before.member(key) for key, text in old.items() if new.get(key) != text},
            {key: self.member(key) for key, text in new.items() if old.get(key) != text},
            [],
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Projection) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Projection({self.text[:200]!r}{'...' if len(self.text) > 200 else ''})"

    def _parsed_members(self) -> JsonObject:
        if self._members is None:
            self._members = self.value()
        return self._members

    def _texts(self) -> dict[str, bytes]:
        if self._member_texts is None:
            members = self._parsed_members()
            self._member_texts = _split(self.text, members) or _encode_members(members)
        return self._member_texts

    def _items(self, key: str) -> list[bytes]:
        """The canonical text of each item of a member that is a list."""
        if key not in self._item_texts:
            values, texts = self.member(key), []
            with suppress(TypeError):  # A lone surrogate.
                texts = list(map(canonical.encode_unchecked, values))
            if _join_items(texts) != self.member_text(key):
                texts = [canonical.encode(item, 2) for item in values]
            self._item_texts[key] = texts
        return self._item_texts[key]


def _spliced(items: list[bytes], splices: list[JsonObject]) -> list[bytes]:
    items = items.copy()
    for splice in splices:
        start, inserted = splice["index"], splice["insert"]
        items[start : start + splice["remove"]] = [canonical.encode(item, 2) for item in inserted]
    return items


def _join_items(items: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(items)


def _except(by_key: dict[str, _T], keys: Container[str]) -> dict[str, _T]:
    # Of a copy, because another thread may be adding to it.
    return {key: value for key, value in by_key.copy().items() if key not in keys}


def _split(text: bytes, members: JsonObject) -> dict[str, bytes] | None:
    """The members' texts, if their unchecked encodings add up to the whole."""
    if b"\\u0000" in text:  # If that is in a key, the exact encoder must refuse it.
        return None
    with suppress(TypeError):  # A lone surrogate.
        texts = {key: canonical.encode_unchecked(item) for key, item in members.items()}
        if canonical.join_members(texts) == text:
            return texts
    return None


def _encode_members(members: JsonObject) -> dict[str, bytes]:
    return {canonical.check_key(key): canonical.encode(item, 1) for key, item in members.items()}


EMPTY = Projection(b"{}")
"""The state before the first commit."""
