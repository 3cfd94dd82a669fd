"""The suite's workspace, in memory. It merges only what the checks make it merge."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from ..chunking import cut, hash_of
from ..content import HOLE, chunks_of, extents, pack, size_of
from ..messages import Claim, Commit
from ..tree import (
    CONTENT,
    HOME,
    MODE,
    MTIME,
    NEW,
    NO_NODE,
    OWNER,
    STRAY,
    WORKSPACE,
    EntryChange,
    Kind,
    Node,
    NodeChange,
    NodeId,
    Place,
    check_link_target,
)
from .verdict import require

MTIME_NS = 1_600_000_000_123_456_789
_TOPS = (WORKSPACE, HOME)


@dataclass
class Proposed:
    """A commit as it arrived."""

    nodes: list[NodeChange] = field(default_factory=list)
    entries: list[EntryChange] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    commit: Commit | None = None


class Tree:
    """Paths are in the workspace, or after `~/` in the home. `chunks` holds plain bytes by hash."""

    def __init__(self) -> None:
        self.nodes = {key: Node(key, Kind.DIRECTORY, 0o755, MTIME_NS, 0, b"", 2) for key in _TOPS}
        self.entries: dict[Place, NodeId] = {}
        self.chunks: dict[bytes, bytes] = {}
        self.strays: list[bytes] = []
        self._ids = count(WORKSPACE + 1)
        self._used: set[NodeId] = set()

    def find(self, path: str) -> Node | None:
        node_id, path = (HOME, path[1:]) if path.startswith("~") else (WORKSPACE, path)
        for name in filter(None, os.fsencode(path).split(b"/")):
            node_id = self.entries.get((node_id, name), NO_NODE)
        return self.nodes.get(node_id)

    def __getitem__(self, path: str) -> Node:
        node = self.find(path)
        require(node, f"the host does not have {path!r}")
        assert node
        return node

    def read(self, path: str) -> bytes:
        return self._data(self[path].content)

    def write(self, path: str, *blocks: bytes | int, mode: int = 0o644) -> None:
        """Make or change a file. A number among the blocks is the length of a hole."""
        parts = []
        for piece in cut(blocks):
            if isinstance(piece, int):
                parts.append((HOLE, piece))
            else:
                self.chunks[hash_of(piece)] = piece
                parts.append((hash_of(piece), len(piece)))
        content = pack(parts)
        if self.find(path):
            self.change(path, content=content, size=size_of(content))
        else:
            self._make(path, Kind.FILE, mode, size_of(content), content)

    def mkdir(self, path: str) -> None:
        self._make(path, Kind.DIRECTORY, 0o755, 0, b"")

    def symlink(self, path: str, target: bytes) -> None:
        self._make(path, Kind.SYMLINK, 0o777, len(target), target)

    def link(self, path: str, existing: str) -> None:
        self.entries[self._place(path)] = self[existing].id
        self._settle()

    def change(self, path: str, **fields: object) -> None:
        node = self[path]
        self.nodes[node.id] = replace(node, **fields)

    def move(self, source: str, target: str) -> None:
        self.entries[self._place(target)] = self.entries.pop(self._place(source))
        self._settle()

    def remove(self, path: str) -> None:
        del self.entries[self._place(path)]
        self._settle()

    def apply(self, proposed: Proposed, granted: range) -> dict[NodeId, NodeId]:
        """Store a commit, which must be sound. Returns the directories that were merged."""
        self._change_nodes(proposed.nodes, granted)
        places = [(entry.parent, entry.name) for entry in proposed.entries]
        require(len(set(places)) == len(places), "a commit changes one entry twice")
        aliases: dict[NodeId, NodeId] = {}
        for place, entry in zip(places, proposed.entries, strict=True):
            require(self._is_directory(entry.parent), f"{entry.name!r} is not in a directory")
            require(entry.new in (0, *self.nodes), f"{entry.name!r} names an unknown node")
            holder = self.entries.get(place, NO_NODE)
            if holder == entry.old:
                self.entries.pop(place, None)
            elif self._is_directory(holder) and self._is_directory(entry.new):
                aliases[entry.new] = holder
        for entry in proposed.entries:
            if entry.new and entry.new not in aliases:
                self.entries[aliases.get(entry.parent, entry.parent), entry.name] = entry.new
        self._settle()
        for change in proposed.nodes:
            is_placed = change.id in self.nodes or change.id in aliases
            require(is_placed or not change.changed & NEW, f"new node {change.id} has no path")
        return aliases

    def _change_nodes(self, changes: Iterable[NodeChange], granted: range) -> None:
        for change in changes:
            changed, size = change.changed, len(change.content)
            if change.kind is Kind.FILE:
                size = size_of(change.content)
                for chunk_hash, length in chunks_of(change.content).items():
                    has_it = len(self.chunks.get(chunk_hash, b"")) == length
                    require(has_it, f"node {change.id} uses a chunk that was never sent")
            if changed & STRAY:
                self.strays.append(self._data(change.content))
                continue
            if changed & NEW:
                require(change.id in granted, f"new node {change.id} is outside the granted ids")
                require(change.id not in self._used, f"id {change.id} is used a second time")
                if change.kind is Kind.SYMLINK:
                    check_link_target(change.content)
                self._used.add(change.id)
                self.nodes[change.id] = Node(change.id, change.kind, 0, 0, 0, b"", 0)
                changed = MODE | MTIME | CONTENT | OWNER
            require(change.id in self.nodes, f"a commit changes the unknown node {change.id}")
            node = self.nodes[change.id]
            require(node.kind is change.kind, f"a commit changes the kind of node {node.id}")
            if changed & CONTENT:
                node = replace(node, content=change.content, size=size)
            if changed & MODE:
                node = replace(node, mode=change.mode)
            if changed & OWNER:
                node = replace(node, owner=change.owner, group=change.group)
            if changed & MTIME:
                node = replace(node, mtime_ns=change.mtime_ns)
            self.nodes[node.id] = node

    def _make(self, path: str, kind: Kind, mode: int, size: int, content: bytes) -> None:
        place, node_id = self._place(path), NodeId(next(self._ids))
        self.nodes[node_id] = Node(node_id, kind, mode, MTIME_NS, size, content, 0)
        self.entries[place] = node_id
        self._settle()

    def _place(self, path: str) -> Place:
        folder, _, name = path.rpartition("/")
        if not self.find(folder):
            self.mkdir(folder)
        return self[folder].id, os.fsencode(name)

    def _is_directory(self, node_id: NodeId) -> bool:
        return node_id in self.nodes and self.nodes[node_id].kind is Kind.DIRECTORY

    def _data(self, content: bytes) -> bytes:
        return b"".join(
            bytes(size) if each == HOLE else self.chunks[each] for each, size in extents(content)
        )

    def _settle(self) -> None:
        """Drop what neither folder leads to, and count links."""
        children: dict[NodeId, list[NodeId]] = {}
        for (parent, _), node_id in self.entries.items():
            children.setdefault(parent, []).append(node_id)
        links, directories = Counter(dict.fromkeys(_TOPS, 2)), list(_TOPS)
        for parent in directories:
            for node_id in children.get(parent, ()):
                if self._is_directory(node_id):
                    require(node_id not in links, f"directory {node_id} has two names")
                    links.update({node_id: 2, parent: 1})
                    directories.append(node_id)
                else:
                    links[node_id] += 1
        self.nodes = {key: replace(self.nodes[key], links=n) for key, n in links.items()}
        self.entries = {at: key for at, key in self.entries.items() if at[0] in links}
