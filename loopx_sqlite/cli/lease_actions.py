"""`task-lease inspect`, `acquire`, `renew`, `transfer`, `release` and `revoke`."""

from functools import partial
from typing import Any

import click

from loopx_sqlite import responses
from loopx_sqlite.cli.base import Command, failure, format_option, goal_id_option, respond
from loopx_sqlite.cli.opening import open_goal
from loopx_sqlite.cli.render import duration, lease_page
from loopx_sqlite.contract.errors import Error, InvalidInput
from loopx_sqlite.leases.revocation import DEFAULT_DELAY_SECONDS
from loopx_sqlite.results import Inspection

# By the name of the matching parameter of `Goal`: the flag, and how click is to read it.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "owner": ("--owner", {"help": "The agent that holds, or wants, the lease."}),
    "idempotency_key": ("--idempotency-key", {"help": "Names one execution by that agent."}),
    "expected_version": (
        "--expected-version",
        {"type": int, "help": "The lease's current version; 0 if there is no lease."},
    ),
    "ttl_seconds": (
        "--ttl-seconds",
        {"type": int, "help": "Expire this long from now: 1 to 86400.  [default: 2700]"},
    ),
    "write_scopes": (
        "--write-scope",
        {
            "multiple": True,
            "help": "A path or glob to reserve, from the checkout's top. Repeatable.",
        },
    ),
    "write_worktree": (
        "--write-worktree",
        {"metavar": "PATH", "help": "Reserve the scopes only in this linked Git worktree."},
    ),
    "new_owner": ("--new-owner", {"help": "The agent that takes the lease over."}),
    "new_idempotency_key": ("--new-idempotency-key", {"help": "Names that agent's execution."}),
    "transfer_claim": (
        "--transfer-claim",
        {"is_flag": True, "help": "Move the Todo's claim as well, in the same commit."},
    ),
}
_HOLDER = ("owner", "idempotency_key")
_PROOF = (*_HOLDER, "expected_version")
_WITH_NEXT = (*_HOLDER, "ttl_seconds", "write_worktree")
_AS_HOLDER = " --owner agent-a --idempotency-key execution-a"


class _LeaseCommand(Command):
    def refuse(self, error: Error) -> None:
        payload = responses.lease_failure(self.name or "", error) | failure(error)
        respond(payload, lambda: _page(payload))


def _build(
    action: str,
    summary: str,
    example: str = "",
    required: tuple[str, ...] = (),
    optional: tuple[str, ...] = (),
) -> click.Command:
    allowed = required + optional

    def run(goal_id: str, todo_id: str | None, pick_next: bool = False, **flags: Any) -> None:
        if pick_next == (todo_id is not None):
            raise click.UsageError("Give either --todo-id or --next.")
        given = {
            name: value
            for name, value in flags.items()
            if value is not False and value not in (None, "", ())
        }
        if flags["write_worktree"] == "":  # Dropping it would quietly change what is reserved.
            given["write_worktree"] = ""
        _check_flags(action, given, required, _WITH_NEXT if pick_next else allowed)
        with open_goal(goal_id) as goal:
            call = goal.acquire_next if pick_next else partial(getattr(goal, action), todo_id)
            result = call(**given)
        payload = result.as_json()
        respond(payload, lambda: _page(payload, result))

    # As in LoopX, a missing or misplaced flag is a refusal and not a usage error.
    options = [click.Option(["--todo-id"], required=action != "acquire", help="The Todo.")]
    if action == "acquire":
        about = "Take the next Todo that is ready, with its own write scopes."
        options.append(click.Option(["--next", "pick_next"], is_flag=True, help=about))
    for name, (flag, how) in _FLAGS.items():
        marked = how | {"help": f"{how['help']}  [required]"} if name in required else how
        options.append(click.Option([flag, name], hidden=name not in allowed, **marked))
    usage = f"loopx-sqlite task-lease {action} --goal-id example-goal --todo-id todo_work{example}"
    description = f"{summary}\n\n\b\nExample:\n  {usage}"
    command = _LeaseCommand(action, callback=run, help=description, commits=action != "inspect")
    goal_id_option(command).params.extend(options)
    return format_option(command)


def _check_flags(
    action: str, given: dict[str, Any], required: tuple[str, ...], allowed: tuple[str, ...]
) -> None:
    missing = [_FLAGS[name][0] for name in required if name not in given]
    misplaced = [_FLAGS[name][0] for name in given if name not in allowed]
    if missing or misplaced:
        faults = (("needs", missing), ("does not take", misplaced))
        reason = " and ".join(f"{verb} {', '.join(flags)}" for verb, flags in faults if flags)
        raise InvalidInput(
            "ValueError",
            f"task-lease {action} {reason}. Nothing was written. "
            f"`loopx-sqlite task-lease {action} --help` has an example.",
            recovery={"requires_flags": missing, "remove_flags": misplaced},
        )


def _page(payload: dict[str, Any], result: object = None) -> str:
    note = ""
    if isinstance(result, Inspection) and result.reason:
        note = f"No lease can be used: {result.reason}."
    elif isinstance(result, Inspection) and result.active:
        note = f"It expires in {duration(result.seconds_left)}."
    return lease_page(payload, note)


inspect_command = partial(_build, "inspect", "Show where a Todo's lease stands now.")
acquire_command = partial(
    _build,
    "acquire",
    "Take the lease on a Todo.\n\nA key can acquire a Todo only once; sending it again returns "
    "the lease for as long as it is held. With --next, a key takes one Todo in all.",
    f"{_AS_HOLDER} --ttl-seconds 600 --write-scope src/",
    required=_HOLDER,
    optional=("expected_version", "ttl_seconds", "write_scopes", "write_worktree"),
)
renew_command = partial(
    _build,
    "renew",
    "Extend a live lease.\n\nAfter a lost response, send the same request again: it returns the "
    "original result and does not act twice.",
    f"{_AS_HOLDER} --expected-version 1 --ttl-seconds 600",
    required=_PROOF,
    optional=("ttl_seconds",),
)
transfer_command = partial(
    _build,
    "transfer",
    "Hand a live lease to another agent or execution.",
    f"{_AS_HOLDER} --expected-version 2 --new-owner agent-b --new-idempotency-key execution-b",
    required=(*_PROOF, "new_owner", "new_idempotency_key"),
    optional=("ttl_seconds", "transfer_claim"),
)
release_command = partial(
    _build, "release", "Give a lease up.", f"{_AS_HOLDER} --expected-version 2", required=_PROOF
)


@click.command("revoke", cls=_LeaseCommand, commits=True)
@goal_id_option
@click.option("--todo-id", required=True, help="The Todo.")
@click.option("--epoch", type=int, required=True, help="The lease's epoch, as `inspect` shows it.")
@click.option("--reason", help="Why, for the record.")
@click.option(
    "--delay-seconds",
    type=int,
    default=DEFAULT_DELAY_SECONDS,
    show_default=True,
    help="Keep others out this long, while the holder's work stops.",
)
@format_option
def revoke_command(goal_id: str, todo_id: str, **options: Any) -> None:
    """Take a lease from its holder, without its key.

    The key is spent at once. Sent again, it never touches a later holder.

    \b
    Example:
      loopx-sqlite task-lease revoke --goal-id example-goal --todo-id todo_work --epoch 1
    """
    with open_goal(goal_id) as goal:
        payload = goal.revoke(todo_id, **options).as_json()
    respond(payload, lambda: _page(payload))
