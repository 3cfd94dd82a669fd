"""Says which file or directory of one side is which of the base.

A node that keeps its id is the same thing, wherever it has moved. But programs often replace what
they edit: `sed -i`, `git checkout` and most editors put a new node under the old name. So a new
node that takes a lost one's name stands in for it. Content decides the cases that are left.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from computer_protocol.tree import NO_NODE, ROOT, Kind, Node, NodeId, Place

from .._store.diff import Paths, Version, differs
from .._store.edit import Tree
from .inputs import Contents, Descendant, NeedsAllError
from .likeness import ALIKE, likeness, renames


class Named(NamedTuple):
    """A node under one of its names."""

    place: Place
    node: Node


class Pair(NamedTuple):
    """One thing in the base and in a side. What was added has no `old`, and removed no `new`."""

    old: Named | None
    new: Named | None


class Matching:
    def __init__(self, base: Tree, side: Descendant, contents: Contents) -> None:
        self.base, self.tree = base, side.tree
        self._touched = side.touched
        self._is_source = side.is_source
        self._aside = side.aside
        self._contents = contents
        self._directories = {ROOT: ROOT}
        self._origins: dict[
            NodeId, NodeId
        ] = {}  # The side's directory -> the base's that it replaced.
        self._found: dict[Place, Named | None] = {}
        self._claimed: set[Place] = set()

    def directory(self, base_id: NodeId) -> NodeId:
        """The side's id for a directory of the base, or 0 if it is gone."""
        trail = []
        above = base_id
        while above not in self._directories:
            if self.tree.node(above):
                self._directories[above] = above
            else:
                trail.append((above, *self.base.places(above)[0]))
                above = trail[-1][1]
        for lost, parent, name in reversed(trail):
            heir = _named(self.tree, (self._directories[parent], name))
            if heir and heir.node.kind is Kind.DIRECTORY and not self.base.node(heir.node.id):
                self._directories[lost], self._origins[heir.node.id] = heir.node.id, lost
            else:
                self._directories[lost] = NO_NODE
        return self._directories[base_id]

    def origin(self, directory: NodeId) -> NodeId:
        """The base's id for a directory of the side, or 0 if it is new. `pairs` must come first."""
        return directory if self.base.node(directory) else self._origins.get(directory, NO_NODE)

    def find(self, old: Named) -> Named | None:
        """What became of something in the base."""
        if old.place not in self._found:
            self._found[old.place] = new = self._search(old)
            if new:
                self._claimed.add(new.place)
        return self._found[old.place]

    def find_renamed(self, old: Named) -> Named | None:
        """The new file that a lost one has become, as after `cp a b; rm a`, with edits or none."""
        return self._renamed.get(old.place) if old.node.size else None

    def has_moved(self, old: Named, new: Named) -> bool:
        """Whether it has a new name or parent. Moving a directory does not move what is in it."""
        return new.place != self._same_place(old.place)

    @cached_property
    def pairs(self) -> list[Pair]:
        """Everything that the side added, removed, moved or changed."""
        nodes, places = self._touched()
        suspects = set(places)
        for node_id in nodes:
            was, now = self.base.node(node_id), self.tree.node(node_id)
            if was and now and differs(was, now):
                suspects.update(self.base.places(node_id))
        pairs = []
        for place in sorted(suspects):
            if old := _named(self.base, place):
                new = self.find(old)
                if not new or self.has_moved(old, new) or _differs(old.node, new.node):
                    pairs.append(Pair(old, new))
        for place in sorted(places - self._claimed):
            if new := _named(self.tree, place):
                pairs.append(Pair(None, new))
        return pairs

    @cached_property
    def _renamed(self) -> dict[Place, Named]:
        lost = self._sources(self.base, (old for old, new in self.pairs if old and not new))
        added = (new for old, new in self.pairs if lost and new and not old and new.node.links < 2)
        new = self._sources(self.tree, added)
        if (
            lost
            and (aside := self._aside)
            and (aside.writes_sources or (new and aside.removes_files))
        ):
            raise NeedsAllError
        found = renames(list(lost), list(new), self._contents.text)
        return {lost[was].place: new[now] for was, now in found.items()}

    def _sources(self, tree: Tree, candidates: Iterable[Named]) -> dict[Version, Named]:
        """The files and links among these that are in the project and not generated, by path."""
        paths = Paths(tree)
        found = {Version(paths.of(it.place), it.node): it for it in candidates if it.node.size}
        return {version: each for version, each in found.items() if self._is_source(version.path)}

    def _search(self, old: Named) -> Named | None:
        if old.node.kind is Kind.DIRECTORY:
            directory = self.directory(old.node.id)
            return _named(self.tree, self.tree.places(directory)[0]) if directory else None
        if holder := self._holder(old):
            return holder
        for place in self._new_places(old.node.id):
            replaced = _named(self.base, place)
            if place not in self._claimed and not (replaced and self._holder(replaced)):
                return _named(self.tree, place)
        return None

    def _holder(self, old: Named) -> Named | None:
        """The file that has the old one's name, if it counts as the same file."""
        new = _named(self.tree, self._same_place(old.place))
        if not new or Kind.DIRECTORY in (old.node.kind, new.node.kind):
            return None
        if new.node.id == old.node.id:
            return new
        old_moved_away = bool(self._new_places(old.node.id))
        new_moved_here = bool(self.base.node(new.node.id))
        if old_moved_away == new_moved_here:  # Either two files were swapped, or one was replaced.
            return None if old_moved_away else new
        # `sed -i.bak f` and `mv f g; echo new > f` look alike, and only the first is an edit of f.
        was, now = self._contents.text(old.node), self._contents.text(new.node)
        return new if was and now and likeness(was, now) > ALIKE else None

    def _new_places(self, node_id: NodeId) -> list[Place]:
        if not (places := self.tree.places(node_id)):
            return []
        return sorted(set(places) - set(map(self._same_place, self.base.places(node_id))))

    def _same_place(self, base_place: Place) -> Place:
        return self.directory(base_place[0]), base_place[1]


def _named(tree: Tree, place: Place) -> Named | None:
    node_id = place[0] and tree.child(*place)
    node = tree.node(node_id) if node_id else None
    return Named(place, node) if node else None


def _differs(was: Node, now: Node) -> bool:
    if was.links > 1 and was.id != now.id:
        return True  # This name no longer follows changes made through the others.
    return differs(was, now)
