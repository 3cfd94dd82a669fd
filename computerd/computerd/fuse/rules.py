"""What each change to the tree does, and when it is refused, as on ext4.

The kernel checks permissions. Directories are loaded before any of this is called, and nothing
here waits, so each call sees and leaves one consistent tree.
"""

import errno
import os
import stat
from collections.abc import Mapping
from time import time_ns

from computer_protocol import limits
from computer_protocol.tree import CONTENT, FIXED, MODE, MTIME, OWNER, Kind, clamp_time

from ..linux import RENAME_EXCHANGE, RENAME_NOREPLACE
from ..owners import GROUPS, USERS
from ..replica.cache import Cache, Slice
from ..replica.life import STALE, Life
from ..replica.replica import Replica
from ..replica.tree import DIRECTORY
from ..replica.write_buffer import LocalBuffer
from .border import Arrival, Border
from .inodes import Inode, local_node

_MOST_XATTR_BYTES = 64 * limits.KIB
_SETID = stat.S_ISUID | stat.S_ISGID
_XATTR_SPACES = (b"user.", b"trusted.", b"security.")


def error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Rules:
    def __init__(self, replica: Replica[Inode], cache: Cache) -> None:
        self.border = Border(replica, cache)
        self._replica = replica
        self._tree = replica.tree
        self._cache = cache

    def create(
        self, parent: Inode, name: bytes, mode: int, uid: int, gid: int, target: bytes = b""
    ) -> Inode:
        """Make whatever kind of thing `mode` names."""
        self._check_free(parent, name)
        now, kind = time_ns(), _KINDS.get(stat.S_IFMT(mode))
        if kind is DIRECTORY and len(parent.names()) >= limits.MAX_DEPTH - 1:
            raise error(errno.ENAMETOOLONG)
        owner, group = USERS.stored(uid), GROUPS.stored(gid)
        if parent.mode & stat.S_ISGID:
            group = parent.group
            mode |= stat.S_ISGID if kind is DIRECTORY else 0
        is_local = self._tree.is_ephemeral(parent, name)
        if kind is None or is_local:
            node = local_node(kind or Kind.FILE, mode & 0o7777, now, target, owner, group)
            node.special = 0 if kind else stat.S_IFMT(mode)
            node.unsaved = LocalBuffer() if kind is Kind.FILE else None
        elif self._replica.room_for(len(target), 1):
            node = self._tree.create(kind, mode & 0o7777, now, target, owner, group)
        else:
            raise error(errno.ENOSPC)
        self.border.link(Arrival(node, is_local), parent, name)
        self._touch_parent(parent, name, now)
        return node

    def link(
        self, node: Inode, parent: Inode, name: bytes, chunks: Mapping[bytes, Slice] = {}
    ) -> None:
        """`chunks`, here and in `rename`, are those of the files that are becoming ephemeral."""
        self._check_free(parent, name)
        if not node.links:
            raise error(errno.ESTALE if node.life is Life.STRAY else errno.ENOENT)
        _check_same_folder(node, parent)
        if node.links >= limits.MAX_LINKS:
            raise error(errno.EMLINK)
        arrival = Arrival(node, self._tree.is_ephemeral(parent, name))
        self.border.prepare([arrival], chunks)
        node.ctime_ns = now = time_ns()
        self.border.link(arrival, parent, name)
        self._touch_parent(parent, name, now)

    def remove(self, parent: Inode, name: bytes, directory: bool) -> None:
        _check_removable(_child(parent, name), directory)
        node = self._tree.unlink(parent, name)
        (node.stored or node).ctime_ns = now = time_ns()
        self.border.uncount(node)
        self._touch_parent(parent, name, now)

    def rename(
        self,
        parent: Inode,
        name: bytes,
        new_parent: Inode,
        new_name: bytes,
        flags: int,
        chunks: Mapping[bytes, Slice] = {},
    ) -> None:
        tree, node, other = self._tree, _child(parent, name), new_parent.children.get(new_name)
        exchange = bool(flags & RENAME_EXCHANGE)
        if other and other.id in FIXED:
            raise error(errno.EBUSY)
        if flags & ~(RENAME_EXCHANGE | RENAME_NOREPLACE):
            raise error(errno.EINVAL)
        if other is None:
            self._check_free(new_parent, new_name)
            if exchange:
                raise error(errno.ENOENT)
        elif flags & RENAME_NOREPLACE:
            raise error(errno.EEXIST)
        elif other in (node, node.stored, node.local):
            return
        _check_same_folder(node, new_parent)
        if _encloses(node, new_parent) or (exchange and other and _encloses(other, parent)):
            raise error(errno.EINVAL)
        if other and not exchange:
            _check_removable(other, node.kind is DIRECTORY)
        border, source, target = self.border, (parent, name), (new_parent, new_name)
        if arrivals := border.moving(source, target, exchange):
            border.prepare(arrivals, chunks)
        (node.stored or node).ctime_ns = now = time_ns()
        tree.unlink(parent, name)
        if other:
            tree.unlink(new_parent, new_name)
            (other.stored or other).ctime_ns = now
            if exchange:
                tree.link(parent, name, other)
            else:
                border.uncount(other)
        tree.link(new_parent, new_name, node)
        if arrivals:
            border.settle(source, target, exchange)
        self._touch_parent(parent, name, now)
        self._touch_parent(new_parent, new_name, now)

    def write(self, node: Inode, offset: int, data: bytes) -> None:
        end = offset + len(data)
        if end > node.size:
            self._check_size(node, end)
        (node.unsaved or node.write_buffer()).write(self._cache, offset, data)
        if end > node.size:
            self._tree.resize(node, end)
        self._touch(node, time_ns(), CONTENT | MTIME)
        if node.mode & _SETID and node.writes_clear_setid:
            self.clear_setid(node)

    def clear_setid(self, node: Inode) -> None:
        """For the unprivileged writes on which the kernel leaves this to us."""
        bits = _SETID if node.mode & stat.S_IXGRP else stat.S_ISUID
        if node.mode & bits:
            self.set_mode(node, node.mode & ~bits)

    def truncate(self, node: Inode, size: int) -> None:
        flags = MTIME
        if size != node.size:
            self._check_size(node, size)
            node.write_buffer().truncate(size)
            self._tree.resize(node, size)
            flags |= CONTENT
        self._touch(node, time_ns(), flags)

    def set_mode(self, node: Inode, mode: int) -> None:
        node.mode = mode & 0o7777
        self._mark(node, MODE)

    def set_owner(self, node: Inode, uid: int | None, gid: int | None) -> None:
        owner = node.owner if uid is None else USERS.stored(uid, node.owner)
        group = node.group if gid is None else GROUPS.stored(gid, node.group)
        if (owner, group) != (node.owner, node.group):
            node.owner, node.group = owner, group
            self._mark(node, OWNER)

    def set_mtime(self, node: Inode, mtime_ns: int) -> None:
        node.mtime_ns = clamp_time(mtime_ns)
        self._mark(node, MTIME)

    def set_xattr(self, node: Inode, name: bytes, value: bytes) -> None:
        if not name.startswith(_XATTR_SPACES):
            raise error(errno.ENOTSUP)
        xattrs = (node.xattrs or {}) | {name: value}
        if sum(len(key) + len(each) for key, each in xattrs.items()) > _MOST_XATTR_BYTES:
            raise error(errno.ENOSPC)
        node.xattrs, node.ctime_ns = xattrs, time_ns()

    def _check_free(self, parent: Inode, name: bytes) -> None:
        if not parent.links:
            raise error(errno.ENOENT)
        if name in parent.children:
            raise error(errno.EEXIST)
        if len(name) > limits.MAX_NAME:
            raise error(errno.ENAMETOOLONG)

    def _check_size(self, node: Inode, size: int) -> None:
        if size > limits.MAX_FILE_SIZE:
            raise error(errno.EFBIG)
        if node.links and node.id and not self._replica.room_for(size - node.size, 0):
            raise error(errno.ENOSPC)

    def _touch_parent(self, parent: Inode, name: bytes, now: int) -> None:
        """An ephemeral name moves its directory's time, which alone is not worth a revision."""
        if (parent, name) in self._tree.dirty.entries or not self._tree.is_ephemeral(parent, name):
            self._mark(parent, MTIME)
        parent.mtime_ns = parent.ctime_ns = now

    def _touch(self, node: Inode, now: int, flags: int = MTIME) -> None:
        node.mtime_ns = node.ctime_ns = now
        self._mark(node, flags)

    def _mark(self, node: Inode, flags: int) -> None:
        if node.links or node.life in STALE:  # What was unlinked here concerns nobody else.
            self._tree.mark(node, flags)


_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.DIRECTORY, stat.S_IFLNK: Kind.SYMLINK}


def _child(parent: Inode, name: bytes) -> Inode:
    node = parent.children.get(name)
    if node is None:
        raise error(errno.ENOENT)
    if node.id in FIXED:  # As for a mount point.
        raise error(errno.EBUSY)
    return node


def _check_same_folder(node: Inode, directory: Inode) -> None:
    """Elsewhere two folders may be two filesystems. Told so, `mv` makes a copy."""
    if node.top != directory.top:
        raise error(errno.EXDEV)


def _check_removable(node: Inode, directory: bool) -> None:
    if (node.kind is DIRECTORY) != directory:
        raise error(errno.ENOTDIR if directory else errno.EISDIR)
    if node.children:
        raise error(errno.ENOTEMPTY)


def _encloses(node: Inode, directory: Inode) -> bool:
    return node.kind is DIRECTORY and (node is directory or node in directory.ancestors())
