"""`goal health`."""

import json

import click

from loopx_sqlite.cli.base import Command, echo, goal_id_option, settings, with_global_options
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import page
from loopx_sqlite.contract.errors import Error
from loopx_sqlite.dba.health import Health, Problem, check

# Those of Nagios plugins, which most monitors understand.
EXIT_STATUS = {"sound": 0, "attention": 1, "damaged": 2, "unknown": 3}

_METRICS = {
    "checked_at": ("checked_timestamp_seconds", "When the check ran."),
    "cursor": ("head_cursor", "The number of commits."),
    "witness_cursor": ("witness_cursor", "The newest commit that a writer on this host saw."),
    "state_bytes": ("state_bytes", "The size of the state."),
    "state_used": ("state_used_ratio", "How full the state is. New work stops at 1."),
    "live_leases": ("live_leases", "Leases that keep others out."),
    "expired_leases": ("expired_leases", "Leases that ran out unreleased."),
    "store_bytes": ("store_bytes", "The size of the store's file."),
    "wal_bytes": ("wal_bytes", "The size of its write-ahead log."),
    "disk_free_bytes": ("disk_free_bytes", "Free space on its disk."),
}
_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _HealthCommand(Command):
    """Neither a mistake in its arguments nor a refusal may look like a verdict on the Goal."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            raise click.exceptions.Exit(EXIT_STATUS["unknown"]) from None

    def refuse(self, error: Error) -> None:
        options = click.get_current_context().params
        problem = Problem("unknown", error.code, error.message)
        _respond(Health(options["goal_id"], [problem]), options["output_format"])


@click.command("health", cls=_HealthCommand)
@goal_id_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["markdown", "json", "prometheus"]),
    help="How to print the result.  [default: markdown]",
)
def health_command(goal_id: str, output_format: str | None) -> None:
    """Check the head, the witness, the room in the state, the disk, and leases that ran out.

    Quick enough for every minute; `db verify` proves the older history. Exits with 0 if the Goal is
    sound, 1 if it needs attention, 2 if it is damaged, and 3 if it could not be checked.

    \b
    Example:
      loopx-sqlite goal health --goal-id example-goal --format prometheus
    """
    with open_goal(goal_id) as goal:
        health = check(goal)
    _respond(health, output_format)


def _respond(health: Health, output_format: str | None) -> None:
    render = {"markdown": _markdown, "json": _json, "prometheus": _prometheus}
    echo(render[output_format or settings().output_format](health))
    raise click.exceptions.Exit(EXIT_STATUS[health.status])


def _json(health: Health) -> str:
    fields = {"ok": health.status == "sound", **health.as_json()}
    for problem in fields["problems"]:
        problem["message"] = with_global_options(problem["message"])
    return json.dumps(fields, separators=(",", ":"))


def _markdown(health: Health) -> str:
    fields = health.as_json() | {"problems": None, "checked_at": None}
    facts = [(name, value) for name, value in fields.items() if value is not None]
    notes = "\n\n".join(f"{problem.code}: {problem.message}" for problem in health.problems)
    return page("Goal health", facts, with_global_options(notes))


def _prometheus(health: Health) -> str:
    goal = f'goal_id="{health.goal_id.translate(_LABEL_ESCAPES)}"'
    meaning = "0 sound, 1 needs attention, 2 damaged, 3 could not be checked."
    lines = _gauge("health", meaning, {goal: EXIT_STATUS[health.status]})
    if problems := {f'{goal},code="{problem.code}"': 1.0 for problem in health.problems}:
        lines += _gauge("problem", "1 for each kind of problem that was found.", problems)
    for measure, (name, meaning) in _METRICS.items():
        if (value := getattr(health, measure)) is not None:
            lines += _gauge(name, meaning, {goal: value})
    return "\n".join(lines)


def _gauge(name: str, meaning: str, by_labels: dict[str, float]) -> list[str]:
    name = f"loopx_goal_{name}"
    samples = (f"{name}{{{labels}}} {value}" for labels, value in by_labels.items())
    return [f"# HELP {name} {meaning}", f"# TYPE {name} gauge", *samples]
