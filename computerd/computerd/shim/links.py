"""Finds the writes that went through a hard link which the scanner never saw.

After `cp -al src tmp; echo new >tmp/a; rm -r tmp`, no event names `src/a`, and only its ctime has
moved. So when such a link may have existed, we sweep: every file's ctime is compared with the one
on record. `inotify` says when that is so inside the workspace, and `outside` beyond it. A command
that only reads, edits, creates, renames or removes files costs no sweep. But nothing watches an
ephemeral folder, so where there may be one, every capture sweeps the stored files.

In a large tree a sweep is too slow for a pause. There, only the files that were scanned lately are
swept, as they are the ones likely to change next. The rest are confirmed afterwards: if a ctime is
still the one on record, the file was also unchanged during the pause.
"""

import os
from collections.abc import Iterator

from ..replica.tree import DIRECTORY
from .disk import DiskNode, inode_of
from .inotify import STAT
from .outside import Outside
from .scanner import Scanner


class UnseenLinks:
    def __init__(self, scanner: Scanner, outside: Outside) -> None:
        self._marks = scanner.marks
        self._scanner = scanner
        self._outside = outside
        self._swept = 0
        self._recent: set[tuple[DiskNode, bytes]] | None = None  # The last sweep, if partial.

    def are_possible(self) -> bool:
        linked = self._marks.linked
        if any(0 < len(node.places) < count for node, count in linked.items()):
            self._outside.watch_writes()
        linked.clear()
        return self._marks.unseen_links or self._outside.may_have_changed()

    def sweep(self) -> int:
        """Mark each file that may have changed. Returns how many files there are."""
        self._outside.rearm()
        self._marks.unseen_links, self._swept, self._recent = False, 0, None
        for directory, name in self._changed(racy_too=True):
            if name:
                self._marks.add(directory, name, STAT)
        return self._swept

    def sweep_recent(self) -> None:
        """Mark only the files that were scanned lately. `confirm` must follow."""
        self._outside.rearm()
        self._marks.unseen_links, self._recent = False, set(self._scanner.recent)
        for place in self._recent:
            self._marks.add(*place, STAT)

    def confirm(self) -> bool:
        """Whether the files that `sweep_recent` left out are unchanged. Commands may be running."""
        if (recent := self._recent) is None:
            return True
        self._recent = None
        self._marks.unseen_links = True  # Racy files are left for the next sweep.
        return all(place in recent for place in self._changed(racy_too=False))

    def _changed(self, racy_too: bool) -> Iterator[tuple[DiskNode, bytes]]:
        failed = self._scanner.failed  # These are reported, and tried at every scan.
        nodes = self._scanner.tree.nodes.values()
        for directory in [node for node in nodes if node.kind is DIRECTORY]:
            if not directory.inode or (directory, b"") in failed:
                continue
            try:
                fd = directory.disk.open(directory)
            except FileNotFoundError:  # It has just moved, and its files have yet to be checked.
                self._marks.unseen_links = True
                yield directory, b""
                continue
            except OSError:
                continue
            try:
                for name, inode, ctime_ns, racy in self._scanner.spill.stamps(directory):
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
                        # If it has left this name, we could not check it, and must sweep again.
                        self._marks.unseen_links |= not status or inode_of(status) != inode
                        yield directory, name
            finally:
                os.close(fd)
