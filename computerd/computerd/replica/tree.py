"""The tree as this replica has it, and a journal of how that differs from the host's.

`link`, `unlink`, `resize` and `mark` are for local changes, and are journalled. `attach` and
`detach` are for the host's. A node with id 0 is local only, as a FIFO is.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Final, Generic, Self, TypeVar

from computer_protocol import tree as wire
from computer_protocol.tree import CONTENT, NEW, ROOT, Kind

if TYPE_CHECKING:
    from .pending import Unsaved

# Journal flags beyond the protocol's: the node's own names changed, or its subdirectories did.
PLACED: Final = 32
COUNTED: Final = 64

DIRECTORY: Final = Kind.DIRECTORY


class Node:
    """`content` is the version that the host last confirmed, and `draft` what is newer.

    A `gone` node was removed by the host, and a write to it brings it back. A node with a
    `stray` token is a version that the host replaced, and a write to it makes a conflict.
    """

    __slots__ = (
        *("id", "kind", "mode", "mtime_ns", "size", "content", "links"),
        *("places", "children", "loaded", "draft", "gone", "stray"),
    )

    def __init__(self, state: wire.Node) -> None:
        self.id = state.id
        self.kind = state.kind
        self.mode = state.mode
        self.mtime_ns = state.mtime_ns
        self.size = state.size
        self.content = state.content
        self.links = state.links
        self.places: tuple[tuple[Self, bytes], ...] = ()
        self.children: dict[bytes, Self] = {} if state.kind is DIRECTORY else _NO_CHILDREN
        self.loaded = False
        self.draft: Unsaved | None = None
        self.gone = False
        self.stray = b""

    def state(self) -> wire.Node:
        return wire.Node(
            self.id, self.kind, self.mode, self.mtime_ns, self.size, self.content, self.links
        )

    def ancestors(self) -> Iterator[Self]:
        node = self
        while node.places:
            node = node.places[0][0]
            yield node

    def names(self) -> list[bytes]:
        """The path of its first place, from the topmost ancestor that the replica knows."""
        chain = (self, *self.ancestors())
        return [node.places[0][1] for node in reversed(chain) if node.places]


_NO_CHILDREN: dict[bytes, Any] = {}  # Shared by all that are not directories.

N = TypeVar("N", bound=Node)


class Journal(Generic[N]):
    """Changed nodes with their flags, and changed entries with what each first held."""

    def __init__(self) -> None:
        self.nodes: dict[N, int] = {}
        self.entries: dict[tuple[N, bytes], N | None] = {}
        self.bytes = 0  # Growth, as quotas count it.
        self.files = 0

    def __len__(self) -> int:
        return len(self.nodes) + len(self.entries)


class Tree(Generic[N]):
    def __init__(self, make_node: Callable[[wire.Node], N]) -> None:
        self.make_node = make_node
        self.root = make_node(wire.Node(ROOT, DIRECTORY, 0o755, 0, 0, b"", 2))
        self.nodes: dict[int, N] = {ROOT: self.root}
        self.dirty: Journal[N] = Journal()
        self.sent: Journal[N] = Journal()
        self.on_dirty: Callable[[], None] = lambda: None
        # A projection may keep idle files out of `nodes`. This brings any of these ids back.
        self.recall: Callable[[Iterable[int]], None] = lambda ids: None
        self.ids: Iterator[int] = iter(())
        # The oldest revision that may hold something which this tree refers to.
        self.floor = 0
        # Nodes that have no name here but are still held, each with the floor that it needs.
        self.loose: dict[N, int] = {}
        # Files that have a name again, and keep that floor until their content is known current.
        self.rejoined: dict[N, int] = {}

    def create(self, kind: Kind, mode: int, mtime_ns: int, content: bytes = b"") -> N:
        """A node for the caller to link."""
        links = 2 if kind is DIRECTORY else 0
        state = wire.Node(next(self.ids), kind, mode, mtime_ns, len(content), content, links)
        node = self.nodes[state.id] = self.make_node(state)
        node.loaded = kind is DIRECTORY
        self.mark(node, NEW)
        self.dirty.files += 1
        self.dirty.bytes += node.size
        return node

    def mark(self, node: N, flags: int) -> None:
        if node.id:
            nodes = self.dirty.nodes
            if not nodes:
                self.on_dirty()
            nodes[node] = nodes.get(node, 0) | flags

    def flags(self, node: N) -> int:
        """What about the node has changed here and is not yet acknowledged."""
        return self.dirty.nodes.get(node, 0) | self.sent.nodes.get(node, 0)

    def is_changed(self, parent: N, name: bytes) -> bool:
        return (parent, name) in self.dirty.entries or (parent, name) in self.sent.entries

    def link(self, parent: N, name: bytes, node: N) -> None:
        self.dirty.entries.setdefault((parent, name), None)
        self.attach(parent, name, node)
        self._count(parent, node, 1)

    def unlink(self, parent: N, name: bytes) -> N:
        """Take a name away. The caller then links its node elsewhere, or calls `bury`."""
        node = self.detach(parent, name)
        self.dirty.entries.setdefault((parent, name), node)
        self._count(parent, node, -1)
        return node

    def bury(self, node: N) -> None:
        """Account for a node that `unlink` may have left with no name anywhere."""
        if node.kind is DIRECTORY:
            node.links = 0
        if not node.links and node.id:
            self.dirty.files -= 1
            self.dirty.bytes -= node.size

    def resize(self, node: N, size: int) -> None:
        if node.links:
            self.dirty.bytes += size - node.size
        node.size = size

    def attach(self, parent: N, name: bytes, node: N) -> None:
        parent.children[name] = node
        node.places += ((parent, name),)
        if node in self.loose:
            floor = self.loose.pop(node)
            if node.kind is Kind.FILE:
                self.rejoined[node] = floor

    def detach(self, parent: N, name: bytes) -> N:
        node = parent.children.pop(name)
        if len(node.places) == 1:
            node.places = ()
            self.loose[node] = self.rejoined.pop(node, self.floor)
        else:
            node.places = tuple(place for place in node.places if place != (parent, name))
        return node

    def stray_from(self, node: N) -> N:
        """A nameless copy of the node, to stand for its content once the host replaces that."""
        copy = self.make_node(node.state())
        copy.links, copy.stray = 0, os.urandom(16)
        self.loose[copy] = self.loose.get(node, self.rejoined.get(node, self.floor))
        return copy

    def held_floors(self) -> list[int]:
        return [*self.loose.values(), *self.rejoined.values()]

    def unsaved(self) -> set[N]:
        """Files with unacknowledged writes, and the directories above them or above a new name."""
        found: set[N] = set()
        for journal in (self.dirty, self.sent):
            _add_with_ancestors(found, (n for n, flags in journal.nodes.items() if flags & CONTENT))
            _add_with_ancestors(found, (p for p, name in journal.entries if name in p.children))
        return found

    def _count(self, parent: N, node: N, step: int) -> None:
        """The host's count may already lack a name that it removed too, and which stayed here."""
        if node.kind is DIRECTORY:
            parent.links = max(parent.links + step, min(parent.links, 2))
            self.mark(parent, COUNTED)
        else:
            node.links = max(node.links + step, len(node.places))
        self.mark(node, PLACED)


def _add_with_ancestors(found: set[N], nodes: Iterable[N]) -> None:
    todo = list(nodes)
    while todo:
        if (node := todo.pop()) not in found:
            found.add(node)
            todo += [parent for parent, _ in node.places]
