"""The one table from a provider's name to its `Provider`. Each is loaded when first asked for.

Beside the module that a row names lie `maintenance`, if the provider holds Goals; `damage`, if
its stores are files; and `dialect`, if it runs SQL.
"""

import os
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.provider import LocalProvider, Provider
from loopx_sqlite.leases.names import invalid

if TYPE_CHECKING:
    from loopx_sqlite.contract.damage import Damaging
    from loopx_sqlite.contract.dialect import Dialect
    from loopx_sqlite.contract.maintenance import LocalMaintenance, Maintenance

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


def goal_names() -> list[str]:
    """Those that a Goal may select."""
    return [name for name in NAMES if not get(name).goal_refusal]


def local_names() -> list[str]:
    """Those that keep their stores in files. A Goal can be promoted into any of them."""
    return list(_local())


def with_tenants(names: Sequence[str]) -> list[str]:
    return [name for name in names if "tenant_id" in get(name).selector_keys]


def goal_tenant(name: str, tenant_id: str | None) -> str | None:
    """The tenant of a Goal, from what a user gave. None if the provider has no tenants."""
    tenant = for_goal(name).tenant(tenant_id)
    if tenant is None and tenant_id is not None:
        rule = f"one only for {' or '.join(with_tenants(goal_names()))}"
        raise invalid("invalid_tenant_id", "tenant id", tenant_id, rule)
    return tenant


def require_joinable(name: str) -> None:
    joinable = [each for each in goal_names() if get(each).has_writers_elsewhere]
    if name not in joinable:
        rule = f"{' or '.join(joinable)} to join a Goal"
        raise invalid("invalid_provider", "provider", name, rule)


def of_file(path: str) -> LocalProvider:
    """Whose store a file is: by its content, else by its name, else the default's."""
    local = _local()
    # The default reads it, since a plain read would drop our locks on a database that is in use.
    start = local[DEFAULT].first_bytes(path) if os.path.isfile(path) else b""
    start = start.lstrip(b"\xef\xbb\xbf \t\r\n")
    return max(
        local.values(),
        key=lambda p: (start.startswith(p.signature), path.endswith(p.suffix), p.name == DEFAULT),
    )


def maintenance(name: str) -> "Maintenance[Any]":
    found: Maintenance[Any] = _beside(name, "maintenance").MAINTENANCE
    return found


def file_maintenance(name: str) -> "LocalMaintenance[Any]":
    """That of a file which holds such a store: of its own kind if it can be, else the default."""
    kind = name if name in _local() else DEFAULT
    found: LocalMaintenance[Any] = _beside(kind, "maintenance").MAINTENANCE
    return found


def damaging(name: str) -> "Damaging":
    found: Damaging = _beside(name, "damage")
    return found


def dialects() -> "list[Dialect]":
    return [_beside(name, "dialect").DIALECT for name in NAMES if get(name).has_sql]


def _local() -> dict[str, LocalProvider]:
    return {each.name: each for each in map(get, NAMES) if isinstance(each, LocalProvider)}


def _beside(name: str, module: str) -> Any:
    return import_module(_MODULES[name].removesuffix("provider") + module)
