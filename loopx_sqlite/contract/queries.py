"""The versioned SQL files, by name."""

import os
from importlib import import_module


class Queries(dict[str, str]):
    """The files of one dialect and version, each read on first use: `queries["check_basis"]`."""

    def __init__(self, dialect: str, version: str) -> None:
        # Not importlib.resources, which takes longer to import than a renewal takes to run.
        root = import_module("loopx_sqlite.sql").__path__[0]
        self.directory = os.path.join(root, dialect, version)

    def __missing__(self, name: str) -> str:
        with open(f"{self.directory}/{name}.sql", "rb", buffering=0) as file:
            text = self[name] = file.readall().decode().rstrip()
        return text

    def names(self) -> list[str]:
        """Every file, as a path below the version's directory without the `.sql`."""
        return sorted(
            os.path.relpath(os.path.join(folder, name), self.directory).removesuffix(".sql")
            for folder, _, files in os.walk(self.directory)
            for name in files
            if name.endswith(".sql")
        )


SQLITE = Queries("sqlite", "v2")
POSTGRESQL = Queries("postgresql", "v1")
