"""The versioned SQL files, by name."""

import os
from collections.abc import Callable
from importlib import import_module


class Queries(dict[str, str]):
    """The files of one dialect and version, each read on first use: `queries["check_basis"]`."""

    def __init__(self, dialect: str, version: str) -> None:
        # Not importlib.resources, which takes longer to import than a renewal takes to run.
        root = import_module("loopx_sqlite.sql").__path__[0]
        self.directory = os.path.join(root, dialect, version)

    def __missing__(self, name: str) -> str:
        # APSW prepares a statement of over 16 KiB again on every run, so leave the headers out.
        text = self[name] = expand(self.source(name), lambda part: without_header(self[part]))
        return text

    def source(self, name: str) -> str:
        """The file as it is written."""
        with open(f"{self.directory}/{name}.sql", "rb", buffering=0) as file:
            return file.readall().decode().rstrip()

    def names(self) -> list[str]:
        """Every file, as a path below the version's directory without the `.sql`."""
        return sorted(
            os.path.relpath(os.path.join(folder, name), self.directory).removesuffix(".sql")
            for folder, _, files in os.walk(self.directory)
            for name in files
            if name.endswith(".sql")
        )


def expand(source: str, text_of: Callable[[str], str]) -> str:
    """`source` with each `(#include NAME.sql)` replaced by that file's text, in parentheses."""
    text, *includes = source.split("(#include ")
    for include in includes:
        name, _, rest = include.partition(".sql)")
        text += f"(\n{text_of(name)}\n){rest}"
    return text


def without_header(text: str) -> str:
    """`text` from its first line that is not a comment."""
    while text.startswith("--"):
        text = text.partition("\n")[2]
    return text


SQLITE = Queries("sqlite", "v2")
POSTGRESQL = Queries("postgresql", "v1")
