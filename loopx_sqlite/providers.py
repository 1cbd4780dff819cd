"""The one table from a provider's name to its `Provider`. Each is loaded when first asked for.

Beside the module that a row names lie `maintenance`, if the provider holds Goals, and `damage`, if
its stores are files.
"""

import os
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.provider import LocalProvider, Provider
from loopx_sqlite.leases.names import invalid

if TYPE_CHECKING:
    from loopx_sqlite.contract.damage import Damaging
    from loopx_sqlite.contract.maintenance import LocalMaintenance, Maintenance, SharedMaintenance

_MODULES = {
    "sqlite": "loopx_sqlite.sqlite.provider",
    "file": "file_provider.provider",
    "postgresql": "loopx_sqlite.postgresql.provider",
    "nokv": "loopx_sqlite.nokv.provider",
}
NAMES = tuple(_MODULES)
DEFAULT = "sqlite"
"""What a new Goal gets, unless it asks for another."""
WITHOUT_SELECTOR = "file"
"""What a Goal that has no selector is on, as in LoopX."""


@cache
def get(name: str) -> Provider:
    provider: Provider = import_module(_MODULES[name]).PROVIDER
    return provider


def for_goal(name: str) -> Provider:
    """Like `get`, for a name that a user gave as a Goal's provider."""
    if name not in NAMES:
        *others, last = goal_names()
        raise invalid("invalid_provider", "provider", name, f"{', '.join(others)} or {last}")
    if refusal := get(name).goal_refusal:
        raise InvalidInput("invalid_provider", refusal)
    return get(name)


def goal_names(*, shared: bool | None = None) -> list[str]:
    """Those that a Goal may select: all of them, or only the shared or the local ones."""
    return [p.name for p in map(get, NAMES) if not p.goal_refusal and shared in (None, p.is_shared)]


def of_file(path: str) -> LocalProvider:
    """Whose store a file is: by its content, else by its name, else the default's."""
    from loopx_sqlite.sqlite.backup import first_bytes

    start = first_bytes(path).lstrip(b"\xef\xbb\xbf \t\r\n") if os.path.isfile(path) else b""
    local = [provider for provider in map(get, NAMES) if isinstance(provider, LocalProvider)]
    return max(
        local,
        key=lambda p: (start.startswith(p.signature), path.endswith(p.suffix), p.name == DEFAULT),
    )


def maintenance(name: str) -> "Maintenance[Any]":
    return cast("Maintenance[Any]", _beside(name, "maintenance").MAINTENANCE)


def local_maintenance(name: str) -> "LocalMaintenance[Any]":
    return cast("LocalMaintenance[Any]", maintenance(name))


def shared_maintenance(name: str) -> "SharedMaintenance[Any]":
    return cast("SharedMaintenance[Any]", maintenance(name))


def damaging(name: str) -> "Damaging":
    return cast("Damaging", _beside(name, "damage"))


def _beside(name: str, module: str) -> Any:
    return import_module(_MODULES[name].removesuffix("provider") + module)
