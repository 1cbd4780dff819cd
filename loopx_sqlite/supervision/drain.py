"""`run --next --drain`: one command after another, until this agent has nothing left to take."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from loopx_sqlite.contract.advice import command
from loopx_sqlite.contract.errors import Error, Refused
from loopx_sqlite.holding.hold import Hold
from loopx_sqlite.holding.retrying import TEMPORARY_ERRORS
from loopx_sqlite.holding.tenure import GIVEN_BACK, LeaseLost
from loopx_sqlite.leases.backlog import Backlog
from loopx_sqlite.leases.picking import NO_TODO_READY
from loopx_sqlite.supervision.outcome import Outcome
from loopx_sqlite.supervision.supervisor import Supervisor

_MOST_GIVINGS_BACK = 3


class NotDrained(Error):
    """Todos are left that no worker can start until somebody acts, or time passes."""


def drain_todos(
    supervisor: Supervisor, *, hold_next: Callable[[], Hold], backlog: Callable[[], Backlog]
) -> Outcome:
    """The outcome is 0 only if nothing is left. A Todo that fails or is lost ends only itself."""
    givings_back: Counter[str] = Counter()
    while not (interruption := supervisor.signals.interruption()):
        hold = hold_next()
        try:
            outcome = supervisor.run(hold)
        except LeaseLost as loss:
            supervisor.warn(str(loss))
        except Refused as refusal:
            if refusal.code == NO_TODO_READY:
                with suppress(*TEMPORARY_ERRORS):  # The next hold waits for the store.
                    if _is_drained(hold, backlog()):
                        return Outcome(0)
            elif hold.tenure.may_be_granted:  # It ended while the answer was out of reach.
                supervisor.warn(str(refusal))
            else:
                raise
        else:
            if not outcome.is_verdict:
                return outcome
            if outcome.failure:
                supervisor.warn(f"{hold.todo_id}: {outcome.failure}.")
        # That is no failed attempt, so nothing else would keep the Todo from being next for ever.
        if hold.loss and hold.loss.code in GIVEN_BACK:
            givings_back[hold.todo_id] += 1
            if givings_back[hold.todo_id] == _MOST_GIVINGS_BACK:
                raise _keeps_coming_back(hold.todo_id)
    return Outcome(-interruption, ran=False, interrupted_by=interruption)


def _keeps_coming_back(todo_id: str) -> NotDrained:
    return NotDrained(
        "todo_given_back",
        f"the command gave up its lease on {todo_id} {_MOST_GIVINGS_BACK} times, so the drain "
        "would never end. No failure was recorded. Have the command leave the lease alone: "
        "exit 0 completes the Todo, and any other status fails it.",
        todo_id=todo_id,
    )


def _is_drained(hold: Hold, left: Backlog) -> bool:
    """False if there is something to take, or to wait for, after all. Raises `NotDrained`."""
    if left.ready or left.will_change:
        return False
    if left.waiting or left.blocked:
        raise NotDrained(
            "todos_left",
            f"nothing more is ready for {hold.owner}, but some Todos are left: {left.blocked} "
            f"blocked and {left.waiting} waiting. See which, and why:"
            + command("todo list", goal_id=hold.tenure.goal.goal_id),
            waiting=left.waiting,
            blocked=left.blocked,
        )
    return True
