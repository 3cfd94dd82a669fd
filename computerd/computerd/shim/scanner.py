"""Reads what commands have done to the directory into the replica's journal.

A scan follows the marks that events have left. It may race with commands, since whatever they
change is marked again, and `capture` decides when the scans add up to one instant.

Things are matched by inode, so that a rename is a rename and hard links stay one file. What
cannot be read is never taken for deleted: it stays as it was, and is reported.
"""

import errno
import os
import stat
from collections import deque
from collections.abc import Iterable, Mapping

from computer_protocol import limits
from computer_protocol.tree import CONTENT, MODE, MTIME, OWNER, Kind, clamp_time

from ..linux import OPEN_DIRECTORY
from ..owners import GROUPS, USERS
from ..replica.replica import Replica
from ..replica.tree import DIRECTORY
from .content import FileCopy, Reader
from .disk import KINDS, OPEN_FILE, DiskNode, born_ns, ids_of, inode_of, is_racy
from .inotify import STAT, TAKEN, WRITTEN, Marks, Watcher
from .spill import Spill

_MOST_CHANGES = 1_000_000  # Safely within what the host takes in one commit.
_MOST_PASSES = 8
_MOST_RECENT = 500


class _RacedError(Exception):
    """The name is changing under the scan, so it is left for the next."""


class Scanner:
    def __init__(
        self,
        replica: Replica[DiskNode],
        watcher: Watcher,
        spill: Spill,
        reader: Reader,
        marks: Marks,
    ) -> None:
        self.failed: dict[tuple[DiskNode, bytes], OSError] = {}
        self.recent: deque[tuple[DiskNode, bytes]] = deque(maxlen=_MOST_RECENT)  # Files' names.
        self._replica = replica
        self.tree = replica.tree
        self.watcher = watcher
        self.spill = spill
        self.reader = reader
        self.marks = marks
        self._later = Marks()
        self._vanished: list[DiskNode] = []

    def mark_open_files(self, files: Mapping[int, bool]) -> None:
        """Look at these inodes, and read the true ones whatever their times say."""
        for inode, mapped in files.items():
            self._mark_file(self.spill.with_inode(inode), mapped)

    def _mark_file(self, nodes: Iterable[DiskNode], is_suspect: bool) -> None:
        for node in nodes:
            if node.kind is Kind.FILE:
                if is_suspect:
                    self.marks.suspect.add(node)
                for place in node.places:
                    self.marks.add(*place, STAT)

    def _mark_twins(self, node: DiskNode, bits: int) -> None:
        """A file that is linked into two folders is a node in each, and an event names only one."""
        if bits & ~STAT and len(self.tree.tops) > 1:
            twins = [each for each in self.spill.with_inode(node.inode) if each is not node]
            self._mark_file(twins, bool(bits & WRITTEN))

    def scan(self) -> bool:
        """Returns False if it stopped early, because a commit can hold no more."""
        for directory in self.watcher.unwatched:
            self.marks.add_whole(directory)
        self._retry_failures()
        # A node that has gone may only have moved, with the event for its new name still queued.
        # Burying it would turn a rename into a removal and a copy. So we collect events again.
        for _ in range(_MOST_PASSES):
            vanished = len(self._vanished)
            self.watcher.collect(self.marks)
            complete = self._follow_marks()
            if not any(not node.places for node in self._vanished[vanished:]):
                break
        freed = any(not node.places for node in self._vanished)
        self._bury_vanished()
        if complete and (self._later or (freed and self.failed)):
            self.marks.take(self._later)
            self._retry_failures()  # There may be room for them now.
            complete = self._follow_marks()
            self._bury_vanished()
        self._carry_over()
        return complete

    def _retry_failures(self) -> None:
        failed, self.failed = self.failed, {}
        for directory, name in failed:
            self.marks.add(directory, name, WRITTEN)
            if not name:
                self.marks.add_whole(directory)

    def _follow_marks(self) -> bool:
        """A directory that has moved cannot be opened until the scan has seen where it went."""
        marks, misplaced = self.marks, Marks()
        while True:
            progress = False
            while marks.names:
                if len(self.tree.dirty) > _MOST_CHANGES and all(n.places for n in self._vanished):
                    marks.take(misplaced)
                    return False
                directory = next(iter(marks.names))
                names, whole = marks.names.pop(directory), directory in marks.whole
                marks.whole.discard(directory)
                if self._scan_directory(directory, names, whole):
                    progress = True
                    self.spill.trim(marks)
                else:
                    misplaced.names[directory] = misplaced.names.get(directory, {}) | names
                    if whole:
                        misplaced.whole.add(directory)
            marks.take(misplaced)
            if not (progress and marks):
                return True

    def _scan_directory(self, directory: DiskNode, names: dict[bytes, int], whole: bool) -> bool:
        if not directory.inode:
            return True
        try:
            fd = directory.disk.open(directory)
        except FileNotFoundError:
            return False
        except OSError as error:
            self.failed[directory, b""] = error.with_traceback(None)
            return True
        try:
            if whole:
                self.watcher.assign(directory, self.watcher.watch(fd))
                listed = map(os.fsencode, os.listdir(fd))
                names = dict.fromkeys([*directory.children, *listed], 0) | names
            staging = (
                directory.disk.staging.name_in_folder if directory is directory.disk.top else b""
            )
            for name, bits in names.items():
                if name and name != staging:
                    self._try_name(directory, fd, name, bits | STAT if whole else bits)
            self._refresh_attributes(directory, os.fstat(fd))
        except OSError as error:
            self.failed[directory, b""] = error.with_traceback(None)
        finally:
            os.close(fd)
        return True

    def _try_name(self, parent: DiskNode, fd: int, name: bytes, bits: int) -> None:
        try:
            self._scan_name(parent, fd, name, bits)
        except (_RacedError, FileNotFoundError):
            self._later.add(parent, name, bits)
        except OSError as error:
            self.failed[parent, name] = error.with_traceback(None)

    def _scan_name(self, parent: DiskNode, fd: int, name: bytes, bits: int) -> None:
        holder = parent.children.get(name)
        if (is_ephemeral := self.tree.is_ephemeral(parent, name)) and not holder:
            return
        try:
            status = os.lstat(name, dir_fd=fd)
            kind = KINDS.get(stat.S_IFMT(status.st_mode))
        except FileNotFoundError:
            kind = None
        if is_ephemeral and holder and kind and not self._is_still(holder, fd, name, status):
            kind = None
        if kind is None:  # FIFOs and their kin stay in the container.
            if holder:
                self._unlink(parent, name, bits)
            elif bits & WRITTEN and not bits & TAKEN:
                # A handle was written to under a name that is gone. The file may have another.
                self.marks.unseen_links = True
            return
        if holder and holder.inode == inode_of(status) and holder.kind is kind:
            node: DiskNode | None = holder
        else:
            node = self._recognise(parent, fd, name, status, kind)
        if kind is Kind.SYMLINK:
            target = os.readlink(name, dir_fd=fd)
            node = node if node and node.content == target else None
            node = node or self._create(parent, kind, status, target)
            node.stamp(status)
        elif kind is DIRECTORY:
            if node is None and len(parent.names()) >= limits.MAX_DEPTH - 1:
                raise OSError(errno.ENAMETOOLONG, f"it is over {limits.MAX_DEPTH} levels deep")
            node = node or self._create(parent, kind, status)
            if bits & ~(WRITTEN | STAT) or not node.watch or node is not holder:
                self._check_watch(node, fd, name)
        elif node is None or self._may_differ(node, status, bits):
            try:
                node, status = self._read_file(parent, node, fd, name, status)
            except OSError:
                # It has moved here, and cannot be read. Left with no name, it would be deleted.
                if node and node is not holder:
                    self._link(parent, name, node, bits)
                raise
        if node is not holder:
            self._link(parent, name, node, bits)
        parent.disk.identify(node, inode_of(status))
        self._refresh_attributes(node, status)
        if kind is DIRECTORY:
            return
        self.recent += node.places
        if len(node.places) < status.st_nlink:
            self.marks.linked[node] = status.st_nlink
            self._mark_twins(node, bits)
        elif len(node.places) > status.st_nlink and node is not holder:
            for place in node.places:
                if place != (parent, name):
                    self.marks.add(*place)

    def _recognise(
        self, parent: DiskNode, fd: int, name: bytes, status: os.stat_result, kind: Kind
    ) -> DiskNode | None:
        """The node that has come to this name, unless its inode's number was only reused."""
        found = self.spill.with_inode(inode_of(status))
        node = next((each for each in found if each.disk is parent.disk), None)
        if node is None or node.kind is not kind or node.parked or node is node.disk.top:
            return None
        if kind is DIRECTORY:
            watch = self._watch_on(fd, name)  # One that cannot be read has none to tell it by.
            same = watch == node.watch or (not watch and node in self.marks.moved)
            return node if same else None
        if node.has_content_of(status):
            return node
        # `mv a b; sed -i ... b` frees the number that `a` had, and the next new file gets it.
        may_be_same = node in self.marks.moved or status.st_nlink > 1
        return node if may_be_same and born_ns(fd, name) <= node.ctime_ns else None

    def _is_still(self, node: DiskNode, fd: int, name: bytes, status: os.stat_result) -> bool:
        """Whether this is the node itself, and not something new that has reused its number."""
        if (node.inode, node.kind) != (inode_of(status), KINDS[stat.S_IFMT(status.st_mode)]):
            return False
        if node.kind is DIRECTORY:
            return not node.watch or self._watch_on(fd, name) in (0, node.watch)
        return born_ns(fd, name) <= node.ctime_ns

    def _check_watch(self, directory: DiskNode, fd: int, name: bytes) -> None:
        """One that is new, or was removed and created again, has had no events, so it is listed."""
        if not directory.watch or self._watch_on(fd, name) != directory.watch:
            self.marks.add_whole(directory)

    def _watch_on(self, parent_fd: int, name: bytes) -> int:
        try:
            fd = os.open(name, OPEN_DIRECTORY, dir_fd=parent_fd)
        except OSError:
            return 0
        try:
            return self.watcher.watch(fd)
        finally:
            os.close(fd)

    def _may_differ(self, node: DiskNode, status: os.stat_result, bits: int) -> bool:
        if bits & WRITTEN or node in self.marks.suspect or not node.has_content_of(status):
            return True
        # With events to go by, a change of ctime alone is a rename, a link or a chmod. The node
        # keeps its old ctime, so that it is read after all if the events turn out to be in doubt.
        in_doubt = bits & STAT or self.marks.unseen_links
        return bool(in_doubt) and (node.racy or node.ctime_ns != status.st_ctime_ns)

    def _read_file(
        self,
        parent: DiskNode,
        node: DiskNode | None,
        parent_fd: int,
        name: bytes,
        seen: os.stat_result,
    ) -> tuple[DiskNode, os.stat_result]:
        if seen.st_size > limits.MAX_FILE_SIZE:
            raise OSError(errno.EFBIG, f"a file may hold at most {limits.MAX_FILE_SIZE} bytes")
        fd = os.open(name, OPEN_FILE, dir_fd=parent_fd)
        try:
            status = os.fstat(fd)
            if inode_of(status) != inode_of(seen) or not stat.S_ISREG(status.st_mode):
                raise _RacedError
            self._check_room(status.st_size - (node.size if node else 0), 0 if node else 1)
            racy = is_racy(status)  # As of now: the read may be long.
            copy = self.reader.read(node, fd, status.st_size)
        finally:
            os.close(fd)
        node = node or self._create(parent, Kind.FILE, status)
        node.ctime_ns, node.racy = status.st_ctime_ns, racy
        self._set_content(node, copy)
        self.marks.suspect.discard(node)
        return node, status

    def _set_content(self, node: DiskNode, copy: FileCopy) -> None:
        self.tree.dirty.bytes += copy.size - node.size
        node.size = copy.size
        node.unsaved = copy if copy.content != node.content else None
        if node.unsaved:
            self.tree.mark(node, CONTENT | MTIME)

    def _create(
        self, parent: DiskNode, kind: Kind, status: os.stat_result, target: bytes = b""
    ) -> DiskNode:
        self._check_room(len(target), 1)
        mode, mtime_ns = stat.S_IMODE(status.st_mode), clamp_time(status.st_mtime_ns)
        inherited = parent.group if parent.mode & stat.S_ISGID else 0  # Even if the disk lacks it.
        owner, group = USERS.stored(status.st_uid), GROUPS.stored(status.st_gid, inherited)
        node = self.tree.create(kind, mode, mtime_ns, target, owner, group)
        node.disk, node.ids = parent.disk, ids_of(status)
        return node

    def _check_room(self, size: int, files: int) -> None:
        if not self._replica.room_for(size, files):
            raise OSError(errno.ENOSPC, "it does not fit the workspace's quota")

    def _refresh_attributes(self, node: DiskNode, status: os.stat_result) -> None:
        mode, mtime_ns = stat.S_IMODE(status.st_mode), clamp_time(status.st_mtime_ns)
        if mode != node.mode:
            node.mode = mode
            self.tree.mark(node, MODE)
        if mtime_ns != node.mtime_ns:
            node.mtime_ns = mtime_ns
            if not self._may_hold_ephemeral(node):
                self.tree.mark(node, MTIME)
        if (ids := ids_of(status)) != node.ids:
            owner = node.owner if ids[0] == node.ids[0] else USERS.stored(ids[0], node.owner)
            group = node.group if ids[1] == node.ids[1] else GROUPS.stored(ids[1], node.group)
            node.ids, node.owner, node.group = ids, owner, group
            self.tree.mark(node, OWNER)

    def _may_hold_ephemeral(self, node: DiskNode) -> bool:
        """Ephemeral names move its time, so that is stored only when a stored name changes too."""
        if not (rule := self.tree.ephemeral) or node.kind is not DIRECTORY:
            return False
        return (path := self.tree.path(node)) in rule.parents or rule.covers(path)

    def _link(self, parent: DiskNode, name: bytes, node: DiskNode, bits: int) -> None:
        if node.kind is DIRECTORY and node.places:
            if node is parent or node in parent.ancestors():
                raise _RacedError
            self._take(*node.places[0])
        if name in parent.children:
            self._unlink(parent, name, bits)
        self.tree.link(parent, name, node)
        if self._may_hold_ephemeral(parent):
            self.tree.mark(parent, MTIME)
        for directory in self.tree.near_ephemeral(node):  # It may have brought files there.
            for each in [n for n in directory.children if self.tree.is_ephemeral(directory, n)]:
                self._unlink(directory, each, 0)
                self.marks.add(directory, each)  # In case the directory has moved on.

    def _take(self, parent: DiskNode, name: bytes) -> DiskNode:
        for directory in self.tree.near_ephemeral(parent.children[name]):
            self.marks.add_whole(directory)  # Under a new path, it may have more to store.
        if self._may_hold_ephemeral(parent):
            self.tree.mark(parent, MTIME)
        return self.tree.unlink(parent, name)

    def _unlink(self, parent: DiskNode, name: bytes, bits: int) -> None:
        node = self._take(parent, name)
        self._vanished.append(node)
        for place in node.places:  # It may have been written through the name that has gone.
            self.marks.add(*place, bits & WRITTEN | STAT)
        self._mark_twins(node, bits)

    def _bury_vanished(self) -> None:
        todo, self._vanished = self._vanished, []
        for node in todo:
            if node.inode and not node.places:
                for name in list(node.children):
                    todo.append(child := self.tree.unlink(node, name))
                    for place in child.places:
                        self._later.add(*place, STAT)
                self.tree.uncount(node)
                node.disk.unindex(node)
                self.watcher.forget(node)

    def _carry_over(self) -> None:
        marks = self.marks
        marks.take(self._later)
        marks.names = {
            directory: names for directory, names in marks.names.items() if directory.inode
        }
        marks.whole.intersection_update(marks.names)
        if not marks:
            marks.moved.clear()
            marks.suspect.clear()
        self.failed = {place: error for place, error in self.failed.items() if place[0].inode}
