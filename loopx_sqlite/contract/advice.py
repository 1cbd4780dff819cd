"""The commands that a message suggests as the next step."""

from shlex import quote


def command(words: str, **options: object) -> str:
    """A command to suggest, on a line of its own and safe to paste."""
    flags = (f" --{name.replace('_', '-')} {quote(str(value))}" for name, value in options.items())
    return f"\n  loopx-sqlite {words}{''.join(flags)}"


def restore_command(goal_id: str, source: str = "current") -> str:
    """The plan alone: a restore loses something, and its plan says what."""
    return command("db restore", goal_id=goal_id, **{"from": source})


def join_command(provider: str, goal_id: str, tenant_id: str = "TENANT") -> str:
    return command("goal init", goal_id=goal_id, provider=provider, tenant_id=tenant_id) + " --join"


def verify_first(goal_id: str) -> str:
    verify = command("db verify", goal_id=goal_id)
    return f"\nSee whether a repair can mend it:{verify}{last_resort(goal_id)}"


def last_resort(goal_id: str) -> str:
    restore = restore_command(goal_id)
    return f"\nFailing that, go on from what is left, ending every lease:{restore}"
