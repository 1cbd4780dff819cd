"""One workbench as a compare-and-swap store of bytes: the SDK's calls, with their answers checked.

The text of an SDK error may hold endpoints or credentials, so none is ever passed on.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from loopx_sqlite.contract.errors import Error, InvalidInput, StoreUnavailable, StoreUnsupported
from loopx_sqlite.nokv import sdk

_PAGE_SIZE = 256  # The most that NoKV allows.
_LISTING_ATTEMPTS = 5


class Value(NamedTuple):
    body: bytes
    generation: int


class Workbench:
    """A named space of paths. Its incarnation tells one life of that name from another."""

    def __init__(self, client: sdk.Client | Callable[[], sdk.Client], name: str) -> None:
        if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_-]{0,127}", name):
            raise InvalidInput(
                "invalid_config",
                "the workbench's name must be 1 to 128 ASCII letters, digits, `_` or `-`, and "
                "start with a letter or digit. Nothing was written. Give the name that NoKV lists.",
            )
        self.name = name
        self._connect = client
        self._client: sdk.Client = None if callable(client) else client
        self._fence_refusal = sdk.load(self._client).WorkspaceIncarnationMismatch
        if self._client is not None:
            sdk.refuse_if_forked()

    def incarnation(self) -> str:
        with self._reading("nokv_identity_unavailable"):
            return self._find_incarnation()

    def read(self, path: str, incarnation: str) -> Value | None:
        """The value at `path`, which must be of `incarnation` and still current."""
        with self._reading("nokv_read_unavailable"):
            try:
                answer = self._connected().read(self.name, path)
            except FileNotFoundError:
                return None
            metadata = answer["metadata"]
            value = Value(answer["bytes"], metadata["generation"])
            if (metadata["workbench"], metadata["path"]) != (self.name, path):
                raise ValueError("another value than the one asked for")
            if not isinstance(value.body, bytes) or type(value.generation) is not int:
                raise TypeError("not a body and a generation")
            if not incarnation == metadata["workspace_incarnation_id"] == self._find_incarnation():
                raise self._replaced("provider_protocol_violation")
            return value

    def publish(self, path: str, value: Value, incarnation: str) -> str:
        """Try once to put `value` over the generation before it. Only a later read tells if it is.

        Returns the reason code for the case that no read tells. Raises only if nothing was written.
        """
        # An aborted attempt uses its ids up, so each attempt has new ones.
        ids = {"operation_id": os.urandom(16).hex(), "artifact_revision_id": os.urandom(16).hex()}
        client = self._connected()
        try:
            answer = client.publish_bytes(
                self.name,
                path,
                value.body,
                content_type="application/json",
                expected_generation=value.generation - 1 or None,  # None: create only.
                expected_workspace_incarnation_id=incarnation,
                **ids,
            )
        except self._fence_refusal as refusal:
            if getattr(refusal, "expected", None) == incarnation:
                raise self._replaced("store_identity_mismatch") from None
            return "provider_protocol_violation"
        except FileExistsError:
            return "nokv_cas_conflict_unresolved"
        except Exception:  # A lost race and a lost reply are both a plain RuntimeError.
            return "nokv_publish_outcome_unknown"
        echo = {"workbench": self.name, "path": path, "generation": value.generation, **ids}
        if isinstance(answer, dict) and all(answer.get(key) == echo[key] for key in echo):
            return "nokv_applied_readback_unproved"
        return "provider_protocol_violation"

    def _connected(self) -> sdk.Client:
        sdk.refuse_if_forked()
        if self._client is None:
            self._client = self._connect()
        return self._client

    def _find_incarnation(self) -> str:
        incarnations: set[str] = {
            item["workspace"]["workspace_incarnation_id"]
            for item in self._listing()
            if item["workspace"]["workbench"] == self.name
        }
        if not incarnations:
            raise StoreUnsupported(
                f"this NoKV root has no workbench {self.name}. Nothing was written. Check the name "
                "and the root id. For a new store, first make the workbench with NoKV's own tools."
            )
        incarnation = incarnations.pop()
        if incarnations or not sdk.is_hex_id(incarnation):
            raise ValueError("not one incarnation")
        return incarnation

    def _listing(self, attempts: int = _LISTING_ATTEMPTS) -> list[Any]:
        """Every workbench of the root."""
        items: list[Any] = []
        cursors_seen: set[bytes | None] = set()
        cursor = None
        while cursor not in cursors_seen:
            cursors_seen.add(cursor)
            try:
                page = self._connected().find_workspaces(cursor=cursor, limit=_PAGE_SIZE)
            except RuntimeError:
                if cursor is None or attempts == 1:
                    raise
                return self._listing(attempts - 1)  # Any write to the root makes a cursor stale.
            items += page["workspaces"]
            cursor = page["next_cursor"]
        if cursor is not None:
            raise ValueError("the pages run in a circle")
        return items

    @contextmanager
    def _reading(self, unavailable_code: str) -> Iterator[None]:
        try:
            yield
        except (Error, MemoryError):
            raise
        except (TypeError, ValueError, KeyError):
            raise StoreUnsupported(
                f"NoKV gave a malformed answer about the workbench {self.name}. Nothing was "
                "written. Check that its SDK and its server are of the same release."
            ) from None
        except Exception:
            raise StoreUnavailable(
                unavailable_code,
                f"cannot read the NoKV workbench {self.name}. Nothing was written. "
                "Check that NoKV's server, etcd and the S3 store are up, then try again.",
            ) from None

    def _replaced(self, code: str) -> StoreUnsupported:
        return StoreUnsupported(
            f"the NoKV workbench {self.name} was replaced during the call, by another of the same "
            "name. Nothing was written. Check that it holds the history you expect, then retry.",
            code,
        )
