"""The shipped SQL files as a reader sees them: purpose, tables, parameters, and text to paste."""

import logging
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache, cached_property
from itertools import pairwise, takewhile

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError

from loopx_sqlite import providers
from loopx_sqlite.contract.dialect import Dialect, Value
from loopx_sqlite.contract.errors import InvalidInput

_PLACEHOLDER = re.compile(r":([A-Za-z_]\w*)")
_DESCRIBED = re.compile(r" {2,}(:\w+(?:,? :\w+)*),? *(.*)")
_CREATED_TABLE = re.compile(r"(?m)^CREATE TABLE (?:IF NOT EXISTS )?(?:\w+\.)?(\w+)")
_BEFORE_A_TABLE = {"FROM", "JOIN", "INTO", "UPDATE", "TABLE"}

# sqlglot warns about JSON paths and statements that it does not model, and that we never rewrite.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class Query:
    def __init__(self, name: str, text: str, dialect: Dialect) -> None:
        self.name = name
        self.text = text
        self.dialect = dialect

    @cached_property
    def header(self) -> list[str]:
        """The opening comment's lines, without their dashes."""
        opening = takewhile(lambda line: line.startswith("--"), self.text.split("\n"))
        return [line[2:] for line in opening]

    @property
    def summary(self) -> str:
        """The header up to its question, or else its first sentence."""
        prose = " ".join(line.strip() for line in self.header).partition(" Returns ")[0]
        question, mark, _ = prose.partition("?")
        return question + mark if mark else re.split(r"(?<=[^.]\.) ", prose)[0]

    @cached_property
    def described(self) -> dict[str, str]:
        """What the header says about each parameter."""
        found = filter(None, map(_DESCRIBED.fullmatch, self.header))
        return {name: match[2] for match in found for name in _PLACEHOLDER.findall(match[1])}

    @cached_property
    def parameters(self) -> list[str]:
        """Those that the statements use, in the header's order."""
        used = [match[1] for match in self._placeholders()]
        return [name for name in dict.fromkeys([*self.described, *used]) if name in used]

    @property
    def tables(self) -> list[str]:
        if self._statements is None:
            known = _CREATED_TABLE.findall(self.dialect.queries["schema"])
            names = {
                word
                for before, word in pairwise(self._tokens.values())
                if word in known and (before == "." or before.upper() in _BEFORE_A_TABLE)
            }
        else:
            names = set()
            for statement in self._statements:
                local = {cte.alias for cte in statement.find_all(exp.CTE)}
                names |= {table.name for table in statement.find_all(exp.Table)} - local
        return sorted(filter(None, names))

    @property
    def only_reads(self) -> bool:
        """A label for readers, false if in doubt. What protects a store is `readonly.py`."""
        return self._statements is not None and all(
            isinstance(statement, exp.Query) and not statement.find(exp.DML)
            for statement in self._statements
        )

    def filled(self, values: Mapping[str, Value]) -> str:
        """The text with these values in place of their parameters, and nothing else changed."""
        parts, done = [], 0
        for match in self._placeholders():
            if (name := match[1]) in values:
                parts += [self.text[done : match.start()], literal(values[name], self.dialect)]
                done = match.end()
        return "".join([*parts, self.text[done:]])

    def settings(self, values: Mapping[str, Value]) -> str:
        """Each parameter with its value, on one line."""
        return ", ".join(
            f":{name} = {literal(values[name], self.dialect)}"
            if name in values
            else f":{name} (unset)"
            for name in self.parameters
        )

    def _placeholders(self) -> Iterator[re.Match[str]]:
        # Matching only where a token starts leaves out comments, strings and `::` casts.
        starts = (_PLACEHOLDER.match(self.text, start) for start in self._tokens)
        return filter(None, starts)

    @cached_property
    def _tokens(self) -> dict[int, str]:
        """By where they start."""
        tokens = _tokenizer(self.dialect.sqlglot_name).tokenize(self.text)
        return {token.start: token.text for token in tokens}

    @cached_property
    def _statements(self) -> list[exp.Expression] | None:
        """None if sqlglot does not know all the syntax."""
        text = self.filled(dict.fromkeys(self.parameters))
        try:
            parsed = sqlglot.parse(text, self.dialect.sqlglot_name)
        except ParseError:
            return None
        found = [s for s in parsed if isinstance(s, exp.Expression) and s.key != "semicolon"]
        return None if any(isinstance(s, exp.Command) for s in found) else found


@cache
def names() -> Mapping[str, Dialect]:
    """The name of every file, with its dialect."""
    return {d.prefix + name: d for d in providers.dialects() for name in d.queries.names()}


def find(name: str) -> Query:
    name, known = name.removesuffix(".sql").lower(), names()
    if name not in known:
        near = " or ".join(get_close_matches(name, known, 2))
        raise InvalidInput(
            "unknown_query",
            f"no query is called {name[:80]!r}. {f'Did you mean {near}? ' if near else ''}"
            "`loopx-sqlite db sql` lists them.",
        )
    dialect = known[name]
    return Query(name, dialect.statement(name.removeprefix(dialect.prefix)), dialect)


def literal(value: Value, dialect: Dialect) -> str:
    """`value` as SQL that is safe to print. Text with control characters is spelled in hex."""
    if isinstance(value, str) and not value.isprintable():
        blob = literal(value.encode("utf-8", "surrogateescape"), dialect)
        return dialect.text_format.format(blob)
    if isinstance(value, bytes):
        return dialect.blob_format.format(value.hex())
    text = exp.convert(value).sql(dialect.sqlglot_name)
    return f"({text})" if text.startswith("-") else text  # After a minus it would open a comment.


@cache
def _tokenizer(dialect: str) -> sqlglot.Tokenizer:
    # By default all that follows a "command", such as REPLACE or VACUUM, is one opaque token.
    usual = sqlglot.Dialect.get_or_raise(dialect).tokenizer_class
    thorough: type[sqlglot.Tokenizer] = type("Tokenizer", (usual,), {"COMMANDS": set()})
    return thorough(dialect)
