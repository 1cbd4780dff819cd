"""A SQLite file and those that it includes, as one statement for people to read and run."""

import re
from textwrap import indent

from loopx_sqlite.contract.queries import SQLITE, expand, without_header

STEPS = "steps/"


def whole_statement(name: str) -> str:
    """The text with every comment. A step comes after those that it reads, and shows its rows."""
    return _with_includes(_step_alone(name) if name.startswith(STEPS) else SQLITE.source(name))


def _with_includes(source: str) -> str:
    return "\n".join(map(_expand_line, source.split("\n")))


def _expand_line(line: str) -> str:
    def text_of(name: str) -> str:
        return indent(f"-- {name}.sql\n{_with_includes(SQLITE.source(name))}", "    ")

    margin = line.removesuffix(line.lstrip())
    return indent(expand(line.lstrip(), text_of), margin)


def _step_alone(name: str) -> str:
    """The proof that includes the step, cut off after it, and then the step's own example."""
    include = f"(#include {name}.sql)"
    proof = next(p for p in SQLITE.names() if "/" not in p and include in SQLITE.source(p))
    source, step = SQLITE.source(proof), SQLITE.source(name)
    steps = without_header(source).partition(include)[0] + include
    used = re.sub("--.*", "", _with_includes(steps))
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
