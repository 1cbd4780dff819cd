"""One Goal's history in one NoKV value, replaced whole by compare-and-swap on its generation."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from loopx_sqlite.contract.errors import (
    Error,
    Fault,
    InvalidInput,
    OutcomeUnknown,
    StoreDamaged,
    StoreUnavailable,
    StoreUnsupported,
)
from loopx_sqlite.contract.journal_store import JournalStore
from loopx_sqlite.contract.store import (
    Applied,
    Commit,
    Conflict,
)
from loopx_sqlite.nokv import sdk
from loopx_sqlite.nokv.envelope import MAX_ENVELOPE_BYTES, Envelope, envelope_path
from loopx_sqlite.nokv.workbench import Value, Workbench

_DAMAGE_ADVICE = (
    "An envelope cannot be mended in place. Keep it, and commit the last state that you trust "
    "under another tenant."
)


class NoKVStore(JournalStore[Envelope]):
    """The `Store` protocol on a NoKV workbench, which must exist and gives the store its identity.

    `client` is a `nokv.Client`, or a function that makes one when it is first needed.
    `now` is this host's clock, since NoKV offers none to share.
    """

    provider = "nokv"

    def __init__(
        self,
        client: sdk.Client | Callable[[], sdk.Client],
        goal_id: str,
        *,
        workbench: str,
        tenant_id: str = "default",
        identity: str | None = None,
        existing_only: bool = False,
    ) -> None:
        self.goal_id = goal_id
        self.tenant_id = tenant_id
        self.path = envelope_path(goal_id, tenant_id)
        self._workbench = Workbench(client, workbench)
        self._name = f"{self.path} in the NoKV workbench {workbench}"
        self._expected_identity = identity
        self._existing_only = existing_only

    def writing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def create(self) -> str:
        """Writes nothing, because the format has no empty envelope."""
        return self._read().chain.identity

    def commit(self, request: Commit) -> Applied | Conflict:
        """A request that an earlier call committed is a conflict: ask for its `receipt`."""
        base = self._read()
        if request.expected_revision != base.head_revision:
            return _conflict("provider_revision_mismatch", base)
        if request.operation_id in base.cursors:
            return _conflict("operation_id_exists", base)
        intended = base.appended([request])
        if len(intended.text) > MAX_ENVELOPE_BYTES:
            raise InvalidInput(
                "authority_envelope_too_large",
                f"this commit would make {self._name} {len(intended.text):,} bytes long, over the "
                f"limit of {MAX_ENVELOPE_BYTES >> 20} MiB. Nothing was written, and the history "
                "can still be read. It keeps every projection whole and never shrinks, so commit "
                "the head's projection to a store of another tenant or provider, and go on there.",
            )
        incarnation = base.chain.identity.rpartition(":")[2]
        code = self._workbench.publish(
            self.path, Value(intended.text, intended.cursor), incarnation
        )
        # Even after a success: a server that ignored the fence would have reported one too.
        if outcome := self._read_back(request, intended):
            return outcome
        raise OutcomeUnknown(
            code,
            f"the commit was sent to {self._name}, and reading back did not show whether it was "
            "written. It may still land. Resend the same request; if that is a conflict, the "
            "operation's receipt says whether it was committed.",
        )

    def fill(self, history: Iterable[Commit]) -> None:
        raise StoreUnsupported(
            "a NoKV store cannot take a whole history at once, because its format allows only one "
            "commit for each write. Nothing was written. Commit them one by one.",
            "fill_unsupported",
        )

    def _read_back(self, request: Commit, intended: Envelope) -> Applied | Conflict | None:
        """What became of the attempt to write `intended`, or None if that cannot be told yet."""
        try:
            found = self._read()
        except Error:  # Each of these says that nothing was written, which may be untrue now.
            return None
        # Until the generation that we aimed at is taken, the attempt may still take it.
        if found.chain.identity != intended.chain.identity or found.cursor < intended.cursor:
            return None
        revision = intended.revision(intended.cursor)
        if found.revision(intended.cursor) == revision:  # It seals the commit and all before it.
            return Applied(intended.cursor, revision, revision)
        if request.operation_id in found.cursors:
            return _conflict("operation_id_exists", found)
        return _conflict("provider_revision_mismatch", found)

    def _read(self) -> Envelope:
        incarnation = self._workbench.incarnation()
        identity = f"nokv:{self._workbench.name}:{incarnation}"
        if self._expected_identity not in (None, identity):
            raise StoreUnsupported(
                f"the workbench is the store {identity}, not {self._expected_identity}. "
                "Nothing was written. Check the workbench's name, and whether it was replaced.",
                "local_authority_provider_identity_mismatch",
            )
        empty = Envelope.empty(self._name, self.goal_id, self.tenant_id, identity)
        if value := self._workbench.read(self.path, incarnation):
            try:
                self._proved = envelope = self._prove(value, empty)
            except StoreDamaged as damage:
                raise StoreDamaged(self._name, damage.faults, _DAMAGE_ADVICE) from None
            return envelope
        if self._existing_only:
            raise StoreUnavailable(
                "existing_authority_missing",
                f"the store {self._name} is missing, and is never made anew. "
                "Nothing was written. Check the Goal, the tenant and the workbench.",
            )
        return empty

    def _prove(self, value: Value, empty: Envelope) -> Envelope:
        known, envelope = self._proved, None
        if known and known.chain.identity == empty.chain.identity:
            envelope = known.grown_to(value.body)
        envelope = envelope or empty.filled_from(value.body)
        if envelope.cursor != value.generation:
            fault = Fault(envelope.cursor, "generation_mismatch", "storage_generation")
            raise StoreDamaged(self._name, [fault])
        return envelope


def _conflict(kind: str, envelope: Envelope) -> Conflict:
    return Conflict(kind, envelope.cursor or None, envelope.head_revision)
