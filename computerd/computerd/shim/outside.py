"""Notices when a file of the workspace may have been changed through a hard link outside it.

`ln a /tmp/a; echo new >/tmp/a` raises no event in the workspace. A watch on every file would see
it, but watches are scarce, and shared with the user's own tools. So we watch the other directories
of the same mount, which are the only places that a link can go. When a name appears in one, the
shim checks every file: see `links`.

Each watch fires once, and is set again at the next scan, so work in /tmp costs next to nothing.
A folder that is a mount of its own has no outside.
"""

import os

from .. import linux
from . import inotify
from .disk import Disk

_MOST_DIRECTORIES = 10_000
_DIRECTORIES_AT_ONCE = 1000  # So that a large image does not hold up the first command.
_ARRIVALS = inotify.CREATE | inotify.MOVED_TO
_ONCE = inotify.ONESHOT | inotify.DONT_FOLLOW | inotify.ONLYDIR


class Outside(inotify.Queue):
    def __init__(self) -> None:
        super().__init__()
        self._left_out = linux.mount_points()
        self._folders: set[bytes] = set()
        self._events = _ARRIVALS
        self._paths: dict[int, bytes] = {}  # By watch.
        self._todo: list[bytes] = []
        self._gave_up = False  # There is too much to watch, so anything may happen at any time.

    def add(self, disk: Disk) -> None:
        """Watch the rest of this folder's mount, but not the folder or its staging."""
        path, mounts = os.fsencode(disk.path), linux.mount_points()
        self._folders.add(path)
        self._left_out |= {*mounts, os.fsencode(os.path.realpath(disk.staging.path))}
        if path not in mounts:
            above = [each for each in mounts if _is_within(path, each)]
            self._todo.append(max(above, key=len, default=b"/"))
            self._gave_up |= self.fd < 0

    def remove(self, disk: Disk) -> None:
        """A folder that is no longer shown may be part of another's outside."""
        self._folders.remove(path := os.fsencode(disk.path))
        if os.path.dirname(path) in self._paths.values():
            self._todo.append(os.path.dirname(path))

    @property
    def is_arming(self) -> bool:
        return bool(self._todo) and not self._gave_up

    def may_have_changed(self) -> bool:
        """Whether anything may have happened out there since the last `rearm`."""
        return self._gave_up or bool(self._todo) or self.drain()

    def watch_writes(self) -> None:
        """Some file has a link out there already, so from now on a write counts too."""
        if self._events == _ARRIVALS and self.fd >= 0:
            self._events |= inotify.WRITTEN | inotify.ATTRIB
            self._todo += self._paths.values()

    def rearm(self) -> None:
        for watch, bits, _ in self.take():
            if bits & inotify.OVERFLOW:
                self._todo += self._paths.values()
            elif path := self._paths.pop(watch, None):
                self._todo.append(path)
        for _ in range(_DIRECTORIES_AT_ONCE):
            if not self.is_arming:
                break
            self._arm(self._todo.pop())
        if self._gave_up:
            for watch in self._paths:
                linux.libc.inotify_rm_watch(self.fd, watch)
            self._paths, self._todo = {}, []

    def _arm(self, directory: bytes) -> None:
        """Watch it, and queue the directories in it that are new, or that have moved there."""
        self._watch(directory)
        try:
            with os.scandir(directory) as entries:
                below = [each.path for each in entries if each.is_dir(follow_symlinks=False)]
        except OSError:
            return
        self._todo += [path for path in below if path not in self._left_out and self._watch(path)]

    def _watch(self, path: bytes) -> bool:
        """Returns whether it had no watch under this path."""
        if any(_is_within(path, folder) for folder in self._folders):
            return False
        try:
            watch = linux.checked(linux.libc.inotify_add_watch(self.fd, path, self._events | _ONCE))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        except OSError:
            self._gave_up = True
            return False
        last, self._paths[watch] = self._paths.get(watch), path
        self._gave_up |= len(self._paths) > _MOST_DIRECTORIES
        return last != path


def _is_within(path: bytes, folder: bytes) -> bool:
    return (path + b"/").startswith(folder.rstrip(b"/") + b"/")
