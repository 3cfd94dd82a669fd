"""What the host has said, and the tree does not show yet.

The invariant: wherever the tree differs from the host's, the difference is either in the journal
(a local change that the host does not have yet) or here (the host's change, not applied yet).

Most items are applied as soon as they arrive. One waits while it collides with a local change,
because applying it would overwrite that change, and only the host may decide which wins. The
answer to that change's commit replaces the item, so an empty journal means an empty backlog.
The one exception is a database that a program has open: see holds.py.

Say that a command has written to `a`, when word comes that the host has rewritten `a` and `b`:

    apply     `b` gets its new content. `a` has unsaved writes, so the host's version waits here.
    commit    The host merges our `a`. It is the later, so the host's version becomes a conflict.
    answer    The waiting item is dropped. Had ours lost, the answer would carry the winner.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Generic, Protocol, TypeVar

from computer_protocol import tree as wire
from computer_protocol.tree import CONTENT, MODE, MTIME, NO_NODE, OWNER, NodeId

from .holds import Holds, Use
from .life import Life
from .tree import COUNTED, DIRECTORY, PLACED, N, Node, Tree

Shown = TypeVar("Shown", bound=Node, contravariant=True)


class Surface(Protocol[Shown]):
    """A projection's side of applying the host's changes.

    Each call comes just before the tree changes, and returns False to make the change wait.
    """

    def put(
        self, parent: Shown, name: bytes, node: Shown, source: tuple[Shown, bytes] | None
    ) -> bool:
        """Give `node` this name, in place of any holder, and of `source` if it is moving.

        A new directory comes with its new files as `children`. Any that are taken out again are
        put later, one by one.
        """

    def clear(self, parent: Shown, name: bytes, gone: bool) -> bool: ...

    def update(self, node: Shown, state: wire.Node) -> bool: ...

    def holds(self, node: Shown) -> bool:
        """Whether a node that has no name is still in use."""

    def release(self, node: Shown) -> None:
        """The tree has let go of the node."""

    def resend(self, node: Shown) -> None:
        """See that the file's next commit carries all its content, not only what is new."""

    def discard(self, directory: Shown) -> None:
        """Remove whatever is ephemeral under a stored directory."""


class Backlog(Generic[N]):
    def __init__(self, tree: Tree[N], use: Use[N] | None = None) -> None:
        self._tree = tree
        self._use = use or Use()
        self.is_holding = False  # Whether the last `apply` left changes to a unit that is in use.
        # Directories and names that we hear of for the first time. They were there all along, so a
        # unit in use must not hold them back: it would seem to lack some of its files.
        self.discovered: set[NodeId | tuple[NodeId, bytes]] = set()
        self.entries: dict[
            NodeId, dict[bytes, NodeId]
        ] = {}  # By directory. 0 for a name that is gone.
        self.states: dict[NodeId, wire.Node | None] = {}  # None for a node that is gone.
        self.listed: set[NodeId] = set()  # Directories sent whole that are not in the tree yet.
        self.wanted: list[NodeId] = []  # Those that even a lazy replica needs whole: see `_join`.

    def __bool__(self) -> bool:
        return bool(self.entries or self.states)

    def add_listing(self, directory: NodeId) -> None:
        """All of a directory's entries follow, so any other name in it is gone."""
        if node := self._tree.nodes.get(directory):
            if not node.is_whole:
                self.discovered.add(directory)
            node.loaded, node.looked_up = True, None
            self.entries[directory] = {
                name: NO_NODE for name, child in node.children.items() if child.id
            }
        else:
            self.listed.add(directory)
            self.entries[directory] = {}

    def add_name(self, directory: NodeId, name: bytes) -> None:
        """One of a directory's entries follows, and from now on so does every change to it."""
        if (node := self._tree.nodes.get(directory)) and not node.is_whole:
            node.loaded, node.looked_up = True, node.looked_up or set()
            if not node.knows(name):
                self.discovered.add((directory, name))
            node.looked_up.add(name)

    def add_entries(self, entries: Iterable[wire.Entry]) -> None:
        for entry in entries:
            names = self.entries.get(entry.parent)
            if names is None:
                parent = self._tree.nodes.get(entry.parent)
                if not (parent.loaded if parent else entry.parent in self.listed):
                    continue
                names = self.entries[entry.parent] = {}
            names[entry.name] = entry.node

    def targets(self) -> set[NodeId]:
        """The nodes that are waiting for a name."""
        return {node_id for names in self.entries.values() for node_id in names.values()}

    def ids(self) -> Iterator[NodeId]:
        """Every node that is spoken of."""
        return chain(self.states, *(names.values() for names in self.entries.values()))

    def unlisted(self) -> list[NodeId]:
        """Directories that are new to the tree, and whose entries the host has not sent."""
        nodes = self._tree.nodes
        return [
            key
            for key, state in self.states.items()
            if state and state.kind is DIRECTORY and key not in nodes and key not in self.listed
        ]

    def apply(self, surface: Surface[N]) -> None:
        self.is_holding, self.wanted = False, []
        while self:
            _Application(self._tree, self, surface, holds := self.holds()).run()
            self.is_holding = bool(holds.above_held)
            if not self._drop_unreachable():
                break
        self.discovered = set(filter(self._is_waiting, self.discovered))

    def _is_waiting(self, item: NodeId | tuple[NodeId, bytes]) -> bool:
        if isinstance(item, int):
            return item in self.entries
        return item[1] in self.entries.get(item[0], ())

    def holds(self) -> Holds[N]:
        return Holds(self._tree, self.entries, self._use)

    def waiting(self, holds: Holds[N]) -> Iterator[tuple[N, bytes]]:
        """The places whose name or content is not yet as the host has it."""
        nodes = self._tree.nodes
        for parent_id, names in self.entries.items():
            if parent := nodes.get(parent_id):
                yield from ((parent, name) for name in names)
        for node_id, state in self.states.items():
            if (node := nodes.get(node_id)) and not (state and state.content == node.content):
                yield from holds.places(node)

    def _drop_unreachable(self) -> bool:
        """Drop what concerns directories that we do not hold, and will not.

        Returns whether any names went. A node that was due to move to one of them has kept its old
        name meanwhile, so the backlog must be applied again to take that away.
        """
        nodes, dropped = self._tree.nodes, False
        while True:
            targets = self.targets()
            self.listed &= targets
            idle = [
                p
                for p, names in self.entries.items()
                if not names or (p not in nodes and p not in targets)
            ]
            if not idle:
                break
            for parent in idle:
                dropped |= bool(self.entries.pop(parent))
        self.states = {
            key: state for key, state in self.states.items() if key in nodes or key in targets
        }
        return dropped


class _Application(Generic[N]):
    """Names are given before any are taken, so that a move never looks like a removal."""

    def __init__(
        self, tree: Tree[N], backlog: Backlog[N], surface: Surface[N], holds: Holds[N]
    ) -> None:
        self.tree = tree
        self.holds = holds
        self.backlog = backlog
        self.surface = surface

    @cached_property
    def unsaved(self) -> set[N]:
        return self.tree.unsaved_nodes()

    def run(self) -> None:
        while self._give_names() or self._take_names():
            pass
        states = self.backlog.states
        for node_id, state in list(states.items()):
            node = self.tree.nodes.get(node_id)
            if node and (self._update(node, state) if state else self._mark_gone(node)):
                del states[node_id]

    def _give_names(self) -> bool:
        progress = False
        for parent_id, names in self.backlog.entries.items():
            if parent := self.tree.nodes.get(parent_id):
                for name, node_id in list(names.items()):
                    if node_id and self._give(parent, name, node_id):
                        del names[name]
                        progress = True
        return progress

    def _take_names(self) -> bool:
        progress, targets = False, self.backlog.targets()
        for parent_id, names in self.backlog.entries.items():
            if parent := self.tree.nodes.get(parent_id):
                for name, node_id in list(names.items()):
                    if not node_id and self._take(parent, name, targets):
                        del names[name]
                        progress = True
        return progress

    def _give(self, parent: N, name: bytes, node_id: NodeId) -> bool:
        tree, backlog = self.tree, self.backlog
        holder, node = parent.children.get(name), tree.nodes.get(node_id)
        if tree.is_changed(parent, name) or (not parent.links and tree.flags(parent) & PLACED):
            return False
        if holder and holder is node:
            return True
        if holder and self._must_stay(holder):
            return False
        if self._is_held(parent, name):
            return False
        source = None
        if is_new := node is None:
            if (state := backlog.states.get(node_id)) is None:
                return False
            if holder and not holder.id and holder.kind is state.kind is DIRECTORY:
                return self._join(holder, node_id)
            node = tree.make_node(state)
            node.top, node.loaded = parent.top, node_id in backlog.listed
            if node.loaded:
                node.children = self._new_files(node_id)
        assert node
        if not is_new:
            if tree.flags(node) & PLACED:
                return False
            source = self._source(node)
            if source and self.holds.blocks(*source):
                return False
            if node.kind is DIRECTORY and (node is parent or node in parent.ancestors()):
                return False
        if not self.surface.put(parent, name, node, source):
            return False
        if is_new:
            tree.add(node)
            if node.loaded:  # Its names are not changes either: see `discovered`.
                backlog.discovered.add(node_id)
            del backlog.states[node_id]
            for child_name, child in node.children.items():
                del backlog.states[child.id], backlog.entries[node_id][child_name]
        if source:
            tree.detach(*source)
        if holder:
            tree.detach(parent, name)
        tree.attach(parent, name, node)
        return True

    def _join(self, ephemeral: N, node_id: NodeId) -> bool:
        """Commands have seen all of that directory, so it must stay whole as it gains an id."""
        if node_id in self.backlog.listed:
            self.tree.give_id(ephemeral, node_id)
            return True
        if node_id not in self.backlog.wanted:
            self.backlog.wanted.append(node_id)
        return False

    def _new_files(self, directory: NodeId) -> dict[bytes, N]:
        tree, states = self.tree, self.backlog.states
        names = {key: name for name, key in self.backlog.entries.get(directory, {}).items()}
        return {
            name: tree.make_node(state)
            for key, name in names.items()
            if (state := states.get(key)) and state.kind is not DIRECTORY and key not in tree.nodes
        }

    def _source(self, node: N) -> tuple[N, bytes] | None:
        """The name that a node gives up for its new one."""
        for parent, name in node.places:
            due = self.backlog.entries.get(parent.id, {}).get(name, node.id)
            if due != node.id or node.kind is DIRECTORY:
                return parent, name
        return None

    def _take(self, parent: N, name: bytes, targets: set[NodeId]) -> bool:
        if self.tree.is_changed(parent, name):
            return False
        holder = parent.children.get(name)
        if holder is None or not holder.id:
            return True
        if holder.id in targets or self._must_stay(holder) or self.holds.blocks(parent, name):
            return False
        if not self.surface.clear(parent, name, self._is_gone(holder)):
            return False
        self.tree.detach(parent, name)
        return True

    def _is_gone(self, node: N) -> bool:
        return node.life is Life.REVIVED or self.backlog.states.get(node.id, True) is None

    def _must_stay(self, node: N) -> bool:
        """The host removed it, but our next commit will bring it back."""
        return self._is_gone(node) and (node in self.unsaved or self._encloses_held(node))

    def _encloses_held(self, directory: N) -> bool:
        return directory.kind is DIRECTORY and directory in self.above_held

    @cached_property
    def above_held(self) -> set[N]:
        """A unit's directory may come up before the unit does, so this looks at all that waits."""
        for place in self.backlog.waiting(self.holds):
            self.holds.blocks(*place)
        return self.holds.above_held

    def _is_held(self, parent: N, name: bytes) -> bool:
        discovered = self.backlog.discovered
        is_news = parent.id in discovered or (parent.id, name) in discovered
        return not (is_news and name not in parent.children) and self.holds.blocks(parent, name)

    def _has_held_name(self, node: N) -> bool:
        return any(self.holds.blocks(*place) for place in node.places)

    def _mark_gone(self, node: N) -> bool:
        if node.places or self.tree.flags(node):
            return False
        self.tree.note_removal(node)
        return True

    def _update(self, node: N, state: wire.Node) -> bool:
        """Take each part of the host's state that has no local change."""
        # The host corrects only what differs from our commit. If we changed the node now, the
        # answer might leave that wrong, so we wait for it.
        if node in self.tree.sent.nodes:
            return False
        if state.content != node.content and self._has_held_name(node):
            return False
        if node.unsaved and state.links and not (node.links or self.tree.flags(node) & PLACED):
            self.tree.mark(node, CONTENT | MTIME)  # It was written to as a deleted file.
        flags = self.tree.flags(node)
        # Say that a command removed the file, and the host rewrote it. With the new content as its
        # base, our commit would delete a version that nobody here saw. So it keeps the old one.
        own_content = flags & (CONTENT | PLACED) and node.kind is not DIRECTORY
        shown = wire.Node(
            node.id,
            node.kind,
            node.mode if flags & MODE else state.mode,
            node.mtime_ns if flags & MTIME or own_content else state.mtime_ns,
            node.size if own_content else state.size,
            node.content if own_content else state.content,
            node.links if flags & (PLACED | COUNTED) else state.links,
            node.owner if flags & OWNER else state.owner,
            node.group if flags & OWNER else state.group,
        )
        if shown != node.state():
            if not self.surface.update(node, shown):
                return False
            self.tree.adopt(node, shown)
        return not flags
