"""Which registry a command means when it names none.

A project has one store for a Goal, however many directories and git worktrees its agents work in.
Two stores would each grant the same lease, so where two could be meant, neither is opened.
"""

import os
from contextlib import closing, suppress
from shlex import quote

from loopx_sqlite import providers
from loopx_sqlite.contract.errors import Busy, Error, InvalidInput
from loopx_sqlite.goals import selector, witness
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.registry import (
    Path,
    Registry,
    global_registry_path,
    invalid_registry,
    those_listing,
)
from loopx_sqlite.goals.surroundings import PROJECT_REGISTRY, Surroundings, current_directory
from loopx_sqlite.leases import names


def find_registry(
    goal_id: str, path: Path | None = None, runtime_root: Path | None = None
) -> Registry:
    """`path`, else $LOOPX_REGISTRY, else the project's, else the host's."""
    return Registry.named(path, runtime_root) or Discovery(runtime_root).find(goal_id)


class Discovery:
    """A search from the current directory, which reads each registry at most once."""

    def __init__(self, runtime_root: Path | None) -> None:
        self._runtime_root = runtime_root
        self._around = Surroundings(current_directory())
        self._registries: dict[str, Registry] = {}

    def find(self, goal_id: str) -> Registry:
        """If none lists the Goal, the one in which `goal init` would create it."""
        goal_id = names.goal_id(goal_id)
        if found := self._in_project(goal_id):
            return found
        host = self._host()
        if host and host.entry(goal_id) and (self._around.home or self._is_of_main(host, goal_id)):
            return host
        return self._nearest()

    def for_new_goal(self, goal_id: str) -> Registry:
        """The one that lists the Goal already, if one of the project does. Never the host's."""
        if found := self._in_project(goal_id):
            return found
        nearest, around = self._nearest(), self._around
        if around.checkout and around.checkout.is_submodule and (outer := around.enclosing()):
            for other in self._listing(goal_id, outer.in_main_checkout):
                raise _ambiguous(goal_id, "the project around this submodule has it", [other])
        for other in those_listing(goal_id, around.in_any_subdirectory()):
            reason = "another directory of the project has it"
            raise _would_be_second(goal_id, reason, other, nearest)
        if host := self._host_that_serves_here(goal_id):
            raise _would_be_second(goal_id, "the host's registry has it", host, nearest)
        return nearest

    def goal_ids(self) -> list[str]:
        around = self._around
        paths = around.in_main_checkout + around.in_this_worktree + around.in_other_worktrees
        registries = [self._read(path) for path in paths]
        if not registries and around.home is None:
            raise self._out_of_reach()
        if not registries and (host := self._host()):
            registries = [host]
        return list(dict.fromkeys(name for found in registries for name in found.goal_ids()))

    def _in_project(self, goal_id: str) -> Registry | None:
        """The project's registry that has the Goal's store, in this checkout or in another."""
        around = self._around
        in_main = self._listing(goal_id, around.in_main_checkout)
        in_worktrees = self._listing(goal_id, around.in_this_worktree)
        if not any(_has_store(found, goal_id) for found in in_main):
            in_worktrees += self._listing(goal_id, around.in_other_worktrees)
        listing = in_main + in_worktrees
        stored = [found for found in listing if _has_store(found, goal_id)]
        if not stored:
            return listing[0] if listing and around.home else None

        def rank(found: Registry) -> tuple[bool, bool]:
            """The original is likelier in the main checkout, or where the Goal was made."""
            return found in in_main, _made_in(found, goal_id) == found.project_root

        chosen = max(stored, key=rank)
        for other in stored:
            if other is chosen or _share_a_store(chosen, other, goal_id):
                continue
            is_copy = other in in_worktrees and rank(other) < rank(chosen)
            if not (is_copy and _holds_nothing_new(other, chosen, goal_id)):
                raise _ambiguous(goal_id, "it has two stores", [chosen, other])
        if rank(chosen) == (False, False):
            self._require_no_original(chosen, goal_id)
        return chosen

    def _require_no_original(self, copy: Registry, goal_id: str) -> None:
        """Refuse a store that git only checked out into a worktree: the others do not use it."""
        root, home = copy.runtime_root, self._around.home
        if not (_is_within(root, copy.project_root) and _location(copy, goal_id).startswith(root)):
            return  # Git has not copied a store that is outside the checkout.
        if home is None:
            raise self._out_of_reach()
        if _made_in(copy, goal_id) in set(self._around.main_directories()):
            reason = f"it was made in {home}, which has lost it, and a worktree holds a copy"
            raise _ambiguous(goal_id, reason, [copy])

    def _nearest(self) -> Registry:
        """The nearest in the main checkout, or else the one that `goal init` would make there."""
        around = self._around
        if around.home is None:
            raise self._out_of_reach()
        if link := around.broken_link():  # What it led to may hold the Goal, and not be mounted.
            raise invalid_registry(link, f"it is a link to {os.readlink(link)}, which is not there")
        first = os.path.join(around.home, PROJECT_REGISTRY)
        return self._read(next(iter(around.in_main_checkout), first))

    def _host(self) -> Registry | None:
        """As in LoopX, it does not count in a directory that has a registry of its own."""
        if os.path.exists(PROJECT_REGISTRY):
            return None
        path = global_registry_path(self._runtime_root)
        return self._read(path) if os.path.exists(path) else None

    def _host_that_serves_here(self, goal_id: str) -> Registry | None:
        """The host's registry, if it has a store for this Goal, and not for another project's."""
        home = self._around.home
        assert home
        with suppress(Error):
            for host in those_listing(goal_id, [global_registry_path(self._runtime_root)]):
                made_in = _made_in(host, goal_id) or "/"
                is_hosts_own = made_in == host.project_root and self._host()
                is_ours = _is_within(made_in, home) if self._around.checkout else made_in == home
                if (is_hosts_own or is_ours) and _has_store(host, goal_id):
                    return host
        return None

    def _is_of_main(self, host: Registry, goal_id: str) -> bool:
        """Whether the Goal was made in our main checkout, which is out of reach."""
        assert self._around.checkout
        return _made_in(host, goal_id) == os.path.dirname(self._around.checkout.repository)

    def _listing(self, goal_id: str, paths: list[str]) -> list[Registry]:
        return [found for found in map(self._read, paths) if found.entry(goal_id)]

    def _read(self, path: str) -> Registry:
        if path not in self._registries:
            self._registries[path] = Registry.read(path, self._runtime_root)
        return self._registries[path]

    def _out_of_reach(self) -> InvalidInput:
        checkout = self._around.checkout
        assert checkout
        return InvalidInput(
            "main_checkout_unreachable",
            f"{checkout.top} is in a linked git worktree, and its Goals are kept in the main "
            f"checkout, which cannot be reached from here through {checkout.repository}. Nothing "
            "was written. Mount the main checkout at its own path, or run `git worktree repair` "
            f"in it if it has moved; or name its {PROJECT_REGISTRY} with --registry.",
        )


def _has_store(registry: Registry, goal_id: str) -> bool:
    return Layout(registry.runtime_root, goal_id).has_authority()


def _location(registry: Registry, goal_id: str) -> str:
    layout = Layout(registry.runtime_root, goal_id)
    place = selector.place(layout)
    return providers.get(place.provider).location(layout.address(*place))


def _made_in(registry: Registry, goal_id: str) -> str | None:
    return registry.listed_path(goal_id, "repo")


def _share_a_store(first: Registry, second: Registry, goal_id: str) -> bool:
    is_one_root = os.path.samefile(first.runtime_root, second.runtime_root)
    return is_one_root or _location(first, goal_id) == _location(second, goal_id)


def _holds_nothing_new(copy: Registry, original: Registry, goal_id: str) -> bool:
    """Whether the last commit that we made to the copy is in the original's history too."""
    layout = Layout(original.runtime_root, goal_id)
    try:
        with closing(layout.open_store(*selector.place(layout))) as store:
            identity = store.identity() or ""
            newest = witness.read(Layout(copy.runtime_root, goal_id).witness(identity))
            return newest is not None and store.fingerprint(newest[0]) == newest[1]
    except Busy:
        raise
    except Error:
        return False


def _is_within(path: str, directory: str) -> bool:
    return os.path.commonpath([os.path.realpath(path), directory]) == directory


def _ambiguous(goal_id: str, reason: str, registries: list[Registry]) -> InvalidInput:
    choices = "".join(f"\n  --registry {quote(found.path)}" for found in registries)
    return InvalidInput(
        "goal_ambiguous",
        f"cannot tell which Goal {goal_id!r} is meant: {reason}. Agents on different stores would "
        "be granted the same leases. Nothing was written. Give every agent the same registry, as "
        f"an option or in $LOOPX_REGISTRY:{choices}",
        registries=[found.path for found in registries],
    )


def _would_be_second(goal_id: str, reason: str, existing: Registry, new: Registry) -> InvalidInput:
    return InvalidInput(
        "goal_ambiguous",
        f"there is a Goal {goal_id!r} already: {reason}. A second store would grant the same "
        "leases again. Nothing was written. For a separate Goal, choose another id, or name "
        f"{new.path} as the registry. To use the one that exists, give every agent this, as an "
        f"option or in $LOOPX_REGISTRY:\n  --registry {quote(existing.path)}",
        registries=[existing.path],
    )
