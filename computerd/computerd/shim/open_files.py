"""Finds the files that commands have open for writing, which can change with no inotify event.

A write through a shared mapping raises none, and one to a file whose name was removed raises it
under a name that leads nowhere. /proc says who holds what. A process that has not run since the
last look has changed nothing, so an idle server costs only the check that it is idle.
"""

import contextlib
import mmap
import os
import re
import stat
from collections.abc import Callable
from typing import NamedTuple

from ..processes import opened_for
from . import threads
from .disk import Disk, inode_of, pack_inode
from .threads import Threads, read_proc

_SHARED_MAPPING = re.compile(rb" .(.).s \w+ (\w+):(\w+) (\d+) +(/.*)")
_MOUNT_ID = re.compile(rb"mnt_id:\t(\d+)")


class _Holdings(NamedTuple):
    files: dict[int, bool]  # By inode: whether it can change and leave its times as they were.
    hidden: bool  # /proc would not say.


class _Folder(NamedTuple):
    prefix: bytes
    device: int
    mount: list[bytes]
    times_follow_mappings: bool


class OpenFiles:
    def __init__(self, is_known: Callable[[int], bool]) -> None:
        # Files that may have changed, as in `_Holdings.files`. The scanner empties it.
        self.due: dict[int, bool] = {}
        self.hidden_process_ran = False
        self._folders: dict[Disk, _Folder] = {}
        self._is_known = is_known
        self._threads: Threads = {}
        self._holdings: dict[int, _Holdings] = {}

    def add(self, disk: Disk) -> None:
        self._folders[disk] = _Folder(
            os.fsencode(disk.path) + b"/",
            os.fstat(disk.root_fd).st_dev,
            _MOUNT_ID.findall(read_proc(f"/proc/self/fdinfo/{disk.root_fd}")),
            _times_follow_mappings(disk.staging.fd),
        )

    def remove(self, disk: Disk) -> None:
        del self._folders[disk]

    def update(self, now: Threads) -> None:
        """Add to `due` what each process that has run holds now, or held at the last look."""
        ran = {thread.pid for thread in threads.active(self._threads, now).values()}
        self._threads = now
        for pid in ran:
            if last := self._holdings.pop(pid, None):
                self._note(last)
        # Any living thread will do: the first has no descriptors left once it has exited.
        alive = {each.pid: tid for tid, each in now.items() if each.state not in b"ZX"}
        for pid in ran & alive.keys():
            self._holdings[pid] = self._look_at(alive[pid])
            self._note(self._holdings[pid])

    def held_by(self, pid: int) -> list[bool]:
        """For each file of the tree that it holds, whether it may be mapped for writing."""
        files = self._holdings[pid].files if pid in self._holdings else {}
        return [mapped for inode, mapped in files.items() if self._is_known(inode)]

    def inodes_of(self, pid: int) -> list[int]:
        files = self._holdings[pid].files if pid in self._holdings else {}
        return list(filter(self._is_known, files))

    def _note(self, holdings: _Holdings) -> None:
        self.hidden_process_ran |= holdings.hidden
        for inode, mapped in holdings.files.items():
            if self._is_known(inode):
                self.due[inode] = mapped or self.due.get(inode, False)

    def _look_at(self, tid: int) -> _Holdings:
        files: dict[int, bool] = {}
        try:
            for fd in os.listdir(f"/proc/{tid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    self._add_descriptor(files, tid, fd)
            with open(f"/proc/{tid}/maps", "rb") as maps:
                lines = [line for line in maps.read().split(b"\n") if b"s " in line]
        except OSError as error:
            return _Holdings(files, isinstance(error, PermissionError))
        for match in filter(None, map(_SHARED_MAPPING.search, lines)):
            access, major, minor, number, path = match.groups()
            # On btrfs and overlayfs, the device here is not the one that stat gives.
            devices = {each.device for each in self._folders.values()}
            devices.add(os.makedev(int(major, 16), int(minor, 16)))
            inodes = [pack_inode(device, int(number)) for device in devices]
            if self._folder_of(path):
                with contextlib.suppress(OSError):
                    inodes.append(inode_of(os.lstat(path)))
            for inode in inodes:
                files[inode] = access == b"w" or files.get(inode, False)
        return _Holdings(files, False)

    def _add_descriptor(self, files: dict[int, bool], tid: int, number: str) -> None:
        link = f"/proc/{tid}/fd/{number}"
        access = opened_for(link)
        if not access & stat.S_IWUSR or not (path := os.readlink(link.encode())).startswith(b"/"):
            return
        # The file may be on a FUSE mount whose server we have paused, and a stat would then hang.
        # So we look only at files on our own folders' mounts.
        if folder := self._folder_of(path) or self._folder_beside(f"/proc/{tid}/fdinfo/{number}"):
            inode = inode_of(os.stat(link))
            # A mapping may have come and gone since the last look.
            unmarked = bool(access & stat.S_IRUSR) and not folder.times_follow_mappings
            files[inode] = unmarked or files.get(inode, False)

    def _folder_of(self, path: bytes) -> _Folder | None:
        return next((each for each in self._folders.values() if path.startswith(each.prefix)), None)

    def _folder_beside(self, info: str) -> _Folder | None:
        """One on the same mount as an open file, which may be a link to a file in it."""
        mount = _MOUNT_ID.findall(read_proc(info))
        return next((each for each in self._folders.values() if each.mount == mount), None)


def _times_follow_mappings(directory_fd: int) -> bool:
    """Whether the first write through a mapping moves a file's mtime here. On tmpfs it need not."""
    try:
        fd = os.open("probe", os.O_RDWR | os.O_CREAT, 0o600, dir_fd=directory_fd)
        try:
            os.unlink("probe", dir_fd=directory_fd)
            os.write(fd, b"\0")
            os.utime(fd, ns=(0, 0))
            with mmap.mmap(fd, 1) as mapping:
                mapping[0] += 1
                return os.fstat(fd).st_mtime_ns != 0
        finally:
            os.close(fd)
    except OSError:
        return False
