"""The threads that syncing works in.

trio's own workers exit when idle, and commands may by then have used up a container's processes,
so that no new one can start. These stay, and can be started ahead of need.
"""

import socket
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import trio

T = TypeVar("T")

_RESERVED = 8  # More than the calls that may be in a thread at the same time.
_pool = ThreadPoolExecutor(64, "sync")
_worker = threading.local()


def reserve_threads() -> None:
    together = threading.Barrier(_RESERVED + 1)
    for _ in range(_RESERVED):
        _pool.submit(together.wait)
    together.wait()


def start_in_thread(work: Callable[[], T]) -> Future[T]:
    return _pool.submit(work)


async def run_in_thread(work: Callable[..., T], *args: object, abandon: bool = False) -> T:
    """Cancellation waits for `work` to end, unless it may `abandon` it."""
    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def run() -> T:
        _worker.token = token
        return work(*args)

    future = _pool.submit(run)
    future.add_done_callback(lambda _: token.run_sync_soon(done.set))
    with trio.CancelScope(shield=not abandon):
        await done.wait()
    return future.result()


def run_on_loop(work: Callable[..., Awaitable[T]], *args: object) -> T:
    """For work in one of these threads: have the event loop run something, and wait for it."""
    return trio.from_thread.run(work, *args, trio_token=_worker.token)


class Resolver(trio.abc.HostnameResolver):
    """Dialling the host again needs a thread too, to look its name up."""

    async def getaddrinfo(self, *args: Any) -> Any:
        return await run_in_thread(socket.getaddrinfo, *args, abandon=True)

    async def getnameinfo(self, *args: Any) -> Any:
        return await run_in_thread(socket.getnameinfo, *args, abandon=True)
