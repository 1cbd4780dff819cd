"""Throwaway servers on loopback. Both keep their defaults, under which every write is synced."""

import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

from tests.support import postgres
from tools.peer.loopx import PeerError

START_SECONDS = 60
_INSTALL_ABSURD = (
    "import sys, absurdctl, psycopg;"
    "psycopg.connect(sys.argv[1], autocommit=True).execute(absurdctl.BUNDLED_SCHEMA_SQL)"
)


@contextmanager
def postgresql(python):
    """Yields the connection string of a database that has Absurd's schema, and the version."""
    if not postgres.find_binaries():
        raise PeerError("Install PostgreSQL's server (initdb), then run this again.")
    server = postgres.PostgresServer(postgres.find_binaries())
    try:
        server.create()
        subprocess.run([python, "-c", _INSTALL_ABSURD, server.dsn], check=True)
        [(version,)] = server.sql("SHOW server_version")
        yield server.dsn, version.split()[0]
    finally:
        server.destroy(os.getpid())


@contextmanager
def etcd(program, directory):
    """Yields the address of a cluster of one, and the version."""
    version = subprocess.check_output([program, "--version"], text=True).split()[2]
    client, peer = (f"http://127.0.0.1:{port}" for port in _free_ports(2))
    options = {
        "data-dir": directory / "etcd",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    command = [program, *(f"--{name}={value}" for name, value in options.items())]
    log = directory / "etcd.log"
    with log.open("wb") as output, subprocess.Popen(command, stderr=output, env={}) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_healthy(client):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise PeerError(f"etcd did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield client.removeprefix("http://"), version
        finally:
            server.terminate()


def _free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def _is_healthy(url):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), without_proxy.open(f"{url}/health", timeout=2) as answer:
        return b'"true"' in answer.read()
    return False
