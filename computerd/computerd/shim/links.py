"""Finds the writes that went through a hard link which the scanner never saw.

After `cp -al src tmp; echo new >tmp/a; rm -r tmp`, no event names `src/a`, and only its ctime has
moved. So when such a link may have existed, we sweep: every file's ctime is compared with the one
on record. `inotify` says when that is so inside the workspace, and `outside` beyond it. A command
that only reads, edits, creates, renames or removes files costs no sweep.
"""

import os
from collections.abc import Iterator

from ..replica.tree import DIRECTORY, Tree
from .disk import Disk, DiskNode, inode_of
from .inotify import STAT, Marks, Watcher
from .outside import Outside
from .scanner import Scanner
from .spill import Spill


class UnseenLinks:
    def __init__(
        self,
        tree: Tree[DiskNode],
        disk: Disk,
        spill: Spill,
        marks: Marks,
        watcher: Watcher,
        scanner: Scanner,
        outside: Outside,
    ) -> None:
        self._tree = tree
        self._disk = disk
        self._spill = spill
        self._marks = marks
        self._watcher = watcher
        self._scanner = scanner
        self._outside = outside
        self._swept = 0

    def are_possible(self) -> bool:
        linked = self._marks.linked
        if any(0 < len(node.places) < count for node, count in linked.items()):
            self._outside.watch_writes()
        linked.clear()
        return self._marks.unseen_links or self._outside.may_have_changed()

    def outside_has_events(self) -> bool:
        return self._outside.drain()

    def sweep(self) -> int:
        """Mark each file that may have changed. Returns how many files there are."""
        self._outside.rearm()
        self._marks.unseen_links, self._swept = False, 0
        for place in self._changed(racy_too=True):
            self._marks.add(*place, STAT)
        return self._swept

    def any_missed(self) -> bool:
        """Whether a file has changed and no event says so. Commands may be running again."""
        if not self.are_possible():
            return False
        changed = list(self._changed(racy_too=False))
        self._watcher.collect(self._marks)
        names = self._marks.names
        return any(name not in names.get(directory, ()) for directory, name in changed)

    def _changed(self, racy_too: bool) -> Iterator[tuple[DiskNode, bytes]]:
        failed = self._scanner.failed  # These are reported, and tried at every scan.
        for directory in [node for node in self._tree.nodes.values() if node.kind is DIRECTORY]:
            if not directory.inode or (directory, b"") in failed:
                continue
            try:
                fd = self._disk.open(directory)
            except OSError as error:  # If it has just moved, its files have yet to be checked.
                self._marks.unseen_links |= isinstance(error, FileNotFoundError)
                continue
            try:
                for name, inode, ctime_ns, racy in self._spill.stamps(directory):
                    self._swept += 1
                    try:
                        status = os.lstat(name, dir_fd=fd)
                    except FileNotFoundError:
                        status = None
                    except OSError:
                        continue
                    if status and status.st_ctime_ns == ctime_ns and not (racy and racy_too):
                        continue
                    if (directory, name) not in failed:
                        # So has one that is no longer here.
                        self._marks.unseen_links |= not status or inode_of(status) != inode
                        yield directory, name
            finally:
                os.close(fd)
