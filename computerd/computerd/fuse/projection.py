"""The FUSE projection: serves the mount, and keeps the kernel's caches exact."""

import contextlib
import logging
import os
from collections.abc import Callable
from typing import Any

import pyfuse3
import trio

from ..config import Config
from ..peer import Bell
from ..projection import Projection
from ..replica.cache import Cache
from ..replica.replica import Replica
from ..replica.sync import Sync
from ..replica.tree import Tree
from . import loop
from .inodes import Inode, Inodes
from .misses import Misses
from .mount import Mount
from .notify import Notifier
from .operations import Operations
from .prefetch import Prefetcher
from .trim import Trimmer

log = logging.getLogger("computerd")


class FuseProjection(Projection):
    name = "fuse"
    instant = True

    def __init__(self, config: Config, cache: Cache) -> None:
        tree = Tree(Inode)
        self._inodes = Inodes(tree)
        self.replica = Replica(tree, self._inodes)
        self.skipped = {}
        self._notifier = notifier = Notifier(self._inodes, config.mount_point)
        self._operations = Operations(self.replica, self._inodes, notifier, cache, config.cache_dir)
        self._trimmer = Trimmer(self.replica, self._inodes, config.cache_mib)
        self._operations.on_forget = self._trimmer.forgotten
        self._miss_timeout = config.miss_timeout
        self._bell = Bell()
        self._rounds_begun = self._rounds_done = 0
        hidden = os.listdir(config.mount_point)
        self._mount = Mount(self._operations, config.mount_point)
        self.private_fds, self.helper_pids = (self._mount.fd,), (self._mount.watchdog,)
        if hidden:
            log.warning("the mount hides the files that were in %s", config.mount_point)

    async def serve(self, sync: Sync) -> None:
        self._operations.prefetcher = prefetcher = Prefetcher(sync)
        self._operations.misses = Misses(sync, prefetcher, self._miss_timeout)
        self.replica.tree.on_dirty = sync.soon
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._invalidate_forever, sync.uplink.bell)
            nursery.start_soon(self._trimmer.run, sync.uplink.bell)
            nursery.start_soon(
                self._notifier.run, sync.uplink.bell, self._invalidated, self.helper_pids
            )
            nursery.start_soon(prefetcher.run)
            await loop.serve(self._mount.fd)
            nursery.cancel_scope.cancel()

    def is_captured(self) -> bool:
        return True

    async def capture(self, thorough: bool) -> bool:
        return True

    def unlisted(self) -> list[int]:
        return []

    async def change(self, work: Callable[[], None]) -> None:
        work()

    async def shown(self) -> None:
        await self._invalidated()
        await self._notifier.caught_up()

    async def _invalidated(self) -> None:
        needed = self._rounds_begun + self._is_stale()
        await self._bell.until(lambda: self._rounds_done >= needed)

    def prepare_to_stop(self) -> None:
        pass

    def close(self) -> None:
        self._mount.close()

    def _is_stale(self) -> bool:
        return bool(self._inodes.stale_entries or self._inodes.stale_inodes)

    async def _invalidate_forever(self, changed: Bell) -> None:
        """Invalidation waits for requests in flight, so it needs a thread while the loop serves."""
        inodes = self._inodes
        while True:
            await changed.until(self._is_stale)
            entries, inodes.stale_entries = inodes.stale_entries, []
            numbers, inodes.stale_inodes = inodes.stale_inodes, []
            self._rounds_begun += 1
            await trio.to_thread.run_sync(_invalidate, entries, numbers, abandon_on_cancel=True)
            self._rounds_done += 1
            self._bell.ring()


def _invalidate(entries: list[tuple[Any, Any]], numbers: list[Any]) -> None:
    # ENOENT means that the kernel had nothing cached, and the rest that the mount is going.
    for parent, name in entries:
        with contextlib.suppress(OSError):
            pyfuse3.invalidate_entry(parent, name)
    for number in set(numbers):
        with contextlib.suppress(OSError):
            pyfuse3.invalidate_inode(number, attr_only=True)
