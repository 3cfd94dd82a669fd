"""The real directories and the replica that they mirror: the shim's parts, put together.

`capture` reads what commands did into the journal, and `change` writes what the host did to disk.
Commands are not stopped for either, so both expect the disk to differ from the tree. What the
writer finds changed it leaves alone, and marks for the next capture.

Everything here blocks, and only one call may run at a time.
"""

import errno
import os
from collections.abc import Callable, Iterator

from computer_protocol import tree as wire
from computer_protocol.tree import NodeId

from ..processes import files_open_for_writing, working_directories
from ..replica.cache import Cache
from ..replica.holds import directories_at, places_of
from ..replica.replica import Replica
from ..replica.tree import DIRECTORY, Tree
from ..writers import Writers
from .capture import Capture, Commands, Result
from .content import Reader
from .credit import Attribution
from .disk import Disk, DiskNode
from .inotify import Marks, Watcher
from .kept import Kept
from .links import UnseenLinks
from .open_files import OpenFiles
from .outside import Outside
from .readahead import ChunkReadahead
from .replaced import ReplacedFiles
from .scanner import Scanner
from .spill import Spill
from .writer import Writer

_MOST_LISTED = 100  # Of the paths that are held back, so that they do not crowd out the cause.
_HELD_BACK = "it is held back until there is room for the other skipped files"
_UNPAUSABLE = "a process that cannot be paused was still writing to it"


class Mirror:
    def __init__(
        self,
        path: str,
        cache_dir: str,
        cache_mib: int,
        cache: Cache,
        chunks: ChunkReadahead,
        commands: Commands,
        writers: Writers,
        root: NodeId = wire.WORKSPACE,
        kept: str = "",
    ) -> None:
        self.kept = Kept(kept)
        self.held_back = False  # Whether the last capture must not be committed.
        self.paths: dict[NodeId, bytes] = {}  # Where each folder is shown.
        self._cache_dir = cache_dir
        self._chunks = chunks
        self._commands = commands
        self._result = Result.INSTANT
        self._unscanned: list[tuple[DiskNode, bytes]] = []
        self._left_out: set[bytes] = set()  # Files with no room, which a barrier has reported.

        self._tree = tree = Tree(DiskNode, root=root)
        self._spill = spill = Spill(tree, cache.space, cache_mib)
        self.watcher = watcher = Watcher()
        self._marks = marks = Marks()

        self._replaced = ReplacedFiles(tree, cache)
        self._writer = Writer(tree, watcher, self._replaced, marks, chunks, self.kept)
        self.replica = replica = Replica(tree, self._writer, spill.recall)
        replica.use.directories = lambda: directories_at(tree, self.paths, working_directories())
        replica.use.files = self._being_written

        self.scanner = scanner = Scanner(replica, watcher, spill, Reader(cache), marks)
        self.outside = Outside()
        links = UnseenLinks(scanner, self.outside)
        self._open_files = open_files = OpenFiles(spill.knows)
        self.attribution = Attribution(writers, open_files, spill)
        self.capturer = Capture(scanner, links, open_files, commands, self.attribution)
        self.show(root, path)

    def show(self, folder: NodeId, path: str) -> None:
        """Files that are at `path` already are stored, but yield to any that the host has."""
        tree = self._tree
        top = tree.tops.get(folder) or tree.add_top(folder)
        try:
            self.replica.yielding |= top is not tree.root and bool(os.listdir(path))
            disk = Disk(path, top, self._cache_dir)
        except OSError:
            self.replica.drop_top(top)
            raise
        self.paths[folder] = os.fsencode(path)
        self.outside.add(disk)
        self._open_files.add(disk)
        disk.staging.put_away()
        self._marks.add_whole(top)

    def hide(self, folder: NodeId) -> None:
        """Forget a folder that is all saved, and that no process uses. Its files stay on disk."""
        top = self._tree.tops[folder]
        for node in self._tree.nameless():
            if node.top == folder:  # It goes with the staging directory.
                node.parked = b""
                self._replaced.held.pop(node, None)
        self.replica.drop_top(top)
        self._writer.release(top)
        self.outside.remove(top.disk)
        self._open_files.remove(top.disk)
        del self.paths[folder]
        top.disk.close()

    @property
    def disks(self) -> list[Disk]:
        return [top.disk for top in self._tree.tops.values()]

    def needs_polling(self) -> bool:
        """Whether there is work to come that no event will announce."""
        pending = self._marks or self._replaced.held or self.watcher.unwatched or self.held_back
        is_moved = not all(disk.is_in_place() for disk in self.disks)
        return bool(pending) or self.outside.is_arming or is_moved

    def is_captured(self) -> bool:
        return not (self.needs_polling() or self.capturer.is_needed())

    def capture(self, barrier: bool) -> bool:
        """Bring commands' changes into the journal. False if more must follow its commit."""
        self._find_roots(restore=barrier)
        self._replaced.examine()
        self._put_staging_away()
        self._result = self.capturer.run(urgent=barrier)
        # Storing a journal without its database would tear the pair. So a file that has no room
        # holds the rest back, unless commands have all ended and the caller will be told.
        failed, full = self.scanner.failed, (errno.ENOSPC, errno.EDQUOT)
        no_room = {at.path(name) for (at, name), error in failed.items() if error.errno in full}
        if barrier and no_room and not self._commands.sample():
            self._left_out = no_room
        self._left_out &= no_room
        self.held_back = no_room != self._left_out or (self._result is Result.TORN and not barrier)
        return self._result is not Result.OVERSIZE

    def change(self, work: Callable[[], None]) -> None:
        """Run `work`, which applies the host's changes through the writer."""
        self._find_roots(restore=True)
        self._writer.failed = {}
        self.watcher.collect(self._marks)  # Now, before the writer's own work raises events.
        self._unscanned = [(at, name) for at, names in self._marks.names.items() for name in names]
        try:
            with self._chunks.expecting(self._due()):
                work()
        finally:
            self._writer.finish()
        # The next command could find old files: in staging, or through another hard link.
        if self._replaced.held and not self._commands.sample():
            self._replaced.drop_untouched()
            self.replica.sweep()
        self._put_staging_away()
        self._spill.trim(self._marks)

    def skipped(self) -> dict[bytes, str]:
        """The paths that differ from the host's, each with the reason."""
        found, tree = {}, self.replica.tree
        if self._result is Result.TORN:
            self.watcher.collect(self._marks)
            busy = [(parent, name) for parent, names in self._marks.names.items() for name in names]
            found = {at.path(name): _UNPAUSABLE for at, name in busy or [(tree.root, b"")]}
        elif self.held_back:
            files = [node for node in tree.dirty.nodes if node.kind is not DIRECTORY]
            places = [*tree.dirty.entries, *(place for node in files for place in node.places)]
            found = {at.path(name): _HELD_BACK for at, name in places[:_MOST_LISTED]}
        failed = {at.path(name): str(e.strerror) for (at, name), e in self.scanner.failed.items()}
        return found | self._writer.failed | failed

    def _being_written(self) -> Iterator[tuple[DiskNode, bytes]]:
        """What is open for writing, and what has changed since the last scan."""
        yield from places_of(self.replica.tree, self.paths, files_open_for_writing())
        yield from self._unscanned

    def _put_staging_away(self) -> None:
        for disk in self.disks:
            disk.staging.put_away()

    def _find_roots(self, restore: bool) -> None:
        for disk in self.disks:
            if restore:  # Otherwise a command may be about to put one there.
                disk.restore_root()
            if disk.follow_root():
                self.watcher.forget(disk.top)
                self._marks.add_whole(disk.top)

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
            is_due = state and (node is None or node.content != state.content)
            if state and is_due and not self.kept.may_have(state):
                yield state
