"""When LoopX 2.1.1 takes two write scopes to overlap. We never grant a lease by this rule.

It compares the text as it was typed: braces are plain characters, `src` is not a directory, and
two globs overlap if the text before one's first wildcard starts with the other's.
"""

from fnmatch import fnmatchcase

_EVERYTHING = ("*", "**", "./")


def overlap(left: str, right: str) -> bool:
    if left == right or left in _EVERYTHING or right in _EVERYTHING:
        return True
    left_prefix, right_prefix = _glob_prefix(left), _glob_prefix(right)
    if left_prefix is not None and right_prefix is not None:
        return left_prefix.startswith(right_prefix) or right_prefix.startswith(left_prefix)
    if left_prefix is not None:
        return _glob_meets(left, left_prefix, right)
    if right_prefix is not None:
        return _glob_meets(right, right_prefix, left)
    shorter, longer = sorted((left, right), key=len)
    return shorter.endswith("/") and longer.startswith(shorter)


def _glob_prefix(scope: str) -> str | None:
    marks = [index for index in map(scope.find, "*?[") if index >= 0]
    return scope[: min(marks)] if marks else None


def _glob_meets(glob: str, prefix: str, path: str) -> bool:
    return prefix == path.removesuffix("/") + "/" or fnmatchcase(_units(path), _units(glob))


def _units(text: str) -> str:
    """A character for each UTF-16 unit, which is what `?` matches in JavaScript."""
    return "".join(map(chr, memoryview(text.encode("utf-16", "surrogatepass")).cast("H")[1:]))
