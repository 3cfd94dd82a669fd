"""Follows the workspace's own directory, which unlike a mount a command can move or replace."""

import contextlib
import os

from .disk import OPEN_DIRECTORY, Disk, DiskNode, inode_of


class Root:
    def __init__(self, path: str, node: DiskNode, disk: Disk) -> None:
        self._path = path
        self._node = node
        self._disk = disk

    def is_in_place(self) -> bool:
        try:
            return inode_of(os.lstat(self._path)) == self._node.inode
        except OSError:
            return False

    def restore(self) -> None:
        """If nothing is at the path, bring the directory back, or create another."""
        if os.path.lexists(self._path):
            return
        fd = self._disk.root_fd
        with contextlib.suppress(OSError):
            if os.fstat(fd).st_nlink:
                os.rename(os.readlink(f"/proc/self/fd/{fd}"), self._path)
            else:
                os.mkdir(self._path)

    def follow(self) -> bool:
        """Returns whether another directory was at the path, and is now the root."""
        if self.is_in_place():
            return False
        try:
            fd = os.open(self._path, OPEN_DIRECTORY)
        except OSError:
            return False
        os.close(self._disk.root_fd)
        self._disk.root_fd = fd
        self._disk.index(self._node, os.fstat(fd))
        return True
