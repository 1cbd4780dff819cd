"""NoKV's SDK: admitting it, and making a client from the environment.

The text of an SDK error may hold endpoints or credentials, so none is ever passed on.
"""

import inspect
import os
import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from loopx_sqlite.contract.errors import InvalidInput, StoreUnavailable, StoreUnsupported

Client = Any
"""A `nokv.Client`. The SDK has no type annotations."""

_FENCE_PARAMETER = "expected_workspace_incarnation_id"
_INSTALL = (
    "Nothing was written. Install the `nokv` wheel of release 0.11.1 from "
    "https://github.com/NoKV-Lab/NoKV/releases; it is not on PyPI."
)
_PREFIX = "LOOPX_NOKV_"
# Given no keys, the SDK would search the host and its metadata service for someone's.
_REQUIRED = (
    "WORKBENCH",
    "ROOT_ID",
    "ETCD_ENDPOINTS",
    "S3_BUCKET",
    "S3_ACCESS_KEY_ID",
    "S3_SECRET_ACCESS_KEY",
)
_S3_ARGUMENTS = (
    "bucket",
    "region",
    "root",
    "endpoint",
    "access_key_id",
    "secret_access_key",
    "session_token",
)


def load(client: Client = None) -> Any:
    """The `nokv` module, if it and any `client` can fence a write on the workbench's incarnation.

    Without the fence, a write could land in a workbench that was replaced since it was read.
    """
    try:
        sdk = import_module("nokv")
    except Exception:  # A broken install can raise anything.
        raise StoreUnsupported(
            f"NoKV's Python SDK cannot be imported. {_INSTALL}", "nokv_sdk_missing"
        ) from None
    if not (
        getattr(sdk, "API_VERSION", None) == 1
        and hasattr(sdk, "WorkspaceIncarnationMismatch")
        and _takes_fence(client or getattr(sdk, "Client", None))
    ):
        raise StoreUnsupported(
            f"NoKV's SDK, here version {getattr(sdk, '__version__', 'unknown')}, must have API "
            f"version 1 and fence a write on the workbench's incarnation. {_INSTALL}",
            "nokv_sdk_capability_mismatch",
        )
    return sdk


def _takes_fence(client: Client) -> bool:
    try:
        return _FENCE_PARAMETER in inspect.signature(client.publish_bytes).parameters
    except (AttributeError, ValueError):  # No such method, or a compiled one with no signature.
        return False


def refuse_if_forked() -> None:
    """The SDK's threads do not survive a fork, and a child would wait for them for ever."""
    if _first_process() != os.getpid():
        raise StoreUnsupported(
            "NoKV's SDK cannot be used in a fork of a process that has used it. Nothing was "
            "written. Start this process afresh, as multiprocessing's `spawn` method does.",
            "nokv_sdk_forked",
        )


@cache
def _first_process() -> int:
    return os.getpid()


def is_hex_id(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{32}", value) is not None


class Settings:
    """The `LOOPX_NOKV_` variables, checked. Only `connect` does I/O."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._sdk = load()
        values = {
            name.removeprefix(_PREFIX): value.strip()
            for name, value in environment.items()
            if name.startswith(_PREFIX) and value.strip()
        }
        if missing := [_PREFIX + name for name in _REQUIRED if name not in values]:
            raise _invalid(f"the environment lacks {', '.join(missing)}")
        self.workbench = values["WORKBENCH"]
        self._root_id = values["ROOT_ID"].lower()
        if not is_hex_id(self._root_id):
            raise _invalid(f"{_PREFIX}ROOT_ID is not 32 hex digits")
        endpoints = values["ETCD_ENDPOINTS"].replace(",", " ").split()
        key_prefix = values.get("ETCD_KEY_PREFIX", "/nokv/control")
        try:
            self._routing = self._sdk.RoutingConfig.etcd(endpoints, key_prefix)
        except Exception:
            raise _invalid(f"NoKV's SDK refused the {_PREFIX}ETCD_ variables") from None
        s3 = {
            name: values[key] for name in _S3_ARGUMENTS if (key := f"S3_{name.upper()}") in values
        }
        try:
            self._object_store = self._sdk.ObjectStoreConfig.s3(**s3)
        except Exception:
            raise _invalid(f"NoKV's SDK refused the {_PREFIX}S3_ variables") from None

    def connect(self) -> Client:
        try:
            return self._sdk.Client(self._root_id, self._routing, self._object_store)
        except Exception:
            raise StoreUnavailable(
                "nokv_open_unavailable",
                "cannot connect to NoKV. Nothing was written. Check that its server, etcd and the "
                f"S3 store are up, and that the {_PREFIX} variables are right, then try again.",
            ) from None


def _invalid(reason: str) -> InvalidInput:
    return InvalidInput(
        "invalid_config",
        f"{reason}. Nothing was written. Set the variables that docs/providers.md lists for NoKV.",
    )
