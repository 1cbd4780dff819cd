"""Whether some path matches two glob patterns at once.

A pattern is read as an automaton whose states are the positions in its text. Two patterns share a
path if both automata can get from start to end on the same characters. That search visits each
pair of positions at most twice, so no pattern makes it backtrack.
"""

import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

Characters = tuple[tuple[int, int], ...]
"""Ranges of code points, both ends included."""
Move = tuple[Characters | None, int]
"""The character that is consumed, if one is, and the position that it leads to."""

_SLASH = ord("/")
_ANY: Characters = ((0, sys.maxunicode),)
_NOT_SLASH: Characters = ((0, _SLASH - 1), (_SLASH + 1, sys.maxunicode))
# Without one of these, git matches nothing that fnmatch does not.
_GIT_SYNTAX = ("**/", "\\", "[^", "[:")
_FNMATCH_CLASS = r"\[(!|(?!!))(.[^\]]*)\]"
_GIT_CLASS = r"\[([!^]|(?![!^]))((?:\[:\w+:\]|\\.|[^\\])(?:\[:\w+:\]|\\.|[^\]\\])*)\]"


class Glob(NamedTuple):
    """Literal text, and then a pattern.

    Every match starts with `head`, ends with `tail` and holds `inner`, which spares most searches.
    """

    head: str
    pattern: str
    tail: str
    inner: str = ""
    as_git: bool = False


def exactly(path: str) -> Glob:
    return Glob(path, "", path)


def beneath(directory: str) -> Glob:
    return Glob(f"{directory}/" if directory else "", "*", "")


def readings(text: str) -> list[Glob]:
    """`text` as `fnmatch` reads it and, if that can add a path, as git reads it under `:(glob)`."""
    head = literal_start(text)
    pattern = text[len(head) :]
    # In git, `**/x` matches `x` with no slash before it.
    tail = text[max(map(text.rfind, "*?]\\")) + 1 :].removeprefix("/")
    inner = max(re.split("[*?/]", pattern.partition("[")[0].partition("\\")[0]), key=len)
    dialects = (False, True) if any(mark in pattern for mark in _GIT_SYNTAX) else (False,)
    return [Glob(head, pattern, tail, inner, as_git) for as_git in dialects]


def literal_start(text: str) -> str:
    marks = [index for index in map(text.find, "*?[\\") if index >= 0]
    return text[: min(marks, default=len(text))]


class Search:
    """Comparisons that share an allowance of steps. Once it is spent, every answer is yes."""

    def __init__(self, steps: int) -> None:
        self._steps_left = steps

    def shares_a_path(self, glob: Glob, others: list[Glob]) -> bool:
        head, _, tail, inner, _ = glob
        return any(
            self._walk(glob, other)
            for other in others
            if (head.startswith(other.head) or other.head.startswith(head))
            and (tail.endswith(other.tail) or other.tail.endswith(tail))
            and (other.pattern or inner in other.head)
        )

    def _walk(self, left: Glob, right: Glob) -> bool:
        # One head starts with the other. Positions within a head count up to 0 from below.
        shared = min(len(left.head), len(right.head))
        at_part_start = shared == 0 or left.head[shared - 1] == "/"
        start = (shared - len(left.head), shared - len(right.head), at_part_start)
        end = (len(left.pattern), len(right.pattern), False)
        pending, seen = [start], {start}
        while pending:
            state = pending.pop()
            self._steps_left -= 1
            if state == end or self._steps_left < 0:
                return True
            for following in _following(left, right, *state):
                if following not in seen:
                    seen.add(following)
                    pending.append(following)
        return False


def _following(
    left: Glob, right: Glob, left_at: int, right_at: int, at_part_start: bool
) -> Iterator[tuple[int, int, bool]]:
    right_moves = _moves(right, right_at)
    for theirs, right_next in right_moves:
        if theirs is None:
            yield left_at, right_next, at_part_start
    for ours, left_next in _moves(left, left_at):
        if ours is None:
            yield left_next, right_at, at_part_start
            continue
        for theirs, right_next in right_moves:
            if theirs and (common := _intersection(ours, theirs)):
                only_slash = all(span == (_SLASH, _SLASH) for span in common)
                if not (only_slash and at_part_start):  # No part of a path is empty.
                    yield left_next, right_next, only_slash


def _moves(glob: Glob, position: int) -> list[Move]:
    if position < 0:
        return [(_just(glob.head[position]), position + 1)]
    return _automaton(glob.pattern, glob.as_git)[position]


@lru_cache(maxsize=512)
def _automaton(pattern: str, as_git: bool) -> list[list[Move]]:
    """The moves from each position of `pattern`, and none from its end."""
    moves_at = _git_moves if as_git else _fnmatch_moves
    return [moves_at(pattern, at) for at in range(len(pattern))] + [[]]


def _fnmatch_moves(pattern: str, at: int) -> list[Move]:
    if pattern[at] == "*":
        return [(_ANY, at), (None, at + 1)]
    if pattern[at] == "?":
        return [(_ANY, at + 1)]
    moves: list[Move] = [(_just(pattern[at]), at + 1)]  # A bracket also stands for itself.
    if pattern[at] == "[" and (found := re.match(_FNMATCH_CLASS, pattern[at:])):
        moves.append((_class(*found.groups()), at + found.end()))
    return moves


def _git_moves(pattern: str, at: int) -> list[Move]:
    if pattern[at] == "*":
        return _git_star_moves(pattern, at)
    if pattern[at] == "?":
        return [(_NOT_SLASH, at + 1)]
    if pattern[at] == "\\":
        return [(_just(escaped), at + 2) for escaped in pattern[at + 1 : at + 2]]
    moves: list[Move] = [(_just(pattern[at]), at + 1)]
    if pattern[at] == "[" and (found := re.match(_GIT_CLASS, pattern[at:])):
        negation, members = found.groups()
        # An escape or a name such as [:alpha:] is rare enough to count as any character.
        characters = _ANY if "\\" in members or "[:" in members else _class(negation, members)
        moves.append((_intersection(characters, _NOT_SLASH), at + found.end()))
    return moves


def _git_star_moves(pattern: str, at: int) -> list[Move]:
    """Stars stay within one part of the path, unless two or more make up a whole part."""
    first = len(pattern[:at].rstrip("*"))
    end = len(pattern) - len(pattern[at:].lstrip("*"))
    # Git matches the head apart, so for it the first wildcard always starts a part.
    starts_part = first == 0 or pattern[first - 1] == "/"
    if end - first < 2 or not starts_part or pattern[end : end + 1] not in ("", "/"):
        return [(_NOT_SLASH, at), (None, end)]
    if at == first and end < len(pattern):
        return [(None, at + 1), (None, end + 1)]  # Some directories, or none.
    return [(_ANY, at), (None, end)]


def _class(negation: str, members: str) -> Characters:
    spans = sorted(
        (ord(low), ord(max(low, high))) for low, high in re.findall(r"(.)(?:-(.))?", members)
    )
    if not negation:
        return tuple(spans)
    gaps, free = [], 0
    for low, high in spans:
        gaps.append((free, low - 1))
        free = max(free, high + 1)
    return _intersection((*gaps, (free, sys.maxunicode)), _ANY)


def _just(character: str) -> Characters:
    return ((ord(character), ord(character)),)


def _intersection(ours: Characters, theirs: Characters) -> Characters:
    return tuple(
        (max(low, other_low), min(high, other_high))
        for low, high in ours
        for other_low, other_high in theirs
        if max(low, other_low) <= min(high, other_high)
    )
