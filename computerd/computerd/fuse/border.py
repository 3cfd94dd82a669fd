"""Carries files and directories into an ephemeral folder, and out of one.

The rest of the replica relies on a simple rule: all the names of a node with an id are stored, and
no name of a node without one is. So what crosses the border gets a *twin* on the other side. A
directory's twin takes its children, and the host sees one removed or created.

A file with hard links on both sides keeps both nodes. The kernel is shown the stored one under
every name, so that it is one file. That node holds all its content here, and once it has lost its
last stored name, the local twin takes over the content and the kernel's inode.
"""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, cast

from computer_protocol import limits
from computer_protocol.tree import CONTENT, Kind

from ..replica.cache import Cache, Slice
from ..replica.replica import Replica
from ..replica.write_buffer import LocalBuffer
from .inodes import Inode, Inodes, Place, local_node
from .shelves import Shelves

_MOST_CROSSING = limits.MAX_COMMIT_CHANGES // 8


class Arrival(NamedTuple):
    """A node that is getting a new path, and whether that is ephemeral."""

    node: Inode
    is_local: bool

    @property
    def crosses(self) -> bool:
        return self.is_local == bool(self.node.id) and not self.node.special

    @property
    def needs_copy(self) -> bool:
        """The host may collect a file's chunks once it has no stored name."""
        node = self.node
        return self.is_local and bool(node.id) and node.kind is Kind.FILE and not node.local


class Border:
    def __init__(self, replica: Replica[Inode], cache: Cache) -> None:
        self._replica = replica
        self._tree = replica.tree
        self._inodes = cast(Inodes, replica.surface)
        self._cache = cache
        self.shelves = Shelves(self._tree, self._inodes, cache)

    def moving(self, source: Place, target: Place, exchange: bool) -> list[Arrival]:
        """What a rename may take across the border, as far as directories are listed."""
        moves = _moves(source, target, exchange)
        return [each for old, new in moves for _, each in self._walk(old, old, new)]

    def prepare(self, arrivals: Iterable[Arrival], chunks: Mapping[bytes, Slice]) -> None:
        """Do all that can fail, before the tree changes."""
        crossing = list(dict.fromkeys(each for each in arrivals if each.crosses))
        if len(crossing) > _MOST_CROSSING:  # `mv` then copies, which takes several commits.
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        new = [node for node, is_local in crossing if not (is_local or node.stored)]
        if not self._replica.room_for(sum(node.size for node in new), len(new)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        copies = {
            each.node: LocalBuffer.copy_of(each.node.spans(0, each.node.size), chunks, self._cache)
            for each in crossing
            if each.needs_copy
        }
        for node, copy in copies.items():
            node.unsaved = copy

    def link(self, arrival: Arrival, parent: Inode, name: bytes) -> None:
        self._tree.link(parent, name, self._twin(arrival.node) if arrival.crosses else arrival.node)
        if arrival.is_local:
            self.shelves.note(parent)

    def settle(self, source: Place, target: Place, exchange: bool) -> None:
        """The tree has followed a rename. Put what it moved on the right side."""
        tree, left = self._tree, dict[Inode, None]()
        for old, new in _moves(source, target, exchange):
            for (parent, name), arrival in self._walk(new, old, new):
                if arrival.crosses:
                    left[node := tree.unlink(parent, name)] = None
                    self.link(arrival, parent, name)
                    for each in list(node.children):
                        tree.link(parent.children[name], each, tree.unlink(node, each))
        for node in left:  # Not sooner, as another of its names may be crossing the other way.
            self.uncount(node)

    def uncount(self, node: Inode) -> None:
        """As `Tree.uncount`, for a node that may have a twin."""
        self._tree.uncount(node)
        if not node.links:
            self._inodes.part(node)

    def _walk(self, top: Place, source: Place, target: Place) -> Iterator[tuple[Place, Arrival]]:
        """What is at `top`, and under it, as it goes from `source` to `target`.

        The caller may replace each node before the walk goes into it.
        """
        tree, rule = self._tree, self._tree.ephemeral
        todo = [(top, tree.path(*source), tree.path(*target))] if rule else []
        while todo:
            (parent, name), old, new = todo.pop()
            node, is_local = parent.children.get(name), rule.covers(new)
            if not (node and (rule.meets(old) or rule.meets(new))) or (is_local and not node.id):
                continue
            yield (parent, name), Arrival(node, is_local)
            node = parent.children[name]
            todo += [((node, n), old + b"/" + n, new + b"/" + n) for n in node.children]

    def _twin(self, node: Inode) -> Inode:
        if twin := node.stored or node.local:
            return twin
        target = node.content if node.kind is Kind.SYMLINK else b""
        fields = node.kind, node.mode, node.mtime_ns, target, node.owner, node.group
        if node.id:
            twin = local_node(*fields)
            node.local, twin.stored = twin, node
            return twin
        twin = self._tree.create(*fields)
        self._tree.dirty.bytes += node.size - twin.size
        self._inodes.hand_over(node, twin)
        if twin.unsaved:
            self._tree.mark(twin, CONTENT)
        node.stored, twin.local = twin, node
        return twin


def _moves(source: Place, target: Place, exchange: bool) -> list[tuple[Place, Place]]:
    return [(source, target), (target, source)] if exchange else [(source, target)]
