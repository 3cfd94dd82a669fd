"""A change to the tree, held in memory over a read-only base until it is published.

Host writes, merges and restores all build one of these. It keeps link counts right. Its user
keeps the rest of the rules: link only to a free name, and drop what has lost its last name.
"""

import copy
import errno
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from computer_protocol.tree import FIXED, HOME, NO_NODE, ROOT, WORKSPACE, Kind, Node, NodeId, Place

from .._common.errors import damaged
from .._common.results import ConflictKind
from .view import EntryVersion


class Tree(Protocol):
    def node(self, node_id: NodeId) -> Node | None: ...
    def child(self, parent: NodeId, name: bytes) -> NodeId: ...
    def children(self, parent: NodeId) -> dict[bytes, NodeId]: ...
    def places(self, node_id: NodeId) -> list[Place]: ...


class Base(Tree, Protocol):
    """A tree that knows its past too."""

    def last_node(self, node_id: NodeId) -> Node | None: ...
    def entry_versions(self, node_id: NodeId) -> list[EntryVersion]: ...
    def alias(self, node_id: NodeId) -> NodeId: ...


@dataclass(frozen=True)
class PendingConflict:
    """A version to keep as a conflict. A later one that has or `replaces` its token replaces it.

    `base` is what both sides started from. If many files lost as one, `members` has each by what
    its path adds to `path`, with None for one that the side had removed.
    """

    kind: ConflictKind
    version: Node
    path: bytes
    other_path: bytes | None = None
    token: bytes | None = None
    replaces: bytes | None = None
    base: Node | None = None
    members: Mapping[bytes, Node | None] = field(default_factory=dict)


class Touched(NamedTuple):
    """Every node and name that may differ between two trees. Extra ones only cost time."""

    nodes: set[NodeId]
    places: set[Place]

    def update(self, other: "Touched") -> "Touched":
        self.nodes.update(other.nodes)
        self.places.update(other.places)
        return self

    def add(self, edit: "Edit") -> "Touched":
        """Count what an edit has changed too."""
        self.nodes.update(node.id for pair in edit.changed_nodes() for node in pair if node)
        self.places.update((parent, name) for parent, name, *_ in edit.changed_entries())
        return self


class Edit:
    def __init__(self, base: Base, next_id: int = 0) -> None:
        self.base = base
        self.confined = True  # As for a View.
        self.next_id = next_id
        self.conflicts: list[PendingConflict] = []
        self.aliases: dict[NodeId, NodeId] = {}
        self._nodes: dict[NodeId, Node | None] = {}
        self._entries: dict[NodeId, dict[bytes, NodeId]] = {}
        self._base_nodes: dict[NodeId, Node | None] = {}
        self._base_entries: dict[Place, NodeId] = {}
        self._base_places: dict[NodeId, list[Place]] = {}
        self._gained: dict[NodeId, list[Place]] = {}
        self._fresh: set[NodeId] = set()
        self._created: list[NodeId] = []

    def node(self, node_id: NodeId) -> Node | None:
        if node_id in self._nodes:
            return self._nodes[node_id]
        return self._base_node(node_id)

    def __getitem__(self, node_id: NodeId) -> Node:
        node = self.node(node_id)
        if node is None:
            raise damaged(f"node {node_id} is missing")
        return node

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        changed = self._entries.get(parent)
        if changed and name in changed:
            return changed[name]
        return self._base_child(parent, name)

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        names = {} if parent in self._fresh else self.base.children(parent)
        self._base_entries.update({(parent, name): node for name, node in names.items()})
        return {
            name: node for name, node in (names | self._entries.get(parent, {})).items() if node
        }

    def places(self, node_id: NodeId) -> list[Place]:
        had = [] if node_id in self._fresh else self._places_in_base(node_id)
        candidates = dict.fromkeys(had + self._gained.get(node_id, []))
        return [place for place in candidates if self.child(*place) == node_id]

    def last_node(self, node_id: NodeId) -> Node | None:
        return self.node(node_id) or self.base.last_node(node_id)

    def entry_versions(self, node_id: NodeId) -> list[EntryVersion]:
        return self.base.entry_versions(node_id)

    def alias(self, node_id: NodeId) -> NodeId:
        return self.aliases.get(node_id) or self.base.alias(node_id)

    def ancestry(self, node_id: NodeId) -> Iterator[Place]:
        """The node's first place, then its parent's, up to the root or a node with no name."""
        while node_id != ROOT and (places := self.places(node_id)):
            yield places[0]
            node_id = places[0][0]

    def create(self, kind: Kind, mode: int, mtime_ns: int, size: int, content: bytes) -> NodeId:
        """Add a node with an id of the host's."""
        self._created.append(
            made := self.copy(Node(NO_NODE, kind, mode, mtime_ns, size, content, 0))
        )
        return made

    def give_owners(self) -> None:
        """What was created in /workspace or the home belongs to whoever has that folder.

        That is not root in a system with a USER, whose commands must be able to write it.
        """
        tops = [self.node(each) for each in (WORKSPACE, HOME) if self._created]
        owned = {top.id: top for top in tops if top and top.owner}
        for node in map(self.node, self._created if owned else ()):
            if node and not node.owner:
                above = (parent for parent, _ in self.ancestry(node.id))
                if top := next(filter(None, map(owned.get, above)), None):
                    self.update(node.id, owner=top.owner, group=top.group)

    def copy(self, node: Node) -> NodeId:
        """Add a node like this one, with an id of the host's."""
        node_id = NodeId(self.next_id)
        self.next_id += 1
        self.add(replace(node, id=node_id))
        return node_id

    def add(self, node: Node) -> None:
        """Add, as yet with no name, a node whose id was never used."""
        self._fresh.add(node.id)
        self._base_nodes[node.id] = None
        self.revive(node)

    def revive(self, node: Node) -> None:
        """Bring back, as yet with no name and no children, a node that was removed."""
        links = 2 if node.kind is Kind.DIRECTORY else 0
        self._nodes[node.id] = node if node.links == links else replace(node, links=links)

    def bring_back(self, node: Node) -> NodeId:
        """Add another tree's node, with no name: as itself if its id is free, or else as a copy."""
        if self.node(node.id) or self.base.alias(node.id):
            return self.copy(node)
        self.revive(node)
        return node.id

    def update(self, node_id: NodeId, **fields: object) -> None:
        self._nodes[node_id] = replace(self[node_id], **fields)

    def assign(self, node_id: NodeId, state: Node) -> None:
        """Make a node like another of its kind. It keeps its id and its names."""
        self._nodes[node_id] = replace(state, id=node_id, links=self[node_id].links)

    def drop(self, node_id: NodeId) -> None:
        self._nodes[node_id] = None

    def link(self, parent: NodeId, name: bytes, node_id: NodeId) -> None:
        self._name(parent, name, node_id)
        self._count(parent, node_id, 1)

    def unlink(self, parent: NodeId, name: bytes) -> NodeId:
        if (node_id := self.child(parent, name)) in FIXED:
            raise OSError(errno.EBUSY, "This directory cannot be moved, removed or replaced")
        self._entries.setdefault(parent, {})[name] = NO_NODE
        self._count(parent, node_id, -1)
        return node_id

    def imitate(self, tree: Tree, touched: Touched) -> set[NodeId]:
        """Make these nodes and names just as another tree has them, link counts included.

        Returns the nodes that came back as copies, since their ids now mean others.
        """
        copies: dict[NodeId, NodeId] = {}
        for node_id in sorted(touched.nodes):
            node = tree.node(node_id)
            if node and not self.node(node_id) and self.base.alias(node_id):
                copies[node_id] = made = self.copy(node)
                self.update(made, links=node.links)
            else:
                self._nodes[node_id] = node
        for parent, name in touched.places:
            node_id = tree.child(parent, name)
            self._name(copies.get(parent, parent), name, copies.get(node_id, node_id))
        return set(copies)

    def saved(self) -> "Edit":
        """A copy that later changes do not reach."""
        twin = copy.copy(self)
        twin._nodes, twin._fresh = dict(self._nodes), set(self._fresh)
        twin._entries = {parent: dict(names) for parent, names in self._entries.items()}
        twin._gained = {node_id: list(places) for node_id, places in self._gained.items()}
        return twin

    def roll_back(self, saved: "Edit") -> None:
        vars(self).update(vars(saved.saved()))

    def changed_nodes(self) -> Iterator[tuple[Node | None, Node | None]]:
        """(before, after) for each node that differs from the base."""
        for node_id, after in self._nodes.items():
            if (before := self._base_node(node_id)) != after:
                yield before, after

    def changed_entries(self) -> Iterator[tuple[NodeId, bytes, NodeId, NodeId]]:
        """(parent, name, before, after) for each entry that differs from the base."""
        for parent, names in self._entries.items():
            for name, after in names.items():
                if (before := self._base_child(parent, name)) != after:
                    yield parent, name, before, after

    def _name(self, parent: NodeId, name: bytes, node_id: NodeId) -> None:
        self._entries.setdefault(parent, {})[name] = node_id
        self._gained.setdefault(node_id, []).append((parent, name))

    def _count(self, parent: NodeId, node_id: NodeId, step: int) -> None:
        node = self[node_id]
        if node.kind is Kind.DIRECTORY:
            node = self[parent]
        self._nodes[node.id] = replace(node, links=node.links + step)

    def _base_node(self, node_id: NodeId) -> Node | None:
        if node_id not in self._base_nodes:
            self._base_nodes[node_id] = self.base.node(node_id)
        return self._base_nodes[node_id]

    def _places_in_base(self, node_id: NodeId) -> list[Place]:
        if node_id not in self._base_places:
            self._base_places[node_id] = self.base.places(node_id)
        return self._base_places[node_id]

    def _base_child(self, parent: NodeId, name: bytes) -> NodeId:
        if parent in self._fresh:
            return NO_NODE
        node_id = self._base_entries.get((parent, name))
        if node_id is None:
            node_id = self._base_entries[parent, name] = self.base.child(parent, name)
        return node_id
