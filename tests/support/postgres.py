"""A throwaway PostgreSQL server on loopback, and a proxy that cuts connections to it.

Import the fixtures `postgres_server` and `postgres_dsn` where they are needed. Each test process
starts at most one server, on a port and in a directory of its own.
"""

import atexit
import glob
import os
import pwd
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache

import pytest

PASSWORD = "not-a-real-secret-7f3a"


def find_binaries():
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda p: (len(p), p))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return initdb and os.path.dirname(os.path.realpath(initdb))


class PostgresServer:
    """`dsn` connects as an ordinary role that owns one database."""

    def __init__(self, binaries):
        self._binaries = binaries
        # Not under pytest's directory, which only its owner may enter.
        self._directory = tempfile.mkdtemp(prefix="loopx-postgres-")
        self._data = os.path.join(self._directory, "data")
        self._process = None
        self._as_user = {"cwd": self._directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(self._directory, user.pw_uid, user.pw_gid)
            self._as_user |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self.port = None

    @property
    def dsn(self):
        return self.dsn_at(self.port)

    def dsn_at(self, port):
        return f"postgresql://agent:{PASSWORD}@127.0.0.1:{port}/goals?sslmode=disable"

    def create(self):
        initdb = [f"{self._binaries}/initdb", "-D", self._data, "-U", "admin", "--no-sync"]
        options = ["-E", "UTF8", "--locale=C", "--auth-local=trust", "--auth-host=scram-sha-256"]
        subprocess.run([*initdb, *options], check=True, capture_output=True, **self._as_user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.start()
        with self.admin() as admin:
            admin.execute(f"CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}'")
            admin.execute("CREATE DATABASE goals OWNER agent")

    def start(self):
        """Start the server, unless it is running, and wait until it takes connections."""
        import psycopg

        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            # Just after a kill, the old backends can hold the directory for a moment.
            if self._process is None or self._process.poll() is not None:
                self._launch()
            with suppress(psycopg.OperationalError), self.admin():
                return
            time.sleep(0.03)
        with open(os.path.join(self._directory, "log")) as log:
            pytest.fail(f"PostgreSQL did not start:\n{log.read()[-2000:]}")

    def kill(self):
        """Crash the server: no checkpoint and no goodbye, so that the next start must recover."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(30)
            self._process = None

    def restart(self):
        self.kill()
        self.start()

    def sql(self, statement, parameters=None):
        """Run SQL as the ordinary role, and return any rows."""
        import psycopg

        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def destroy(self, owner_pid):
        if os.getpid() == owner_pid:
            self.kill()
            shutil.rmtree(self._directory)

    def _launch(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": self._directory,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        with open(os.path.join(self._directory, "log"), "ab") as log:
            self._process = subprocess.Popen(
                [f"{self._binaries}/postgres", "-D", self._data, *options],
                stdout=log,
                stderr=log,
                **self._as_user,
            )

    def admin(self):
        """A superuser's connection."""
        import psycopg

        where = {"host": self._directory, "port": self.port, "dbname": "postgres"}
        return psycopg.connect(user="admin", autocommit=True, **where)


@cache
def shared_server():
    """This process's server. Skips the test if there can be none."""
    try:
        import psycopg  # noqa: F401

        binaries, reason = find_binaries(), "no PostgreSQL server binaries (initdb) are installed"
    except ImportError:
        binaries, reason = None, "psycopg is not installed"
    if not binaries:
        (pytest.fail if os.environ.get("LOOPX_REQUIRE_POSTGRES") == "1" else pytest.skip)(reason)
    server = PostgresServer(binaries)
    atexit.register(server.destroy, os.getpid())
    server.create()
    return server


def empty_server():
    """The shared server, running, with no trace of any Goal."""
    server = shared_server()
    server.start()
    server.sql("DROP SCHEMA IF EXISTS loopx_sqlite CASCADE")
    return server


@pytest.fixture
def postgres_server():
    return empty_server()


@pytest.fixture
def postgres_dsn(postgres_server, monkeypatch):
    """An empty database, which LOOPX_POSTGRES_DSN names."""
    monkeypatch.setenv("LOOPX_POSTGRES_DSN", postgres_server.dsn)
    return postgres_server.dsn


class CuttingProxy:
    """Relays `dsn` to the test's server, and breaks the connection that next sends a marker.

    A commit is one statement, and so its own COMMIT; `APPEND` marks it. The moments to cut at:
    `before` the server gets it, `during` its run, `after` its answer has left the server, and
    `stall`, which drops it and then keeps the connection open in silence.
    """

    APPEND = b"INSERT INTO loopx_sqlite.commits"

    def __init__(self, server):
        self._server_port = server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.dsn = server.dsn_at(self._listener.getsockname()[1])
        self.cuts = 0
        self.round_trips = 0
        self._armed = None
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()

    def cut(self, moment, marker=APPEND):
        self._armed = moment, marker

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _accept(self):
        while not self._closed.is_set():
            if select.select([self._listener], [], [], 0.02)[0]:
                client, _ = self._listener.accept()
                self._threads.append(threading.Thread(target=self._relay, args=[client]))
                self._threads[-1].start()

    def _relay(self, client):
        server = socket.create_connection(("127.0.0.1", self._server_port))
        with client, server, suppress(ConnectionError):
            while not self._closed.is_set():
                for source in select.select([client, server], [], [], 0.02)[0]:
                    if not (data := source.recv(1 << 20)):
                        return
                    if source is client:
                        self.round_trips += 1
                        if self._armed and self._armed[1] in data:
                            self._cut(server, data)
                            return
                    (server if source is client else client).sendall(data)

    def _cut(self, server, data):
        (moment, _), self._armed = self._armed, None
        self.cuts += 1
        if moment in ("during", "after"):
            server.sendall(data)
        if moment == "after":
            answer = b""
            while not answer.endswith(b"Z\0\0\0\5I") and (part := server.recv(1 << 20)):
                answer += part
        if moment == "stall":
            self._closed.wait()
