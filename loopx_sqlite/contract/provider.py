"""What the rest of the program may ask about one kind of store. `maintenance` has the rest."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from loopx_sqlite.contract.store import Store

DEFAULT_TENANT = "default"


class Address(NamedTuple):
    """Which store is meant. A local provider ignores the tenant, and a shared one the directory."""

    goal_id: str
    directory: str = ""
    tenant_id: str = DEFAULT_TENANT
    identity: str | None = None
    """If given, a store with any other identity is refused."""
    cache_path: str | None = None
    """A file in which the store's writers may note what they have proved."""


class Provider(ABC):
    """One kind of store. Its module is loaded just to ask these things, so it imports little."""

    name: str
    """As in `--provider`, in a selector, and at the start of a store's identity."""
    title: str
    """As in a sentence."""
    is_shared = False
    """Whether its stores are on a server, under tenants, rather than in this host's files."""
    settings = ""
    """The environment variables that say how to reach that server."""
    goal_refusal = ""
    """If no Goal may select it, the sentences that say why. It then serves `store` alone."""
    exists_when_empty = True
    """Whether a store that has no commit yet can be told from a lost one."""

    @abstractmethod
    def open(self, address: Address, *, existing_only: bool = False) -> Store:
        """Does no I/O. Unless `existing_only`, `create` or a commit makes a missing store."""

    def is_configured(self) -> bool:
        """Whether the environment names a server of this kind."""
        return False

    def path(self, address: Address) -> str | None:
        """The store's file, whether or not it is there. None on a server."""
        return None


class LocalProvider(Provider):
    """One that keeps each store in a file."""

    suffix: str
    signature: bytes
    """What such a file's name ends with, and what its content starts with."""

    @abstractmethod
    def path(self, address: Address) -> str: ...

    @abstractmethod
    def open_file(
        self,
        path: str,
        goal_id: str | None,
        identity: str | None = None,
        existing_only: bool = True,
    ) -> Store:
        """The store in any file. Without a `goal_id`, it is whichever Goal's the file holds."""

    def open(self, address: Address, *, existing_only: bool = False) -> Store:
        return self.open_file(self.path(address), address.goal_id, address.identity, existing_only)
