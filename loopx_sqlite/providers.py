"""The one table from a provider's name to its `Provider`. Each is loaded when first asked for."""

from functools import cache
from importlib import import_module

from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.provider import Provider
from loopx_sqlite.leases.names import invalid

_MODULES = {
    "sqlite": "loopx_sqlite.sqlite.provider",
    "file": "file_provider.provider",
    "postgresql": "loopx_sqlite.postgresql.provider",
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
