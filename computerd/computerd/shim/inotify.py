"""Says where the scanner should look. Without inotify, or after an overflow, that is everywhere.

Each directory has a watch, and each event marks a name in it. An event is about a name, not a
file, which matters once a file has two: if a link is created, written to and removed, nothing
leads back to the file. So a name that comes and goes sets `Marks.unseen_links`.
"""

import contextlib
import os
import struct
import threading
from collections import deque
from collections.abc import Iterable, Iterator

from .. import linux
from .disk import DiskNode

MODIFY, ATTRIB, CLOSE_WRITE = 0x2, 0x4, 0x8
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, IGNORED, ISDIR = 0x4000, 0x8000, 0x40000000
ONLYDIR, DONT_FOLLOW, ONESHOT = 0x1000000, 0x2000000, 0x80000000

WRITTEN = MODIFY | CLOSE_WRITE  # Read the file again, whatever its timestamps say.
TAKEN = MOVED_FROM | DELETE
STAT = 0x10000  # Our own: there was no event, so read it again if its ctime has moved.

_MASK = WRITTEN | TAKEN | ATTRIB | MOVED_TO | CREATE
_EVENT = struct.Struct("iIII")


class Marks:
    """Names to look at, with their event bits, and directories to list in full."""

    def __init__(self) -> None:
        self.names: dict[DiskNode, dict[bytes, int]] = {}
        self.whole: set[DiskNode] = set()
        self.moved: set[DiskNode] = set()
        self.closed: set[DiskNode] = set()  # Someone had these open for writing, and has no more.
        # Files to read under whatever name they have next, since their inodes prove nothing.
        self.suspect: set[DiskNode] = set()
        # Any file may have been changed through a hard link that we never saw.
        self.unseen_links = False
        self.linked: dict[DiskNode, int] = {}  # The link counts of files with names yet to find.

    def __bool__(self) -> bool:
        return bool(self.names)

    def add(self, directory: DiskNode, name: bytes, bits: int = 0) -> None:
        names = self.names.setdefault(directory, {})
        names[name] = names.get(name, 0) | bits

    def add_whole(self, directory: DiskNode) -> None:
        self.names.setdefault(directory, {})
        self.whole.add(directory)

    def take(self, other: "Marks") -> None:
        for directory, names in other.names.items():
            self.names.setdefault(directory, {})
            for name, bits in names.items():
                self.add(directory, name, bits)
        self.whole |= other.whole
        other.names, other.whole = {}, set()


class Queue:
    """An inotify instance. The loop drains it while a scan, in a thread, takes its events."""

    def __init__(self) -> None:
        self.fd = open_queue()
        self._unparsed: deque[bytes] = deque()
        self._reading = threading.Lock()

    def drain(self) -> bool:
        """Empty the kernel's queue, which is short. Returns whether any events await `take`."""
        with self._reading, contextlib.suppress(OSError):
            while True:
                self._unparsed.append(os.read(self.fd, 1 << 16))
        return bool(self._unparsed)

    def take(self) -> Iterator[tuple[int, int, bytes]]:
        self.drain()
        return parse(self._unparsed.popleft() for _ in range(len(self._unparsed)))


class Watcher(Queue):
    def __init__(self) -> None:
        super().__init__()
        self.unwatched: set[DiskNode] = set()
        self._watched: dict[int, DiskNode] = {}
        self._new_names: set[tuple[int, bytes]] = set()  # The scanner may not have met these.

    def watch(self, directory_fd: int) -> int:
        """The watch on this directory, which is the same number for as long as it lives. Or 0."""
        path = b"/proc/self/fd/%d" % directory_fd
        return max(0, linux.libc.inotify_add_watch(self.fd, path, _MASK))

    def assign(self, directory: DiskNode, watch: int) -> None:
        if watch != directory.watch and self._watched.get(directory.watch) is directory:
            del self._watched[directory.watch]
        directory.watch = watch
        if watch:
            # A directory that has moved to another folder is a new node, with the same watch.
            if (former := self._watched.get(watch, directory)) is not directory:
                former.watch = 0
            self._watched[watch] = directory
            self.unwatched.discard(directory)
        else:
            self.unwatched.add(directory)

    def forget(self, directory: DiskNode) -> None:
        self.unwatched.discard(directory)
        if self._watched.get(directory.watch) is directory:
            del self._watched[directory.watch]
            linux.libc.inotify_rm_watch(self.fd, directory.watch)

    def collect(self, marks: Marks) -> None:
        new_names = self._new_names
        for watch, bits, name in self.take():
            if bits & OVERFLOW:
                for each in self._watched.values():
                    marks.add_whole(each)
            if bits & IGNORED or not (directory := self._watched.get(watch)):
                continue
            marks.add(directory, name, bits)
            if bits & ISDIR:  # A link can come and go in a new directory before it is watched.
                marks.unseen_links |= bool(bits & CREATE)
            elif bits & (TAKEN | CREATE | MOVED_TO):
                if (watch, name) in new_names and not bits & MOVED_FROM:
                    marks.unseen_links = True
                if not bits & TAKEN:
                    new_names.add((watch, name))
            if bits & (WRITTEN | TAKEN) and (node := directory.children.get(name)):
                if bits & CLOSE_WRITE:
                    marks.closed.add(node)
                if bits & MOVED_FROM:
                    marks.moved.add(node)
                # A deleted file frees its inode number, and a new file with it could pass for it.
                elif bits & WRITTEN or len(node.places) == 1:
                    marks.suspect.add(node)

    def mark_scanned(self) -> None:
        """Call when every mark has been followed."""
        if not self.drain():  # Otherwise a name may have gone before the scanner came to it.
            self._new_names.clear()


def open_queue() -> int:
    """A new inotify instance, or -1."""
    return int(linux.libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK))


def parse(blocks: Iterable[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """The watch, bits and name of each event."""
    for data in blocks:
        offset = 0
        while offset < len(data):
            watch, bits, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            yield watch, bits, data[offset - length : offset].rstrip(b"\0")
