"""Connections to the server: pooled, bounded in time, and silent about credentials.

No psycopg exception leaves this module, even as a cause, because libpq quotes the parts of a
connection string that it cannot parse or resolve.
"""

import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from loopx_sqlite.contract.errors import (
    Busy,
    Error,
    Fault,
    OutcomeUnknown,
    StoreDamaged,
    StoreUnavailable,
    StoreUnsupported,
)
from loopx_sqlite.contract.queries import POSTGRESQL

_UNAVAILABLE = "local_authority_provider_unavailable"

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise StoreUnavailable(
        _UNAVAILABLE,
        "the PostgreSQL provider needs psycopg. Nothing was written. "
        "Install it with: pip install 'psycopg[binary]'",
    ) from None

LOCK_WAIT_SECONDS = 5.0
STATEMENT_WAIT_SECONDS = 30.0
ANSWER_WAIT_SECONDS = 35.0
"""The client's own limit, for a server that is too stuck to enforce the one on statements."""

TURN_WAITS = 4
"""How many lock waits a writer spends in the queue before it tries its luck without a turn."""

Rows = list[tuple[Any, ...]]

_DEFAULTS = {
    "connect_timeout": "5",
    "application_name": "loopx-sqlite",
    "target_session_attrs": "read-write",  # A standby's head may be stale.
}
# Each of these returns every character that it accepts. EUC_JP, for one, turns U+00A6 into U+FFE4.
_LOSSLESS_ENCODINGS = ("UTF8", "SQL_ASCII", "LATIN", "ISO_8859_", "WIN", "KOI8", "EUC_CN", "EUC_KR")
_CONNECT_FAILURES = {
    "authentication failed": "the server rejected the user or password",
    "no password supplied": "the server wants a password",
    "pg_hba.conf": "the server's pg_hba.conf does not admit this client",
    "conversion between": "the database's encoding cannot be converted to UTF8",
    "does not exist": "the database or the role does not exist",
    "too many": "the server has no connection to spare",
    "slots are reserved": "the server has no connection to spare",
    "database system is": "the server is starting or stopping",
    "read-only": "the server is read-only",
    "refused": "nothing is listening at that address",
    "No such file": "nothing is listening on that socket",
    "timeout": "the server did not answer in time",
    "resolve": "the host name does not resolve",
    "translate": "the host name does not resolve",
    "certificate": "the TLS certificate was not accepted",
    "SSL": "TLS could not be set up",
}


class TablesMissing(StoreUnsupported):
    """A statement named a table that is not there, as in a database that never held a Goal."""


class _Disconnected(StoreUnavailable):
    pass


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(_until(time.monotonic() + ANSWER_WAIT_SECONDS, gen), *args, **kwargs)


class _Session:
    """A connection, with a cursor for each statement: making one costs as much as using it."""

    def __init__(self, connection: _Connection) -> None:
        self.connection = connection
        self._cursors: dict[str, psycopg.Cursor[tuple[Any, ...]]] = {}

    def execute(self, name: str, parameters: dict[str, Any]) -> Rows:
        if name not in self._cursors:
            self._cursors[name] = self.connection.cursor(binary=True)
        cursor = self._cursors[name].execute(_statement(name), parameters)
        rows = [] if cursor.rownumber is None else cursor.fetchall()
        if cursor.pgresult:
            cursor.pgresult.clear()  # It may be large, and the cursor is kept.
        return rows


class Turn:
    """One thread's place at the front of a Goal's queue of writers."""

    def __init__(self, session: _Session, key: int, server_time: float) -> None:
        self.session, self.key = session, key
        self.ended = False
        """Set once a statement has given the lock back."""
        self._server_time, self._began = server_time, time.monotonic()

    def now(self) -> float:
        """The server's time, counted on from its reading at the start of the turn."""
        return self._server_time + time.monotonic() - self._began

    def is_fresh(self) -> bool:
        """False well before the server could take the session for stalled, and end it."""
        return not self.ended and time.monotonic() - self._began < LOCK_WAIT_SECONDS / 5


class Server:
    """Runs the files of `sql/postgresql/v1`. Each call borrows a session of its own."""

    def __init__(self, dsn: str, store: str) -> None:
        self._dsn = dsn
        self.store = store
        # By pid: a child must neither use nor close the sockets that it inherits.
        self._idle: dict[int, list[_Session]] = {}
        self._turns: dict[tuple[int, int], Turn] = {}

    def read(self, name: str, /, **parameters: Any) -> Rows:
        """Run a statement that is safe to repeat, on a new connection if the old one has died."""
        try:
            return self._run_alone(name, parameters)
        except _Disconnected:
            self.close()
        return self._run_alone(name, parameters)

    def write(self, name: str, /, **parameters: Any) -> Rows:
        """Run a statement that commits. Without an answer, its outcome is unknown."""
        return self._run_alone(name, parameters, commits=True)

    @contextmanager
    def transaction(self) -> Iterator[Callable[..., Rows]]:
        with self._borrow() as session:
            self._run(session, "begin", {})
            yield lambda name, **parameters: self._run(session, name, parameters)
            self._run(session, "commit", {}, commits=True)

    @contextmanager
    def turn(self, **goal: str) -> Iterator[None]:
        """Queue for the Goal's lock. This thread's statements then use the session that has it."""
        with self._borrow() as session:
            turn = None
            try:
                if turn := self._queue(session, goal):
                    self._turns[_this_thread()] = turn
                yield
            finally:
                self._turns.pop(_this_thread(), None)
                # Even with no turn: the lock may have come just as the wait was interrupted.
                if not (turn and turn.ended):
                    # Whatever was decided stands, and a session that is lost gives up its locks.
                    with suppress(Error):
                        self._run(session, "end_turn", {})

    def current_turn(self) -> Turn | None:
        """This thread's turn, unless its session has been lost."""
        turn = self._turns.get(_this_thread())
        return turn if turn and not turn.session.connection.closed else None

    def close(self) -> None:
        for session in self._idle.pop(os.getpid(), []):
            session.connection.close()

    def _queue(self, session: _Session, goal: dict[str, str]) -> Turn | None:
        parameters = {**goal, "patience": f"{LOCK_WAIT_SECONDS * 1000:.0f}ms"}
        for _ in range(TURN_WAITS):
            try:
                [(key, server_time, *_)] = self._run(session, "take_turn", parameters)
                return Turn(session, key, server_time)
            except Busy:
                continue
            except _Disconnected:
                self.close()
                break
        return None

    def _run_alone(self, name: str, parameters: dict[str, Any], commits: bool = False) -> Rows:
        with self._borrow() as session:
            return self._run(session, name, parameters, commits)

    @contextmanager
    def _borrow(self) -> Iterator[_Session]:
        if turn := self.current_turn():
            yield turn.session
            return
        session: _Session | None
        try:
            session = self._idle[os.getpid()].pop()
        except LookupError:
            session = None
        session = session or self._connect()
        try:
            yield session
        finally:
            if session.connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self._idle.setdefault(os.getpid(), []).append(session)
            else:
                session.connection.close()  # Which rolls back whatever it had begun.

    def _connect(self) -> _Session:
        connection = _open(self._dsn)
        if isinstance(connection, str):
            raise StoreUnavailable(
                _UNAVAILABLE,
                f"cannot connect to PostgreSQL: {connection}. Nothing was written. "
                "Check the server and LOOPX_POSTGRES_DSN, then try again.",
            )
        session = _Session(connection)
        waits = {"lock_wait": LOCK_WAIT_SECONDS, "statement_wait": STATEMENT_WAIT_SECONDS}
        try:
            _require_lossless_encoding(connection)
            self._run(session, "connect", {k: f"{s * 1000:.0f}ms" for k, s in waits.items()})
        except BaseException:
            connection.close()
            raise
        return session

    def _run(
        self, session: _Session, name: str, parameters: dict[str, Any], commits: bool = False
    ) -> Rows:
        connection = session.connection
        refusal: Error
        try:
            return session.execute(name, parameters)
        except TimeoutError:
            connection.close()
            refusal = self._no_answer("did not answer in time", commits, StoreUnavailable)
        except psycopg.Error as error:
            # Only a session that outlives its error has certainly rolled back.
            if error.sqlstate and not connection.closed:
                refusal = self._refused(error.sqlstate, error.diag.message_primary)
            else:
                connection.close()
                refusal = self._no_answer("dropped the connection", commits, _Disconnected)
        raise refusal

    def _no_answer(self, what: str, commits: bool, kind: type[Error]) -> Error:
        if commits:
            return OutcomeUnknown(
                "commit_outcome_unknown",
                f"PostgreSQL {what} while committing to {self.store}. The commit may have been "
                "written. Resend the same request, and read its receipt if that conflicts.",
            )
        return kind(_UNAVAILABLE, f"PostgreSQL {what}. Nothing was written. Try again.")

    def _refused(self, sqlstate: str, reason: str | None) -> Error:
        said = f"{reason} (SQLSTATE {sqlstate}). Nothing was written."
        if sqlstate in ("55P03", "40P01"):
            return Busy(
                "provider_lock_timeout",
                f"another session held a lock on {self.store}: {said} "
                "Try again; pg_locks shows who holds it.",
            )
        if sqlstate in ("XX001", "XX002"):
            return StoreDamaged(self.store, [Fault(None, "page_corrupt", "database")])
        if sqlstate in ("42P01", "3F000", "42703", "42883"):
            kind = TablesMissing if sqlstate in ("42P01", "3F000") else StoreUnsupported
            return kind(
                f"the schema loopx_sqlite is not as this release makes it: {said} "
                "Restore it, or use the release that made it."
            )
        return StoreUnavailable(
            "provider_transaction_failed",
            f"PostgreSQL refused a statement on {self.store}: {said} Correct that and try again.",
        )


def _require_lossless_encoding(connection: _Connection) -> None:
    encoding = connection.info.parameter_status("server_encoding") or "an unknown encoding"
    if not encoding.startswith(_LOSSLESS_ENCODINGS):
        raise StoreUnsupported(
            f"the database is in {encoding}, which can change the text that it stores. Nothing was "
            "written. Make a database with ENCODING 'UTF8' and name it in LOOPX_POSTGRES_DSN. If "
            "this one has Goals, copy them there first with pg_dump --schema loopx_sqlite.",
            "database_encoding_unsupported",
        )


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def _open(dsn: str) -> _Connection | str:
    """A connection, or in our own words why there is none."""
    if not dsn.strip():  # libpq would fall back to whatever server is local.
        return "LOOPX_POSTGRES_DSN is not set"
    try:
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(dsn.strip())
        options["client_encoding"] = "UTF8"
        return _Connection.connect(**options, autocommit=True)
    except (psycopg.ProgrammingError, ValueError):
        return "the connection string is malformed (percent-encode a password in a URL)"
    except psycopg.Error as error:
        known = (reason for sign, reason in _CONNECT_FAILURES.items() if sign in str(error))
        return next(known, "the connection failed (psql with the same string says why)")


@cache
def _statement(name: str) -> bytes:
    """A file's text, with its :parameters written as psycopg wants them."""
    text = re.sub(r"(?m)^--.*\n", "", POSTGRESQL[name]).replace("%", "%%")
    return re.sub(r"(?<![:\w]):([a-z_]+)", r"%(\1)s", text).encode()


def _until(deadline: float, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """psycopg resumes `steps` several times a second while it waits; give up at `deadline`."""
    try:
        wanted = next(steps)
        while True:
            ready = yield wanted
            if not ready and time.monotonic() >= deadline:
                raise TimeoutError
            wanted = steps.send(ready)
    except StopIteration as done:
        return done.value
