"""Writes the host's changes to the directory: the replica's surface on the shim.

Everything is built in staging and renamed into place, relative to a directory whose inode has
been checked, so nothing is seen half made and no symlink is followed. Nothing is overwritten:
what holds a name is swapped out, looked at, and put back if a command had changed it.
"""

import contextlib
import errno
import logging
import os
import shutil
import stat
from collections.abc import Callable
from functools import partial

from computer_protocol import tree as wire
from computer_protocol.tree import Kind

from ..linux import OPEN_DIRECTORY, RENAME_EXCHANGE, RENAME_NOREPLACE
from ..replica.life import Life
from ..replica.tree import DIRECTORY, Tree, attributes
from .build import build, depopulate, give, populate
from .disk import KINDS, DiskNode, ids_of, inode_of, rename
from .inotify import WRITTEN, Marks, Watcher
from .kept import Kept
from .readahead import ChunkReadahead
from .replaced import ReplacedFiles

log = logging.getLogger("computerd")

_MOST_OPEN = 128
_COLLISIONS = (errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR)


class _ChangedError(FileExistsError):
    """A command has changed this, and the scanner has yet to see it."""

    def __init__(self) -> None:
        super().__init__(errno.EEXIST, "changed")


class Writer:
    def __init__(
        self,
        tree: Tree[DiskNode],
        watcher: Watcher,
        replaced: ReplacedFiles,
        marks: Marks,
        chunks: ChunkReadahead,
        kept: Kept,
    ) -> None:
        self._kept = kept
        self.failed: dict[bytes, str] = {}
        self._tree = tree
        self._watcher = watcher
        self._replaced = replaced
        self._marks = marks
        self._chunks = chunks
        self._open: dict[DiskNode, int] = {}
        self._unlocked: set[DiskNode] = set()
        self._paths: dict[DiskNode, list[bytes]] = {}

    def put(
        self, parent: DiskNode, name: bytes, node: DiskNode, source: tuple[DiskNode, bytes] | None
    ) -> bool:
        if node.kind is DIRECTORY and not node.loaded:
            return False  # It waits for its listing, so that it can be built whole.
        return self._attempt(parent, name, partial(self._put, parent, name, node, source))

    def clear(self, parent: DiskNode, name: bytes, gone: bool) -> bool:
        return self._attempt(parent, name, partial(self._clear, parent, name, gone))

    def update(self, node: DiskNode, state: wire.Node) -> bool:
        if state.content == node.content and attributes(state) == attributes(node):
            return True
        if node.kind is DIRECTORY:
            return self._attempt(node, b"", partial(self._update_directory, node, state))
        if not node.places:  # It is parked, and is made afresh if it gets a name again.
            self.release(node)
            return True
        return self._attempt(*node.places[0], partial(self._update_file, node, state))

    def holds(self, node: DiskNode) -> bool:
        return node in self._replaced.held or bool(node.parked and node.links)

    def release(self, node: DiskNode) -> None:
        if node.parked and node.kind is DIRECTORY:
            self._remove_parked(node)
        elif node.parked:
            self._replaced.hold(node, node.parked, self._paths.get(node))
        node.parked = b""
        self._paths.pop(node, None)
        self._forget(node)

    def resend(self, node: DiskNode) -> None:
        if node.life is not Life.STRAY:
            node.content, node.unsaved = b"", None
            for place in node.places:
                self._marks.add(*place, WRITTEN)

    def discard(self, directory: DiskNode) -> None:
        self._attempt(directory, b"", partial(self._discard, directory))

    def finish(self) -> None:
        """Give the directories that were written in their own modes and times back."""
        for directory in list(self._open):
            self._close(directory)

    def _attempt(self, parent: DiskNode, name: bytes, work: Callable[[], None]) -> bool:
        while len(self._open) > _MOST_OPEN:
            self._close(next(iter(self._open)))
        try:
            work()
        except OSError as error:
            self._marks.add(parent, name)
            if error.errno is not None and error.errno not in _COLLISIONS:
                reason = f"the host's version could not be written: {error.strerror}"
                self.failed[parent.path(name)] = reason
            return False
        return True

    def _put(
        self, parent: DiskNode, name: bytes, node: DiskNode, source: tuple[DiskNode, bytes] | None
    ) -> None:
        fd, holder = self._directory(parent), parent.children.get(name)
        node.disk, staging = parent.disk, parent.disk.staging
        if holder:
            self._check(holder, fd, name)
            self._discard(holder)
        if source:
            self._check(node, self._directory(source[0]), source[1], moving=True)
            self._discard(node)
        if not holder and self._tree.is_ephemeral(parent, name):
            if node.kind is DIRECTORY and not node.inode and self._join(node, fd, name):
                return
            _remove_tree(fd, name)
        if source and not holder:
            self._rename_to(self._directory(source[0]), source[1], fd, name)
        elif node.kind is DIRECTORY and not node.inode:
            self._put_new_directory(node, holder, fd, name)
        else:
            staged = self._stage(node, source)
            try:
                self._place(node, staged, holder, fd, name)
            except OSError:
                if source:
                    rename(
                        staging.fd, staged, self._directory(source[0]), source[1], RENAME_NOREPLACE
                    )
                elif not node.parked:
                    staging.discard(staged)
                raise
        node.parked = b""
        self._paths.pop(node, None)
        if not node.inode:
            with contextlib.suppress(OSError):  # If a command has taken it, an event says so.
                node.disk.index(node, os.lstat(name, dir_fd=fd))

    def _join(self, node: DiskNode, parent_fd: int, name: bytes) -> bool:
        """If an ephemeral directory has this name, it becomes the host's, and keeps its files."""
        try:
            self._open[node] = fd = os.open(name, OPEN_DIRECTORY, dir_fd=parent_fd)
        except OSError:
            return False
        node.children.clear()
        self._unlocked.add(node)
        with contextlib.suppress(PermissionError):
            os.fchmod(fd, node.mode | 0o700)
        node.disk.index(node, status := give(fd, b".", node.state()))
        node.ids = ids_of(status)
        self._watcher.assign(node, self._watcher.watch(fd))
        return True

    def _discard(self, top: DiskNode) -> None:
        for directory in self._tree.near_ephemeral(top):
            for name in map(os.fsencode, os.listdir(fd := self._directory(directory))):
                if name not in directory.children and self._tree.is_ephemeral(directory, name):
                    _remove_tree(fd, name)

    def _put_new_directory(
        self, node: DiskNode, holder: DiskNode | None, parent_fd: int, name: bytes
    ) -> None:
        """Fill it in staging, watch it, and then move it into place. So our own writes raise no
        events to be scanned, and none of a command's is missed.
        """
        taken = not holder and os.access(name, os.F_OK, dir_fd=parent_fd, follow_symlinks=False)
        disk, staging = node.disk, node.disk.staging
        # Where commands can reach staging, they could change its files before the watch is set. And
        # if the name is taken, filling it would be waste. In both cases its files are put later.
        if taken or staging.name_in_folder:
            node.children.clear()
        staged, fd = self._build(node), -1
        try:
            self._open[node] = fd = os.open(staged, OPEN_DIRECTORY, dir_fd=staging.fd)
            self._unlocked.add(node)
            populate(fd, node, self._chunks, disk, self._kept)
            disk.index(node, os.fstat(fd))
            self._watcher.assign(node, self._watcher.watch(fd))
            if len(os.listdir(fd)) != len(node.children):  # A command is clearing staging out.
                raise _ChangedError
            self._place(node, staged, holder, parent_fd, name)
        except BaseException:
            depopulate(fd, node, disk)
            self._forget(node)
            with contextlib.suppress(OSError):
                staging.discard(staged)
            raise

    def _build(self, node: DiskNode) -> bytes:
        staging = node.disk.staging
        if not (status := self._kept.take(node, staging.fd, staged := staging.new_name())):
            staged, status = build(staging, self._chunks, node.state())
        node.ids = ids_of(status)
        return staged

    def _place(
        self, node: DiskNode, staged: bytes, holder: DiskNode | None, fd: int, name: bytes
    ) -> None:
        if holder:
            self._swap(holder, fd, name, staged)
            self._set_aside(holder, staged)
        else:
            self._rename_to(node.disk.staging.fd, staged, fd, name)

    def _clear(self, parent: DiskNode, name: bytes, gone: bool) -> None:
        fd, holder = self._directory(parent), parent.children[name]
        self._check(holder, fd, name)
        if gone and holder.children:
            raise _ChangedError
        self._discard(holder)
        if holder.kind is DIRECTORY and gone:
            _remove_specials(self._directory(holder))
            os.rmdir(name, dir_fd=fd)
            self._forget(holder)
            return
        staging = holder.disk.staging
        os.rename(name, staged := staging.new_name(), src_dir_fd=fd, dst_dir_fd=staging.fd)
        if inode_of(os.lstat(staged, dir_fd=staging.fd)) != holder.inode:
            rename(staging.fd, staged, fd, name, RENAME_NOREPLACE)
            raise _ChangedError
        self._set_aside(holder, staged)
        if holder.parked:
            self._paths[holder] = [*parent.names(), name]

    def _update_directory(self, directory: DiskNode, state: wire.Node) -> None:
        fd = self._directory(directory)  # Closing it sets its time.
        if (state.owner, state.group) != (directory.owner, directory.group):
            if ids_of(os.fstat(fd)) != directory.ids:
                raise _ChangedError
            directory.ids = ids_of(give(fd, b".", state))
        if state.mode != directory.mode:
            if (
                directory not in self._unlocked
                and stat.S_IMODE(os.fstat(fd).st_mode) != directory.mode
            ):
                raise _ChangedError
            self._unlocked.add(directory)

    def _update_file(self, node: DiskNode, state: wire.Node) -> None:
        places = [(self._directory(parent), name) for parent, name in node.places]
        for fd, name in places:
            self._check(node, fd, name)
        staging, (fd, name) = node.disk.staging, places[0]
        if state.content == node.content:
            if is_given := (state.owner, state.group) != (node.owner, node.group):
                node.ids = ids_of(give(fd, name, state))
            if (is_given or state.mode != node.mode) and node.kind is Kind.FILE:
                _chmod(fd, name, state.mode)
            os.utime(name, ns=(state.mtime_ns, state.mtime_ns), dir_fd=fd, follow_symlinks=False)
            return
        staged, status = build(staging, self._chunks, state)
        try:
            for other_fd, other in places[1:]:
                os.link(
                    staged, link := staging.new_name(), src_dir_fd=staging.fd, dst_dir_fd=staging.fd
                )
                try:
                    self._swap(node, other_fd, other, link)
                finally:
                    staging.discard(link)
            self._swap(node, fd, name, staged)
        except OSError:
            staging.discard(staged)
            raise
        self._replaced.hold(node, staged, None)
        node.disk.index(node, status)
        node.ids = ids_of(status)

    def _stage(self, node: DiskNode, source: tuple[DiskNode, bytes] | None) -> bytes:
        """Get the node, or another link to it, into staging."""
        staging = node.disk.staging
        if node.parked:
            return node.parked
        if not node.inode:
            return self._build(node)
        parent, name = source or node.places[0]
        fd, staged = self._directory(parent), staging.new_name()
        if source:
            os.rename(name, staged, src_dir_fd=fd, dst_dir_fd=staging.fd)
        else:
            self._check(node, fd, name, moving=True)
            os.link(name, staged, src_dir_fd=fd, dst_dir_fd=staging.fd, follow_symlinks=False)
        return staged

    def _check(self, node: DiskNode, fd: int, name: bytes, moving: bool = False) -> None:
        """Raise unless the name holds this node, and, if it is to go, with no local change."""
        status = os.lstat(name, dir_fd=fd)
        if inode_of(status) != node.inode:
            raise _ChangedError
        if node.kind is Kind.FILE and not moving:
            if not node.has_content_of(status) or stat.S_IMODE(status.st_mode) != node.mode:
                raise _ChangedError
            if ids_of(status) != node.ids:
                raise _ChangedError
            node.racy |= status.st_ctime_ns != node.ctime_ns

    def _rename_to(self, source_fd: int, source: bytes, fd: int, name: bytes) -> None:
        try:
            rename(source_fd, source, fd, name, RENAME_NOREPLACE)
        except FileExistsError:
            if stat.S_IFMT(os.lstat(name, dir_fd=fd).st_mode) in KINDS:
                raise
            os.unlink(name, dir_fd=fd)  # A FIFO has nothing to lose.
            rename(source_fd, source, fd, name, RENAME_NOREPLACE)

    def _swap(self, holder: DiskNode, fd: int, name: bytes, staged: bytes) -> None:
        staging = holder.disk.staging
        rename(staging.fd, staged, fd, name, RENAME_EXCHANGE)
        if inode_of(os.lstat(staged, dir_fd=staging.fd)) != holder.inode:
            rename(staging.fd, staged, fd, name, RENAME_EXCHANGE)
            raise _ChangedError

    def _set_aside(self, node: DiskNode, staged: bytes) -> None:
        if len(node.places) > 1:
            node.disk.staging.discard(staged)
        else:
            node.parked = staged

    def _remove_parked(self, directory: DiskNode) -> None:
        disk, staging = directory.disk, directory.disk.staging
        try:
            staging.discard(directory.parked)
        except OSError:  # A command put something in it as it went.
            name = b"recovered-%d" % directory.id
            try:
                rename(staging.fd, directory.parked, disk.root_fd, name, RENAME_NOREPLACE)
            except OSError as error:
                reason = f"a removed directory's files were not kept: {error.strerror}"
                self.failed[disk.top.path(name)] = reason
            else:
                log.warning("kept what was in a removed directory as %s", name.decode())

    def _forget(self, node: DiskNode) -> None:
        if node in self._open:
            os.close(self._open.pop(node))
        self._unlocked.discard(node)
        self._watcher.forget(node)
        if node.inode:
            node.disk.unindex(node)

    def _directory(self, directory: DiskNode) -> int:
        fd = self._open.get(directory)
        if fd is None:
            fd = self._open[directory] = directory.disk.open(directory)
            if directory.mode & 0o300 != 0o300 and not os.access(
                ".", os.W_OK | os.X_OK, dir_fd=fd, effective_ids=True
            ):
                os.fchmod(fd, directory.mode | 0o300)
                self._unlocked.add(directory)
        return fd

    def _close(self, directory: DiskNode) -> None:
        fd = self._open.pop(directory)
        with contextlib.suppress(OSError):
            if directory in self._unlocked:
                self._unlocked.remove(directory)
                os.fchmod(fd, directory.mode)
            os.utime(fd, ns=(directory.mtime_ns, directory.mtime_ns))
        os.close(fd)


def _chmod(parent_fd: int, name: bytes, mode: int) -> None:
    fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent_fd)
    try:
        os.chmod(f"/proc/self/fd/{fd}", mode)
    finally:
        os.close(fd)


def _remove_tree(parent_fd: int, name: bytes) -> None:
    try:
        os.unlink(name, dir_fd=parent_fd)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        for *_, fd in os.fwalk(name, dir_fd=parent_fd):
            os.fchmod(fd, 0o700)  # Go makes its caches read-only.
        shutil.rmtree(os.fsdecode(name), dir_fd=parent_fd)


def _remove_specials(fd: int) -> None:
    for name in os.listdir(fd):
        if stat.S_IFMT(os.lstat(name, dir_fd=fd).st_mode) not in KINDS:
            os.unlink(name, dir_fd=fd)
