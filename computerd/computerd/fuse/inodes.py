"""The kernel's numbers for nodes, and what it must forget when the host changes them.

A number is the replica's own, and doubles as the file handle. When the host replaces a file's
content the node gets a new number, and the old one goes on showing the old version, whole.
"""

import time
from enum import Enum, auto
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from computer_protocol import tree as wire
from computer_protocol.content import Layout
from computer_protocol.tree import CONTENT, MTIME, NO_NODE, Kind

from ..config import ANNEX
from ..replica.tree import DIRECTORY, Node, Tree, attributes
from ..replica.write_buffer import LocalBuffer, Span, WriteBuffer

if TYPE_CHECKING:
    from pyfuse3 import EntryAttributes

ROOT_INODE = 1
# What a node's twin takes over.
_HANDED_OVER = (
    *("mode", "mtime_ns", "size", "unsaved", "owner", "group", "atime_ns", "ctime_ns", "xattrs"),
    *("ino", "lookups", "opens", "seen", "answered", "watchable", "paged", "writes_clear_setid"),
)


class Inode(Node):
    """Adds what stays in the container. `special` holds the type bits of a FIFO or the like.

    A node with an id may have a `local` twin, whose `stored` twin it then is: see border.py.
    """

    __slots__ = (
        *("ino", "lookups", "opens", "seen", "paged", "layout", "writes_clear_setid"),
        *("atime_ns", "ctime_ns", "special", "rdev", "xattrs"),
        *("kept", "kept_at", "watchable", "answered", "local", "stored"),
    )
    unsaved: WriteBuffer | None
    kept: "EntryAttributes"

    def __init__(self, state: wire.Node) -> None:
        Node.__init__(self, state)
        self.ino = self.lookups = self.opens = self.special = self.rdev = 0
        self.seen = False  # Whether the kernel may have cached a name, or its absence, in here.
        # For a huge directory that is held in part, the names that the kernel has asked about.
        # Only those need invalidating. None means that it may have cached any name.
        self.answered: set[bytes] | None = None
        self.watchable = False  # Whether inotify may be watching this directory.
        self.paged = False  # Whether it has had a chance to cache the content.
        self.writes_clear_setid = False
        self.layout: tuple[bytes, Layout] | None = None
        self.atime_ns = self.ctime_ns = state.mtime_ns
        self.kept_at: int | None = None
        self.xattrs: dict[bytes, bytes] | None = None
        self.local: Inode | None = None
        self.stored: Inode | None = None

    def answer_for(self, name: bytes) -> None:
        """The kernel is about to hear of this name in the directory, or of its absence."""
        if self.answered is not None:
            self.answered.add(name)
        elif not self.seen:
            self.seen, self.answered = True, None if self.looked_up is None else {name}

    def write_buffer(self) -> WriteBuffer:
        if self.unsaved is None:
            self.unsaved = WriteBuffer(self.content, self.size)
        return self.unsaved

    def has_local_state(self) -> bool:
        return bool(not self.id or self.local or self.xattrs)

    def spans(self, start: int, end: int) -> list[Span]:
        return list((self.unsaved.spans if self.unsaved else self.extents().cover)(start, end))

    def extents(self) -> Layout:
        if self.layout is None or self.layout[0] is not self.content:
            self.layout = self.content, Layout(self.content)
        return self.layout[1]


Place: TypeAlias = tuple[Inode, bytes]


class Verb(Enum):
    ARRIVED = auto()
    MOVED = auto()
    LEFT = auto()
    TOUCHED = auto()


class Notice(NamedTuple):
    """A change by the host that a watcher may want to hear of.

    `kind` and `number` are of what was there before, or of what moved. The number is 0 if the
    kernel did not know it, and so nobody was watching it.
    """

    verb: Verb
    place: Place
    kind: Kind
    number: int
    source: Place | None = None


def local_node(
    kind: Kind, mode: int, mtime_ns: int, target: bytes, owner: int, group: int
) -> Inode:
    """As `Tree.create`, for a node that the host will never hear of."""
    links = 2 if kind is DIRECTORY else 0
    node = Inode(wire.Node(NO_NODE, kind, mode, mtime_ns, len(target), target, links, owner, group))
    node.loaded = kind is DIRECTORY
    return node


def stand_in(kind: Kind) -> Inode:
    """A node that is in no tree. Like any removed directory, such a one accepts no names."""
    node = Inode(
        wire.Node(NO_NODE, DIRECTORY if kind is DIRECTORY else Kind.FILE, 0o755, 0, 0, b"", 0)
    )
    node.loaded = kind is DIRECTORY
    return node


class Inodes:
    """The replica's surface. It only notes what is stale: the projection tells the kernel."""

    def __init__(self, tree: Tree[Inode]) -> None:
        self.by_number = {ROOT_INODE: tree.root}
        self.stale_entries: list[tuple[int, bytes]] = []
        self.stale_inodes: list[int] = []
        self.notices: dict[Notice, None] = {}  # In order, and each once.
        self.annex = stand_in(DIRECTORY)  # Its children are the other tops: see mount.py.
        self._tree = tree
        self._numbers = count(ROOT_INODE + 1)
        tree.root.ino, tree.root.lookups = ROOT_INODE, 1

    def path_to(self, node: Inode) -> list[bytes] | None:
        """The names that lead to it from the mount's root, if any do."""
        top = [node, *node.ancestors()][-1]
        for name, each in self.annex.children.items():
            if each is top:
                return [ANNEX, name, *node.names()]
        return node.names() if top is self._tree.root else None

    def remember(self, node: Inode) -> None:
        """The kernel is about to be told of this node, once more."""
        if not node.lookups:
            node.ino = node.ino or next(self._numbers)
            self.by_number[node.ino] = node
        node.lookups += 1

    def forget(self, node: Inode, lookups: int) -> None:
        node.lookups -= lookups
        if node.lookups > 0 or node.ino == ROOT_INODE:
            return
        del self.by_number[node.ino]
        node.seen, node.paged, node.watchable, node.layout = False, False, False, None
        node.answered = None
        if node.unsaved and not (node.places or node.local or self._tree.flags(node)):
            node.unsaved = None  # An unlinked file's bytes should not wait for the next commit.

    def renumber_removed(self, directory: Inode) -> None:
        """The kernel never lets a removed directory's number hold names again, yet a restore may
        bring the directory back. So a stand-in keeps the dead number, and it will get a new one.
        """
        if directory.lookups:
            dead = self.by_number[directory.ino] = stand_in(DIRECTORY)
            dead.ino, dead.lookups = directory.ino, directory.lookups
            for place in directory.places:
                self._stale_name(*place)
            directory.ino = directory.lookups = 0

    def hand_over(self, old: Inode, new: Inode) -> None:
        """To the kernel, `new` is from now on the file that `old` was."""
        for field in _HANDED_OVER:
            setattr(new, field, getattr(old, field))
        if new.lookups:
            self.by_number[new.ino] = new
        old.ino = old.lookups = old.opens = 0
        old.unsaved = old.kept_at = new.kept_at = None

    def part(self, leaving: Inode) -> None:
        """If it has a twin, that goes on alone."""
        if local := leaving.local:
            leaving.local = local.stored = None
            self.hand_over(leaving, local)
        elif stored := leaving.stored:
            leaving.stored = stored.local = stored.kept_at = None
            if not self._tree.flags(stored) & CONTENT:
                stored.unsaved = None
            elif isinstance(stored.unsaved, LocalBuffer):
                stored.unsaved.is_kept = False

    def discard(self, directory: Inode) -> None:
        for each in self._tree.near_ephemeral(directory):
            for name, child in list(each.children.items()):
                if not child.id and self._tree.is_ephemeral(each, name):
                    self.clear(each, name, True)
                    self._tree.detach(each, name)

    def put(
        self, parent: Inode, name: bytes, node: Inode, source: tuple[Inode, bytes] | None
    ) -> bool:
        self._stale_name(parent, name)
        if source:
            self._stale_name(*source)
            self.discard(node)
        if holder := parent.children.get(name):
            self._evict(holder)
        if holder and (source or DIRECTORY in (holder.kind, node.kind)):
            self._note(Verb.LEFT, (parent, name), holder)
            holder = None
        if source:
            self._note(Verb.MOVED, (parent, name), node, source)
        else:
            self._note(Verb.ARRIVED, (parent, name), holder)
        if node.unsaved and not node.links:  # It was written to after its last name here went.
            self._tree.mark(node, CONTENT | MTIME)
        return True

    def clear(self, parent: Inode, name: bytes, gone: bool) -> bool:
        self._stale_name(parent, name)
        self._note(Verb.LEFT, (parent, name), parent.children[name])
        self._evict(parent.children[name])
        return True

    def update(self, node: Inode, state: wire.Node) -> bool:
        replaced = state.content != node.content and node.kind is Kind.FILE
        if replaced or attributes(state) != attributes(node):
            for place in node.places:
                self._note(Verb.ARRIVED if replaced else Verb.TOUCHED, place, node)
        if replaced:
            if node.local:  # Its ephemeral names keep the old version, as they would on a disk.
                for place in node.places:
                    self._stale_name(*place)
                self.part(node)
            elif node.lookups:
                self._retire(node)
            node.ino, node.unsaved, node.paged = 0, None, False
        elif node.lookups:
            self.stale_inodes.append(node.ino)
        node.ctime_ns = time.time_ns()
        return True

    def holds(self, node: Inode) -> bool:
        return node.lookups > 0 and not node.local

    def release(self, node: Inode) -> None:
        self.part(node)
        node.unsaved = None

    def resend(self, node: Inode) -> None:
        node.write_buffer().resend = True

    def _note(
        self, verb: Verb, place: Place, node: Inode | None, source: Place | None = None
    ) -> None:
        number = node.ino if node and node.lookups else 0
        if number or place[0].watchable or (source and source[0].watchable):
            self.notices[Notice(verb, place, node.kind if node else Kind.FILE, number, source)] = (
                None
            )

    def _evict(self, holder: Inode) -> None:
        """The host is taking a name from this node. Whatever is ephemeral under it goes too."""
        if holder.id:
            self.discard(holder)
            return
        todo = [holder]
        for node in todo:
            todo += [self._tree.detach(node, name) for name in list(node.children)]
            node.links = 0 if node.kind is DIRECTORY else max(0, node.links - 1)
            if node.stored and node.stored.lookups:  # Its link count has changed.
                self.stale_inodes.append(node.stored.ino)
                node.stored.kept_at = None
            if not node.links:  # Or its twin, which may be open, would be let go along with it.
                self.part(node)

    def _retire(self, node: Inode) -> None:
        old = self.by_number[node.ino] = self._tree.stray_from(node)
        old.ino, old.lookups, old.opens = node.ino, node.lookups, node.opens
        old.unsaved = node.unsaved
        old.ctime_ns = node.ctime_ns
        node.lookups = node.opens = 0
        for place in node.places:
            self._stale_name(*place)

    def _stale_name(self, parent: Inode, name: bytes) -> None:
        parent.kept_at = None
        if parent.seen and (parent.answered is None or name in parent.answered):
            self.stale_entries.append((parent.ino, name))
        if (holder := parent.children.get(name)) and holder.lookups:  # Its link count may change.
            self.stale_inodes.append(holder.ino)
            holder.kept_at = None
