"""Where work is done: a Todo's repository, and an agent's checkout of it."""

import re
from collections.abc import Sequence
from typing import Protocol

from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.leases import names

_REPOSITORY = r"(?a)git:[a-z0-9.-]+(:\d+)?/[\w.~+/-]+"
_OWN_SPELLING = r"(?i)^git:([^/]+?)\.?(?::(?:22|80|443))?(?:/|$)"
_DEFAULT_PORTS = {"git": 9418, "http": 80, "https": 443, "ssh": 22}


class Workspace(Protocol):
    """The checkout in which an agent's write scopes are reserved."""

    record: JsonObject
    """A lease's `write_workspace`."""

    def confines(self, scopes: Sequence[str]) -> bool:
        """Whether no write within `scopes` can leave the checkout, by `.git` or through a link."""


def checked_repository(given: str) -> str:
    """In one spelling, since scopes in two repositories never conflict."""
    name = repository_name(re.sub(_OWN_SPELLING, r"git://\1/", names.trimmed(given)))
    if name is None:
        rule = "the origin's URL, without credentials, or git:HOST/PATH"
        # It is not quoted, because it may hold a password.
        raise names.invalid("invalid_task_repository", "task repository", "...", rule)
    return name


def is_same_repository(first: object, second: object) -> bool:
    return str(first).lower() == str(second).lower()


def repository_name(remote: str) -> str | None:
    """`git:<host>[:port]/<path>`, however the remote is spelled. None if it names no server."""
    from urllib.parse import urlsplit  # It takes longer to import than a renewal to run.

    if "://" not in remote:
        host, colon, path = remote.partition(":")
        if not colon or "/" in host:  # For git, that is a directory on this host.
            return None
        remote = f"ssh://{host}/{path}"
    try:
        url = urlsplit(remote)
        port = "" if url.port in (None, _DEFAULT_PORTS.get(url.scheme)) else f":{url.port}"
    except ValueError:
        return None
    parts = [part for part in url.path.split("/") if part]
    name = f"git:{url.hostname or ''}{port}/{'/'.join(parts).removesuffix('.git')}"
    if (
        url.scheme not in _DEFAULT_PORTS
        or any((url.password, url.query, url.fragment, {".", ".."}.intersection(parts)))
        or not re.fullmatch(_REPOSITORY, name)
    ):
        return None
    return name
