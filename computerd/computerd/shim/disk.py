"""Nodes as they lie on disk, and safe ways to reach them.

Commands may move anything at any moment, so a path is only a guess at where a node is. What
identifies it is its inode, here always the device and the inode number packed into one integer.
"""

import contextlib
import ctypes
import errno
import functools
import os
import secrets
import stat
import struct
import time

from computer_protocol import tree as wire
from computer_protocol.tree import Kind, clamp_time

from .. import linux
from ..linux import OPEN_DIRECTORY
from ..owners import GROUPS, USERS
from ..replica.tree import Node
from .staging import StagingDirectory

KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.DIRECTORY, stat.S_IFLNK: Kind.SYMLINK}
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_RACY_NS = 50_000_000
_STATX = struct.Struct("I76xqI164x")  # Its mask, and the seconds and nanoseconds of stx_btime.
_STATX_BTIME, _AT_SYMLINK_NOFOLLOW = 0x800, 0x100


class DiskNode(Node):
    """`inode` is 0 while it is not on disk. `parked` is its name in the staging directory.

    `ids` are the user and group that it last had on disk. A disk may refuse the stored owner, so
    only a change from these shows that a command has given it another.
    """

    __slots__ = ("ctime_ns", "disk", "ids", "inode", "overwritten", "parked", "racy", "watch")
    disk: "Disk"

    def __init__(self, state: wire.Node) -> None:
        Node.__init__(self, state)
        self.inode = self.ctime_ns = self.watch = 0
        self.ids = _shared(USERS[0], GROUPS[0])
        self.racy = False
        self.overwritten = 0  # How many more appends it takes to be trusted as a log again.
        self.parked = b""

    def stamp(self, status: os.stat_result) -> None:
        """Record that this is how the node looks on disk when it is as the tree has it."""
        self.ctime_ns, self.racy = status.st_ctime_ns, is_racy(status)

    def has_content_of(self, status: os.stat_result) -> bool:
        """Whether size and mtime are as recorded, which a rename leaves them."""
        return status.st_size == self.size and clamp_time(status.st_mtime_ns) == self.mtime_ns


@functools.lru_cache(1024)
def _shared(uid: int, gid: int) -> tuple[int, int]:
    """Most files have the same pair, so they need not each take the memory for one."""
    return uid, gid


def ids_of(status: os.stat_result) -> tuple[int, int]:
    return _shared(status.st_uid, status.st_gid)


def is_racy(status: os.stat_result) -> bool:
    """Whether a write now could leave the ctime as it is, since the clock moves in ticks."""
    return time.time_ns() - status.st_ctime_ns < _RACY_NS


def born_ns(directory_fd: int, name: bytes) -> int:
    """When a file was created, or 0 if the disk does not say."""
    buffer = ctypes.create_string_buffer(_STATX.size)
    linux.libc.statx(directory_fd, name, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer)
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0


def pack_inode(device: int, number: int) -> int:
    return device << 64 | number


def inode_of(status: os.stat_result) -> int:
    return status.st_dev << 64 | status.st_ino


class Disk:
    """One folder that is shown: its directory, and the nodes in it.

    A command may link a file into two folders of one filesystem. It is then a node in each, so
    every folder has an index of its own.
    """

    def __init__(self, path: str, top: DiskNode, cache_dir: str) -> None:
        self.path = path
        self.top = top
        self.staging = StagingDirectory(cache_dir, path)
        self.root_fd = os.open(path, OPEN_DIRECTORY)
        self.by_inode: dict[int, DiskNode] = {}
        self.index(top, status := os.fstat(self.root_fd))
        top.mode, top.mtime_ns, top.ids = (
            status.st_mode & 0o7777,
            status.st_mtime_ns,
            ids_of(status),
        )

    def close(self) -> None:
        self.staging.remove()
        os.close(self.staging.fd)
        os.close(self.root_fd)

    def is_in_place(self) -> bool:
        """Unlike a mount, the folder's own directory can be moved or replaced by a command."""
        try:
            return inode_of(os.lstat(self.path)) == self.top.inode
        except OSError:
            return False

    def restore_root(self) -> None:
        """If nothing is at the path, bring the directory back, or create another."""
        if os.path.lexists(self.path):
            return
        with contextlib.suppress(OSError):
            if os.fstat(self.root_fd).st_nlink:
                os.rename(os.readlink(f"/proc/self/fd/{self.root_fd}"), self.path)
            else:
                os.mkdir(self.path)

    def follow_root(self) -> bool:
        """Returns whether another directory was at the path, and is now the top."""
        if self.is_in_place():
            return False
        try:
            fd = os.open(self.path, OPEN_DIRECTORY)
        except OSError:
            return False
        os.close(self.root_fd)
        self.root_fd = fd
        self.index(self.top, os.fstat(fd))
        return True

    def open(self, directory: DiskNode) -> int:
        """Open a directory where the tree has it. Raises FileNotFoundError if it is not there."""
        top = [directory, *directory.ancestors()][-1]
        names = directory.names()
        if top.parked:
            fd = _walk(self.staging.fd, [top.parked, *names])
        elif top is self.top:
            fd = _walk(self.root_fd, names)
        else:
            raise FileNotFoundError
        # Whatever links the path went through, the inode says whether it led to the right place.
        if inode_of(os.fstat(fd)) != directory.inode:
            os.close(fd)
            raise FileNotFoundError
        return fd

    def index(self, node: DiskNode, status: os.stat_result) -> None:
        """Note that the node is this file, and that it is as the tree has it."""
        node.stamp(status)
        self.identify(node, inode_of(status))

    def identify(self, node: DiskNode, inode: int) -> None:
        if node.inode != inode:
            self.unindex(node)
        node.disk, node.inode = self, inode
        self.by_inode[inode] = node

    def unindex(self, node: DiskNode) -> None:
        if self.by_inode.get(node.inode) is node:
            del self.by_inode[node.inode]
        node.inode = 0


def _walk(start: int, names: list[bytes]) -> int:
    """Open a path in steps that are short enough for the kernel, whatever its length."""
    fd = start
    for index in range(0, len(names) or 1, 15):
        try:
            opened = os.open(
                b"/".join(names[index : index + 15]) or b".", OPEN_DIRECTORY, dir_fd=fd
            )
        except OSError as error:
            raise (
                FileNotFoundError if error.errno in (errno.ENOTDIR, errno.ELOOP) else error
            ) from None
        finally:
            if fd != start:
                os.close(fd)
        fd = opened
    return fd


def rename(source_fd: int, source: bytes, target_fd: int, target: bytes, flags: int) -> None:
    """gVisor has no RENAME_EXCHANGE, and NFS and older ZFS have neither that nor RENAME_NOREPLACE.

    There it takes several steps, which overwrite nothing. To exchange, `source` must be in staging.
    """
    try:
        linux.checked(linux.libc.renameat2(source_fd, source, target_fd, target, flags))
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        in_steps = _exchange if flags == linux.RENAME_EXCHANGE else _rename_to_new_name
        in_steps(source_fd, source, target_fd, target)


def _exchange(staging_fd: int, staged: bytes, fd: int, name: bytes) -> None:
    """The name is missing for an instant. Renaming over it could lose a command's newer file."""
    aside = secrets.token_hex(8).encode()
    os.rename(name, aside, src_dir_fd=fd, dst_dir_fd=staging_fd)
    try:
        rename(staging_fd, staged, fd, name, linux.RENAME_NOREPLACE)
    except OSError:  # If a command has taken the name, this fails too, and its file stays.
        rename(staging_fd, aside, fd, name, linux.RENAME_NOREPLACE)
        raise
    os.rename(aside, staged, src_dir_fd=staging_fd, dst_dir_fd=staging_fd)


def _rename_to_new_name(source_fd: int, source: bytes, target_fd: int, target: bytes) -> None:
    try:
        os.link(source, target, src_dir_fd=source_fd, dst_dir_fd=target_fd, follow_symlinks=False)
    except OSError:  # The name is taken, or this is a directory, or the disk has no hard links.
        if os.access(target, os.F_OK, dir_fd=target_fd, follow_symlinks=False):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.rename(source, target, src_dir_fd=source_fd, dst_dir_fd=target_fd)
    else:
        os.unlink(source, dir_fd=source_fd)
