"""A Goal's state at one cursor, as an immutable value."""

import gc
from contextlib import suppress
from hashlib import sha256
from typing import Any

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import InvalidJson


class Projection:
    """Canonical text, with its digest and its parsed members worked out when first needed.

    Projections are large and commits change little of them. So one that is made from another
    keeps the text and the parsed value of each top-level member that did not change, and
    `before.member("todos") is after.member("todos")` says that the Todos are the same.
    """

    __slots__ = ("_digest", "_edit", "_member_texts", "_members", "text")

    def __init__(self, text: bytes, digest: str | None = None) -> None:
        """Wrap the text of an object that is known to be canonical. Otherwise use `of`."""
        self.text = text
        self._digest = digest
        self._members: JsonObject | None = None
        self._member_texts: dict[str, bytes] | None = None
        self._edit: tuple[str, list[JsonObject]] | None = None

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

    def edited(self, operations: list[JsonObject]) -> "Projection":
        """The projection after these delta operations, which it takes ownership of."""
        texts = self._texts()
        touched = {operation["path"][0] for operation in operations}
        changed = deltas.apply(
            {key: self.member(key) for key in touched & texts.keys()}, operations
        )
        kept = {key: text for key, text in texts.items() if key not in touched}
        parsed = {key: value for key, value in self._parsed_members().copy().items() if key in kept}
        result = self.of_members(kept | _encode_members(changed), parsed | changed)
        result._edit = self.digest, operations
        return result

    def operations_from(self, before: "Projection") -> list[JsonObject]:
        """Delta operations that turn `before` into this projection."""
        if self._edit and self._edit[0] == before.digest:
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
