"""Keeps the daemon's memory bounded, however many files the ephemeral folders hold.

An idle stored file can be forgotten and fetched again, as trim.py does. A local one has no other
copy, so its node is written to the cache disk, a directory at a time. The nodes come back at the
next look at that directory's `children`.
"""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

import msgspec
import trio

from computer_protocol import tree as wire
from computer_protocol.limits import MIB

from ..peer import Bell
from ..replica.cache import Cache, Region
from ..replica.tree import DIRECTORY, Spilled, Tree
from ..replica.write_buffer import LocalBuffer, PieceRow
from .inodes import Inode, Inodes

_FILES_PER_CACHE_MIB = 40
_SPARED = 4  # So that a large directory which is being filled does not go to and fro.
_FORGETTING = 0.3  # The seconds that the kernel is given to let go.
_FIELDS = ("ino", "atime_ns", "ctime_ns")

_Row: TypeAlias = tuple[bytes, wire.Node, list[int], list[PieceRow]]
_decode = msgspec.msgpack.Decoder(list[_Row]).decode


class Shelves:
    def __init__(self, tree: Tree[Inode], inodes: Inodes, cache: Cache) -> None:
        self._tree = tree
        self._inodes = inodes
        self._space = cache.space
        self._most = cache.capacity // MIB * _FILES_PER_CACHE_MIB
        self._arrivals = 0  # Of nodes in memory, since the last were shelved.
        self._directories: dict[Inode, None] = {}  # Those that have them, the latest last.
        self._bell = Bell()

    def note(self, directory: Inode, arrivals: int = 1) -> None:
        self._directories.pop(directory, None)
        self._directories[directory] = None
        self._arrivals += arrivals
        if self._arrivals > self._most:
            self._bell.ring()

    async def run(self, invalidated: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._bell.until(lambda: self._arrivals > self._most)
            noted = list(self._directories)
            chosen, self._directories = noted[:-_SPARED], dict.fromkeys(noted[-_SPARED:])
            self._inodes.stale_entries += [
                (each.ino, name) for each in chosen for name, n in _idle(each).items() if n.lookups
            ]
            self._arrivals = 0
            await invalidated()
            await trio.sleep(_FORGETTING)
            for directory in chosen:
                self.shelve(directory)
                await trio.lowlevel.checkpoint()

    def shelve(self, directory: Inode) -> None:
        """Take out of memory those of its idle files that the kernel has forgotten."""
        idle = _idle(directory)
        # A commit may still be reading a file that has become ephemeral since it began.
        files = {} if self._tree.sent else {k: node for k, node in idle.items() if not node.lookups}
        if len(files) < len(idle):
            self._directories.setdefault(directory)
        if not files:
            return
        buffers = {k: n.unsaved for k, n in files.items() if isinstance(n.unsaved, LocalBuffer)}
        rows = [
            (
                name,
                node.state(),
                [getattr(node, field) for field in _FIELDS],
                buffers[name].rows() if name in buffers else [],
            )
            for name, node in files.items()
        ]
        with contextlib.suppress(OSError):  # With the disk full, they stay in memory.
            record = self._space.store(msgspec.msgpack.encode(rows))
            for buffer in buffers.values():
                buffer.leave_on_disk()
            kept = {name: node for name, node in directory.children.items() if name not in files}
            directory.children = Spilled.of(partial(self._restore, directory, record, kept))

    def _restore(
        self, directory: Inode, record: Region, children: dict[bytes, Inode]
    ) -> dict[bytes, Inode]:
        for name, state, fields, pieces in _decode(record.read()):
            node = children[name] = Inode(state)
            node.places, node.top = ((directory, name),), directory.top
            for field, value in zip(_FIELDS, fields, strict=True):
                setattr(node, field, value)
            if state.kind is wire.Kind.FILE:
                node.unsaved = LocalBuffer.from_rows(pieces, state.size, self._space)
        directory.children = children
        self.note(directory, len(children))
        return children


def _idle(directory: Inode) -> dict[bytes, Inode]:
    """The files of an ephemeral directory of which a row would say all that there is to know."""
    return {
        name: node
        for name, node in (() if directory.id else directory.children.items())
        if node.kind is not DIRECTORY and len(node.places) == 1
        if not (node.opens or node.stored or node.special or node.xattrs)
    }
