"""What the rest of the program may ask of one kind of store. `maintenance` has the rest."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from loopx_sqlite.contract.advice import verify_first
from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.store import Store

DEFAULT_TENANT = "default"
_PUNCTUATION = str.maketrans("", "", "_.-")


class Address(NamedTuple):
    """Which store is meant. A local provider ignores the tenant, and a server the directory."""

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
    settings = ""
    """The environment variables that say how to reach its stores."""
    selector_keys: tuple[str, ...] = ()
    """What a selector must say of a store, besides its provider and its identity."""
    goal_refusal = ""
    """If no Goal may select it, the sentences that say why. It then serves `store` alone."""
    note_on_moving_here = note_on_moving_away = ""
    has_sql = False
    """Whether it runs SQL files, which `db sql` then lists."""
    exists_when_empty = True
    """Whether a store that has no commit yet can be told from a lost one."""
    reads_to_begin_writing = False
    """Whether entering `Store.writing` is already a read of the store."""
    has_writers_elsewhere = False
    """Whether other hosts write to a store too, with their own locks, agents and witnesses."""

    @abstractmethod
    def open(self, address: Address, *, existing_only: bool = False) -> Store:
        """Does no I/O. Unless `existing_only`, `create` or a commit makes a missing store."""

    @abstractmethod
    def location(self, address: Address) -> str:
        """Where the store is. Two addresses give the same answer if they lead to one store."""

    @abstractmethod
    def directory_problem(self, directory: str | None) -> str | None:
        """What is wrong with giving `--directory` so, or with leaving it out."""

    def path(self, address: Address) -> str | None:
        """The store's file, whether or not it is there. None on a server."""
        return None

    def tenant(self, given: str | None) -> str | None:
        """A Goal's tenant, from what a user gave. None if there are no tenants here."""
        return None

    def is_suggested(self, tenant_id: str | None) -> bool:
        """Whether this tenant, or the environment, hints that a Goal with no selector is here."""
        return False

    def advice_on_lost_selector(self, goal_id: str) -> str:
        """A way to select the store again, for a Goal that has none on this host."""
        return ""

    def advice_on_wrong_identity(self, goal_id: str) -> str:
        """The next step, if the store's own refusal does not give one."""
        return ""


class ServerProvider(Provider):
    """One that keeps its stores on a server, under tenants."""

    selector_keys = ("tenant_id",)
    has_writers_elsewhere = True

    def tenant(self, given: str | None) -> str:
        name = DEFAULT_TENANT if given is None else given
        # Without : = or @, a connection string given here by mistake is neither stored nor echoed.
        if not (len(name) <= 80 and name.isascii() and name.translate(_PUNCTUATION).isalnum()):
            raise InvalidInput(
                "invalid_tenant_id",
                "the tenant id is not valid. Nothing was written. "
                "Give 1 to 80 letters, digits or any of _.-",
            )
        return name

    def location(self, address: Address) -> str:
        return f"{address.identity}, of the tenant {address.tenant_id}"

    def directory_problem(self, directory: str | None) -> str | None:
        problem = f"A {self.title} store has no --directory. Set {self.settings}."
        return None if directory is None else problem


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

    def first_bytes(self, path: str) -> bytes:
        """The start of any file, read in a way that is safe if it is a store of this kind."""
        with open(path, "rb") as file:
            return file.read(64)

    def location(self, address: Address) -> str:
        return self.path(address)

    def directory_problem(self, directory: str | None) -> str | None:
        return None if directory else f"--provider {self.name} needs --directory."

    def advice_on_wrong_identity(self, goal_id: str) -> str:
        return verify_first(goal_id)
