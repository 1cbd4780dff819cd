"""The tools. Their docstrings and field descriptions are what the model reads."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from loopx_sqlite.contract.errors import Refused
from loopx_sqlite.goal import Goal
from loopx_sqlite.holding.hold import Hold
from loopx_sqlite.leases.picking import NO_TODO_READY
from loopx_sqlite.mcp.session import Session

_MAX_ROWS = 50
_ROW_TEXT_CHARACTERS = 120
_TODO_TEXT_CHARACTERS = 10_000
_SHOWN_FAILURES = 3

HeldId = Annotated[str | None, Field(description="The Todo that you hold, as a check.")]


class Tools:
    def __init__(self, goal: Goal, *, owner: str, ttl_seconds: int, session: Session) -> None:
        self.session = session
        self._goal, self._owner, self._ttl_seconds = goal, owner, ttl_seconds

    def take_todo(
        self,
        todo_id: Annotated[
            str | None, Field(description="Leave out to get the most urgent ready Todo.")
        ] = None,
    ) -> str:
        """Take a Todo to work on, and get its text and the files that are reserved for you.

        You hold it until complete_todo, fail_todo or release_todo. You can hold one at a time.
        Give the id of the one that you hold to read it again.
        """
        if hold := self.session.hold:
            if todo_id == hold.todo_id:
                return self._describe(hold)
            raise Refused(
                "already_holding",
                f"you hold {hold.todo_id} already. Complete, fail or release it first. To read it "
                "again, call take_todo with its id.",
            )
        new_hold = self._goal.hold_next if todo_id is None else partial(self._goal.hold, todo_id)
        hold = new_hold(owner=self._owner, ttl_seconds=self._ttl_seconds, ride_out_outages=True)
        try:
            self.session.take(hold)
        except Refused as refusal:
            if refusal.code != NO_TODO_READY:
                raise
            return f"No Todo is ready. {self._summary()}"
        return self._describe(hold)

    def complete_todo(
        self,
        todo_id: HeldId = None,
        evidence: Annotated[
            str | None, Field(description="One line on what shows that it is done.")
        ] = None,
    ) -> str:
        """Mark the Todo that you hold as done. Todos that waited for it become ready."""
        result = self.session.held(todo_id).complete(evidence=evidence)
        self.session.let_go()
        return f"Completed {result.todo_id}."

    def fail_todo(
        self,
        reason: Annotated[str, Field(description="What went wrong, for whoever tries next.")],
        todo_id: HeldId = None,
    ) -> str:
        """Give up the Todo that you hold as a failed attempt. Repeated failures block it."""
        result = self.session.held(todo_id).fail(reason)
        self.session.let_go()
        return f"Recorded the failure of {result.todo_id}."

    def release_todo(self, todo_id: HeldId = None) -> str:
        """Give back the Todo that you hold, unfinished. This does not count as a failure."""
        hold = self.session.held(todo_id)
        if loss := self.session.let_go():
            raise loss
        if not hold.released:
            return f"The store did not answer, so {hold.todo_id} is free only when it expires."
        return f"Released {hold.todo_id}."

    def add_todo(
        self,
        text: Annotated[str, Field(description="The work, complete enough for another agent.")],
        after: Annotated[
            Sequence[str], Field(description="Ids of Todos that must be done first.")
        ] = (),
        priority: Annotated[
            Literal["P0", "P1", "P2", "P3", "P4"] | None, Field(description="P0 is most urgent.")
        ] = None,
        write_scopes: Annotated[
            Sequence[str],
            Field(description="Paths or globs that it will change, relative to the project."),
        ] = (),
    ) -> str:
        """Add a Todo to the shared backlog, and get its id."""
        result = self._goal.add_todo(
            text, after=after, priority=priority, write_scopes=write_scopes
        )
        if result.as_json()["already_exists"]:
            return f"That Todo is there already, as {result.todo_id}."
        return f"Added {result.todo_id}."

    def list_todos(
        self,
        show: Annotated[
            Literal["ready", "held", "waiting", "blocked", "done"],
            Field(description="Those that are ready are listed in the order of taking."),
        ] = "ready",
        limit: Annotated[int, Field(ge=1, le=_MAX_ROWS)] = 20,
    ) -> str:
        """List Todos, one short line each, with a count of what is left. Takes nothing."""
        todos = self._goal.list_todos(
            ready=show == "ready",
            status=None if show == "ready" else show,
            limit=limit + 1,
            owner=self._owner,
        )
        rows = [f"{todo.todo_id} ({todo.state}): {_row_text(todo.text)}" for todo in todos]
        return "\n".join([self._summary(), *_first(rows, limit)])

    def who_holds(
        self,
        path: Annotated[str, Field(description="A file or directory, relative to the project.")],
    ) -> str:
        """Say which agent has reserved a path, and for which Todo. Ask before editing outside
        the files that are reserved for you."""
        mine = self.session.hold and self.session.hold.todo_id
        rows = []
        for seen in self._goal.leases(active=True, path=path)[: _MAX_ROWS + 1]:
            owner = seen.lease.owner if seen.lease else "Perhaps a lease that cannot be read"
            holder = "You" if seen.todo_id == mine else owner
            rows.append(f"{holder}, for {seen.todo_id}: {_row_text(seen.todo_text or '')}")
        return "\n".join(_first(rows, _MAX_ROWS)) or "Nobody holds that path."

    def _describe(self, hold: Hold) -> str:
        lines = [f"You hold {hold.todo_id}: {shorten(hold.text, _TODO_TEXT_CHARACTERS)}"]
        if scopes := hold.lease.write_scopes:
            lines.append(f"Reserved for you: {shorten(', '.join(scopes), 2000)}")
        for failure in self._goal.show_todo(hold.todo_id).failures[-_SHOWN_FAILURES:]:
            lines.append(f"An earlier attempt failed: {shorten(failure['reason'], 500)}")
        self.session.require_confirmed()  # That read may have been slow.
        return "\n".join(lines)

    def _summary(self) -> str:
        left = self._goal.backlog(self._owner)
        return (
            f"Left for you: {left.ready} ready, {left.held} held, {left.waiting} waiting, "
            f"{left.blocked} blocked."
        )


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _row_text(text: str) -> str:
    """On one line, so that a Todo's text cannot pass for further rows."""
    return shorten(" ".join(text.split()), _ROW_TEXT_CHARACTERS)


def _first(rows: list[str], limit: int) -> list[str]:
    return rows if len(rows) <= limit else [*rows[:limit], "There are more."]
