"""APSW's shell, less every command that could write a file or leave the read-only connection."""

import os
import re
import sys
from collections.abc import Iterable
from typing import Any, TextIO, cast

import apsw
import apsw.shell

from loopx_sqlite.cli.base import printable
from loopx_sqlite.cli.db.sql_rows import as_text, spreadsheet_safe
from loopx_sqlite.dba.query import catalog, readonly, values

# Named one by one, so that a command which APSW adds later is not offered unseen.
_OFFERED = {
    *("bail", "echo", "exit", "find", "header", "help", "indices", "mode", "nullvalue"),
    *("print", "quit", "run", "schema", "separator", "set", "tables", "timer", "version", "width"),
}


class ReadOnlyShell(apsw.shell.Shell):
    failed = False

    def __init__(self, connection: apsw.Connection) -> None:
        stdout, stderr = (cast(TextIO, _Escaping(s)) for s in (sys.stdout, sys.stderr))
        super().__init__(stdout=stdout, stderr=stderr, db=connection)
        self.history_file = os.path.join("~", ".loopx_sqlite_history")
        self.header = True

    def __dir__(self) -> Iterable[str]:
        """Where `.help` and completion look for commands."""
        return [
            name
            for name in super().__dir__()
            if not name.startswith("command_") or name.removeprefix("command_") in _OFFERED
        ]

    def get_line(self, prompt: str = "") -> str | None:
        line: str | None = super().get_line(prompt)  # type: ignore[no-untyped-call]
        return line and line.removeprefix("\ufeff").removesuffix("\r")

    def process_command(self, command: str) -> None:
        name = command.split()[0]
        if name[1:] not in _OFFERED:
            raise self.Error(f"{name} is not a command of this read-only shell. See .help")
        super().process_command(command)  # type: ignore[no-untyped-call]

    def handle_exception(self) -> None:
        error = sys.exception()
        self.failed |= not isinstance(error, SystemExit)
        if isinstance(error, apsw.AuthError | apsw.ReadOnlyError):
            self.stderr.write(f"{readonly.explain(error, self.db.filename)}\n")
        super().handle_exception()  # type: ignore[no-untyped-call]

    def output_csv(self, header: bool | None, line: Iterable[object]) -> None:
        """Comma-separated values, with an apostrophe before text that looks like a formula."""
        super().output_csv(header, list(map(spreadsheet_safe, line)))  # type: ignore[no-untyped-call]

    def command_colour(self, cmd: Any = None) -> None:
        # With no escape sequences of our own, every one in the output can be disarmed.
        super().command_colour(["off"])  # type: ignore[no-untyped-call]

    def command_set(self, cmd: list[str]) -> None:
        """set NAME=VALUE ...: Gives values to the :parameters of later statements"""
        self.bindings.update(values.parse(cmd))

    def command_run(self, cmd: list[str]) -> None:
        """run QUERY ?NAME=VALUE ...?: Runs a query that `loopx-sqlite db sql` lists"""
        if not cmd:
            raise self.Error("Name a query, as in: .run verify_window cursor=70")
        query = catalog.find(cmd[0])
        bound = values.complete(query, values.parse(cmd[1:]), self.db)
        if query.parameters:
            self.stderr.write(f"{query.name} with {query.settings(bound)}\n")
        self.process_sql(query.filled(bound))


class _Escaping:
    """A stream that lets no control character through but tabs and line ends."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        safe = re.sub(r"[^\t\r\n]+|\r(?!\n)", lambda run: printable(run[0]), as_text(text))
        self._stream.buffer.write(safe.encode())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
