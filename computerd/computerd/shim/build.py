"""Creates files, directories and symlinks in staging, as the host describes them."""

import contextlib
import errno
import os
import stat

from computer_protocol import tree as wire
from computer_protocol.content import HOLE, extents
from computer_protocol.tree import Kind

from ..owners import GROUPS, USERS
from ..replica.tree import DIRECTORY
from .disk import Disk, DiskNode, ids_of
from .kept import Kept
from .readahead import ChunkReadahead
from .staging import StagingDirectory

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def build(
    staging: StagingDirectory, chunks: ChunkReadahead, state: wire.Node
) -> tuple[bytes, os.stat_result]:
    """Returns its name in staging, and how it looks there."""
    name = staging.new_name()
    if state.kind is not DIRECTORY:
        return name, _create(staging.fd, name, chunks, state)
    os.mkdir(name, 0o700, dir_fd=staging.fd)
    return name, give(staging.fd, name, state)


def give(parent: int, name: bytes, node: wire.Node | DiskNode) -> os.stat_result:
    """Set a file's owner, if the disk allows it. That may clear its setuid and setgid bits."""
    uid, gid = USERS[node.owner], GROUPS[node.group]
    with contextlib.suppress(OSError):
        os.chown(name, uid, gid, dir_fd=parent, follow_symlinks=False)
    return os.lstat(name, dir_fd=parent)


def populate(fd: int, directory: DiskNode, chunks: ChunkReadahead, disk: Disk, kept: Kept) -> None:
    """Write a staged directory's files in place. One that fails is left out, to be tried alone."""
    for name, node in list(directory.children.items()):
        try:
            if not node.inode:  # Otherwise it came with the directory.
                status = kept.take(node, fd, name) or _create(fd, name, chunks, node)
                disk.index(node, status)
                node.ids = ids_of(status)
        except OSError:
            del directory.children[name]
        node.racy = False  # Its mtime is in the past, so any write will move it.


def depopulate(fd: int, directory: DiskNode, disk: Disk) -> None:
    """Undo `populate`."""
    for name, node in directory.children.items():
        disk.unindex(node)
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=fd)


def _create(
    parent: int, name: bytes, chunks: ChunkReadahead, node: wire.Node | DiskNode
) -> os.stat_result:
    times = (node.mtime_ns, node.mtime_ns)
    try:
        if node.kind is Kind.SYMLINK:
            os.symlink(node.content, name, dir_fd=parent)
            os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)
            return give(parent, name, node)
        fd = os.open(name, _CREATE, node.mode & 0o777, dir_fd=parent)
        try:
            _fill(fd, chunks, node.content)
            os.utime(fd, ns=times)
            if ids_of(status := os.fstat(fd)) != (USERS[node.owner], GROUPS[node.group]):
                status = give(parent, name, node)
            if stat.S_IMODE(status.st_mode) == node.mode:
                return status
            os.fchmod(fd, node.mode)
            return os.fstat(fd)
        finally:
            os.close(fd)
    except FileExistsError:  # Where case is folded, that is another file.
        raise
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=parent)
        raise


def _fill(fd: int, chunks: ChunkReadahead, content: bytes) -> None:
    offset = 0
    for chunk_hash, size in extents(content):
        if chunk_hash == HOLE:
            os.ftruncate(fd, offset + size)
        elif os.pwrite(fd, chunks.read(chunk_hash), offset) < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        offset += size
