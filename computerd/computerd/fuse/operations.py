"""pyfuse3's handlers: each fetches what it needs, applies a rule, and builds the reply.

State is read again after every await. `flush` and `access` are left unimplemented, so that the
kernel stops sending them.

A request names its process, so each change is credited as it is made. A write does not, as it may
come from the page cache: it belongs to whoever opened its handle.
"""

# pyfuse3 types its integers with NewType, which would cost a call on every request.
# mypy: disable-error-code="override"

import contextlib
import errno
import functools
import logging
import os
import stat
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import count
from time import time_ns
from typing import Any, TypeVar, cast

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from computer_protocol import limits
from computer_protocol.content import HOLE
from computer_protocol.tree import NodeId

from ..config import ANNEX, Config
from ..linux import RENAME_EXCHANGE, kernel_version
from ..replica.cache import Slice
from ..replica.life import STALE
from ..replica.sync import Sync
from ..replica.tree import DIRECTORY
from ..replica.write_buffer import Span
from ..writers import Writer, Writers
from .attributes import ABSENT, attributes_of, keep_attributes, statistics
from .border import Arrival
from .inodes import Inode, Inodes
from .misses import Misses
from .notify import Notifier
from .prefetch import Prefetcher
from .rules import Rules
from .watchers import may_watch

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

log = logging.getLogger("computerd")

# Before 6.11, the rest of a stored page may show old kernel memory (CVE-2024-44947).
_FILLED_AT_OPEN = 256 * limits.KIB if kernel_version() >= (6, 11) else 0
# A handle that can write has a number of its own, from here up. Any other is its inode's number.
_FIRST_WRITING = 1 << 60
_MOST_REFUSED = 1024
# dpkg syncs its database about 15 times for each package, only so that a crash leaves it in order.
# Every revision is the tree of one instant, so that holds with no commit for each.
_SYNCED_FOR_ORDER = b"/var/lib/dpkg/"


def _answering(handler: Handler) -> Handler:
    """Any exception but FUSEError would end pyfuse3's loop, and leave the caller hanging."""

    @functools.wraps(handler)
    async def answer(*args: Any) -> Any:
        try:
            return await handler(*args)
        except FUSEError:
            raise
        except OSError as error:
            raise FUSEError(error.errno or errno.EIO) from None
        except Exception:
            log.exception("%s failed", handler.__name__)
            raise FUSEError(errno.EIO) from None

    return cast(Handler, answer)


class Operations(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(
        self,
        sync: Sync,
        inodes: Inodes,
        notifier: Notifier,
        prefetcher: Prefetcher,
        writers: Writers,
        config: Config,
    ) -> None:
        replica, cache = sync.replica, sync.fetcher.cache
        self._prefetcher = prefetcher
        self._misses = Misses(sync, prefetcher, config.miss_timeout)
        self._replica = replica
        self._note_read = sync.trail.note
        self._inodes = inodes
        self._notifier = notifier
        self._nodes = inodes.by_number
        self._rules = Rules(replica, cache)
        self.border = self._rules.border
        self._cached = cache.chunks
        self._cache_dir = config.cache_dir
        self._cursors: dict[int, tuple[int, list[bytes]]] = {}  # Handle -> inode, and its names.
        self._cursor_numbers = count(1)
        self._refused: dict[int, int] = {}  # Thread that was told ESTALE -> what it found next.
        self._opened = FileInfo(keep_cache=True)
        self._tree = replica.tree
        self._writer_of = writers.of
        self._writing: dict[int, tuple[int, Writer]] = {}  # Handle -> inode, and who opened it.
        self._handles = count(_FIRST_WRITING)

    def open_files(self) -> Iterator[tuple[Writer, NodeId]]:
        for inode, writer in self._writing.values():
            if (node := self._nodes.get(inode)) and node.links and node.id:
                yield writer, node.id

    @_answering
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        parent = self._nodes[parent_inode]
        if self._notifier.replay and (entry := self._notifier.lookup(parent, name, ctx.pid)):
            return entry
        if name == ANNEX and parent is self._tree.root and self._inodes.annex.children:
            return self._entry(self._inodes.annex)
        if len(name) > limits.MAX_NAME:
            raise FUSEError(errno.ENAMETOOLONG)
        if not parent.knows(name):
            await self._misses.load(parent, name)
        if not parent.seen:
            self._note_read(parent)
        parent.answer_for(name)
        if node := parent.children.get(name):
            node = node.stored or node
            if self._refused and ctx.pid in self._refused:
                self._refused[ctx.pid] = node.ino
            return self._entry(node)
        return ABSENT

    @_answering
    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for number, lookups in inode_list:
            self._inodes.forget(self._nodes[number], lookups)

    @_answering
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        node = self._nodes[inode]
        if node.kind is DIRECTORY and not node.is_whole and may_watch(ctx.pid):
            with contextlib.suppress(OSError):
                await self._misses.load(node)
        return attributes_of(node)

    @_answering
    async def setattr(
        self,
        inode: int,
        attr: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: int | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        if self._notifier.is_replay(ctx.pid):
            return attributes_of(self._nodes[inode])
        node = self._nodes[inode] if fh is not None else self._by_name(inode, ctx)
        self._credit(ctx)
        if fields.update_size:
            self._rules.truncate(node, attr.st_size)
        if fields.update_mode:
            self._rules.set_mode(node, attr.st_mode)
        if fields.update_mtime:
            self._rules.set_mtime(node, attr.st_mtime_ns)
        if fields.update_atime:
            node.atime_ns = attr.st_atime_ns
        if fields.update_uid or fields.update_gid:
            uid = attr.st_uid if fields.update_uid else None
            self._rules.set_owner(node, uid, attr.st_gid if fields.update_gid else None)
        node.ctime_ns = time_ns()
        return attributes_of(node)

    @_answering
    async def readlink(self, inode: int, ctx: RequestContext) -> bytes:
        return self._nodes[inode].content

    @_answering
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        parent = await self._writable(parent_inode, name)
        if name in parent.children and not flags & os.O_EXCL:
            raise FUSEError(errno.ESTALE)  # The host has just made it. The kernel looks again.
        writer = self._credit(ctx)
        node = self._rules.create(parent, name, mode, ctx.uid, ctx.gid)
        entry = self._entry(node)
        # A handle that cannot read or map has no use for the page cache. Passing it by saves a
        # copy, and the kernel then neither splits writes nor asks for an xattr before each.
        direct = flags & os.O_ACCMODE == os.O_WRONLY
        node.writes_clear_setid = direct and ctx.uid != 0
        return self._open(node, writer if flags & os.O_ACCMODE else None, direct), entry

    @_answering
    async def mkdir(
        self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext
    ) -> EntryAttributes:
        parent = await self._writable(parent_inode, name)
        self._credit(ctx)
        return self._entry(self._rules.create(parent, name, mode, ctx.uid, ctx.gid))

    @_answering
    async def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        parent = await self._writable(parent_inode, name)
        self._credit(ctx)
        node = self._rules.create(parent, name, mode, ctx.uid, ctx.gid)
        node.rdev = rdev
        return self._entry(node)

    @_answering
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        parent, mode = await self._writable(parent_inode, name), stat.S_IFLNK | 0o777
        self._credit(ctx)
        return self._entry(self._rules.create(parent, name, mode, ctx.uid, ctx.gid, target))

    @_answering
    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        parent = await self._writable(new_parent_inode, new_name)
        chunks: dict[bytes, Slice] = {}
        while await self._fetch(
            [Arrival(self._nodes[inode], self._tree.is_ephemeral(parent, new_name))], chunks
        ):
            pass
        self._credit(ctx)
        self._rules.link(self._nodes[inode], parent, new_name, chunks)
        return self._entry(self._nodes[inode])

    @_answering
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        if self._notifier.is_replay(ctx.pid):
            return
        parent = await self._writable(parent_inode, name, growing=False)
        self._credit(ctx)
        self._rules.remove(parent, name, directory=False)

    @_answering
    async def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        if self._notifier.is_replay(ctx.pid):
            return
        parent = await self._writable(parent_inode, name, growing=False)
        await self._load_child(parent, name)
        self._credit(ctx)
        self._rules.remove(parent, name, directory=True)

    @_answering
    async def rename(
        self,
        old_inode: int,
        old_name: bytes,
        new_inode: int,
        new_name: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        if self._notifier.is_replay(ctx.pid):
            return
        old_parent = await self._writable(old_inode, old_name)
        new_parent = await self._writable(new_inode, new_name)
        source, target = (old_parent, old_name), (new_parent, new_name)
        exchange, chunks = bool(flags & RENAME_EXCHANGE), dict[bytes, Slice]()
        while True:
            if not exchange:
                await self._load_child(*target)
            if not await self._fetch(self.border.moving(source, target, exchange), chunks):
                break
        self._credit(ctx)
        self._rules.rename(*source, *target, flags, chunks)

    @_answering
    async def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        node = self._by_name(inode, ctx)
        writer = self._credit(ctx) if flags & (os.O_ACCMODE | os.O_TRUNC) else None
        if flags & os.O_TRUNC:
            self._rules.truncate(node, 0)
            if ctx.uid:
                self._rules.clear_setid(node)
        if node in self._prefetcher.planned:
            self._prefetcher.opened(node)
        if not flags & os.O_ACCMODE:
            self._note_read(node)
            if not (node.paged or node.opens):
                self._fill_pages(node)
        return self._open(node, writer if flags & os.O_ACCMODE else None)

    async def release(self, fh: int) -> None:
        if node := self._nodes.get(fh if fh < _FIRST_WRITING else self._writing.pop(fh)[0]):
            node.opens -= 1

    @_answering
    async def read(self, fh: int, off: int, size: int) -> bytes:
        chunks: dict[bytes, Slice] = {}
        inode = fh if fh < _FIRST_WRITING else self._writing[fh][0]
        while True:
            node = self._nodes[inode]
            spans = node.spans(off, off + size)
            missing = self._find(spans, chunks)
            # Each MiB of a file asks for what follows, after what is needed now.
            if node.size > off + size and (missing or off % limits.MIB < size):
                self._prefetcher.read_ahead(node, off)
            if not missing:
                return b"".join([_read(span, chunks) for span in spans])
            chunks |= await self._misses.chunks(node, missing)

    @_answering
    async def write(self, fh: int, off: int, buf: bytes) -> int:
        if self._misses.is_busy():
            await self._misses.slow_down()
        inode, writer = self._writing[fh]
        self._tree.writers = writer.alone
        self._rules.write(self._nodes[inode], off, buf)
        return len(buf)

    @_answering
    async def fsync(self, fh: int, datasync: bool) -> None:
        await self._store(self._nodes[fh if fh < _FIRST_WRITING else self._writing[fh][0]])

    @_answering
    async def opendir(self, inode: int, ctx: RequestContext) -> int:
        self._cursors[number := next(self._cursor_numbers)] = (inode, [])
        return number

    @_answering
    async def readdir(self, fh: int, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        inode, names = self._cursors[fh]
        directory = self._nodes[inode]
        if not directory.is_whole:
            await self._misses.load(directory)
        if not directory.seen:
            self._note_read(directory)
        directory.seen, directory.answered = True, None
        if start_id == 0 or not names:  # Positions index this copy, so they survive deletions.
            names[:] = [b".", b"..", *directory.children]
        reply: Callable[..., bool] = pyfuse3.readdir_reply
        for position in range(start_id, 2):
            node = directory.places[0][0] if position and directory.places else directory
            attributes = attributes_of(node if node.ino else directory)
            if not reply(token, names[position], attributes, position + 1):
                return
        children = directory.children
        for position in range(max(2, start_id), len(names)):
            if child := children.get(name := names[position]):
                child = child.stored or child
                if child.lookups:
                    child.lookups += 1
                    if child.kept_at is not child.ctime_ns:
                        keep_attributes(child)
                    attributes = child.kept
                else:
                    attributes = self._entry(child)
                if not reply(token, name, attributes, position + 1):
                    self._inodes.forget(child, 1)
                    return

    async def releasedir(self, fh: int) -> None:
        del self._cursors[fh]

    @_answering
    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        await self._store(self._nodes[self._cursors[fh][0]])

    @_answering
    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        return statistics(self._cache_dir, self._replica.room)

    async def getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        xattrs = self._nodes[inode].xattrs
        if xattrs and name in xattrs:
            return xattrs[name]
        raise FUSEError(errno.ENODATA)

    @_answering
    async def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        self._rules.set_xattr(self._nodes[inode], name, value)

    async def listxattr(self, inode: int, ctx: RequestContext) -> list[bytes]:
        return list(self._nodes[inode].xattrs or ())

    async def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        node = self._nodes[inode]
        if not node.xattrs or node.xattrs.pop(name, None) is None:
            raise FUSEError(errno.ENODATA)
        node.ctime_ns = time_ns()

    async def _store(self, node: Inode) -> None:
        if self._tree.flags(node) and not (node.path() + b"/").startswith(_SYNCED_FOR_ORDER):
            await self._misses.flush()

    def _find(self, spans: list[Span], chunks: dict[bytes, Slice]) -> set[bytes]:
        """Add the cached chunks under these spans to `chunks`, and return those that are not."""
        missing = set()
        for source, _, _ in spans:
            if isinstance(source, bytes) and source != HOLE and source not in chunks:
                if where := self._cached.get(source):
                    chunks[source] = where
                else:
                    missing.add(source)
        return missing

    async def _fetch(self, arrivals: list[Arrival], chunks: dict[bytes, Slice]) -> bool:
        """Get what these need to cross the border. If that took a wait, they may have changed."""
        unlisted = [n for n, _ in arrivals if n.kind is DIRECTORY and n.links and not n.is_whole]
        for directory in unlisted:
            await self._misses.load(directory)
        files = [each.node for each in arrivals if each.needs_copy]
        missing = self._find([span for node in files for span in node.spans(0, node.size)], chunks)
        if missing:
            chunks |= await self._misses.chunks(files[0], missing)
        return bool(unlisted or missing)

    def _fill_pages(self, node: Inode) -> None:
        """Give the kernel a small file as it is opened, which saves the request to read it.

        No handle may be open: a read in flight holds locks on its pages, and waits for this loop.
        """
        node.paged = True
        if 0 < node.size <= _FILLED_AT_OPEN:
            chunks: dict[bytes, Slice] = {}
            if not self._find(spans := node.spans(0, node.size), chunks):
                with contextlib.suppress(OSError):
                    data = b"".join([_read(span, chunks) for span in spans])
                    pyfuse3.notify_store(pyfuse3.InodeT(node.ino), 0, data)

    def _entry(self, node: Inode) -> EntryAttributes:
        self._inodes.remember(node)
        return attributes_of(node)

    def _credit(self, ctx: RequestContext) -> Writer:
        """Credit the changes that follow, until the next await, to the request's process."""
        writer = self._writer_of(ctx.pid)
        self._tree.writers = writer.alone
        return writer

    def _open(self, node: Inode, writer: Writer | None, direct: bool = False) -> FileInfo:
        node.opens += 1
        handle = node.ino
        if writer:
            self._writing[handle := next(self._handles)] = node.ino, writer
        self._opened.fh, self._opened.direct_io = handle, direct
        return self._opened

    def _by_name(self, inode: int, ctx: RequestContext) -> Inode:
        """A node that the kernel reached by a path. If that is stale, it looks again.

        It does that only once. If the host has replaced the file again by then, the caller gets
        the version that the second look found, as one that races with a rename does on a disk.
        """
        node, is_second_look = self._nodes[inode], self._refused.pop(ctx.pid, 0) == inode
        if node.life in STALE and not (node.opens or node.local or is_second_look):
            if len(self._refused) > _MOST_REFUSED:  # Where the name was gone, they stay.
                del self._refused[next(iter(self._refused))]
            self._refused[ctx.pid] = 0
            raise FUSEError(errno.ESTALE)
        return node

    async def _writable(self, inode: int, name: bytes, growing: bool = True) -> Inode:
        if growing and self._misses.is_busy():
            await self._misses.slow_down()
        directory = self._nodes[inode]
        if not directory.knows(name):
            await self._misses.load(directory, name)
        directory.answer_for(name)
        return directory

    async def _load_child(self, parent: Inode, name: bytes) -> None:
        """A directory that was never listed is not known to be empty."""
        while (node := parent.children.get(name)) and node.kind is DIRECTORY and not node.is_whole:
            if not node.links:
                return
            await self._misses.load(node)  # Meanwhile, another may take its name.


def _read(span: Span, chunks: dict[bytes, Slice]) -> bytes:
    source, offset, length = span
    if not isinstance(source, bytes):
        return os.pread(source.fd, length, offset)
    if source == HOLE:
        return bytes(length)
    return os.pread(chunks[source].segment.fd, length, chunks[source].offset + offset)
