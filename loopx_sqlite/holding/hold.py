"""`Hold`: a lease that is kept for as long as a `with` or `async with` block runs."""

from threading import Event
from typing import Self

from loopx_sqlite.holding.deadline import TICK_SECONDS
from loopx_sqlite.holding.keeper import Keeper
from loopx_sqlite.holding.tenure import COMPLETED, LeaseLost
from loopx_sqlite.leases import drafts
from loopx_sqlite.results import TodoResult


class Hold(Keeper):
    """Made by `Goal.hold` or `Goal.hold_next`."""

    @property
    def text(self) -> str:
        """The Todo's text when the lease was got, without the priority stored in front of it."""
        if self.tenure.todo_text is None:
            raise self._not_held("it has not been acquired yet. Use the hold in a `with`")
        return drafts.without_priority(self.tenure.todo_text)

    def __enter__(self) -> Self:
        self._require_unused()
        changed = Event()
        try:
            self.start(changed.set)
            while not self.is_obtained():
                changed.wait(TICK_SECONDS)
            self.check()  # The first reading may have been so slow that it is old already.
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        _report(self.close(), leaving_with=error)

    async def __aenter__(self) -> Self:
        from loopx_sqlite.holding.async_block import AsyncBlock  # asyncio is slow to import.

        block = AsyncBlock(self)
        await block.enter()
        self._block = block
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        await self._block.leave(error)
        _report(self.loss, leaving_with=error)

    def release(self) -> None:
        """What leaving the block does: `close`, then raise `LeaseLost` if the lease was lost."""
        _report(self.close(), leaving_with=None)

    async def complete_async(
        self, *, evidence: str | None = None, no_followup: bool = False
    ) -> TodoResult:
        from asyncio import to_thread

        return await to_thread(self.complete, evidence=evidence, no_followup=no_followup)

    async def fail_async(self, reason: str) -> TodoResult:
        from asyncio import to_thread

        return await to_thread(self.fail, reason)


def _report(loss: LeaseLost | None, *, leaving_with: BaseException | None) -> None:
    """Raise `loss`, or note it on the exception that is already on its way out."""
    if loss is None or loss is leaving_with:
        return
    is_clean_exit = isinstance(leaving_with, SystemExit) and not leaving_with.code
    if leaving_with is not None and not is_clean_exit:
        leaving_with.add_note(str(loss))
    elif loss.code != COMPLETED:
        raise loss.with_traceback(None)
