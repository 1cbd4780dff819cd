"""A fire drill: damage copies of a store in every known way, and see which proof notices."""

import os
import tempfile
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple, get_args

from loopx_sqlite import providers, testing
from loopx_sqlite.contract.damage import SeenBy
from loopx_sqlite.contract.errors import Error, InvalidInput, StoreDamaged
from loopx_sqlite.contract.maintenance import discard_store
from loopx_sqlite.contract.provider import LocalProvider
from loopx_sqlite.contract.store import Head, Progress, Store
from loopx_sqlite.dba.replace import history_copy
from loopx_sqlite.dba.target import Target
from loopx_sqlite.goals import witness

# Each damage needs a copy of its own, so a larger store is drilled on its newest commits.
_WHOLE_COMMITS = 200
_WHOLE_BYTES = 16 << 20  # States, summed over the commits.
_SAMPLE_COMMITS = 68  # An old window, and a live one with a middle.
_CHEAPEST_FIRST: tuple[SeenBy, ...] = get_args(SeenBy)


class Trial(NamedTuple):
    damage: testing.Damage
    caught_by: SeenBy
    refusal: str | None
    """The first fault, or else the code of the refusal."""

    @property
    def is_as_promised(self) -> bool:
        return _CHEAPEST_FIRST.index(self.caught_by) <= _CHEAPEST_FIRST.index(self.damage.seen_by)


class Drill(NamedTuple):
    trials: list[Trial]
    commits: int
    """How many the copies held."""
    of_commits: int


def drill(target: Target, only: str = "", progress: Progress | None = None) -> Drill:
    """Try each damage whose name holds `only`. The store itself is only read."""
    target.maintenance.require_file(target.store, "db drill")
    head = target.store.head()
    if head is None:
        raise InvalidInput("store_empty", f"{target.name} has no commits, so nothing to damage.")
    goal_id = target.store.goal_id or "drill"
    kind = providers.file_maintenance(target.store.provider)
    with tempfile.TemporaryDirectory(prefix="loopx-sqlite-drill-") as directory:
        suffix = kind.provider.suffix
        sound, victim = (os.path.join(directory, name + suffix) for name in ("sound", "victim"))
        _sample(target, head, sound, goal_id)
        with closing(testing.open_store(sound, goal_id)) as store:
            if faults := list(store.audit()):
                raise StoreDamaged(target.name, faults)
            identity, newest = store.identity(), store.head() or head
        witness.write(note := os.path.join(directory, "witness"), newest.cursor, newest.fingerprint)

        damages = [damage for damage in testing.damages(sound) if only in damage.name]
        if not damages:
            raise InvalidInput(
                "damage_unknown", f"no damage has {only!r} in its name. Omit --only."
            )
        trials = []
        for damage in damages:
            damage.apply(testing.copy(sound, victim))
            trials.append(_trial(damage, kind.provider, victim, goal_id, identity, note))
            discard_store(victim, kind.side_files)
            if progress:
                progress(len(trials), len(damages))
    return Drill(trials, newest.cursor, head.cursor)


def _sample(target: Target, head: Head, path: str, goal_id: str) -> None:
    is_small = head.cursor <= _SAMPLE_COMMITS or (
        head.cursor <= _WHOLE_COMMITS and head.cursor * len(head.projection.text) <= _WHOLE_BYTES
    )
    # A bare File document may have been parted from the identity file that its copy would need.
    if is_small and target.path and (target.goal or target.maintenance.database(target.store)):
        testing.copy(target.path, path)
    else:
        after = max(head.cursor - _SAMPLE_COMMITS, 0)
        testing.build(path, history_copy.commits(target.store, after, head), goal_id)


def _trial(
    damage: testing.Damage,
    provider: LocalProvider,
    path: str,
    goal_id: str,
    identity: str | None,
    note: str,
) -> Trial:
    def audit(store: Store) -> None:
        if fault := next(store.audit(), None):
            raise StoreDamaged(path, [fault])

    proofs: dict[SeenBy, Callable[[Store], object]] = {
        "load": lambda store: store.head(),
        "window": lambda store: damage.cursor and store.log(damage.cursor + 1, 1),
        "audit": audit,
        "goal": lambda store: witness.WitnessedStore(store, note).head(),
    }
    for name, proof in proofs.items():
        pinned = identity if name == "goal" else None
        with closing(provider.open_file(path, goal_id, pinned)) as store:
            try:
                proof(store)
            except StoreDamaged as error:
                return Trial(damage, name, str(error.faults[0]))
            except Error as error:
                if error.status != "failed":
                    raise  # A full disk is not a proof.
                return Trial(damage, name, error.code)
    return Trial(damage, "nothing", None)
