"""Keeps the shim's memory in step with what is in use, by moving idle files' nodes to disk.

A spilled directory stays in the tree, with its watch and its subdirectories. Its files come back
at the first look at its `children`, or when one of them is asked for by id or by inode.
"""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import msgspec

from computer_protocol import tree as wire

from ..replica.cache import Region, Space
from ..replica.life import STALE
from ..replica.tree import DIRECTORY, Spilled, Tree
from .disk import DiskNode, pack_inode
from .inotify import Marks

_FILES_PER_CACHE_MIB = 50
_SPARED = 4  # So that a large directory which every command uses does not go to and fro.
_RUN = 128  # The numbers in a directory lie close together, so the index has a bit for each.

# A file's name, state, device and inode number, ctime, whether it is racy, and its `ids`.
_Row: TypeAlias = tuple[bytes, wire.Node, tuple[int, int], int, bool, tuple[int, int]]
_decode = msgspec.msgpack.Decoder(list[_Row]).decode


class _Record(NamedTuple):
    rows: Region
    kept: dict[bytes, DiskNode]


class Spill:
    def __init__(self, tree: Tree[DiskNode], space: Space, cache_mib: int) -> None:
        self._tree = tree
        self._space = space
        self._most = cache_mib * _FILES_PER_CACHE_MIB
        self._staying = 0  # How many nodes the last trim had to leave.
        self._records: dict[DiskNode, _Record] = {}
        self._runs: dict[int, tuple[tuple[DiskNode, int], ...]] = {}
        self._recent: deque[DiskNode] = deque(maxlen=_SPARED)

    def trim(self, marks: Marks) -> None:
        """Past the limit, spill all that is idle. The caller must be holding no file's node."""
        nodes = self._tree.nodes
        self._staying = min(self._staying, len(nodes))
        if len(nodes) <= self._staying + self._most:
            return
        busy = {*self._recent, *marks.moved, *marks.suspect, *self._tree.floors}
        with contextlib.suppress(OSError):  # With the disk full, the rest stay in memory.
            for directory in [node for node in nodes.values() if node.kind is DIRECTORY]:
                if directory.inode and directory not in busy and directory not in self._records:
                    self._write_out(directory, busy)
        self._staying = len(nodes)

    def recall(self, ids: Iterable[int]) -> None:
        if self._records:
            nodes = self._tree.nodes
            for node_id in ids:
                if node_id not in nodes:
                    self._find(node_id)

    def with_inode(self, inode: int) -> list[DiskNode]:
        """The nodes that are this file: at most one in each folder."""
        self._find(inode)
        return self._in_memory(inode)

    def _in_memory(self, inode: int) -> list[DiskNode]:
        return [node for top in self._tree.tops.values() if (node := top.disk.by_inode.get(inode))]

    def knows(self, inode: int) -> bool:
        run, bit = divmod(inode, _RUN)
        spilled = any(bits >> bit & 1 for _, bits in self._runs.get(run, ()))
        return spilled or bool(self._in_memory(inode))

    def stamps(self, directory: DiskNode) -> Iterator[tuple[bytes, int, int, bool]]:
        """The name, inode, ctime and raciness of each file in it. None is brought back."""
        record = self._records.get(directory)
        for name, node in (record.kept if record else directory.children).items():
            if node.kind is not DIRECTORY:
                yield name, node.inode, node.ctime_ns, node.racy
        if record:
            for name, _, numbers, ctime_ns, racy, _ in _decode(record.rows.read()):
                yield name, pack_inode(*numbers), ctime_ns, racy

    def restore(self, directory: DiskNode) -> dict[bytes, DiskNode]:
        if (record := self._records.get(directory)) is None:
            return directory.children
        rows = _decode(record.rows.read())
        del self._records[directory]
        for run in _runs_in(rows):
            if others := tuple(each for each in self._runs.pop(run) if each[0] is not directory):
                self._runs[run] = others
        directory.children = record.kept
        for name, state, numbers, ctime_ns, racy, ids in rows:
            inode = pack_inode(*numbers)
            node = self._tree.nodes[state.id] = DiskNode(state)
            node.inode, node.ctime_ns, node.racy = inode, ctime_ns, racy
            node.disk, node.ids = directory.disk, ids
            self._tree.attach(directory, name, node)
            rival = node.disk.by_inode.get(inode)  # If a number was reused, the later file has it.
            if rival is None or rival.ctime_ns < ctime_ns:
                node.disk.by_inode[inode] = node
        self._recent.append(directory)
        return directory.children

    def _write_out(self, directory: DiskNode, busy: set[DiskNode]) -> None:
        kept: dict[bytes, DiskNode] = {}
        idle: dict[bytes, DiskNode] = {}
        for name, node in directory.children.items():
            (idle if node not in busy and self._is_idle(node) else kept)[name] = node
        if not idle:
            return
        rows = [
            (name, n.state(), divmod(n.inode, 1 << 64), n.ctime_ns, n.racy, n.ids)
            for name, n in idle.items()
        ]
        self._records[directory] = _Record(self._space.store(msgspec.msgpack.encode(rows)), kept)
        for run, bits in _runs_in(rows).items():
            self._runs[run] = (*self._runs.get(run, ()), (directory, bits))
        for node in idle.values():
            del self._tree.nodes[node.id], node.disk.by_inode[node.inode]
        directory.children = Spilled.of(partial(self.restore, directory))

    def _is_idle(self, node: DiskNode) -> bool:
        """Whether a row would say all that there is to know of it."""
        return (
            node.kind is not DIRECTORY
            and len(node.places) == 1
            and not (node.unsaved or node.life in STALE or node.parked or self._tree.flags(node))
            and node.disk.by_inode.get(node.inode) is node
        )

    def _find(self, key: int) -> None:
        run, bit = divmod(key, _RUN)
        for directory, bits in self._runs.get(run, ()):
            if bits >> bit & 1:
                self.restore(directory)


def _runs_in(rows: list[_Row]) -> dict[int, int]:
    """The files' ids and inode numbers, as a mask for each run that has any."""
    runs: dict[int, int] = {}
    for _, state, numbers, *_ in rows:
        for key in (state.id, pack_inode(*numbers)):  # An inode is larger than any id.
            run, bit = divmod(key, _RUN)
            runs[run] = runs.get(run, 0) | 1 << bit
    return runs
