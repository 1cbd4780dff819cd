"""`Goal`: the public API, on which every command is built."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from loopx_sqlite.client import Client
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.goals.registry import Path
from loopx_sqlite.leases import names

if TYPE_CHECKING:
    from loopx_sqlite.dba.health import Health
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
        ride_out_outages: bool = False,
    ) -> "Hold":
        """For a `with`: acquire, renew in the background, and release at the end of the block.

        Without `write_scopes`, it reserves the Todo's own.
        A lease that cannot be renewed counts as lost `margin_seconds` before it expires.
        So does one that cannot be read for 10 s, since it may have been revoked; or, with
        `ride_out_outages`, `check` waits until it can be read.
        `adopt` is the key of a live lease of `owner`'s, to take over instead of acquiring.
        """
        from loopx_sqlite.holding.acquisition import AcquireTodo, Acquisition, AdoptLease
        from loopx_sqlite.holding.hold import Hold
        from loopx_sqlite.holding.tenure import Tenure

        tenure = Tenure(self, names.todo_id(todo_id), owner, idempotency_key, ttl_seconds)
        acquisition: Acquisition
        if adopt is None:
            acquisition = AcquireTodo(tenure, wait_seconds, write_scopes, write_worktree)
        elif write_scopes or write_worktree:
            rule = "no write scope or worktree with it: an adopted lease keeps its own"
            raise names.invalid("invalid_adoption", "adoption of the key", adopt, rule)
        else:
            acquisition = AdoptLease(tenure, wait_seconds, old_key=names.key(adopt))
        return Hold(acquisition, margin_seconds, on_lost, ride_out_outages=ride_out_outages)

    def hold_next(
        self,
        *,
        owner: str,
        idempotency_key: str | None = None,
        ttl_seconds: int | None = None,
        write_worktree: Path | None = None,
        wait_seconds: float = 0,
        drain: bool = False,
        margin_seconds: float | None = None,
        on_lost: "Callable[[LeaseLost], object] | None" = None,
        ride_out_outages: bool = False,
    ) -> "Hold":
        """As `hold`, on the Todo that `acquire_next` picks. With none, `no_todo_ready` is raised.

        It waits `wait_seconds` for one. With `drain` it waits instead for as long as a Todo that
        `owner` could take is held, or follows one that is, or is due within `wait_seconds`.
        """
        from loopx_sqlite.holding.acquisition import AcquireNext
        from loopx_sqlite.holding.hold import Hold
        from loopx_sqlite.holding.tenure import Tenure

        tenure = Tenure(self, None, owner, idempotency_key, ttl_seconds)
        acquisition = AcquireNext(tenure, wait_seconds, write_worktree, drain=drain)
        return Hold(acquisition, margin_seconds, on_lost, ride_out_outages=ride_out_outages)

    def verify(self) -> list[Fault]:
        """Every fault that `db verify` finds in the store; none if it is sound."""
        from loopx_sqlite.dba.verify import faults_of

        return faults_of(self)

    def health(self) -> "Health":
        """What the next write depends on. Damage is in the result, and is not raised."""
        from loopx_sqlite.dba.health import check

        return check(self)
