"""The tree as this replica has it, and a journal of how that differs from the host's.

The replica holds only the folders that are shown, and what lies in them. Each of those is a *top*:
a node with no place, since the directories above it are not held. A node stays under the top that
it first came to, because the folders may be on different filesystems.

`create`, `link`, `unlink`, `resize` and `mark` are for local changes, and are journalled. `attach`,
`detach`, `adopt` and `note_removal` are for the host's, and are not.

Only `Tree` sets a node's `id`, `life`, `links` and `places`. life.py has the states.
"""

import os
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Final, Generic, Protocol, Self, TypeVar, cast

from computer_protocol import tree as wire
from computer_protocol.tree import (
    CONTENT,
    FIXED_PLACES,
    MTIME,
    NEW,
    NO_NODE,
    WORKSPACE,
    Kind,
    NodeId,
    Revision,
)

from ..writers import NOBODY, Credit
from .ephemeral import Ephemeral
from .life import STALE, TRANSITIONS, Event, Life

# Journal flags beyond the protocol's: the node's own names changed, or its subdirectories did.
PLACED: Final = 64
COUNTED: Final = 128
_BY_CHILDREN: Final = MTIME | COUNTED  # What any work in a directory does to it.

DIRECTORY: Final = Kind.DIRECTORY
_NAMED: Final = Life.NAMED  # Looking up a member is slow, and every node needs this one.


class Unsaved(Protocol):
    """Content that the host does not have yet."""

    def freeze(self) -> Any:
        """The content as it is now, whatever is written later, for `Upload` to seal."""

    def confirm(self, content: bytes) -> bool:
        """The host has what was last frozen, as `content`. Returns whether there is more."""


class Node:
    """`content` is the version that the host last confirmed, and `unsaved` what is newer.

    `places` are its names here. `links` also counts those in directories that are not held here.
    It leaves out a directory's `local_folders`, the subdirectories that have no id.
    A stray's `token` names its conflict, so that each commit of it replaces the one before.

    The host tells us of every change to a `loaded` directory. A huge one may be held only in part:
    `looked_up` then has the names that are known to be absent unless they are in `children`.
    """

    __slots__ = (
        *("id", "kind", "mode", "mtime_ns", "size", "content", "links", "owner", "group"),
        *("top", "places", "children", "loaded", "looked_up", "unsaved", "life", "token"),
        "local_folders",
    )

    def __init__(self, state: wire.Node) -> None:
        self.id = state.id
        self.kind = state.kind
        self.mode = state.mode
        self.mtime_ns = state.mtime_ns
        self.size = state.size
        self.content = state.content
        self.links = state.links
        self.owner = state.owner
        self.group = state.group
        self.top = WORKSPACE  # The id of the folder that it is in, or was last in.
        self.places: tuple[tuple[Self, bytes], ...] = ()
        self.children: dict[bytes, Self] = {} if state.kind is DIRECTORY else _NO_CHILDREN
        self.loaded = False
        self.looked_up: set[bytes] | None = None
        self.unsaved: Unsaved | None = None
        self.life = _NAMED if state.id else Life.LOCAL
        self.token = b""
        self.local_folders = 0

    @property
    def is_whole(self) -> bool:
        return self.loaded and self.looked_up is None

    def knows(self, name: bytes) -> bool:
        """Whether `children` says what has this name, if anything does."""
        return self.loaded and (
            self.looked_up is None or name in self.looked_up or name in self.children
        )

    def state(self) -> wire.Node:
        return wire.Node(
            *(self.id, self.kind, self.mode, self.mtime_ns, self.size, self.content, self.links),
            *(self.owner, self.group),
        )

    def ancestors(self) -> Iterator[Self]:
        node = self
        while node.places:
            node = node.places[0][0]
            yield node

    def names(self) -> list[bytes]:
        """The path of its first place, from the topmost ancestor that the replica knows."""
        names, node = [], self
        while node.places:
            node, name = node.places[0]
            names.append(name)
        return names[::-1]

    def path(self, name: bytes = b"") -> bytes:
        """Its path in the whole tree, or that of a name in it, for people to read."""
        names, above = self.names(), self.top
        if name:
            names.append(name)
        while above in FIXED_PLACES:
            above, fixed_name = FIXED_PLACES[above]
            names.insert(0, fixed_name)
        return b"/" + b"/".join(names)


_NO_CHILDREN: dict[bytes, Any] = {}  # Shared by all that are not directories.

N = TypeVar("N", bound=Node)


class Spilled(UserDict[bytes, N]):
    """Stands in for children that have been moved to disk, and brings them back when it is used."""

    def __init__(self, restore: Callable[[], dict[bytes, N]]) -> None:
        self._restore = restore

    @classmethod
    def of(cls, restore: Callable[[], dict[bytes, N]]) -> dict[bytes, N]:
        return cast(dict[bytes, N], cls(restore))

    @cached_property
    def data(self) -> dict[bytes, N]:  # type: ignore[override]
        return self._restore()


class Journal(Generic[N]):
    """Changed nodes with their flags, and changed entries with what each first held.

    `writers` says who changed each node, in the order that they came to it.
    """

    def __init__(self) -> None:
        self.nodes: dict[N, int] = {}
        self.entries: dict[tuple[N, bytes], N | None] = {}
        self.writers: dict[N, Credit] = {}
        self.bytes = 0  # Growth, as quotas count it.
        self.files = 0

    def __len__(self) -> int:
        return len(self.nodes) + len(self.entries)

    def credit_first(self, earlier: Mapping[N, Credit]) -> None:
        """Add the writers of changes that came before those that are credited here."""
        later, self.writers = self.writers, dict(earlier)
        for node, writers in later.items():
            self.writers[node] = earlier[node] | writers if node in earlier else writers


class Tree(Generic[N]):
    def __init__(
        self,
        make_node: Callable[[wire.Node], N],
        on_dirty: Callable[[], None] = lambda: None,
        root: NodeId = WORKSPACE,
    ) -> None:
        self._on_dirty = on_dirty
        self.make_node = make_node
        self.nodes: dict[NodeId, N] = {}
        self.tops: dict[NodeId, N] = {}
        self.root = self.add_top(root)  # The folder that is always shown.
        self.dirty: Journal[N] = Journal()
        self.sent: Journal[N] = Journal()
        self.ids: Iterator[NodeId] = iter(())
        self.ephemeral = Ephemeral()
        self.writers = NOBODY  # Who the changes that are now being made are credited to.
        # The oldest revision that may hold something which this tree refers to.
        self.floor = Revision(0)
        # The floor as it was when each node lost its last name here. The host says no more of such
        # a node, so what it shows may exist only that far back. A file that gets a name again keeps
        # its floor until its content is known to be current.
        self.floors: dict[N, Revision] = {}

    def add_top(self, folder: NodeId) -> N:
        """Hold one more folder. Its true state comes with its listing."""
        top = self.make_node(wire.Node(folder, DIRECTORY, 0o755, 0, 0, b"", 2))
        top.top, self.tops[folder], self.nodes[folder] = folder, top, top
        return top

    def create(
        self, kind: Kind, mode: int, mtime_ns: int, content: bytes, owner: int, group: int
    ) -> N:
        """A node for the caller to link."""
        links, size = 2 if kind is DIRECTORY else 0, len(content)
        state = wire.Node(next(self.ids), kind, mode, mtime_ns, size, content, links, owner, group)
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
                self._on_dirty()
            nodes[node] = nodes.get(node, 0) | flags
            if node.kind is not DIRECTORY or flags & ~_BY_CHILDREN:
                earlier = self.dirty.writers.setdefault(node, self.writers)
                if earlier is not self.writers:
                    self.dirty.writers[node] = earlier | self.writers

    def flags(self, node: N) -> int:
        """What about the node has changed here and is not yet acknowledged."""
        return self.dirty.nodes.get(node, 0) | self.sent.nodes.get(node, 0)

    def is_changed(self, parent: N, name: bytes) -> bool:
        return (parent, name) in self.dirty.entries or (parent, name) in self.sent.entries

    def path(self, node: N, name: bytes = b"") -> bytes:
        """As `Node.path`. If the node is out of sight, one that matches no rule."""
        top = node
        while top.places:
            top = top.places[0][0]
        return node.path(name) if top.id in self.tops else b"?"

    def is_ephemeral(self, parent: N, name: bytes) -> bool:
        return bool(self.ephemeral) and self.ephemeral.covers(self.path(parent, name))

    def near_ephemeral(self, *tops: N) -> Iterator[N]:
        """The stored directories, from these down, that are ephemeral or lead to such a path."""
        todo = list(tops) if self.ephemeral else []
        for node in todo:
            if node.id and node.kind is DIRECTORY and self.ephemeral.meets(self.path(node)):
                yield node
                todo += node.children.values()

    def link(self, parent: N, name: bytes, node: N) -> None:
        if node.id:
            self.dirty.entries.setdefault((parent, name), None)
        self.attach(parent, name, node)
        self._count(parent, node, 1)

    def unlink(self, parent: N, name: bytes) -> N:
        """Take a name away. The caller then links its node elsewhere, or calls `uncount`."""
        node = self.detach(parent, name)
        if node.id:
            self.dirty.entries.setdefault((parent, name), node)
        self._count(parent, node, -1)
        return node

    def uncount(self, node: N) -> None:
        """Give its room in the quotas back, if `unlink` has left it with no name anywhere."""
        if node.kind is DIRECTORY:
            node.links = 0
        if not node.links and node.id:
            self.dirty.files -= 1
            self.dirty.bytes -= node.size
        elif not node.links:  # It needs no history, and no commit may come to sweep it away.
            self.floors.pop(node, None)

    def resize(self, node: N, size: int) -> None:
        if node.links and node.id:
            self.dirty.bytes += size - node.size
        node.size = size

    def attach(self, parent: N, name: bytes, node: N) -> None:
        parent.children[name] = node
        node.places += ((parent, name),)
        node.top = parent.top
        if not node.id and node.kind is DIRECTORY:
            parent.local_folders += 1
        if node in self.floors:
            _advance(node, Event.LINKED)
            if node.kind is not Kind.FILE or not node.id:
                del self.floors[node]

    def detach(self, parent: N, name: bytes) -> N:
        node = parent.children.pop(name)
        if not node.id and node.kind is DIRECTORY and parent.local_folders:
            parent.local_folders -= 1
        if parent.looked_up is not None:
            parent.looked_up.add(name)
        if len(node.places) == 1:
            node.places = ()
            _advance(node, Event.UNLINKED)
            self.floors.setdefault(node, self.floor)
        else:
            node.places = tuple(place for place in node.places if place != (parent, name))
        return node

    def add(self, node: N) -> None:
        """Take in a node that is new from the host, with any children that it came with."""
        self.nodes[node.id] = node
        for name, child in node.children.items():
            child.places, child.top, self.nodes[child.id] = ((node, name),), node.top, child

    def adopt(self, node: N, state: wire.Node) -> None:
        node.mode, node.mtime_ns, node.links = state.mode, state.mtime_ns, state.links
        node.size, node.content = state.size, state.content
        node.owner, node.group = state.owner, state.group
        if node.links:
            _advance(node, Event.HOST_RESTORED)

    def note_removal(self, node: N) -> None:
        """The host no longer has this nameless node. If we unlinked it too, it just stays so."""
        if node.links:
            _advance(node, Event.HOST_REMOVED)
        node.links = 0

    def stray_from(self, node: N) -> N:
        """A nameless copy of the node, to stand for its content once the host replaces that."""
        copy = self.make_node(node.state())
        copy.top = node.top
        self._supersede(copy)
        self.floors[copy] = self.floors.get(node, self.floor)
        return copy

    def renumber(self, node: N, node_id: NodeId) -> None:
        self.nodes.pop(node.id, None)
        node.id, self.nodes[node_id] = node_id, node

    def give_id(self, directory: N, node_id: NodeId) -> None:
        """The host has made a directory where there is an ephemeral one, so the two become one."""
        self.renumber(directory, node_id)
        directory.children = dict(directory.children)  # In case they were spilled.
        directory.places[0][0].local_folders -= 1
        _advance(directory, Event.ID_GIVEN)

    def drop_id(self, node: N) -> None:
        """The host does not know this node, and never will."""
        self.nodes.pop(node.id, None)
        node.id, node.links = NO_NODE, 0
        _advance(node, Event.ID_DROPPED)

    def disown(self, node: N) -> bool:
        """Part a nameless node from a lost history. Returns whether writes to it must be kept."""
        self.floors[node] = Revision(0)
        if node.id and node.kind is Kind.FILE and (node.links or node.life in STALE):
            node.id = next(self.ids)
            self._supersede(node)
        else:
            self.drop_id(node)
        return bool(node.id)

    def recreate(self, node: N) -> None:
        """Journal a named node of a lost history as if a command had just created it."""
        if node.id not in self.tops:
            node.id = next(self.ids)
            self.nodes[node.id] = node
            _advance(node, Event.HOST_RESTORED)
            self.mark(node, NEW | CONTENT if node.kind is Kind.FILE else NEW)
        below = sum(bool(each.id) and each.kind is DIRECTORY for each in node.children.values())
        if below:
            self.mark(node, COUNTED)
        node.links = 2 + below if node.kind is DIRECTORY else len(node.places)

    def nameless(self) -> list[N]:
        return [node for node in self.floors if not node.places]

    def release(self, node: N) -> bool:
        """Let go of a nameless node. Returns whether it was the one that its id stood for."""
        del self.floors[node]
        return self.nodes.get(node.id) is node and bool(self.nodes.pop(node.id))

    def unsaved_nodes(self) -> set[N]:
        """Files with unacknowledged writes, and the directories above them or above a new name."""
        found: set[N] = set()
        for journal in (self.dirty, self.sent):
            _add_with_ancestors(found, (n for n, flags in journal.nodes.items() if flags & CONTENT))
            _add_with_ancestors(found, (p for p, name in journal.entries if name in p.children))
        return found

    def _supersede(self, node: N) -> None:
        node.links, node.token = 0, node.token or os.urandom(16)
        _advance(node, Event.SUPERSEDED)

    def _count(self, parent: N, node: N, step: int) -> None:
        """Count a name that came or went. If the host removed it too, the count that we have from
        the host may lack it already. So a count never falls below what we can see.
        """
        if node.kind is not DIRECTORY:
            node.links = max(node.links + step, len(node.places))
        elif node.id and parent.id:
            parent.links = max(parent.links + step, min(parent.links, 2))
            self.mark(parent, COUNTED)
        self.mark(node, PLACED)


def attributes(node: Node | wire.Node) -> tuple[int, int, int, int]:
    """What `chmod`, `touch` and `chown` change."""
    return node.mode, node.mtime_ns, node.owner, node.group


def _advance(node: Node, event: Event) -> None:
    node.life = TRANSITIONS.get((node.life, event), node.life)


def _add_with_ancestors(found: set[N], nodes: Iterable[N]) -> None:
    todo = list(nodes)
    while todo:
        if (node := todo.pop()) not in found:
            found.add(node)
            todo += [parent for parent, _ in node.places]
