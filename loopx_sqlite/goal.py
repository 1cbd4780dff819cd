"""`Goal`: the public API, on which every command is built."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from loopx_sqlite.client import Client
from loopx_sqlite.goals.registry import Path

if TYPE_CHECKING:
    from loopx_sqlite.holding.hold import Hold
    from loopx_sqlite.holding.tenure import LeaseLost


class Goal(Client):
    """One Goal's Todos and leases: every request of `Client`, and the work built on them."""

    def hold(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str | None = None,
        ttl_seconds: int | None = None,
        write_scopes: Sequence[str] = (),
        write_worktree: Path | None = None,
        adopt: str | None = None,
        wait_seconds: float = 0,
        margin_seconds: float | None = None,
        on_lost: "Callable[[LeaseLost], object] | None" = None,
    ) -> "Hold":
        """For a `with`: acquire, renew in the background, and release at the end of the block.

        A lease that cannot be renewed counts as lost `margin_seconds` before it expires.
        `adopt` is the key of a live lease of `owner`'s, to take over instead of acquiring.
        """
        from loopx_sqlite.holding.hold import Hold
        from loopx_sqlite.holding.tenure import Tenure

        tenure = Tenure(
            self, todo_id, owner, idempotency_key, ttl_seconds, write_scopes, write_worktree, adopt
        )
        return Hold(tenure, wait_seconds, margin_seconds, on_lost)
