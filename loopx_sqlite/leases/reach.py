"""The paths that a list of write scopes reaches, and whether two lists reach the same one.

Once its braces are expanded, a scope is a literal or a glob. A literal reaches its own path and
the paths that are spelled beneath it. Wildcards reach inside it only if it looks like a directory.
"""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache

from loopx_sqlite.leases import globs
from loopx_sqlite.leases.globs import Glob, Search

MAX_SCOPE_LENGTH = 160
MAX_EXPANSIONS = 256
MAX_PATHS = 4096
MAX_GLOBS = 256
_MAX_SEARCH_STEPS = 100_000


class Reach:
    """Literals are kept in sets, so that only scopes with wildcards are compared one by one."""

    def __init__(self, *, literals: Iterable[str] = (), patterns: Iterable[str] = ()) -> None:
        self._literals: set[str] = set()
        self._literal_globs: list[Glob] = []
        self._files: list[str] = []
        for literal in literals:
            self._add_literal(literal)
        self._parents = {parent for path in self._literals for parent in _parents(path)}
        self._patterns = [text + "*" if text.endswith("/") else text for text in patterns]
        self._globs = [glob for text in self._patterns for glob in globs.readings(text)]
        # Every path that it reaches starts with this, which spares most comparisons.
        starts = [*self._literals, *(glob.head for glob in self._globs)]
        self._start = os.path.commonprefix(starts)  # noqa: RUF071 (a glob can start in mid-name)

    def meets(self, other: "Reach") -> bool:
        if not (self._start.startswith(other._start) or other._start.startswith(self._start)):
            return False
        if not (
            self._literals.isdisjoint(other._literals)
            and self._literals.isdisjoint(other._parents)
            and self._parents.isdisjoint(other._literals)
        ):
            return True
        if not (self._globs or other._globs):
            return False
        search = Search(_MAX_SEARCH_STEPS)
        return (
            any(search.shares_a_path(glob, other._globs) for glob in self._globs)
            or self._matches_a_literal_of(other, search)
            or other._matches_a_literal_of(self, search)
        )

    def _add_literal(self, literal: str) -> None:
        path = literal.removesuffix("/")
        self._literals.add(path)
        self._literal_globs.append(globs.exactly(path))
        if self._is_directory(literal):
            self._literal_globs.append(globs.beneath(path))
        else:
            self._files.append(path)

    def _is_directory(self, literal: str) -> bool:
        # In `app/[...slug]` the dots start no extension.
        return os.path.splitext(literal)[1] in ("", ".") or literal.endswith("]")

    def _matches_a_literal_of(self, other: "Reach", search: Search) -> bool:
        if any(search.shares_a_path(glob, other._literal_globs) for glob in self._globs):
            return True
        # `conf.d` looks like a file, until a pattern such as `**/conf.d/*` spells it as a parent.
        return any(
            search.shares_a_path(globs.exactly(path), globs.readings(parent))
            for text in self._patterns
            for parent in _parents(text)
            if "." in (name := "/" + parent.rpartition("/")[2])
            for path in other._files
            if f"/{path}".endswith(name)
        )


class PathReach(Reach):
    """One path, with no character special. Only a final slash makes it a directory."""

    def __init__(self, path: str) -> None:
        super().__init__(literals=[_normalized(path)])

    def _is_directory(self, literal: str) -> bool:
        return literal == "" or literal.endswith("/")


class Unfit(Exception):
    """Scopes that pass a limit or leave the project. The text is a clause that says how."""


@lru_cache(maxsize=1024)
def of(scopes: tuple[str, ...]) -> Reach:
    """Scopes that we would have refused, but that are stored, reach the whole project."""
    try:
        return parse(scopes)
    except Unfit:
        return Reach(literals=[""])


def parse(scopes: Iterable[str]) -> Reach:
    texts: dict[str, None] = {}
    for scope in scopes:
        texts |= dict.fromkeys(map(_normalized, expanded(scope)))
        if len(texts) > MAX_PATHS:
            raise Unfit(f"they name more than {MAX_PATHS} paths")
    patterns = [text for text in texts if globs.literal_start(text) != text]
    if len(patterns) > MAX_GLOBS:
        raise Unfit(f"more than {MAX_GLOBS} of them have wildcards or brackets")
    # With brackets or escapes alone, a scope such as `app/[id]` is a literal as well.
    literals = [text for text in texts if "*" not in text and "?" not in text]
    unescaped = [text.replace("\\", "") for text in literals if "\\" in text]
    return Reach(literals=literals + unescaped, patterns=patterns)


def expanded(scope: str) -> list[str]:
    """The scopes that its braces stand for."""
    if len(scope) > MAX_SCOPE_LENGTH:
        raise Unfit(f"one is longer than {MAX_SCOPE_LENGTH} characters")
    texts = [scope]
    if "{" in scope:
        import bracex

        try:
            texts = bracex.expand(scope, keep_escapes=True, limit=MAX_EXPANSIONS) or [""]
        except bracex.ExpansionLimitException:
            raise Unfit(f"the braces of {scope!r} give more than {MAX_EXPANSIONS} paths") from None
    for text in texts:
        if text.startswith(("/", "~")) or ".." in text.split("/"):
            raise Unfit(f"{scope!r} names {text!r}, which is outside the project")
    return texts


def _normalized(text: str) -> str:
    """Without `./` and doubled slashes. The whole project is the empty string."""
    path = "/".join(part for part in text.split("/") if part not in ("", "."))
    return f"{path}/" if path and text.endswith(("/", "/.")) else path


def _parents(path: str) -> Iterator[str]:
    while path:
        path = path.rpartition("/")[0]
        yield path
