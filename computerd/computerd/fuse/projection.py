"""The FUSE projection: serves the mount, and keeps the kernel's caches exact.

The kernel may cache every answer for good, so that most calls never reach us. In return we must
tell it of each change by the host. Applying one only notes what is stale, in `Inodes`. A thread
then invalidates that, in numbered rounds, and a starting command waits for its round.
"""

import contextlib
import logging
import os
from collections.abc import Iterable
from typing import Any

import pyfuse3
import trio

from computer_protocol.tree import FIXED_PLACES, NodeId

from ..config import ANNEX, Config
from ..peer import Bell, Uplink
from ..processes import working_directories
from ..projection import Projection
from ..replica.cache import Cache
from ..replica.fetch import Fetcher
from ..replica.holds import directories_at
from ..replica.replica import Replica
from ..replica.sync import Sync
from ..replica.tree import Tree
from ..threads import run_in_thread
from ..writers import Writer, Writers
from . import loop
from .inodes import Inode, Inodes
from .mount import Mount, attach, detach
from .notify import Notifier
from .operations import Operations
from .prefetch import Prefetcher
from .trim import Trimmer

log = logging.getLogger("computerd")


class FuseProjection(Projection):
    name = "fuse"
    lazy = True

    def __init__(self, config: Config, cache: Cache) -> None:
        (first, path), *others = config.folders.items()
        self._tree = tree = Tree(Inode, lambda: self.sync.soon(), first)
        self.paths = {first: os.fsencode(path)}
        self._inodes = Inodes(tree)
        replica = Replica(tree, self._inodes)
        self.sync = Sync(replica, self, Fetcher(Uplink(), cache))
        self.skipped = {}
        self._notifier = Notifier(self._inodes, path)
        self._prefetcher = Prefetcher(self.sync)
        self._trimmer = Trimmer(replica, self._inodes, config.cache_mib)
        self.writers = Writers()
        self._operations = Operations(
            self.sync, self._inodes, self._notifier, self._prefetcher, self.writers, config
        )
        replica.use.directories = lambda: directories_at(tree, self.paths, working_directories())
        replica.use.files = lambda: (
            place
            for _, node_id in self.open_files()
            if (node := tree.nodes.get(node_id))
            for place in node.places
        )
        self._bell = Bell()
        self._rounds_begun = self._rounds_done = 0
        hidden = os.listdir(path)
        self._mount = Mount(self._operations, path, [other for _, other in others])
        self.private_fds, self.helper_pids = (self._mount.fd,), (self._mount.watchdog,)
        if hidden:
            log.warning("the mount hides the files that were in %s", path)

    async def serve(self) -> None:
        changed = self.sync.uplink.bell
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._invalidate_forever, changed)
            nursery.start_soon(self._trimmer.run, changed)
            nursery.start_soon(self._operations.border.shelves.run, self._invalidated)
            nursery.start_soon(self._notifier.run, changed, self._invalidated, self.helper_pids)
            nursery.start_soon(self._prefetcher.run)
            await loop.serve(self._mount.fd)
            nursery.cancel_scope.cancel()

    async def show(self, folder: NodeId, path: str) -> str:
        tree, name = self._tree, FIXED_PLACES[folder][1]
        self._inodes.annex.children[name] = tree.tops.get(folder) or tree.add_top(folder)
        await self._annex_changed(name)
        source = os.path.join(self.paths[tree.root.id], ANNEX, name)
        usable, self.paths[folder] = await run_in_thread(attach, source, os.fsencode(path))
        return os.fsdecode(usable)

    async def hide(self, folder: NodeId, path: str) -> None:
        """The replica keeps the top, as the kernel lets go of its nodes only in its own time."""
        await run_in_thread(detach, path, self.paths[folder] == os.fsencode(path))
        del self._inodes.annex.children[name := FIXED_PLACES[folder][1]], self.paths[folder]
        await self._annex_changed(name)

    async def _annex_changed(self, name: bytes) -> None:
        self._inodes.stale_entries += (self._inodes.annex.ino, name), (self._tree.root.ino, ANNEX)
        self.sync.uplink.bell.ring()
        await self._invalidated()

    def ephemeral_use(self) -> tuple[int, list[str]]:
        return os.fstat(self.sync.fetcher.cache.space.file.fd).st_blocks * 512, []

    def open_files(self) -> Iterable[tuple[Writer, NodeId]]:
        return self._operations.open_files()

    async def shown(self) -> None:
        await self._invalidated()
        await self._notifier.caught_up()

    async def _invalidated(self) -> None:
        needed = self._rounds_begun + self._is_stale()
        self.sync.uplink.bell.ring()
        await self._bell.until(lambda: self._rounds_done >= needed)

    def close(self) -> None:
        self._mount.close()

    def _is_stale(self) -> bool:
        return bool(self._inodes.stale_entries or self._inodes.stale_inodes)

    async def _invalidate_forever(self, changed: Bell) -> None:
        """Invalidation waits for requests in flight, so it needs a thread while the loop serves."""
        inodes = self._inodes
        # The kernel drops attributes that arrive during an invalidation, and until it has had some,
        # the root's mode is 0. So it gets them first, or a command could be refused its directory.
        await changed.until(self._is_stale)
        with contextlib.suppress(OSError):
            await run_in_thread(os.stat, self.paths[self._tree.root.id], abandon=True)
        while True:
            await changed.until(self._is_stale)
            entries, inodes.stale_entries = inodes.stale_entries, []
            numbers, inodes.stale_inodes = inodes.stale_inodes, []
            self._rounds_begun += 1
            await run_in_thread(_invalidate, entries, numbers, abandon=True)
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
