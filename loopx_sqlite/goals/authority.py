"""Finds a Goal's store through its fence and selector, and keeps it open between calls."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from loopx_sqlite import providers
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.advice import command, restore_command
from loopx_sqlite.contract.errors import Error, GoalUnavailable, InvalidJson
from loopx_sqlite.contract.store import Store
from loopx_sqlite.goals import fence, selector
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.witness import WitnessedStore

T = TypeVar("T")


class _Selection:
    """A selector's bytes, and the store that they led to."""

    def __init__(self, layout: Layout, text: bytes | None) -> None:
        self.text = text
        self.place = selector.Place() if text is None else selector.parse(layout, text)
        self.store = layout.open_store(*self.place)
        self.path = layout.store_path(self.place.provider)
        self.opened = False


class Authority:
    """Every call reads the small files again, and parses them only if their bytes changed.

    What is cached is replaced whole, so threads and forked children need no lock to share it.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.lock = layout.maintenance_lock()
        self._valid_fence: bytes | None = None
        self._selection: _Selection | None = None

    def is_promoted(self) -> bool:
        """False only if there is neither a fence nor a commit. A lost fence is refused."""
        if os.path.lexists(self.layout.fence):
            return True
        if not self.has_commits():
            return False
        self.fence_text()  # It is raised before the first commit, so it may be there by now.
        return True

    def has_commits(self) -> bool:
        try:
            return self.raw_store().head() is not None
        except GoalUnavailable as error:
            if error.code == selector.STORE_MISSING:
                return False
            raise

    def fence_text(self) -> bytes:
        """The bytes of the fence, which must be there and be valid."""
        layout = self.layout
        text = fence.read_text(layout)
        if text is None:
            raise GoalUnavailable(
                "canonical_authority_required",
                f"the Goal has a store, but its fence {layout.fence} is gone. Nothing was written. "
                "Until it is put back, the leases cannot be trusted. To raise a new fence, ending "
                "every lease:" + restore_command(layout.goal_id),
                recovery=fence.REPAIR,
            )
        if text != self._valid_fence:
            fence.parse(layout, text)
            self._valid_fence = text
        return text

    def require_writable(self) -> None:
        """Refuse while LoopX is part-way through moving the Goal. Hold the maintenance lock."""
        path = self.layout.management_state
        text = files.read(path)
        if text is None:
            return
        try:
            state = canonical.parse(text)
        except InvalidJson:
            state = None
        ours = isinstance(state, dict) and state.get("goal_id") == self.layout.goal_id
        status = state.get("status") if ours else None
        if status in ("bootstrapping", "rolling_back"):
            raise GoalUnavailable(
                "shadow_management_in_progress",
                f"LoopX has not finished changing this Goal's storage ({path} says {status}). "
                "Nothing was written. Finish that with LoopX, then try again.",
            )
        if status not in ("active", "inactive"):
            raise GoalUnavailable(
                "shadow_management_state_invalid",
                f"{path} is not valid. Nothing was written. Put it back from a backup.",
            )

    def store(self) -> Store:
        """The selected store, behind its witness. It stays open until `close`."""
        return self._witnessed(self._select())

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """`store()`, inside its write scope. It is first read inside that scope, if it can be."""
        selection = self._select()
        if providers.get(selection.place.provider).reads_to_begin_writing:
            self._open(selection)  # So that a store which is missing is reported as such.
        with ExitStack() as after_the_scope, selection.store.writing():
            store = self._witnessed(selection)
            if isinstance(store, WitnessedStore):
                after_the_scope.enter_context(store.witnessing())
            yield store

    def raw_store(self) -> Store:
        """The selected store without the witness's check, for tools that examine or mend it."""
        return self._open(self._select())

    def place(self) -> selector.Place:
        """Where the selected store is. Refuses if the selector has been lost."""
        return self._select().place

    def store_path(self) -> str | None:
        """The file of the selected store, whether or not it is there or can be opened."""
        return self._select().path

    def across_moves(self, read: Callable[[], T]) -> T:
        """Run a read that holds no lock, and again if a move or a restore took its store away."""
        while True:
            selected = self.selected()
            try:
                return read()
            except Error:
                if self.selected() == selected:
                    raise

    def selected(self) -> bytes | None:
        """The selector's bytes, if they can be read: for telling whether a call met a switch."""
        try:
            return selector.read_text(self.layout)
        except GoalUnavailable:
            return None

    def last_used(self) -> tuple[str | None, bool]:
        """The provider that was last selected, and whether its store was opened."""
        selection = self._selection
        return (selection.place.provider, selection.opened) if selection else (None, False)

    def not_promoted(self) -> GoalUnavailable:
        goal_id = self.layout.goal_id
        return GoalUnavailable(
            "canonical_authority_required",
            f"the Goal {goal_id!r} has not been promoted, so it has no store. Nothing was "
            "written. See what promoting it would do:" + command("goal promote", goal_id=goal_id),
            goal_id=goal_id,
            write_admitted=False,
            recovery={"action": "migrate_goal_authority", "backup_required": True},
        )

    def close(self) -> None:
        selection, self._selection = self._selection, None
        if selection:
            selection.store.close()

    def _select(self) -> _Selection:
        text = selector.read_text(self.layout)
        selection = self._selection
        if selection is None or selection.text != text:
            self.close()
            selection = self._selection = _Selection(self.layout, text)
        if text is None:
            selector.require_no_other_store(self.layout)
        return selection

    def _witnessed(self, selection: _Selection) -> Store:
        store = self._open(selection)
        identity = selection.place.identity or store.identity()
        return WitnessedStore(store, self.layout.witness(identity)) if identity else store

    def _open(self, selection: _Selection) -> Store:
        if selection.place.identity:
            if selection.path:
                selector.require_file(self.layout, selection.path)
            if not selection.opened:
                selector.require_identity(self.layout, selection.store)
        selection.opened = True
        return selection.store
