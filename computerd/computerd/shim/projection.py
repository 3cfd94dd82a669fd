"""Runs the shim for the sync loop: says when to commit, and moves the work to a thread.

The sync loop waits for that thread, so only showing or hiding a folder could overlap its work.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import TypeVar

import trio

from computer_protocol.tree import NodeId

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

    def __init__(self, config: Config, cache: Cache) -> None:
        first, path = next(iter(config.folders.items()))
        self.writers = Writers()
        fetcher = Fetcher(Uplink(), cache)
        self._mirror = Mirror(
            path,
            config.cache_dir,
            config.cache_mib,
            cache,
            ChunkReadahead(fetcher),
            Commands(lambda: threads.sample(descendants()), pause.while_paused),
            self.writers,
            first,
            config.kept,
        )
        self.replica = self._mirror.replica
        self.sync = Sync(self.replica, self, fetcher)
        self.paths = self._mirror.paths
        self.skipped = {}
        self._working = trio.Lock()
        self._rest_until = 0.0
        if self._mirror.watcher.fd < 0:
            log.warning("inotify is not available, so every sync scans the whole workspace")

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            for events in (self._mirror.watcher, self._mirror.outside):
                if events.fd >= 0:
                    nursery.start_soon(self._listen, events.fd, events.drain)
            await trio.sleep_forever()

    async def show(self, folder: NodeId, path: str) -> str:
        async with self._working:
            self._mirror.show(folder, path)
        self._commit_soon(COMMIT_DELAY)
        return path

    async def hide(self, folder: NodeId, path: str) -> None:
        async with self._working:
            self._mirror.hide(folder)
        self._commit_soon(COMMIT_DELAY)

    @property
    def torn(self) -> bool:
        return self._mirror.held_back

    @property
    def unstored(self) -> bool:
        return bool(self._mirror.scanner.failed)

    @property
    def could_confuse_writers(self) -> bool:
        return self._mirror.attribution.has_suspects

    def ephemeral_use(self) -> tuple[int, list[str]]:
        size, folders, tree = 0, [], self.replica.tree
        for (top, shown), path in product(list(self.paths.items()), tree.ephemeral.paths):
            with contextlib.suppress(OSError, KeyError):
                real = os.path.join(shown, os.path.relpath(path, tree.tops[top].path()))
                if os.path.realpath(real) == real:  # Not in another folder, or behind a link.
                    size += os.stat(real).st_blocks * 512
                    folders.append(os.fsdecode(real))
        return size, folders

    def open_files(self) -> Iterable[tuple[Writer, NodeId]]:
        holders = self._mirror.attribution.latest.holders
        return [(each, node.id) for node, writers in holders.items() for each in writers]

    def is_captured(self) -> bool:
        return not self._working.locked() and self._mirror.is_captured()

    async def capture(self, thorough: bool) -> bool:
        return self.is_captured() or await self._in_thread(partial(self._mirror.capture, thorough))

    async def change(self, work: Callable[[], None]) -> None:
        await self._in_thread(partial(self._mirror.change, work))

    async def leave(self) -> None:
        await self._working.acquire()  # For good, or a scan would find the files removed.
        if not (self.skipped or descendants()) and self._mirror.is_captured():
            with contextlib.suppress(OSError):
                self._mirror.kept.leave(self.replica.tree.root)

    def close(self) -> None:
        for disk in self._mirror.disks:
            disk.staging.remove()

    async def _listen(self, fd: int, drain: Callable[[], bool]) -> None:
        while True:
            await trio.lowlevel.wait_readable(fd)
            # A scan that is under way may take these events, or leave them: `_in_thread` sees.
            if drain() and not self._working.locked():
                self._commit_soon(COMMIT_DELAY)
            await trio.sleep(_DRAIN_EVERY)

    def _commit_soon(self, delay: float) -> None:
        self.sync.soon(max(delay, self._rest_until - trio.current_time()))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        mirror, overhead = self._mirror, self._mirror.capturer.overhead
        try:
            async with self._working:
                return await run_in_thread(work)
        finally:
            rest = _REST_FACTOR * (mirror.capturer.overhead - overhead)
            self._rest_until = max(self._rest_until, trio.current_time() + rest)
            self.skipped = mirror.skipped()
            if mirror.watcher.drain() or mirror.outside.drain():
                self._commit_soon(COMMIT_DELAY)
            elif mirror.needs_polling():
                self._commit_soon(_POLL_EVERY)
