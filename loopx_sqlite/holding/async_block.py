"""The block of an `async with` on a hold. The keeper's threads make every request."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from loopx_sqlite.holding.keeper import Keeper
from loopx_sqlite.holding.tenure import COMPLETED


class AsyncBlock:
    """Interrupts the block as `asyncio.timeout` does: by cancelling its task."""

    def __init__(self, keeper: Keeper) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._keeper = keeper
        self._task = task
        self._changed = asyncio.Event()
        self._earlier_cancellations = task.cancelling()
        self._is_inside = False
        self._interrupted = False

    async def enter(self) -> None:
        self._keeper.start(self._notify_loop)
        try:
            await self._until(self._keeper.is_obtained)
            await self._until(lambda: self._keeper.is_confirmed or bool(self._keeper.loss))
            self._keeper.check()  # The loop may have been too busy to hear of it in time.
        except BaseException:
            await self._close()
            raise
        self._is_inside = True

    async def leave(self, error: BaseException | None) -> None:
        """Close the hold. Raises the loss in place of a cancellation that was only ours."""
        self._is_inside = False
        only_ours = self._interrupted and self._task.uncancel() <= self._earlier_cancellations
        await self._close()
        if only_ours and isinstance(error, asyncio.CancelledError) and (loss := self._keeper.loss):
            raise loss.with_traceback(None) from loss.__cause__

    async def _close(self) -> None:
        # Renewal ends before the first await, and the release goes on if that is cancelled.
        wait_seconds = self._keeper.begin_closing()
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_seconds):
                await self._until(self._keeper.is_closed)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()
            self._changed.clear()

    def _notify_loop(self) -> None:
        try:
            self._task.get_loop().call_soon_threadsafe(self._on_change)
        except RuntimeError:  # The loop was closed with the block unfinished.
            self._keeper.begin_closing()

    def _on_change(self) -> None:
        self._changed.set()
        loss = self._keeper.loss
        if self._is_inside and loss and loss.code != COMPLETED and not self._interrupted:
            self._interrupted = True
            self._task.cancel()
