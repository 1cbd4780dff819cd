"""The commands that a message suggests as the next step."""

from shlex import quote


def command(words: str, **options: object) -> str:
    """A command to suggest, on a line of its own and safe to paste."""
    flags = (f" --{name.replace('_', '-')} {quote(str(value))}" for name, value in options.items())
    return f"\n  loopx-sqlite {words}{''.join(flags)}"


def restore_command(goal_id: str, source: str = "current") -> str:
    """The plan alone: a restore loses something, and its plan says what."""
    return command("db restore", goal_id=goal_id, **{"from": source})


def join_command(goal_id: str, tenant_id: str) -> str:
    options = {"goal_id": goal_id, "provider": "postgresql", "tenant_id": tenant_id}
    return command("goal init", **options) + " --join"
