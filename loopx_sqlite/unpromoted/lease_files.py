"""An unpromoted Goal's lease files, and the receipt files that make a change to one repeatable."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from loopx_sqlite import responses
from loopx_sqlite.contract import canonical, files
from loopx_sqlite.contract.canonical import JsonObject
from loopx_sqlite.contract.errors import GoalUnavailable, InvalidInput, InvalidJson, Refused
from loopx_sqlite.contract.lock import require_still_held
from loopx_sqlite.goals.layout import Layout
from loopx_sqlite.leases import names
from loopx_sqlite.leases.lease import SCHEMA_VERSION, Lease
from loopx_sqlite.leases.request import Request
from loopx_sqlite.unpromoted import legacy

_RECEIPT_SCHEMA = "task_lease_lifecycle_receipt_v0"
_SPENT_SCHEMA = "loopx_sqlite_spent_key_v1"


class LeaseFiles(Mapping[str, JsonObject]):
    """Lease records by Todo id. Each file is read once, when it is first asked for."""

    def __init__(self, layout: Layout) -> None:
        self.directory = layout.legacy_leases
        self.goal_id = layout.goal_id
        self._records: dict[str, JsonObject | None] = {}

    def path(self, todo_id: str) -> str:
        return f"{self.directory}/{todo_id}.json"

    def __getitem__(self, todo_id: str) -> JsonObject:
        if todo_id not in self._records:
            self._records[todo_id] = self._read(todo_id)
        if (record := self._records[todo_id]) is None:
            raise KeyError(todo_id)
        return record

    def __iter__(self) -> Iterator[str]:
        found = os.listdir(self.directory) if os.path.lexists(self.directory) else []
        stems = (name[:-5] for name in found if name.endswith(".json"))
        return iter(sorted(filter(names.is_todo_id, stems)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def write(self, path: str, record: JsonObject) -> None:
        """Replace a lease or receipt, durably. Hold the lease locks."""
        # Staged here, because finding leftovers among the receipts would get slower for ever.
        staging = f"{self.directory}/.staged"
        files.make_directory(os.path.dirname(path))
        files.sweep(staging)
        staged = files.stage(staging, legacy.file_text(record), like=path)
        try:
            require_still_held()
            os.replace(staged, path)
        finally:
            files.discard(staged)
        files.sync_directory(os.path.dirname(path))

    def is_spent(self, record: JsonObject) -> bool:
        """Whether this holder and key have had the Todo before, and another after them."""
        return os.path.lexists(self._spent_path(record))

    def note_spent(self, record: JsonObject) -> None:
        """Call before another key replaces this one, since a lease file holds only its latest."""
        self.write(self._spent_path(record), {"schema_version": _SPENT_SCHEMA})

    def _spent_path(self, record: JsonObject) -> str:
        lease = Lease(record)
        digest = canonical.digest([lease.todo_id, lease.owner, lease.execution_key])
        return f"{self.directory}/.spent-keys/{digest}"

    def _read(self, todo_id: str) -> JsonObject | None:
        path = self.path(todo_id)
        if (text := files.read(path)) is None:
            return None
        try:
            record: JsonObject = canonical.parse(text)
            fault = _fault(record, self.goal_id, todo_id)
        except InvalidJson as error:
            fault = f"is not JSON: {error.message}"
        if fault:
            raise GoalUnavailable(
                "corrupt_lease",
                f"the lease file {path} {fault}, so nobody can tell whether it is held. Nothing "
                "was written. Mend the file, or put it back from a backup.",
                todo_id=todo_id,
                lease_path=path,
            )
        return record


class ReceiptFile:
    """Of one renewal, transfer or release: `prepared` before the lease file, then `committed`."""

    def __init__(self, leases: LeaseFiles, request: Request) -> None:
        self._leases = leases
        self._request = request
        self.operation_id, self._digest = request.digests()
        self.path = f"{leases.directory}/.lifecycle-operations/{self.operation_id}.json"

    def read(self) -> JsonObject | None:
        """The receipt of this very request. One with other options is refused."""
        if (text := files.read(self.path)) is None:
            return None
        try:
            receipt: JsonObject = canonical.parse(text)
        except InvalidJson:
            receipt = {}
        if not self._is_valid(receipt):
            raise GoalUnavailable(
                "corrupt_lifecycle_receipt",
                f"the receipt {self.path} is not valid, so nobody can tell whether this request "
                "was carried out. Nothing was written. Put it back from a backup; or delete it, "
                "and the lease's version decides.",
                receipt_path=self.path,
            )
        if receipt["request_digest"] != self._digest:
            raise Refused(
                "idempotency_key_reuse",
                "this operation was sent before with other options, such as another TTL. Nothing "
                "was written. Resend the original request to get its result; a new request needs "
                "the lease's current version.",
            )
        return receipt

    def write(self, state: str, response: JsonObject) -> None:
        receipt = {
            "schema_version": _RECEIPT_SCHEMA,
            "operation_id": self.operation_id,
            "request_digest": self._digest,
            "state": state,
            "planned_lease": response["lease"],
            "response": response,
        }
        self._leases.write(self.path, receipt)

    def _is_valid(self, receipt: Any) -> bool:
        if not (isinstance(receipt, dict) and isinstance(receipt.get("response"), dict)):
            return False
        request, planned = self._request, receipt.get("planned_lease")
        header = {"schema_version": _RECEIPT_SCHEMA, "operation_id": self.operation_id}
        answer = responses.heading(request.action)
        return (
            header.items() <= receipt.items()
            and names.is_hex(receipt.get("request_digest"), 64)
            and receipt.get("state") in ("prepared", "committed")
            and not _fault(planned, request.goal_id, request.todo_id)
            and (answer | {"lease": planned}).items() <= receipt["response"].items()
        )


def _fault(record: Any, goal_id: str, todo_id: str) -> str | None:
    if not isinstance(record, dict):
        return "is not a JSON object"
    identity = {"schema_version": SCHEMA_VERSION, "goal_id": goal_id, "todo_id": todo_id}
    for field, expected in identity.items():
        if record.get(field) != expected:
            return f"has the {field} {record.get(field)!r:.80}, and not {expected!r}"
    if record.get("status") not in ("active", "released"):
        return f"has the status {record.get('status')!r:.80}"
    try:
        names.agent(record.get("owner"))
        names.key(record.get("idempotency_key"))
        _ = Lease(record).write_scopes
    except InvalidInput:
        return "has no valid owner and idempotency_key"
    except GoalUnavailable:
        return "has no valid version, lease_epoch, expires_at and write_scopes"
    return None
