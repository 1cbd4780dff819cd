"""Every named damage that applies to a store."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

from loopx_sqlite import providers
from loopx_sqlite.contract.damage import Damage, Damaging, Path, cannot_damage
from loopx_sqlite.contract.deltas import WINDOW, checkpoint_of
from loopx_sqlite.testing import stores


def damages(path: Path, cursors: Iterable[int] | None = None) -> list[Damage]:
    """The damage matrix of a sound store that has commits. The store is only read.

    Commits are damaged at `cursors`: by default the first, one in an old window, the live
    checkpoint, one in the live window and the newest.
    """
    with closing(stores.open_store(path, None)) as store:
        head = store.head()
    if head is None:
        raise cannot_damage(path, "it has no commits")
    chosen = _landmarks(head.cursor) if cursors is None else sorted(set(cursors))
    if not all(1 <= cursor <= head.cursor for cursor in chosen):
        raise cannot_damage(path, f"its cursors run from 1 to {head.cursor}")
    provider = providers.damaging(store.provider)
    return [*provider.damages(head.cursor, chosen), *_of_any_store(provider, head.cursor)]


def _of_any_store(provider: Damaging, newest: int) -> Iterator[Damage]:
    yield Damage("file:emptied", None, "file", None, "load", partial(provider.shorten, share=0))
    yield Damage("file:halved", None, "file", None, "load", partial(provider.shorten, share=0.5))
    overwrite = partial(provider.overwrite, offset=1, data=b"\xff" * 15)
    yield Damage("file:header_overwritten", None, "file", None, "load", overwrite)
    if newest > 1:
        yield Damage(
            "history:rolled_back",
            newest,
            "file",
            None,
            "goal",
            partial(stores.roll_back, cursor=newest - 1),
            "an older copy of a store, or one that lost its WAL, is a sound store",
        )


def _landmarks(newest: int) -> list[int]:
    """The first commit, one inside an old window, the live checkpoint, one after it, the head."""
    live = checkpoint_of(newest)
    old = {live - WINDOW // 2} if live > 1 else set()
    return sorted({1, *old, live, (live + newest) // 2, newest})
