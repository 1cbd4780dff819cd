"""One Goal's history in one JSON document, replaced whole under LoopX's lock."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from hashlib import sha256

from file_provider.journal import Journal
from loopx_sqlite.contract import files
from loopx_sqlite.contract.errors import (
    OutcomeUnknown,
    StoreUnavailable,
    StoreUnsupported,
)
from loopx_sqlite.contract.journal_store import JournalStore
from loopx_sqlite.contract.lock import FileLock, require_still_held
from loopx_sqlite.contract.store import (
    Applied,
    Commit,
    Conflict,
    invalid_commit,
    is_store_identity,
    new_identity,
)

LOCK_WAIT_SECONDS = 5.0

_DOCUMENT_PREFIX = "authority-store-"
_STAGED = re.compile(r"\.tmp-.*|\.\d+(\.\w+){1,2}\.tmp")  # By LoopX, or by us.


def store_path(directory: str, goal_id: str) -> str:
    name = sha256(goal_id.encode("utf-8", "replace")).hexdigest()[:16]
    return os.path.join(directory, f"{_DOCUMENT_PREFIX}{name}.json")


class FileStore(JournalStore[Journal]):
    """The `Store` protocol on a File document.

    The store exists once its directory has a `store-identity`, and has a document from its first
    commit on. With `goal_id=None`, `path` is a copy or a backup of any Goal, and is only read.
    """

    provider = "file"

    def __init__(
        self,
        path: str | os.PathLike[str],
        goal_id: str | None,
        *,
        identity: str | None = None,
        existing_only: bool = False,
    ) -> None:
        self.path = os.path.abspath(path)
        self._goal_id = goal_id
        self._expected_identity = identity
        self._existing_only = existing_only or goal_id is None
        self._directory = os.path.dirname(self.path)
        self._identity_path = os.path.join(self._directory, "store-identity")
        self._lock = FileLock(self.path, LOCK_WAIT_SECONDS, "provider_lock_timeout")
        self._synced_revision = ""

    @property
    def goal_id(self) -> str | None:
        """The Goal that was asked for, or else the one that the document names."""
        return self._read().chain.goal_id if self._goal_id is None else self._goal_id

    def writing(self) -> AbstractContextManager[None]:
        # Taking the lock makes the directory, which a refusal must not leave behind.
        return self._locked() if self._goal_id and os.path.exists(self.path) else nullcontext()

    def create(self) -> str:
        self._writable_goal()
        return self.identity() or self._create_identity()

    def commit(self, request: Commit) -> Applied | Conflict:
        self._writable_goal()
        # Taking the lock makes the directory, which a refusal must not leave behind.
        absent = not os.path.exists(self._identity_path) and self.identity() is None
        # Other Goals keep the shared identity alive, so a lost document looks like an empty store.
        if self._existing_only and not os.path.exists(self.path):
            raise _missing(self.path)
        if absent and request.expected_revision is not None:
            return Conflict("provider_revision_mismatch", None, None)
        with self._locked():
            journal = self._read_or_create()
            current = journal.head_revision
            # Replay outranks CAS: a retry's basis is stale because its first attempt landed.
            if cursor := journal.cursors.get(request.operation_id):
                if not journal.chain.repeats(cursor, request):
                    return Conflict("operation_id_exists", journal.cursor, current)
                self._make_durable(journal)
            elif request.expected_revision != current:
                return Conflict("provider_revision_mismatch", journal.cursor or None, current)
            else:
                journal = journal.appended([request])
                self._replace(journal)
                cursor = journal.cursor
        revision = journal.revision(cursor)
        return Applied(cursor, revision, revision)

    def fill(self, history: Iterable[Commit]) -> None:
        self.create()
        with self._locked():
            journal = self._read_or_create()
            if journal.cursor:
                raise invalid_commit(f"{self.path} has commits, and only an empty store fills")
            if (journal := journal.appended(history)).cursor:
                self._replace(journal)

    def _locked(self) -> AbstractContextManager[None]:
        return nullcontext() if self._lock.is_held_by_this_thread() else self._lock

    def _read(self) -> Journal:
        """If there is no store at all, the journal is empty and has no identity."""
        try:
            # In this order, because a writer makes the identity before the document.
            text = files.read(self.path)
            shared = None if self._goal_id is None else files.read(self._identity_path)
        except OSError as error:
            raise StoreUnavailable(
                "provider_read_unavailable",
                f"cannot read {error.filename or self.path}: {error.strerror}. "
                "Nothing was written. Correct that and try again.",
            ) from error
        identity = None if shared is None else shared.decode("ascii", "backslashreplace")
        if identity is not None:
            self._check_identity(identity, self._identity_path)
        if text is None:
            if identity is None and self._existing_only:
                raise _missing(self.path)
            return Journal.empty(self.path, self._goal_id or "", identity or "")
        grown = self._proved.grown_to(text) if self._proved else None
        journal = grown or Journal.read(self.path, text, self._goal_id)
        self._check_identity(journal.chain.identity, self.path)
        if self._goal_id is not None and identity != journal.chain.identity:
            raise StoreUnsupported(
                f"{self.path} belongs to the store {journal.chain.identity}, but "
                f"{self._identity_path} {f'names {identity}' if identity else 'is missing'}. "
                "Nothing was written. If the document is the right one, put its identity in "
                "that file, with no newline."
            )
        self._proved = journal
        return journal

    def _check_identity(self, identity: str, source: str) -> None:
        if not is_store_identity(identity, "file"):
            raise StoreUnsupported(
                f"{source} holds {identity[:80]!r}, which is not `file:` and 32 hex digits. "
                "Nothing was written. Put back the store_identity that the Goal's document names, "
                "with no newline."
            )
        if self._expected_identity not in (None, identity):
            raise StoreUnsupported(
                f"{source} belongs to the store {identity}, not to {self._expected_identity}. "
                "Nothing was written. Put the selected store back, or restore it from a backup.",
                "local_authority_provider_identity_mismatch",
            )

    def _read_or_create(self) -> Journal:
        journal = self._read()
        if journal.chain.identity:
            return journal
        return Journal.empty(self.path, self._writable_goal(), self._create_identity())

    def _create_identity(self) -> str:
        with FileLock(self._identity_path, LOCK_WAIT_SECONDS, "store_identity_lock_timeout"):
            if existing := self.identity():
                return existing
            identity = self._expected_identity or new_identity("file")
            self._check_identity(identity, "the request")
            try:
                for name in os.listdir(self._directory):
                    if name.startswith(_DOCUMENT_PREFIX) and name.endswith(".json"):
                        raise StoreUnsupported(
                            f"{self._identity_path} is missing, and a new one would lock out the "
                            f"Goal in {name}. Nothing was written. Put that document's "
                            "store_identity back in the file, with no newline."
                        )
                files.replace(self._identity_path, identity.encode())
            except OSError as error:
                raise _cannot_write(self._identity_path, error) from error
            return identity

    def _replace(self, journal: Journal) -> None:
        try:
            require_still_held()  # Otherwise what looks left over may be the new holder's.
            self._sweep()
            staged = files.stage(self.path, journal.text)
        except OSError as error:
            raise _cannot_write(self.path, error) from error
        try:
            require_still_held()
            os.replace(staged, self.path)
        except BaseException as error:
            with suppress(OSError):
                os.unlink(staged)
            if isinstance(error, OSError):
                raise self._outcome_unknown(error) from error
            raise
        self._proved = journal
        self._make_durable(journal)

    def _sweep(self) -> None:
        """Only the holder of the lock stages a document, so any other is left from a crash."""
        name = os.path.basename(self.path)
        for sibling in os.listdir(self._directory):
            if sibling.startswith(name) and _STAGED.fullmatch(sibling, len(name)):
                files.discard(os.path.join(self._directory, sibling))

    def _make_durable(self, journal: Journal) -> None:
        """Being readable does not make a document durable: its writer may have died here."""
        revision = journal.revision(journal.cursor)
        if revision != self._synced_revision:
            try:
                files.sync_directory(self._directory)
            except OSError as error:
                raise self._outcome_unknown(error) from error
            self._synced_revision = revision

    def _outcome_unknown(self, error: OSError) -> OutcomeUnknown:
        return OutcomeUnknown(
            "commit_outcome_unknown",
            f"replacing {self.path} failed: {error.strerror}. The commit may have been written. "
            "Resend the same request to find out.",
        )

    def _writable_goal(self) -> str:
        if self._goal_id is None:
            raise StoreUnsupported(
                f"{self.path} was opened without a Goal, for reading only. Nothing was written."
            )
        return self._goal_id


def _missing(path: str) -> StoreUnavailable:
    return StoreUnavailable(
        "existing_authority_missing",
        f"the store {path} is missing, and is never made anew. "
        "Nothing was written. Put it back, or restore it from a backup.",
    )


def _cannot_write(path: str, error: OSError) -> StoreUnavailable:
    return StoreUnavailable(
        "provider_write_unavailable",
        f"cannot write {path}: {error.strerror}. Nothing was written. "
        "Check the directory's permissions and free space, then try again.",
    )
