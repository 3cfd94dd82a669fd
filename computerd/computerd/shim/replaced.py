"""Files that the host replaced or removed, kept aside until nobody can be writing to them.

A command may have had one open, or written to it an instant before. What it wrote must not be
lost: a removed file goes back to its name, and a replaced one is committed as a conflict.
"""

import contextlib
import fcntl
import os
import time
from dataclasses import dataclass

from computer_protocol.local_files import has_content
from computer_protocol.tree import CONTENT, Kind, clamp_time
from computer_protocol.units import is_companion

from ..linux import OPEN_DIRECTORY, RENAME_NOREPLACE
from ..replica.cache import Cache
from ..replica.tree import Tree
from .content import EMPTY, read_file
from .disk import OPEN_FILE, Disk, DiskNode, rename

# How long a file is kept where the filesystem cannot say whether it is open.
_BENEFIT_OF_DOUBT = 600.0


@dataclass
class _Held:
    disk: Disk
    name: bytes
    since: float
    path: list[bytes] | None
    content: bytes
    was_open: bool = False


class ReplacedFiles:
    def __init__(self, tree: Tree[DiskNode], cache: Cache) -> None:
        self.held: dict[DiskNode, _Held] = {}
        self._tree = tree
        self._cache = cache

    def hold(self, node: DiskNode, name: bytes, path: list[bytes] | None) -> None:
        """Take over the staged file that was `node`. A removed one has a `path` to go back to."""
        if node.kind is not Kind.FILE:
            _discard(node.disk, name)
            return
        stray = self._tree.stray_from(node)
        stray.racy = node.racy
        self.held[stray] = _Held(node.disk, name, time.monotonic(), path, node.content)

    def examine(self) -> None:
        for stray, held in list(self.held.items()):
            try:
                finished = self._examine(stray, held)
            except FileNotFoundError:
                finished = True
            except OSError:
                finished = time.monotonic() - held.since > _BENEFIT_OF_DOUBT
            if finished:
                _discard(held.disk, held.name)
                del self.held[stray]

    def drop_untouched(self) -> None:
        """Let go of those with nothing to save. Not safe while a command could be opening one."""
        for stray, held in list(self.held.items()):
            with contextlib.suppress(OSError):
                if _is_untouched(stray, held):
                    _discard(held.disk, held.name)
                    del self.held[stray]

    def _examine(self, stray: DiskNode, held: _Held) -> bool:
        fd = os.open(held.name, OPEN_FILE, dir_fd=held.disk.staging.fd)
        try:
            is_open = _is_open_for_writing(fd, held)  # Asked first, so no write comes after.
            status = os.fstat(fd)
            # Writes through a mapping may not show in the mtime, so closing calls for a last look.
            just_closed, held.was_open = held.was_open and not is_open, is_open
            suspect = stray.racy or just_closed or not stray.has_content_of(status)
            if suspect and not has_content(fd, held.content):
                if self._put_back(held):
                    return True
                stray.unsaved = copy = read_file(fd, status.st_size, EMPTY, self._cache)
                stray.size, held.content = copy.size, copy.content
                self._tree.mark(stray, CONTENT)
            stray.mtime_ns, stray.racy = clamp_time(status.st_mtime_ns), False
            return not is_open
        finally:
            os.close(fd)

    def _put_back(self, held: _Held) -> bool:
        """Return a removed file to its path, recreating any directory that went with it."""
        if not held.path or is_companion(held.path[-1]):
            return False
        (*folders, name), held.path = held.path, None
        fd = os.dup(held.disk.root_fd)
        try:
            for folder in folders:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=fd)
                fd, parent_fd = os.open(folder, OPEN_DIRECTORY, dir_fd=fd), fd
                os.close(parent_fd)
            rename(held.disk.staging.fd, held.name, fd, name, RENAME_NOREPLACE)
        except OSError:
            return False
        finally:
            os.close(fd)
        return True


def _discard(disk: Disk, name: bytes) -> None:
    with contextlib.suppress(OSError):  # A command may have made staging read-only.
        disk.staging.discard(name)


def _is_untouched(stray: DiskNode, held: _Held) -> bool:
    fd = os.open(held.name, OPEN_FILE, dir_fd=held.disk.staging.fd)
    try:
        if held.was_open or _is_open_for_writing(fd, held):
            return False
        suspect = stray.racy or not stray.has_content_of(os.fstat(fd))
        return not suspect or has_content(fd, held.content)
    finally:
        os.close(fd)


def _is_open_for_writing(fd: int, held: _Held) -> bool:
    """The kernel refuses a read lease on a file that anyone has open, or mapped, for writing."""
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return time.monotonic() - held.since < _BENEFIT_OF_DOUBT
    return False
