"""Replacing a Goal's authority, for a move or a restore: build aside, stop the writers, switch."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from loopx_sqlite import providers
from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy, Error, GoalUnavailable
from loopx_sqlite.contract.lock import FileLock, require_still_held
from loopx_sqlite.contract.maintenance import STAGING
from loopx_sqlite.contract.store import Store
from loopx_sqlite.dba.replace import switch
from loopx_sqlite.dba.replace.switch import Switch
from loopx_sqlite.goals import selector
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.goals.selector import Place

_WAIT_SECONDS = 5


@contextmanager
def lock(layout: Layout) -> Iterator[None]:
    """Keeps other moves and restores out. Writers go on."""
    with FileLock(switch.attempt_directory(layout, layout.short_digest), _WAIT_SECONDS):
        try:
            yield
        finally:
            with suppress(Error):
                if switch.pending(layout) is None:
                    switch.discard_unused_copies(layout)


def unfinished(layout: Layout) -> JsonObject | None:
    """What a plan says instead, while a switch that was cut short is waiting."""
    pending = switch.pending(layout)
    return report(layout, pending, "unfinished") if pending else None


def resume(
    authority: Authority, command: str, *, server_is_lost: bool = False
) -> JsonObject | None:
    """Finish or undo a switch that was cut short. Returns a report if `command` is now done."""
    layout = authority.layout
    if (pending := switch.pending(layout)) is None:
        return None
    with authority.lock:
        try:
            (switch.finish if pending.sealed_at else switch.undo)(layout, pending)
        except Error as error:
            if not (server_is_lost and error.code == "existing_authority_missing"):
                raise
            selector.write(layout, *(pending.new if pending.sealed_at else pending.old))
            return None
    is_same = sorted(pending.command.split()) == sorted(command.split())
    return report(layout, pending, "resumed") if pending.sealed_at and is_same else None


def report(layout: Layout, done: Switch, status: str) -> JsonObject:
    """What is known of a switch from its record alone."""
    return {
        "goal_id": layout.goal_id,
        "provider": done.new.provider,
        "tenant_id": done.new.tenant_id,
        "store_identity": done.new.identity,
        "cursor": str(done.sealed_at[0]) if done.sealed_at else None,
        "kept": switch.attempt_directory(layout, done.name),
        "status": status,
    }


def replicator(layout: Layout, place: Place) -> str | None:
    return providers.maintenance(place.provider).replicator(layout.address(*place))


class Replacement:
    """A new, empty `store`. Fill it, then complete it inside `writers_stopped`."""

    def __init__(
        self, authority: Authority, command: str, old: Place, new: Place, *, old_exists: bool = True
    ) -> None:
        self._authority, self._layout = authority, (layout := authority.layout)
        self._selector_text = selector.read_text(layout)
        self.stops_other_hosts = old_exists and providers.get(old.provider).has_writers_elsewhere
        switch.discard_unused_copies(layout)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        name = f"{layout.short_digest}-{stamp}-{os.urandom(4).hex()}"
        self.store = _stage(layout, name, new)
        try:
            self.switch = Switch(command, name, old, new._replace(identity=self.store.create()))
        except BaseException:
            self.store.close()
            raise

    def close(self) -> None:
        self.store.close()

    @contextmanager
    def writers_stopped(self, new_fence: JsonObject | None = None) -> Iterator[None]:
        """Switch to the new store on a clean exit."""
        layout = self._layout
        with self._authority.lock, self._saying_how_to_finish():
            self._authority.require_writable()
            if selector.read_text(layout) != self._selector_text:
                raise Busy(
                    "authority_source_changed",
                    "the Goal's store was changed for another while it was being copied. "
                    "The copy was not used. Try again.",
                )
            with ExitStack() as on_failure:
                if self.stops_other_hosts:  # Our lock means nothing to them.
                    switch.record(layout, self.switch)
                    on_failure.callback(switch.undo, layout, self.switch)
                    switch.retire(layout, self.switch)
                yield
                self.switch = self.switch._replace(sealed_at=self._seal(), new_fence=new_fence)
                require_still_held()
                on_failure.pop_all()
            self._authority.close()
            switch.record(layout, self.switch)
            switch.finish(layout, self.switch)

    def _seal(self) -> tuple[int, str]:
        head = self.store.head()
        assert head is not None
        providers.maintenance(self.store.provider).close_staged(self.store)
        return head.cursor, head.fingerprint

    @contextmanager
    def _saying_how_to_finish(self) -> Iterator[None]:
        try:
            yield
        except (Error, OSError) as error:
            if switch.pending(self._layout) is None:
                raise
            cause = error.code if isinstance(error, Error) else str(error)
            raise GoalUnavailable(
                selector.UNFINISHED,
                f"the switch to the new store was cut short ({cause}). Nothing is lost, but the "
                f"Goal refuses every request until it is finished:{self.switch.command}",
                cause=str(error),
            ) from error


def _stage(layout: Layout, name: str, new: Place) -> Store:
    directory = switch.attempt_directory(layout, name)
    files.make_directory(f"{directory}/{STAGING}")
    for home in map(layout.store_directory, providers.goal_names()):
        if os.path.isdir(home) and os.stat(home).st_dev != os.stat(directory).st_dev:
            raise OSError(errno.EXDEV, f"It must be on the same file system as {directory}", home)
    return providers.maintenance(new.provider).stage(layout.address(*new), directory)
