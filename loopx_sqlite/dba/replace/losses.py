"""What a restore gives up: acknowledged commits, and Todos. Each is counted, or "unknown"."""

from bisect import bisect_left
from contextlib import suppress

from loopx_sqlite import providers
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import StoreDamaged, StoreUnsupported
from loopx_sqlite.contract.maintenance import StateAt
from loopx_sqlite.contract.store import Store
from loopx_sqlite.contract.verdict import Expectation
from loopx_sqlite.dba.replace import switch
from loopx_sqlite.dba.replace.provable_history import ProvableHistory, prunes_of, retention_of
from loopx_sqlite.dba.replace.restore_source import Taken
from loopx_sqlite.goals import witness
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.selector import Place
from loopx_sqlite.leases.state import State

UNKNOWN = "unknown"


class Replaced:
    """The store that a restore replaces, and how far the Goal's history is known to have got."""

    def __init__(self, layout: Layout, place: Place, history: ProvableHistory | None) -> None:
        self.witnessed = seen = witnessed(layout, place)  # Read first, so that it is not ahead.
        self.history = history
        is_reused = place.identity and switch.has_replaced(layout, place.identity)
        self.identity = None if is_reused else place.identity
        """None if an earlier store had it too, since it then tells nothing about a backup."""
        self.newest: StateAt | None = history.newest() if history else None
        self.state = history.valid(self.newest[1]) if history and self.newest else None
        self.readable = self.newest[0] if self.newest else 0
        self.acknowledged = max(self.readable, seen[0] if seen else 0)
        head_proves = self.is_rolled_back = False
        with suppress(StoreDamaged, StoreUnsupported):
            if history and (head := history.store.head()):
                head_proves, expected = True, Expectation(witnessed=seen)
                self.is_rolled_back = bool(expected.unmet(history.store, head.cursor))
        has_forked = self.is_rolled_back and self.acknowledged == self.readable
        # The witness sees only this host's commits.
        sees_all = not providers.get(place.provider).has_writers_elsewhere
        witness_knows = bool(seen) and sees_all and not has_forked
        self.end_is_known = witness_knows or (head_proves and not self.is_rolled_back)
        """Whether no commit was acknowledged that `acknowledged` does not count."""


def count(source: ProvableHistory | None, taken: Taken, replaced: Replaced) -> JsonObject:
    fork = _last_common_cursor(source, taken, replaced)
    common = taken.cursor if fork is None else fork
    is_known = replaced.end_is_known and fork is not None
    left_behind = sum(map(len, taken.gaps))
    commits = left_behind + max(replaced.acknowledged - common, 0)
    todos, is_every_todo = _todos_lost(source, taken, replaced, common)
    is_every_todo = is_every_todo and is_known
    return {
        "commits_kept": taken.cursor - left_behind,
        "commits_lost": commits if is_known else UNKNOWN,
        "commits_lost_at_least": None if is_known else commits,
        "cursors_left_behind": [_span(gap) for gap in taken.gaps],
        "todos_lost": todos if is_every_todo else UNKNOWN,
        "todos_lost_at_least": None if is_every_todo else todos,
        "pruned_todos_lost": _pruned_todos_lost(source, taken) if source else 0,
    }


def witnessed(layout: Layout, place: Place) -> tuple[int, str] | None:
    paths = [layout.witness(place.identity)] if place.identity else witness.all_of(layout)
    return max(filter(None, map(witness.read, paths)), default=None)


def _last_common_cursor(
    source: ProvableHistory | None, taken: Taken, replaced: Replaced
) -> int | None:
    """The last commit that the source and the Goal agree on, or None if that cannot be told.

    They may have parted before the source's end, because an earlier restore went back in time.
    """
    current = replaced.history
    if source is None or source is current:
        return taken.cursor

    def differ_at(cursor: int) -> bool | None:
        if current and (ours := current.commit_at(cursor)) and (theirs := source.commit_at(cursor)):
            return (ours[0].operation_id, ours[1]) != (theirs[0].operation_id, theirs[1])
        return None

    both = min(taken.cursor, replaced.readable)
    differ = differ_at(both) if both else None
    if differ:
        return bisect_left(range(1, both), True, key=lambda cursor: bool(differ_at(cursor)))
    agree = differ is False or _is_copy_of(source.store, replaced, taken.cursor)
    return taken.cursor if agree else None


def _is_copy_of(source: Store, replaced: Replaced, last: int) -> bool:
    """For a store whose own commits cannot be compared with the source's."""
    with suppress(StoreDamaged, StoreUnsupported):
        if replaced.witnessed and replaced.witnessed[0] <= last:
            return source.fingerprint(replaced.witnessed[0]) == replaced.witnessed[1]
        return bool(replaced.identity) and source.identity() == replaced.identity
    return False


def _todos_lost(
    source: ProvableHistory | None, taken: Taken, replaced: Replaced, common: int
) -> tuple[list[str], bool]:
    """The Todos that the Goal had and will lack, pruned or not; and whether that is all of them."""
    if replaced.state is None or replaced.history is None:
        return [], replaced.acknowledged <= common
    is_known = replaced.acknowledged <= max(replaced.readable, common)
    had, kept = set(replaced.state.todos), set(taken.state.todos)
    if _prune_count(replaced.state):
        prunes = replaced.history.prunes(common + 1, replaced.readable)
        had.update(*prunes.values())
        later = range(_prune_count(taken.state) + 1, _prune_count(replaced.state) + 1)
        is_known = is_known and prunes.keys() >= set(later)
    if source and _prune_count(taken.state):
        kept.update(*source.prunes(min(common, replaced.readable) + 1, taken.cursor).values())
    return sorted(had - kept), is_known


def _pruned_todos_lost(source: ProvableHistory, taken: Taken) -> int | str:
    """How many Todos are recorded only in a prune whose commit is left behind."""
    total = _prune_count(taken.state)
    if not (total and taken.gaps):
        return 0
    commits = prunes = todos = 0
    for entry, _ in source.commits(1, taken.cursor):
        commits += 1
        for pruned in prunes_of(entry).values():
            prunes += 1
            if any(entry.cursor in gap for gap in taken.gaps):
                todos += len(pruned)
    # In a sound source, a prune can be missing only because an earlier restore gave it up.
    return todos if prunes == total or commits == taken.cursor else UNKNOWN


def _prune_count(state: State) -> int:
    retention = retention_of(state.projection)
    return retention.prunes if retention else 0


def _span(gap: range) -> str:
    return f"{gap[0]}-{gap[-1]}" if len(gap) > 1 else str(gap[0])
