"""The shim: a real directory, kept equal to the replica by a scanner and a writer.

Both run in a thread, one at a time, while the sync loop waits, so neither needs a lock.
"""

import contextlib
import errno
import logging
import os
from collections.abc import Callable, Iterator

import trio

from computer_protocol import tree as wire

from ..config import Config
from ..exec.signals import descendants
from ..peer import Uplink
from ..projection import Projection
from ..replica.cache import Cache
from ..replica.fetch import Fetcher
from ..replica.machine import COMMIT_DELAY
from ..replica.replica import Replica
from ..replica.sync import Sync
from ..replica.tree import DIRECTORY, Tree
from ..threads import run_in_thread
from . import pause, threads
from .capture import Capture, Commands, Result
from .content import Reader
from .disk import Disk, DiskNode
from .inotify import Marks, Watcher
from .links import UnseenLinks
from .open_files import OpenFiles, times_follow_mappings
from .outside import Outside
from .readahead import ChunkReadahead
from .replaced import ReplacedFiles
from .root import Root
from .scanner import Scanner
from .spill import Spill
from .staging import StagingDirectory
from .writer import Writer

log = logging.getLogger("computerd")

_DRAIN_EVERY = 0.02
_POLL_EVERY = 0.7
_MOST_LISTED = 100  # Of the paths that are held back, so that they do not crowd out the cause.
_REST_FACTOR = 9  # Pauses and checks take at most a tenth of the time, unless someone is waiting.

_COMMANDS = Commands(lambda: threads.sample(descendants()), pause.while_paused)


class ShimProjection(Projection):
    name = "shim"
    lazy = False

    def __init__(self, config: Config, cache: Cache, commands: Commands = _COMMANDS) -> None:
        path, tree, marks, watcher = config.mount_point, Tree(DiskNode), Marks(), Watcher()
        staging = StagingDirectory(config.cache_dir, path)
        disk = Disk(path, staging.fd)
        disk.index(tree.root, status := os.fstat(disk.root_fd))
        tree.root.mode, tree.root.mtime_ns = status.st_mode & 0o7777, status.st_mtime_ns
        marks.add_whole(tree.root)
        self._marks, self._watcher, self._staging, self._commands = (
            marks,
            watcher,
            staging,
            commands,
        )
        self._root = Root(path, tree.root, disk)
        self._spill = spill = Spill(tree, disk, config.cache_dir, config.cache_mib)
        fetcher = Fetcher(Uplink(), cache)
        self._chunks = ChunkReadahead(fetcher)
        self._replaced = ReplacedFiles(tree, disk, staging, cache)
        self._writer = Writer(tree, disk, staging, watcher, self._replaced, marks, self._chunks)
        self.replica = Replica(tree, self._writer, spill.recall)
        self.sync = Sync(self.replica, self, fetcher)
        reader = Reader(cache)
        self._scanner = scanner = Scanner(
            self.replica, disk, watcher, spill, reader, marks, staging.name_in_workspace
        )
        self._outside = Outside(path, [staging.path])
        links = UnseenLinks(tree, disk, spill, marks, watcher, scanner, self._outside)
        open_files = OpenFiles(path, disk.root_fd, times_follow_mappings(staging.fd), spill.knows)
        self._capture = Capture(tree, marks, watcher, scanner, reader, links, open_files, commands)
        self._result = Result.INSTANT
        self._working = self._held_back = False
        self._left_out: set[bytes] = set()  # What a barrier has stored the rest without.
        self._rest_until = 0.0
        self.skipped = {}
        if watcher.fd < 0:
            log.warning("inotify is not available, so every sync scans the whole workspace")

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            if self._watcher.fd >= 0:
                nursery.start_soon(self._listen, self._watcher.fd, self._watcher.drain)
            if self._outside.fd >= 0:
                nursery.start_soon(self._listen, self._outside.fd, self._outside.drain)
            await trio.sleep_forever()

    @property
    def torn(self) -> bool:
        return self._held_back

    @property
    def unstored(self) -> bool:
        return bool(self._scanner.failed)

    def is_captured(self) -> bool:
        unsure = self._working or self._held_back or self._needs_polling()
        return not (unsure or self._capture.is_needed())

    async def capture(self, thorough: bool) -> bool:
        if self.is_captured():
            return True
        await self._in_thread(lambda: self._scan(thorough))
        return self._result is not Result.OVERSIZE or self._held_back

    async def change(self, work: Callable[[], None]) -> None:
        await self._in_thread(lambda: self._write(work))

    async def shown(self) -> None:
        pass

    def close(self) -> None:
        self._staging.remove()

    async def _listen(self, fd: int, drain: Callable[[], bool]) -> None:
        while True:
            await trio.lowlevel.wait_readable(fd)
            # The scan may take these events with it, or leave them: `_in_thread` sees which.
            if drain() and not self._working:
                self._commit_soon(COMMIT_DELAY)
            await trio.sleep(_DRAIN_EVERY)

    def _commit_soon(self, delay: float) -> None:
        self.sync.soon(max(delay, self._rest_until - trio.current_time()))

    async def _in_thread(self, work: Callable[[], None]) -> None:
        self._working = True
        try:
            await run_in_thread(work)
        finally:
            self._working = False
            overhead, self._capture.overhead = self._capture.overhead, 0.0
            self._rest_until = max(self._rest_until, trio.current_time() + _REST_FACTOR * overhead)
            self.skipped = self._writer.failed | self._not_stored()
            if self._watcher.drain() or self._outside.drain():
                self._commit_soon(COMMIT_DELAY)
            elif self._needs_polling() or self._held_back:
                self._commit_soon(_POLL_EVERY)

    def _needs_polling(self) -> bool:
        pending = self._marks or self._replaced.held or self._watcher.unwatched
        return bool(pending) or self._outside.is_arming or not self._root.is_in_place()

    def _find_root(self, restore: bool) -> None:
        if restore:  # Otherwise a command may be about to put one there.
            self._root.restore()
        if self._root.follow():
            self._watcher.forget(self.replica.tree.root)
            self._marks.add_whole(self.replica.tree.root)

    def _scan(self, thorough: bool) -> None:
        self._find_root(restore=thorough)
        self._replaced.examine()
        self._result = self._capture.run(urgent=thorough)
        # Storing a database without its journal would tear it. So while commands are at work, or
        # nobody would be told, a file that has no room holds the rest back.
        no_room = self._without_room()
        if thorough and no_room and not self._commands.sample():
            self._left_out = no_room
        self._left_out &= no_room
        unpausable = self._result is Result.TORN and not thorough
        self._held_back = unpausable or no_room != self._left_out

    def _without_room(self) -> set[bytes]:
        failed, codes = self._scanner.failed, (errno.ENOSPC, errno.EDQUOT)
        return {_path(*place) for place, error in failed.items() if error.errno in codes}

    def _not_stored(self) -> dict[bytes, str]:
        found = {}
        if self._held_back:
            journal = self.replica.tree.dirty
            files = [node for node in journal.nodes if node.kind is not DIRECTORY]
            places = [*journal.entries, *(place for node in files for place in node.places)]
            reason = "it waits for a file that has no room, as commands are still running"
            found = {_path(*place): reason for place in places[:_MOST_LISTED]}
        elif self._result is Result.TORN:
            self._watcher.collect(self._marks)
            reason = "a process that cannot be paused was still writing, so it may be incomplete"
            places = [
                (parent, name) for parent, names in self._marks.names.items() for name in names
            ]
            found = {_path(*place): reason for place in places or [(self.replica.tree.root, b"")]}
        return found | {_path(*place): str(e.strerror) for place, e in self._scanner.failed.items()}

    def _write(self, work: Callable[[], None]) -> None:
        self._find_root(restore=True)
        self._writer.failed = {}
        with contextlib.suppress(OSError):  # Each write then fails, and says why.
            self._staging.ensure()
        try:
            with self._chunks.expecting(self._due()):
                work()
        finally:
            self._writer.finish()
        self._spill.trim(self._marks)

    def _due(self) -> Iterator[wire.Node]:
        """The states that the writer has yet to come to, in its order."""
        nodes, backlog = self.replica.tree.nodes, self.replica.backlog
        named = [
            each
            for names in backlog.entries.values()
            for key in names.values()
            for each in (key, *backlog.entries.get(key, {}).values())
        ]
        for key in (*named, *backlog.states):
            state, node = backlog.states.get(key), nodes.get(key)
            if state and (node is None or node.content != state.content):
                yield state


def _path(directory: DiskNode, name: bytes) -> bytes:
    return b"/".join(filter(None, [*directory.names(), name]))
