"""The requests about a Goal's leases."""

import os
import time
from collections.abc import Iterator, Sequence

from loopx_sqlite.client.base import BaseClient, across_moves, worktree_at
from loopx_sqlite.contract.store import Store
from loopx_sqlite.goals.registry import Path
from loopx_sqlite.leases import names, scopes
from loopx_sqlite.leases.failures import Lapses
from loopx_sqlite.leases.lease import Lease
from loopx_sqlite.leases.picking import LapsesFirst, NextAcquisition
from loopx_sqlite.leases.request import Request
from loopx_sqlite.leases.revocation import DEFAULT_DELAY_SECONDS, Revocation
from loopx_sqlite.leases.rules import LeaseChange
from loopx_sqlite.promoted import history
from loopx_sqlite.promoted.history import Follower, LeaseEvent
from loopx_sqlite.results import Inspection, LeaseResult, ReleaseResult, RevokeResult

_FOLLOW_PAUSE_SECONDS = 0.1


class LeaseClient(BaseClient):
    @across_moves
    def inspect(self, todo_id: str) -> Inspection:
        """Where the Todo's lease stands now. Takes no lock and writes nothing."""
        todo_id = names.todo_id(todo_id)
        reading = self._read()
        lease = reading.facts.last_lease(todo_id)
        return Inspection(reading, todo_id, lease, reading.facts.constraint(lease))

    def acquire(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        ttl_seconds: int | None = None,
        expected_version: int | None = None,
        write_scopes: Sequence[str] = (),
        write_worktree: Path | None = None,
    ) -> LeaseResult:
        """Take the lease. A key names one execution: it can acquire a Todo only once."""
        self.registry().agents(self.goal_id)
        request = Request(
            "acquire",
            self.goal_id,
            todo_id,
            owner,
            idempotency_key,
            expected_version=expected_version,
            ttl_seconds=ttl_seconds,
            write_scopes=write_scopes,
        )
        if worktree := worktree_at(write_worktree):
            worktree.check_scopes(request.write_scopes)
            request.write_workspace = worktree.record
        return LeaseResult(self._backend().run(LeaseChange(request)), request)

    def acquire_next(
        self,
        *,
        owner: str,
        idempotency_key: str,
        ttl_seconds: int | None = None,
        write_worktree: Path | None = None,
    ) -> LeaseResult:
        """Pick the next Todo that `owner` may take, and lease it with its write scopes.

        A key takes one Todo, ever. Raises `Refused`, with the code `no_todo_ready`, if none is.
        """
        operation = NextAcquisition(
            self.goal_id,
            owner=owner,
            key=idempotency_key,
            ttl_seconds=ttl_seconds,
            workspace=worktree_at(write_worktree),
        )
        promoted = self._require_promoted()
        while True:
            try:
                outcome = promoted.run(operation)
            except LapsesFirst:
                promoted.run(Lapses())
            else:
                return LeaseResult(outcome, operation.request_for(outcome.result["todo_id"]))

    def renew(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        expected_version: int,
        ttl_seconds: int | None = None,
    ) -> LeaseResult:
        """Make a live lease expire `ttl_seconds` from now, and step its version."""
        request = Request(
            "renew",
            self.goal_id,
            todo_id,
            owner,
            idempotency_key,
            expected_version=expected_version,
            ttl_seconds=ttl_seconds,
        )
        return LeaseResult(self._backend().run(LeaseChange(request)), request)

    def transfer(
        self,
        todo_id: str,
        *,
        owner: str,
        idempotency_key: str,
        expected_version: int,
        new_owner: str,
        new_idempotency_key: str,
        ttl_seconds: int | None = None,
        transfer_claim: bool = False,
    ) -> LeaseResult:
        """Hand a live lease over, and with `transfer_claim` the Todo's claim too."""
        request = Request(
            "transfer",
            self.goal_id,
            todo_id,
            owner,
            idempotency_key,
            expected_version=expected_version,
            ttl_seconds=ttl_seconds,
            new_owner=new_owner,
            new_key=new_idempotency_key,
            transfer_claim=transfer_claim,
        )
        return LeaseResult(self._backend().run(LeaseChange(request)), request)

    def release(
        self, todo_id: str, *, owner: str, idempotency_key: str, expected_version: int
    ) -> ReleaseResult:
        """Give the lease up, even if it has expired."""
        request = Request(
            "release",
            self.goal_id,
            todo_id,
            owner,
            idempotency_key,
            expected_version=expected_version,
        )
        return ReleaseResult(self._backend().run(LeaseChange(request)), request)

    def revoke(
        self,
        todo_id: str,
        *,
        epoch: int,
        reason: str | None = None,
        delay_seconds: int = DEFAULT_DELAY_SECONDS,
    ) -> RevokeResult:
        """Spend the key of the lease at `epoch` now, and let others in after `delay_seconds`."""
        revocation = Revocation(
            self.goal_id, todo_id, epoch=epoch, reason=reason, delay_seconds=delay_seconds
        )
        return RevokeResult(self._backend().run(revocation))

    @across_moves
    def leases(self, *, active: bool = False, path: str | None = None) -> list[Inspection]:
        """Every lease record, ended ones too, in order of Todo id.

        With `active`, only those that keep others out; with `path`, those that reserve that file.
        """
        wanted = None if path is None else self._in_project(path)
        reading = self._read()
        found = [Inspection.listed(reading, todo_id) for todo_id in sorted(reading.facts.leases)]
        if active or wanted:  # One that cannot be read has no `lease`, and keeps everybody out.
            found = [each for each in found if each.keeps_others_out or not each.lease]
        if wanted:
            found = [each for each in found if not each.lease or _reserves(each.lease, wanted)]
        return found

    @across_moves
    def history(
        self,
        todo_id: str | None = None,
        *,
        limit: int = 50,
        before: int | None = None,
        after: int | None = None,
    ) -> list[LeaseEvent]:
        """Changes to leases below `before`, newest first; or past `after`, oldest first."""
        todo_id = None if todo_id is None else names.todo_id(todo_id)
        if after is None:
            return history.events(self._history_store(), todo_id, limit, before)
        if before is not None:
            raise names.invalid("invalid_scan_request", "cursor", before, "only before, or after")
        return history.events_after(self._history_store(), todo_id, limit, after)

    @across_moves
    def follow(
        self, todo_id: str | None = None, *, after: int | None = None
    ) -> Iterator[LeaseEvent]:
        """Changes to leases as they are committed, without end: those past `after`, or new ones."""
        todo_id = None if todo_id is None else names.todo_id(todo_id)
        follower = Follower(self._history_store(), todo_id, after)
        return self._followed(follower)

    def _followed(self, follower: Follower) -> Iterator[LeaseEvent]:
        while True:
            if (events := self._next_page(follower)) is None:
                time.sleep(_FOLLOW_PAUSE_SECONDS)
            yield from events or ()

    @across_moves
    def _next_page(self, follower: Follower) -> list[LeaseEvent] | None:
        return follower.next_page(self._history_store())

    def _history_store(self) -> Store:
        self.registry().agents(self.goal_id)
        return self._require_promoted().store()

    def _in_project(self, path: str) -> str:
        """As scopes name it: relative to the top of the checkout."""
        relative = os.path.normpath(names.trimmed(path) or "..")
        if os.path.isabs(relative):
            from loopx_sqlite.goals import checkouts

            real = os.path.realpath(relative)
            relative = os.path.relpath(real, checkouts.twin_of(self.registry().project_root, real))
        if relative.split("/")[0] == "..":
            raise names.invalid("invalid_path", "path", path, "one from the top of the checkout")
        return f"{relative}/" if path.endswith("/") or relative == "." else relative


def _reserves(lease: Lease, path: str) -> bool:
    return any(scopes.covers(scope, path) for scope in lease.write_scopes)
