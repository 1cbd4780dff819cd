"""A lease request: normalised and checked, with the identity that makes resending safe."""

from collections.abc import Sequence
from typing import Literal

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.canonical import MAX_SAFE_INTEGER, JsonObject
from loopx_sqlite.leases import names, scopes

DEFAULT_TTL_SECONDS = 2700
MAX_TTL_SECONDS = 86400


class Request:
    """One acquire, renew, transfer or release."""

    new_owner: str | None = None
    new_key: str | None = None
    ttl_seconds: int | None = None
    write_scopes: Sequence[str] = ()
    write_workspace: JsonObject | None = None
    """Set by the caller, who alone can look at the worktree."""

    def __init__(
        self,
        action: Literal["acquire", "renew", "transfer", "release"],
        goal_id: str,
        todo_id: str,
        owner: str,
        key: str,
        *,
        expected_version: int | None = None,
        ttl_seconds: int | None = None,
        new_owner: str | None = None,
        new_key: str | None = None,
        transfer_claim: bool = False,
        write_scopes: Sequence[str] = (),
    ) -> None:
        self.action = action
        self.goal_id = goal_id
        if action == "acquire":  # The order decides which of two mistakes is reported.
            self.owner, self.todo_id = names.agent(owner), names.todo_id(todo_id)
        else:
            self.todo_id, self.owner = names.todo_id(todo_id), names.agent(owner)
        self.key = names.key(key)
        self.transfer_claim = transfer_claim
        if action == "transfer":
            self.new_owner, self.new_key = names.agent(new_owner), names.key(new_key)
        if action != "release":
            self.ttl_seconds = checked_ttl(ttl_seconds)
        if expected_version is not None or action != "acquire":
            check_version(expected_version, action)
        self.expected_version = expected_version
        if write_scopes:
            self.write_scopes = scopes.checked(write_scopes)

    def digests(self) -> tuple[str, str]:
        """Of the identity, which names the operation; and of all that a resend must repeat."""
        identity: JsonObject = {
            "goal_id": self.goal_id,
            "todo_id": self.todo_id,
            "owner": self.owner,
            "idempotency_key": self.key,
        }
        rest: JsonObject = {"ttl_seconds": self.ttl_seconds}
        if self.action == "acquire":
            rest["expected_version"] = self.expected_version
            rest["write_scopes"] = sorted(self.write_scopes, key=lambda s: s.encode("utf-16-be"))
            if self.write_workspace:
                rest["write_workspace"] = self.write_workspace
        else:
            identity["schema_version"] = "loopx_task_lease_lifecycle_native_v0"
            identity["operation"] = self.action
            identity["expected_version"] = self.expected_version
            rest["new_owner"], rest["new_idempotency_key"] = self.new_owner, self.new_key
            if self.transfer_claim:
                rest["transfer_claim"] = True
        return canonical.digest(identity), canonical.digest(identity | rest)


def check_version(version: object, action: str) -> None:
    if type(version) is not int or not 0 <= version <= MAX_SAFE_INTEGER:
        unsafe = type(version) is int and abs(version) > MAX_SAFE_INTEGER and action != "acquire"
        code = "invalid_request" if unsafe else "invalid_expected_version"
        rule = "the version that `task-lease inspect` shows, or 0 for no lease"
        raise names.invalid(code, "expected version", version, rule)


def checked_ttl(seconds: object) -> int:
    if seconds is None:
        return DEFAULT_TTL_SECONDS
    if type(seconds) is not int or not 1 <= seconds <= MAX_TTL_SECONDS:
        rule = f"whole seconds from 1 to {MAX_TTL_SECONDS}"
        raise names.invalid("invalid_ttl", "TTL", seconds, rule)
    return seconds
