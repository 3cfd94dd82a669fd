"""What `stat` and `statfs` say."""

import os
import stat

import pyfuse3

from computer_protocol import limits
from computer_protocol.content import EXTENT_BYTES, HOLE
from computer_protocol.messages import Room
from computer_protocol.tree import Kind

from ..owners import GROUPS, USERS
from ..replica.tree import DIRECTORY
from .inodes import Inode

_FOREVER = 365 * 24 * 3600  # The kernel is told when something changes.
_TYPES = {Kind.FILE: stat.S_IFREG, Kind.DIRECTORY: stat.S_IFDIR, Kind.SYMLINK: stat.S_IFLNK}
_BLOCK = 4096
# stdio makes one request of each block. For a directory, the size only sets how large a buffer
# each listing clears.
_FILE_BLOCK = 128 * limits.KIB


def _blank() -> pyfuse3.EntryAttributes:
    attributes = pyfuse3.EntryAttributes()
    attributes.entry_timeout = attributes.attr_timeout = _FOREVER
    return attributes


ABSENT = _blank()
# pyfuse3 copies a reply before anything else runs, so one object serves for all of them.
_reply, _unlisted_reply = _blank(), _blank()


def expired_entry(node: Inode | None) -> pyfuse3.EntryAttributes:
    """An answer to a lookup that the kernel may use only once."""
    entry = attributes_of(node, _blank()) if node else _blank()
    entry.entry_timeout = 0
    return entry


def keep_attributes(node: Inode) -> None:
    """Keep a reply for later listings, as in `git status`. It holds until `ctime_ns` changes."""
    node.kept = attributes_of(node, _blank())
    node.kept_at = node.ctime_ns if node.kept.attr_timeout else None


def attributes_of(node: Inode, reply: pyfuse3.EntryAttributes = _reply) -> pyfuse3.EntryAttributes:
    kind = node.kind
    if kind is DIRECTORY:
        # The host tells us nothing about a directory that we have not listed, so an inotify watch
        # on it would stay silent. We let its attributes expire at once. Adding a watch then costs
        # a `getattr`, which is our chance to list it.
        node.watchable = node.is_whole
        if not node.watchable:
            reply = _unlisted_reply if reply is _reply else reply
            reply.attr_timeout = 0
    reply.st_ino = node.ino
    reply.st_mode = (node.special or _TYPES[kind]) | node.mode
    reply.st_nlink = node.links + (node.local.links if node.local else node.local_folders)
    reply.st_uid = USERS[node.owner]
    reply.st_gid = GROUPS[node.group]
    reply.st_rdev = node.rdev
    reply.st_atime_ns = node.atime_ns
    reply.st_mtime_ns = node.mtime_ns
    reply.st_ctime_ns = node.ctime_ns
    size, reply.st_blksize = (_BLOCK, _BLOCK) if kind is DIRECTORY else (node.size, _FILE_BLOCK)
    reply.st_size = size
    if size >= limits.MIN_CHUNK:
        size = _allocated(node)
    reply.st_blocks = (size + _BLOCK - 1) // _BLOCK * (_BLOCK // 512)
    return reply


def _allocated(node: Inode) -> int:
    if node.unsaved:
        return node.unsaved.allocated()
    if len(node.content) >= EXTENT_BYTES and HOLE not in node.content:
        return node.size
    return sum(size for chunk_hash, size in node.extents().extents if chunk_hash != HOLE)


def statistics(cache_dir: str, room: Room) -> pyfuse3.StatvfsData:
    """The cache's disk, which writes go to first, cut down to what the quotas leave."""
    disk, reply = os.statvfs(cache_dir), pyfuse3.StatvfsData()
    reply.f_bsize = reply.f_frsize = _BLOCK
    reply.f_blocks = disk.f_blocks * disk.f_frsize // _BLOCK
    reply.f_bfree = reply.f_bavail = min(disk.f_bavail * disk.f_frsize, room.bytes) // _BLOCK
    reply.f_files = 1 << 32
    reply.f_ffree = reply.f_favail = min(reply.f_files, room.files)
    reply.f_namemax = limits.MAX_NAME
    return reply
