"""Runs the shim for the sync loop: says when to commit, and moves the work to a thread.

The loop waits for that thread, so the mirror needs no lock.
"""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import trio

from computer_protocol.tree import HOME, WORKSPACE

from ..config import Config
from ..peer import Uplink
from ..processes import descendants
from ..projection import Projection
from ..replica.cache import Cache
from ..replica.fetch import Fetcher
from ..replica.sync import Sync
from ..replica.syncer import COMMIT_DELAY
from ..threads import run_in_thread
from ..writers import Writer, Writers
from . import pause, threads
from .capture import Commands
from .mirror import Mirror
from .readahead import ChunkReadahead

log = logging.getLogger("computerd")

_DRAIN_EVERY = 0.02
_POLL_EVERY = 0.7
_REST_FACTOR = 9  # Pauses and checks take at most a tenth of the time, unless someone is waiting.

T = TypeVar("T")


class ShimProjection(Projection):
    name = "shim"
    lazy = False

    def __init__(
        self, config: Config, cache: Cache, root: int = WORKSPACE, beside: Projection | None = None
    ) -> None:
        """One that is `beside` another has the same commands, and that one's helpers are none."""
        self.writers = beside.writers if beside else Writers()
        helpers = beside.helper_pids if beside else ()
        fetcher = Fetcher(Uplink(), cache)
        self._mirror = Mirror(
            config.mount_point if root == WORKSPACE else config.home,
            config.cache_dir,
            config.cache_mib,
            cache,
            ChunkReadahead(fetcher),
            Commands(lambda: threads.sample(descendants(helpers)), pause.while_paused),
            self.writers,
            root,
        )
        self.replica = self._mirror.replica
        self.sync = Sync(self.replica, self, fetcher)
        self.skipped = {}
        self._working = False
        self._rest_until = 0.0
        if self._mirror.watcher.fd < 0:
            log.warning("inotify is not available, so every sync scans the whole workspace")

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            for events in (self._mirror.watcher, self._mirror.outside):
                if events.fd >= 0:
                    nursery.start_soon(self._listen, events.fd, events.drain)
            await trio.sleep_forever()

    @property
    def torn(self) -> bool:
        return self._mirror.held_back

    @property
    def unstored(self) -> bool:
        return self._mirror.has_unreadable

    @property
    def could_confuse_writers(self) -> bool:
        return self._mirror.attribution.has_suspects

    def open_files(self) -> Iterable[tuple[Writer, int]]:
        holders = self._mirror.attribution.latest.holders
        return [(each, node.id) for node, writers in holders.items() for each in writers]

    def is_captured(self) -> bool:
        return not self._working and self._mirror.is_captured()

    async def capture(self, thorough: bool) -> bool:
        return self.is_captured() or await self._in_thread(partial(self._mirror.capture, thorough))

    async def change(self, work: Callable[[], None]) -> None:
        await self._in_thread(partial(self._mirror.change, work))

    async def shown(self) -> None:
        pass

    def close(self) -> None:
        self._mirror.remove_staging()

    async def _listen(self, fd: int, drain: Callable[[], bool]) -> None:
        while True:
            await trio.lowlevel.wait_readable(fd)
            # A scan that is under way may take these events, or leave them: `_in_thread` sees.
            if drain() and not self._working:
                self._commit_soon(COMMIT_DELAY)
            await trio.sleep(_DRAIN_EVERY)

    def _commit_soon(self, delay: float) -> None:
        self.sync.soon(max(delay, self._rest_until - trio.current_time()))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        mirror, overhead = self._mirror, self._mirror.overhead
        self._working = True
        try:
            return await run_in_thread(work)
        finally:
            self._working = False
            rest = _REST_FACTOR * (mirror.overhead - overhead)
            self._rest_until = max(self._rest_until, trio.current_time() + rest)
            self.skipped = mirror.skipped()
            if mirror.watcher.drain() or mirror.outside.drain():
                self._commit_soon(COMMIT_DELAY)
            elif mirror.needs_polling():
                self._commit_soon(_POLL_EVERY)


class HomeShim(ShimProjection):
    """The home is always on the shim, as pyfuse3 serves one mount in a process."""

    def __init__(self, config: Config, cache: Cache, tree: Projection) -> None:
        super().__init__(config, cache, HOME, tree)

    def is_captured(self) -> bool:
        # Finding out means looking at commands' open files. Those may be on our own FUSE mount,
        # which the loop cannot serve while it waits for the answer. So `capture` asks in a thread.
        return False

    async def capture(self, thorough: bool) -> bool:
        mirror = self._mirror
        return await self._in_thread(lambda: mirror.is_captured() or mirror.capture(thorough))

    def release(self) -> None:
        """For a daemon that will go on without it."""
        self._mirror.close()
