"""A real directory and the replica that it mirrors: the shim's parts, put together.

Everything here blocks, and only one call may run at a time.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator

from computer_protocol import tree as wire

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
        root: int = wire.WORKSPACE,
    ) -> None:
        self.held_back = False  # Whether the last capture must not be committed.
        self._chunks = chunks
        self._commands = commands
        self._result = Result.INSTANT
        self._unscanned: list[tuple[DiskNode, bytes]] = []
        self._left_out: set[bytes] = set()  # Files with no room, which a barrier has reported.

        self._staging = staging = StagingDirectory(cache_dir, path)
        self._disk = disk = Disk(path, staging.fd)
        tree = Tree(DiskNode, root=root)
        disk.index(tree.root, status := os.fstat(disk.root_fd))
        tree.root.mode, tree.root.mtime_ns = status.st_mode & 0o7777, status.st_mtime_ns
        self._root = Root(path, tree.root, disk)
        self._spill = spill = Spill(tree, disk, cache_dir, cache_mib)
        self.watcher = watcher = Watcher()
        self._marks = marks = Marks()
        marks.add_whole(tree.root)

        self._replaced = ReplacedFiles(tree, disk, staging, cache)
        self._writer = Writer(tree, disk, staging, watcher, self._replaced, marks, chunks)
        self.replica = Replica(tree, self._writer, spill.recall)
        self._top = top = os.path.realpath(path)
        self.replica.use.directories = lambda: directories_at(tree, working_directories(top))
        self.replica.use.files = self._being_written

        reader = Reader(cache)
        self._scanner = scanner = Scanner(
            self.replica, disk, watcher, spill, reader, marks, staging.name_in_workspace
        )
        self.outside = Outside(path, [staging.path])
        links = UnseenLinks(tree, disk, spill, marks, scanner, self.outside)
        open_files = OpenFiles(path, disk.root_fd, times_follow_mappings(staging.fd), spill.knows)
        self.attribution = Attribution(writers, open_files, spill)
        self._capture = Capture(
            tree, marks, watcher, scanner, reader, links, open_files, commands, self.attribution
        )

    @property
    def overhead(self) -> float:
        """The seconds spent so far in pauses, and in checks of files that had not changed."""
        return self._capture.overhead

    @property
    def has_unreadable(self) -> bool:
        return bool(self._scanner.failed)

    def needs_polling(self) -> bool:
        """Whether there is work to come that no event will announce."""
        pending = self._marks or self._replaced.held or self.watcher.unwatched or self.held_back
        return bool(pending) or self.outside.is_arming or not self._root.is_in_place()

    def is_captured(self) -> bool:
        return not (self.needs_polling() or self._capture.is_needed())

    def capture(self, barrier: bool) -> bool:
        """Bring commands' changes into the journal. False if more must follow its commit."""
        self._find_root(restore=barrier)
        self._replaced.examine()
        self._result = self._capture.run(urgent=barrier)
        # Storing a journal without its database would tear the pair. So a file that has no room
        # holds the rest back, unless commands have all ended and the caller will be told.
        failed, full = self._scanner.failed, (errno.ENOSPC, errno.EDQUOT)
        no_room = {_path(*place) for place, error in failed.items() if error.errno in full}
        if barrier and no_room and not self._commands.sample():
            self._left_out = no_room
        self._left_out &= no_room
        self.held_back = no_room != self._left_out or (self._result is Result.TORN and not barrier)
        return self._result is not Result.OVERSIZE

    def change(self, work: Callable[[], None]) -> None:
        """Run `work`, which applies the host's changes through the writer."""
        self._find_root(restore=True)
        self._writer.failed = {}
        self.watcher.collect(self._marks)  # Now, before the writer's own work raises events.
        self._unscanned = [(at, name) for at, names in self._marks.names.items() for name in names]
        with contextlib.suppress(OSError):  # Each write then fails, and says why.
            self._staging.ensure()
        try:
            with self._chunks.expecting(self._due()):
                work()
        finally:
            self._writer.finish()
        self._spill.trim(self._marks)

    def skipped(self) -> dict[bytes, str]:
        """The paths that differ from the host's, each with the reason."""
        found, tree = {}, self.replica.tree
        if self._result is Result.TORN:
            self.watcher.collect(self._marks)
            busy = [(parent, name) for parent, names in self._marks.names.items() for name in names]
            found = {_path(*place): _UNPAUSABLE for place in busy or [(tree.root, b"")]}
        elif self.held_back:
            files = [node for node in tree.dirty.nodes if node.kind is not DIRECTORY]
            places = [*tree.dirty.entries, *(place for node in files for place in node.places)]
            found = {_path(*place): _HELD_BACK for place in places[:_MOST_LISTED]}
        failed = {_path(*place): str(e.strerror) for place, e in self._scanner.failed.items()}
        return found | self._writer.failed | failed

    def remove_staging(self) -> None:
        self._staging.remove()

    def close(self) -> None:
        """For a process that will go on without it."""
        self.remove_staging()
        for fd in (self._staging.fd, self._disk.root_fd, self.watcher.fd, self.outside.fd):
            if fd >= 0:
                os.close(fd)

    def _being_written(self) -> Iterator[tuple[DiskNode, bytes]]:
        """What is open for writing, and what has changed since the last scan."""
        yield from places_of(self.replica.tree, files_open_for_writing(self._top))
        yield from self._unscanned

    def _find_root(self, restore: bool) -> None:
        if restore:  # Otherwise a command may be about to put one there.
            self._root.restore()
        if self._root.follow():
            self.watcher.forget(self.replica.tree.root)
            self._marks.add_whole(self.replica.tree.root)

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
