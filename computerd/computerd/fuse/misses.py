"""Everything for which a request has to wait on the host."""

import contextlib
import errno
from collections.abc import Collection, Iterator

import trio

from computer_protocol import limits

from ..replica.cache import Slice
from ..replica.sync import Sync
from .inodes import Inode
from .loop import step_aside
from .prefetch import Prefetcher
from .rules import error

# With this much unsaved, writers wait for a commit. Past _MOST_CHANGES, they get ENOSPC.
_BUSY_CHANGES, _BUSY_BYTES = 40_000, 512 * limits.MIB
_MOST_CHANGES = limits.MAX_COMMIT_CHANGES // 4


class Misses:
    def __init__(self, sync: Sync, prefetcher: Prefetcher, timeout: float) -> None:
        self._sync = sync
        self._tree = sync.replica.tree
        self._timeout = timeout
        self._prefetcher = prefetcher

    async def load(self, directory: Inode, name: bytes | None = None) -> None:
        with self._waiting():
            await self._prefetcher.load(directory, name)
            # The listing may name a file whose links a command has just changed. That name waits in
            # the backlog, and would seem to be missing. A commit lets it through.
            waiting = self._sync.replica.backlog.entries.get(directory.id, {})
            if any(node and not self._tree.is_changed(directory, n) for n, node in waiting.items()):
                await self._sync.flush()

    async def chunks(self, node: Inode, hashes: Collection[bytes]) -> dict[bytes, Slice]:
        self._prefetcher.missed(node)
        with self._waiting():
            found = await self._sync.fetcher.chunks(hashes)
        if len(found) < len(hashes):
            raise error(errno.EIO)
        return found

    async def flush(self) -> None:
        with self._waiting():
            outcome = await self._sync.flush()
        if outcome.error:
            raise error(errno.EIO)

    def is_busy(self) -> bool:
        dirty = self._tree.dirty
        return len(dirty.entries) + len(dirty.nodes) > _BUSY_CHANGES or dirty.bytes > _BUSY_BYTES

    async def slow_down(self) -> None:
        """Hold a writer back until the host has caught up, unless it cannot."""
        sync = self._sync
        if sync.uplink.peer and not sync.syncer.error:
            step_aside()
            sync.soon(0)
            with trio.move_on_after(self._timeout):
                await sync.uplink.bell.until(lambda: not (self.is_busy() and sync.uplink.peer))
        if len(self._tree.dirty) > _MOST_CHANGES:
            raise error(errno.ENOSPC)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """Let other requests be served, and give EIO once the host has been away too long."""
        step_aside()
        with self._sync.uplink.patience(self._timeout) as scope:
            yield
        if scope.cancelled_caught:
            raise error(errno.EIO)
