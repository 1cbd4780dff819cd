"""A provider's SQL as people read it: whole statements with their comments, and literal values."""

import re
from textwrap import indent
from typing import NamedTuple

from loopx_sqlite.contract.queries import Queries, expand, without_header

Value = int | float | str | bytes | None


class Dialect(NamedTuple):
    """A provider that `has_sql` declares one, as `DIALECT` in its module `dialect`."""

    title: str
    queries: Queries
    prefix: str
    """What the names of its files start with in `db sql`."""
    sqlglot_name: str
    blob_format: str
    """Makes a literal of hex digits."""
    text_format: str
    """Makes text of such a literal."""
    client: str | None = None
    """The program that runs its statements, if `db query` cannot."""

    def statement(self, name: str) -> str:
        """The file and those that it includes. A step follows the steps that it reads."""
        is_step = name.startswith("steps/")
        return self._with_includes(self._step_alone(name) if is_step else self.queries.source(name))

    def _with_includes(self, source: str) -> str:
        def text_of(name: str) -> str:
            return indent(
                f"-- {name}.sql\n{self._with_includes(self.queries.source(name))}", "    "
            )

        def expand_line(line: str) -> str:
            margin = line.removesuffix(line.lstrip())
            return indent(expand(line.lstrip(), text_of), margin)

        return "\n".join(map(expand_line, source.split("\n")))

    def _step_alone(self, name: str) -> str:
        """The proof that includes the step, cut off after it, and then the step's own example."""
        include, source_of = f"(#include {name}.sql)", self.queries.source
        proof = next(p for p in self.queries.names() if "/" not in p and include in source_of(p))
        source, step = source_of(proof), source_of(name)
        steps = without_header(source).partition(include)[0] + include
        used = re.sub("--.*", "", self._with_includes(steps))
        described = re.findall(r"(?m)^(--   (:\w+).*)", source)
        (example,) = re.findall(r"(?m)^-- Example: (.*)", step)
        return "\n".join(
            [
                step.partition("\n-- Returns")[0],
                f"-- Returns the rows of this step of {proof}.sql.",
                *(line for line, parameter in described if parameter in used),
                steps,
                f"{example};",
            ]
        )
