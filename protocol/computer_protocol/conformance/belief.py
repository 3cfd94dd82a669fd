"""What the replica holds to be true, and so what it must be told."""

from collections.abc import Collection

from ..content import size_of
from ..messages import Changes
from ..tree import CONTENT, NEW, NO_NODE, STRAY, Entry, Kind, Node, NodeId, Place
from .tree import Proposed, Tree


class Belief:
    def __init__(self) -> None:
        self.watched: set[NodeId] = set()
        self._just_listed: set[NodeId] = set()
        self._nodes: dict[NodeId, Node] = {}
        self._entries: dict[Place, NodeId] = {}

    def forget(self, directories: Collection[NodeId]) -> None:
        """A listing may have crossed the commit that forgets it."""
        self.watched -= set(directories) - self._just_listed
        self._just_listed.clear()

    def hear(self, proposed: Proposed) -> None:
        """A replica believes what it has said."""
        for entry in proposed.entries:
            self._entries[entry.parent, entry.name] = entry.new
        for change in proposed.nodes:
            if change.changed & STRAY:
                continue
            if change.changed & NEW and change.kind is Kind.DIRECTORY:
                self.watched.add(change.id)
            had = self._nodes.pop(change.id, None)
            content = had.content if had and not change.changed & CONTENT else change.content
            size = size_of(content) if change.kind is Kind.FILE else len(content)
            if change.links:
                self._nodes[change.id] = Node(
                    change.id,
                    change.kind,
                    change.mode,
                    change.mtime_ns,
                    size,
                    content,
                    change.links,
                    change.owner,
                    change.group,
                )

    def correct(self, tree: Tree, listed: Collection[NodeId]) -> Changes:
        """Where the tree differs in the watched directories, and the whole of those `listed`."""
        self.watched.update(listed)
        self._just_listed.update(listed)
        truth = {at: key for at, key in tree.entries.items() if at[0] in self.watched}
        entries = [
            Entry(*at, truth.get(at, NO_NODE))
            for at in sorted(truth.keys() | self._entries.keys())
            if at[0] in self.watched
            and (
                at in truth
                if at[0] in listed
                else truth.get(at, NO_NODE) != self._entries.get(at, NO_NODE)
            )
        ]
        due = {entry.node for entry in entries if entry.node} | set(listed)
        due |= {key for key, node in self._nodes.items() if tree.nodes.get(key) != node}
        nodes = [tree.nodes[key] for key in sorted(due) if key in tree.nodes]
        gone = sorted(due - tree.nodes.keys())
        self._entries = truth
        self._nodes = {key: tree.nodes[key] for key in {*self._nodes, *due} if key in tree.nodes}
        return Changes(entries, nodes, gone)
