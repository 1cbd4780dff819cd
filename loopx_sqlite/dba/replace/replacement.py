"""Replacing a Goal's authority, for a move or a restore: build aside, stop the writers, switch."""

import errno
import glob
import os
import re
import time
from binascii import hexlify
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from file_provider.store import FileStore
from loopx_sqlite.contract import files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import Busy, Error, GoalUnavailable, StoreUnavailable
from loopx_sqlite.contract.lock import FileLock
from loopx_sqlite.contract.store import Store
from loopx_sqlite.dba.replace import switch
from loopx_sqlite.dba.replace.switch import Place, Switch
from loopx_sqlite.goals import selector
from loopx_sqlite.goals.authority import Authority
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.sqlite.store import SqliteStore

_WAIT_SECONDS = 5
_FILE_IDENTITY = rb"file:[0-9a-f]{32}"


@contextmanager
def sole_replacer(layout: Layout) -> Iterator[None]:
    """Keeps other moves and restores out. Writers go on."""
    with FileLock(switch.shelf(layout, layout.short_digest), _WAIT_SECONDS):
        try:
            yield
        finally:
            with suppress(Error):
                if switch.pending(layout) is None:
                    switch.discard_unused_copies(layout)


def settle(authority: Authority, *, server_is_lost: bool = False) -> Switch | None:
    """Finish or undo a switch that was cut short. Returns it if it was finished."""
    layout = authority.layout
    if (pending := switch.pending(layout)) is None:
        return None
    with authority.lock:
        try:
            (switch.finish if pending.sealed_at else switch.undo)(layout, pending)
        except Error as error:
            if not (server_is_lost and error.code == switch.NOT_ON_SERVER):
                raise
            lost = pending.new if pending.sealed_at else pending.old
            selector.write(
                layout, lost.provider, lost.identity or "", tenant_id=lost.tenant_id or ""
            )
            return None
    return pending if pending.sealed_at else None


def report(layout: Layout, done: Switch) -> JsonObject:
    """What is known of a switch from its record alone."""
    return {
        "goal_id": layout.goal_id,
        "provider": done.new.provider,
        "tenant_id": done.new.tenant_id,
        "store_identity": done.new.identity,
        "cursor": str(done.sealed_at[0]) if done.sealed_at else None,
        "kept": switch.shelf(layout, done.name),
    }


class Replacement:
    """A new, empty `store`. Fill it, then complete it inside `writers_stopped`."""

    def __init__(self, authority: Authority, command: str, old: Place, new: Place) -> None:
        self._authority, self._layout = authority, (layout := authority.layout)
        self._selector_text = selector.read_text(layout)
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
    def writers_stopped(
        self, *, retire: bool, new_fence: JsonObject | None = None
    ) -> Iterator[None]:
        """Switch to the new store on a clean exit. `retire` also stops the other hosts' writers."""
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
                if retire:
                    switch.record(layout, self.switch)
                    on_failure.callback(switch.undo, layout, self.switch)
                    switch.retire(layout, self.switch)
                yield
                self.switch = self.switch._replace(sealed_at=self._seal(), new_fence=new_fence)
                on_failure.pop_all()
            self._authority.close()
            switch.record(layout, self.switch)
            switch.finish(layout, self.switch)

    def _seal(self) -> tuple[int, str]:
        head = self.store.head()
        assert head is not None
        self.store.close()
        if isinstance(self.store, SqliteStore) and os.path.exists(f"{self.store.path}-wal"):
            raise StoreUnavailable(
                "provider_write_unavailable",
                f"the copy {self.store.path} could not be written out in full. The Goal is as it "
                "was. Check the free space there, then try again.",
            )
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
    directory = switch.shelf(layout, name)
    files.make_directory(f"{directory}/incoming")
    for home in map(layout.store_directory, ("sqlite", "file")):
        if os.path.isdir(home) and os.stat(home).st_dev != os.stat(directory).st_dev:
            raise OSError(errno.EXDEV, f"It must be on the same file system as {directory}", home)
    if new.provider == "postgresql":
        files.replace(f"{directory}/incoming/{switch.ON_SERVER}", b"")
        staged = new._replace(tenant_id=switch.staging_tenant(name))
        return switch.on_server(layout, staged, existing_only=False)
    path = switch.staged_path(layout, name, new.provider)
    if new.provider == "sqlite":
        return SqliteStore(path, layout.goal_id)
    return FileStore(path, layout.goal_id, identity=_shared_identity(layout, directory))


def _shared_identity(layout: Layout, shelf: str) -> str:
    """The identity of all File stores of the root. A lost one is put back from their documents."""
    directory = layout.store_directory("file")
    path = f"{directory}/store-identity"
    with FileLock(path, _WAIT_SECONDS, "store_identity_lock_timeout"):
        text = files.read(path)
        if text and re.fullmatch(_FILE_IDENTITY, text):
            return text.decode()
        named = []
        for document in glob.glob(f"{glob.escape(directory)}/authority-store-*.json"):
            pattern = rb'"store_identity"\s*:\s*"(%b)"' % _FILE_IDENTITY
            named += re.findall(pattern, files.read(document) or b"")[-1:]
        identity: bytes = max(named, key=named.count, default=b"file:" + hexlify(os.urandom(16)))
        if text is not None:
            files.replace(f"{shelf}/store-identity", text)
        files.replace(path, identity)
        return identity.decode()
