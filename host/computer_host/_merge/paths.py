"""The three-way merge for trees that know paths and not nodes: a local folder, or a git tree.

The base and their side hold only the paths that differ, and the directories above them. Our side
is read as it is asked for. A file there has no identity but its path, so it takes the id of what
the base has at that path. The result is a list of paths to change, and nothing is written.
Such trees have no owners.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Final, NamedTuple

from msgspec.structs import replace

from computer_protocol.tree import NO_NODE, ROOT, WORKSPACE, Kind, Node, NodeId, Place

from .._store.edit import Edit, Touched
from .._store.view import EntryVersion
from . import units
from .inputs import Contents, Descendant
from .text import Side
from .trees import Overlap, merge

# The id for a file that has none. No file has this one, so it is never followed to a new path.
NO_ID: Final = WORKSPACE
DIRECTORY: Final = Node(NO_ID, Kind.DIRECTORY, 0o755, 0, 0, b"", 2)
_TOP: Final = replace(DIRECTORY, id=ROOT)


class Step(NamedTuple):
    """What a path holds, and what it holds next."""

    before: Node | None
    after: Node | None


class Ids:
    """One id for each path's file, and another for its directory."""

    def __init__(self) -> None:
        self.paths = {ROOT: b""}
        self._ids = {(b"", True): ROOT}
        self._next = count(NO_ID + 1)

    def of(self, path: bytes, is_directory: bool) -> NodeId:
        if (path, is_directory) not in self._ids:
            node_id = self._ids[path, is_directory] = self.unused()
            self.paths[node_id] = path
        return self._ids[path, is_directory]

    def unused(self) -> NodeId:
        return NodeId(next(self._next))

    def place(self, path: bytes) -> Place:
        directory, _, name = path.rpartition(b"/")
        return self.of(directory, True), name


class PathTree(ABC):
    """Our side. Paths are relative, and the top is the empty one."""

    def __init__(self) -> None:
        self.ids = Ids()
        self._nodes: dict[bytes, Node | None] = {b"": _TOP}

    @abstractmethod
    def read(self, path: bytes) -> Node | None: ...

    @abstractmethod
    def names(self, directory: bytes) -> Iterable[bytes]: ...

    @abstractmethod
    def added(self) -> Iterable[bytes]:
        """The files that the base lacks. The merge asks only when it misses an old one."""

    def at(self, path: bytes) -> Node | None:
        if path not in self._nodes:
            if node := self.read(path):
                node_id = self.ids.of(path, node.kind is Kind.DIRECTORY)
                node = replace(node, id=node_id, links=1, owner=0, group=0)
            self._nodes[path] = node
        return self._nodes[path]

    def node(self, node_id: NodeId) -> Node | None:
        node = self.at(self.ids.paths[node_id]) if node_id in self.ids.paths else None
        return node if node and node.id == node_id else None

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        node = self.at(os.path.join(self.ids.paths[parent], name)) if self.node(parent) else None
        return node.id if node else NO_NODE

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        names = self.names(self.ids.paths[parent]) if self.node(parent) else []
        return {name: child for name in names if (child := self.child(parent, name))}

    def places(self, node_id: NodeId) -> list[Place]:
        return [self.ids.place(self.ids.paths[node_id])] if self.node(node_id) else []

    def last_node(self, node_id: NodeId) -> Node | None:
        return self.node(node_id)

    def entry_versions(self, node_id: NodeId) -> list[EntryVersion]:
        return []

    def alias(self, node_id: NodeId) -> NodeId:
        return NO_NODE


class PathMerge:
    """Applies their `steps` from the base to our tree.

    `outcomes` has our paths that change, and `overlaps` their changes that were left out. If they
    are the side to `prefer`, those are only the ones that a whole folder stands in the way of.
    `their_node` gives the directories above their paths. For `is_source`, see `Descendant`.
    """

    def __init__(
        self,
        steps: Mapping[bytes, Step],
        ours: PathTree,
        contents: Contents,
        prefer: Side | None,
        their_node: Callable[[bytes], Node | None] = lambda path: None,
        is_source: Callable[[bytes], bool] = lambda path: True,
    ) -> None:
        self._ours, self._ids = ours, ours.ids
        base, self._theirs = _sparse_trees(steps, their_node, self._ids)
        self._edit = Edit(ours, 1 << 60)
        their_places = base.entries.keys() | self._theirs.entries.keys()

        def our_places() -> Touched:
            return Touched(set(), set(map(self._ids.place, [*steps, *ours.added()])))

        overlaps = merge(
            base,
            Descendant(ours, our_places),
            Descendant(
                self._theirs, lambda: Touched(set(), their_places), lambda path: is_source(path[1:])
            ),
            self._edit,
            contents,
            time.time_ns(),
            prefer,
        )
        self.overlaps = [
            each._replace(path=each.path[1:], target=each.target and each.target[1:])
            for each in overlaps
        ]
        if prefer:
            self.overlaps = self._give_way(self.overlaps) if prefer == "theirs" else []
        self.outcomes = self._outcomes()

    def _give_way(self, overlaps: list[Overlap]) -> list[Overlap]:
        """Take their side wherever that replaces only one file or one database."""
        arrivals, blocked = [], []
        for each in overlaps:
            node = each.node
            if each.reason == "database":
                unit = units.Unit(
                    self._ids.place(each.path) if each.path else units.TOP, each.unit_kind
                )
                if self._directory(each.path.split(b"/")[:-1]):
                    units.put(self._edit, unit, each.members)
                    continue
            if each.reason in ("both changed", "they removed", "move"):
                mine = self._edit[self._edit.unlink(*self._ids.place(each.path))]
                node = mine if each.reason == "move" else node
            if each.reason != "they removed":
                arrivals.append((each.target or self._theirs.paths.get(each.node.id), node, each))
        for path, node, overlap in arrivals:
            if overlap.reason == "repository" or not (path and self._put(path, node)):
                blocked.append(overlap._replace(path=path or overlap.path))
        return blocked

    def _directory(self, names: list[bytes]) -> NodeId:
        """Creates what is missing. 0 if a file is in the way."""
        edit, parent = self._edit, ROOT
        for name in names:
            if not edit.child(parent, name):
                edit.link(parent, name, edit.create(Kind.DIRECTORY, 0o755, 0, 0, b""))
            if edit[parent := edit.child(parent, name)].kind is not Kind.DIRECTORY:
                return NO_NODE
        return parent

    def _put(self, path: bytes, node: Node) -> bool:
        edit, (*directories, name) = self._edit, path.split(b"/")
        if not (parent := self._directory(directories)):
            return False
        if taken := edit.child(parent, name):
            if edit[taken].kind is Kind.DIRECTORY:
                return node.kind is Kind.DIRECTORY
            edit.unlink(parent, name)
        edit.link(parent, name, edit.create(node.kind, node.mode, 0, node.size, node.content))
        return True

    def _outcomes(self) -> dict[bytes, Step]:
        edit = self._edit
        places = {(parent, name) for parent, name, _, _ in edit.changed_entries()}
        for before, after in edit.changed_nodes():
            if before and after and is_change(before, after):
                places.update(edit.places(after.id))
        outcomes = {}
        for parent, name in places:
            if (directory := self._ids.paths.get(parent)) is None:
                directory = b"/".join(reversed([each for _, each in edit.ancestry(parent)]))
            path = os.path.join(directory, name)
            step = Step(self._ours.at(path), edit.node(edit.child(parent, name)))
            if is_change(*step):
                outcomes[path] = step
        return dict(sorted(outcomes.items()))


def is_change(before: Node | None, after: Node | None) -> bool:
    if not (before and after):
        return before is not after
    return (before.kind, before.mode, before.content) != (after.kind, after.mode, after.content)


class _SparseTree:
    def __init__(self, ids: Ids) -> None:
        self.paths: dict[NodeId, bytes] = {}
        self.entries: dict[Place, NodeId] = {}
        self._ids = ids
        self._nodes = {ROOT: _TOP}
        self._children: dict[NodeId, dict[bytes, NodeId]] = {}

    def add(self, path: bytes, node: Node, node_id: NodeId = NO_NODE) -> None:
        node_id = node_id or self._ids.of(path, node.kind is Kind.DIRECTORY)
        self._nodes[node_id] = replace(node, id=node_id, links=1, owner=0, group=0)
        parent, name = place = self._ids.place(path)
        self.entries[place], self.paths[node_id] = node_id, path
        self._children.setdefault(parent, {})[name] = node_id

    def node(self, node_id: NodeId) -> Node | None:
        return self._nodes.get(node_id)

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        return self.entries.get((parent, name), NO_NODE)

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        return self._children.get(parent, {})

    def places(self, node_id: NodeId) -> list[Place]:
        return [self._ids.place(self.paths[node_id])] if node_id in self.paths else []


def _sparse_trees(
    steps: Mapping[bytes, Step], their_node: Callable[[bytes], Node | None], ids: Ids
) -> tuple[_SparseTree, _SparseTree]:
    """The base, and their side."""
    base, theirs = _SparseTree(ids), _SparseTree(ids)
    # A file that has left one path for another takes that path's id with it.
    departed: dict[NodeId, list[bytes]] = {}
    for path, (was, now) in steps.items():
        if was and was.id != NO_ID and not (now and now.id == was.id):
            departed.setdefault(was.id, []).append(path)
    for path, (was, now) in steps.items():
        if was:
            base.add(path, was)
        if now and (now.kind is Kind.DIRECTORY or (was and was.id == now.id)):
            theirs.add(path, now)
        elif now:
            origins = departed.get(now.id)
            theirs.add(path, now, ids.of(origins.pop(), False) if origins else ids.unused())
    for tree in base, theirs:
        for path in list(tree.paths.values()):
            while (path := path.rpartition(b"/")[0]) and not tree.node(ids.of(path, True)):
                node = their_node(path)
                directory = node if node and node.kind is Kind.DIRECTORY else DIRECTORY
                tree.add(path, directory)
                if path not in steps:
                    (theirs if tree is base else base).add(path, directory)
    return base, theirs
