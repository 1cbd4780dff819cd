"""Refusals that come from a Goal rather than from its store."""

from loopx_sqlite.contract.errors import Busy, Error


class Refused(Error):
    """A rule turned down a well-formed request. Nothing was written."""


class GoalUnavailable(Error):
    """The Goal's fence, selector or state cannot be trusted. Nothing was written."""


class StoreRolledBack(GoalUnavailable):
    """The store lacks a commit that was acknowledged, so its leases may be long released."""


class Contended(Busy):
    """Other writers won every compare-and-swap for the whole wait. Nothing was written."""

    status = "conflict"


def command(words: str, **options: object) -> str:
    """A command to suggest, on a line of its own and safe to paste."""
    from shlex import quote

    flags = (f" --{name.replace('_', '-')} {quote(str(value))}" for name, value in options.items())
    return f"\n  loopx-sqlite {words}{''.join(flags)}"


def restore_command(goal_id: str, source: str = "current") -> str:
    return command("db restore", goal_id=goal_id, **{"from": source}) + " --execute"


def join_command(goal_id: str, tenant_id: str) -> str:
    options = {"goal_id": goal_id, "provider": "postgresql", "tenant_id": tenant_id}
    return command("goal init", **options) + " --join"
