"""Tasks that are not to outlive their owner.

asyncio's TaskGroup will not do for these: it waits for its tasks, and wraps their errors in groups.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Tasks(set[asyncio.Task[Any]]):
    """Those that are still running. The loop alone would let one be collected as garbage."""

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self.discard)
        return task

    async def cancel(self) -> None:
        for task in self:
            task.cancel()
        await asyncio.gather(*self, return_exceptions=True)


@contextlib.asynccontextmanager
async def running(*work: Coroutine[Any, Any, Any]) -> AsyncIterator[Tasks]:
    """Run these beside the block, and no longer. An error that the block ignores is dropped."""
    tasks = Tasks(map(asyncio.create_task, work))
    try:
        yield tasks
    finally:
        await tasks.cancel()
