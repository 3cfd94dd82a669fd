"""Leaves the workspace's files for the next sandbox, and takes those that the last one left.

They lie in one folder, each under its node's id. A directory there holds its own files and no
directories, so one rename moves them all. A file is taken only if the host describes it just as it
was left, and its inode and ctime show that nothing has touched it.

No command runs while that folder exists, and none knows its name. So none can read or forge it.
"""

import contextlib
import os
import stat
import tempfile
from collections.abc import Set
from functools import cached_property
from typing import TypeAlias

import msgspec

from computer_protocol import tree as wire
from computer_protocol.tree import Kind

from ..linux import OPEN_DIRECTORY, RENAME_NOREPLACE
from ..owners import GROUPS, USERS
from ..replica.tree import DIRECTORY
from .disk import KINDS, DiskNode, ids_of, inode_of, rename

_LIST = "list"
_LEAST_FILES, _LEAST_BYTES = 1_000, 20_000_000  # Less than both is quick to write again.
_MOST_FILES, _MOST_BYTES = 100_000, 2_000_000_000
_NUMBER = (1 << 64) - 1

_Rows: TypeAlias = dict[int, tuple[bytes, int, int]]  # By id: content, inode number and ctime.


class Kept:
    """With no `path`, nothing is kept."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd = -1

    @cached_property
    def _rows(self) -> _Rows:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._fd = os.open(self._path, OPEN_DIRECTORY)
            with open(os.open(_LIST, os.O_RDONLY, dir_fd=self._fd), "rb") as file:
                return msgspec.msgpack.decode(file.read(), type=_Rows)
        return {}

    def may_have(self, state: wire.Node) -> bool:
        return (row := self._rows.get(state.id)) is not None and row[0] == state.content

    def take(self, node: DiskNode, parent_fd: int, name: bytes) -> os.stat_result | None:
        """Move the node to a free name, if it is here. A directory's sound files are indexed."""
        if not self._rows or (node.kind is not DIRECTORY and node.id not in self._rows):
            return None
        own, sound = b"%d" % node.id, []
        try:
            if node.kind is DIRECTORY:
                sound = self._weed(node, own)
            elif not self._is_sound(node, os.lstat(own, dir_fd=self._fd)):
                return None
            rename(self._fd, own, parent_fd, name, RENAME_NOREPLACE)
        except OSError:
            return None
        status = os.lstat(name, dir_fd=parent_fd)
        for child, seen in sound:
            node.disk.index(child, seen)
            child.ids = ids_of(seen)
        return status

    def _weed(self, directory: DiskNode, own: bytes) -> list[tuple[DiskNode, os.stat_result]]:
        sound, fd = [], os.open(own, OPEN_DIRECTORY, dir_fd=self._fd)
        try:
            for name in map(os.fsencode, os.listdir(fd)):
                child = directory.children.get(name)
                if child and self._is_sound(child, status := os.lstat(name, dir_fd=fd)):
                    sound.append((child, status))
                else:
                    os.unlink(name, dir_fd=fd)
        finally:
            os.close(fd)
        return sound

    def _is_sound(self, node: DiskNode, status: os.stat_result) -> bool:
        return (
            self._rows.pop(node.id, None) == (node.content, status.st_ino, status.st_ctime_ns)
            and KINDS.get(stat.S_IFMT(status.st_mode)) is node.kind
            and (status.st_size, status.st_mtime_ns) == (node.size, node.mtime_ns)
            and (status.st_nlink, status.st_uid) == (1, USERS[node.owner])
            and status.st_gid == GROUPS[node.group]
            and (stat.S_IMODE(status.st_mode) == node.mode or node.kind is Kind.SYMLINK)
        )

    def leave(self, top: DiskNode) -> None:
        """This takes the folder apart. All must be stored, and nothing may look at it again."""
        if not self._path or os.path.lexists(self._path):
            return
        directories, files, size = [top], 0, 0
        for directory in directories:
            for node in directory.children.values():
                if node.kind is DIRECTORY:
                    directories.append(node)
                else:
                    files, size = files + 1, size + node.size
            if files > _MOST_FILES or size > _MOST_BYTES:
                return
        room = os.statvfs(top.disk.root_fd)
        if (files < _LEAST_FILES and size < _LEAST_BYTES) or size > room.f_bavail * room.f_frsize:
            return
        rows: _Rows = {}
        folder = tempfile.mkdtemp(dir=os.path.dirname(self._path))
        pool = os.open(folder, OPEN_DIRECTORY)
        for directory in reversed(directories):
            with contextlib.suppress(OSError):
                _put_away(directory, pool, rows)
        with open(os.path.join(folder, _LIST), "xb") as file:
            file.write(msgspec.msgpack.encode(rows))
        os.rename(folder, self._path)


def _put_away(directory: DiskNode, pool: int, rows: _Rows) -> None:
    """Its subdirectories have gone already. What is not stored stays behind."""
    files = {
        name: node
        for name, node in directory.children.items()
        if node.kind is not DIRECTORY and node.id and len(node.places) == 1 and not node.unsaved
    }
    fd = directory.disk.open(directory)
    try:
        if directory.places and _holds_only(fd, files.keys()):
            for node in files.values():
                rows[node.id] = node.content, node.inode & _NUMBER, node.ctime_ns
            os.fchmod(fd, 0o700)
            parent, name = directory.places[0]
            above = directory.disk.open(parent)
            try:
                os.rename(name, b"%d" % directory.id, src_dir_fd=above, dst_dir_fd=pool)
            finally:
                os.close(above)
            return
        for name, node in files.items():
            status = os.lstat(name, dir_fd=fd)
            if (inode_of(status), status.st_ctime_ns) == (node.inode, node.ctime_ns):
                os.rename(name, own := b"%d" % node.id, src_dir_fd=fd, dst_dir_fd=pool)
                rows[node.id] = node.content, status.st_ino, os.lstat(own, dir_fd=pool).st_ctime_ns
    finally:
        os.close(fd)


def _holds_only(fd: int, names: Set[bytes]) -> bool:
    """An access list would change the modes of the files that are made there."""
    is_plain = all(each.startswith("security.") for each in os.listxattr(fd))
    return is_plain and set(map(os.fsencode, os.listdir(fd))) == names
