"""Runs pyfuse3's loop without a trip through trio's scheduler for each request.

pyfuse3 takes a lock and parks in epoll before every request, which costs several times what
serving one does. Here one worker keeps the lock, and polls for a moment before it parks. It
lets other tasks run every 2 ms, and gives up the lock only to wait for the host.

This replaces the `trio` attribute of the pyfuse3 module, as `pyfuse3.asyncio` does. That seam
is private, so pyproject.toml bounds the version, and nothing outside this file touches it.
"""

import contextlib
import os
import select
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import pyfuse3
import trio
from trio.lowlevel import ParkingLot, Task, current_task

from .handshake import Handshake

_POLL_FOR = 0.0001
_FAILED_POLL = 4  # What a poll that finds nothing costs, where any other request earns one.
_MOST_CREDIT = 64
_RUN_FOR = 0.002
_MOST_WORKERS = 100_000


class _ReadLock:
    """Stands in for pyfuse3's lock on reading. Leaving the block does not release it."""

    holder: Task | None = None

    def __init__(self) -> None:
        self._waiting = ParkingLot()

    async def __aenter__(self) -> None:
        task = current_task()
        while self.holder is not task:
            if self.holder is None:
                self.holder = task
            else:
                await self._waiting.park()

    async def __aexit__(self, *exception: object) -> None:
        pass

    def give_up(self) -> None:
        if self.holder is current_task():
            self.holder = None
            self._waiting.unpark()


_read_lock = _ReadLock()
step_aside = _read_lock.give_up
"""A handler calls this before it waits, so that another worker serves meanwhile."""


class _Reader:
    """Polls only while that pays. It does not when the command is thinking, or waits for a core."""

    def __init__(self, fd: int) -> None:
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        self._poll = poller.poll
        self._yield_at = 0.0
        self._credit = _MOST_CREDIT

    async def wait_readable(self, fd: int) -> None:
        now = perf_counter()
        if now > self._yield_at:
            await trio.lowlevel.checkpoint()
            now = perf_counter()
            self._yield_at = now + _RUN_FOR
        poll, credit = self._poll, self._credit
        give_up_at = now + _POLL_FOR if credit > 0 else 0.0
        while not poll(0):
            if perf_counter() > give_up_at:
                self._credit += -_FAILED_POLL if credit > 0 else 1
                await trio.lowlevel.wait_readable(fd)
                self._yield_at = perf_counter() + _RUN_FOR
                return
        if credit < _MOST_CREDIT:
            self._credit += 1


class _Workers:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    def start_soon(self, work: Callable[..., Awaitable[None]], *args: Any, name: str) -> None:
        self._nursery.start_soon(self._run, work, args, name=name)

    async def _run(self, work: Callable[..., Awaitable[None]], args: tuple[Any, ...]) -> None:
        while True:
            # A request is withdrawn, between our poll and our read, if its process is killed.
            with contextlib.suppress(BlockingIOError):
                await work(*args)
                break
        self._nursery.cancel_scope.cancel()  # The mount is gone.


@contextlib.asynccontextmanager
async def _open_nursery() -> AsyncIterator[_Workers]:
    async with trio.open_nursery() as nursery:
        yield _Workers(nursery)


async def serve(fd: int) -> None:
    """Serve requests until the mount goes away."""
    reader = _Reader(fd)

    # pyfuse3 does not yield between these two, so no other task meets the handshake's descriptors.
    async def before_first(fd: int) -> None:
        await trio.lowlevel.wait_readable(fd)
        lowlevel.wait_readable = partial(before_second, Handshake(fd))

    async def before_second(handshake: Handshake, fd: int) -> None:
        handshake.finish()
        lowlevel.wait_readable = reader.wait_readable
        await reader.wait_readable(fd)

    os.set_blocking(fd, False)
    lowlevel = SimpleNamespace(
        wait_readable=before_first,
        current_task=current_task,
        current_trio_token=trio.lowlevel.current_trio_token,
    )
    pyfuse3.trio = SimpleNamespace(  # type: ignore[attr-defined]
        lowlevel=lowlevel,
        Lock=lambda: _read_lock,
        open_nursery=_open_nursery,
        ClosedResourceError=trio.ClosedResourceError,
    )
    await pyfuse3.main(min_tasks=_MOST_WORKERS, max_tasks=_MOST_WORKERS)
