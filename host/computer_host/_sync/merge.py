"""Merges a replica's commit into the current tree. Pure: it reads a base and fills an Edit.

A replica commits changes to the tree as it last saw it, and others may have written since. Such a
stale commit is never refused. What holds afterwards:

- The tree is sound: every node has a name, and no directory lies inside itself.
- The commit is the later of the two sides, so it wins a contest for a file's content or a name.
  Writing the bytes that a file already had is not a change, and contests nothing.
- Nothing is destroyed by someone who had not seen it. Each change carries the digest of the content
  that it started from, its base. Where the tree no longer matches, the tree's version is kept: as a
  conflict, or under its own name if the commit only meant to delete it.
- A commit that meets no other change is applied exactly.

It goes file by file. For a database or a repository, contests.py then overrules it.

The work goes in four passes. Say that a command ran `rm -r d`, while the host edited `d/a`:

    change_node     Nodes take their new state. The commit says of `a` only which base it saw.
    leave           Names are given up. `d/a` and `d` lose theirs.
    arrive          Names are taken. There are none here.
    place_unnamed   Each node that has no name is dropped or put back. `a` differs from that base,
                    so it returns to `d/a`, and that brings `d` back. The rest of `d` stays deleted.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, islice

from computer_protocol import limits
from computer_protocol.content import digest, size_of
from computer_protocol.tree import (
    CONTENT,
    FIXED,
    MODE,
    MTIME,
    NEW,
    NO_NODE,
    OWNER,
    ROOT,
    STRAY,
    WORKSPACE,
    EntryChange,
    Kind,
    Node,
    NodeChange,
    NodeId,
    Place,
)
from computer_protocol.units import is_companion

from .._common.results import ConflictKind
from .._files.paths import joined
from .._store.edit import Edit, PendingConflict


def merge(
    edit: Edit,
    nodes: Sequence[NodeChange],
    entries: Sequence[EntryChange],
    *,
    yielding: bool = False,
    earlier: Callable[[NodeId, bytes], Node | None] = lambda node_id, base: None,
) -> list[Place]:
    """Apply a commit that `admit` has passed. A `yielding` one loses contests for names.

    A new or edited file that loses its name must still be stored once, as the replica may read
    it or speak of it again. So it is set aside, and its place is returned for the next revision
    to clear. `earlier` finds a node's version by its digest, for a conflict to keep as its base.
    """
    merger = _Merger(edit)
    for change in nodes:
        merger.change_node(change)
    merger.leave(entries)
    for entry in entries:
        if entry.new:
            merger.arrive(entry, yielding)
    merger.place_unnamed()
    merger.report(entries, earlier)
    return merger.set_aside


def resolve_alias(edit: Edit, node_id: NodeId) -> NodeId:
    """The id that stands for this one, now that equal nodes may have been merged."""
    while edit.node(node_id) is None:
        winner = edit.aliases.get(node_id) or edit.base.alias(node_id)
        if not winner:
            break
        node_id = winner
    return node_id


def free_name(edit: Edit, parent: NodeId, name: bytes) -> Place:
    """A place for something that has lost its own."""
    names = (b"%s.conflict-%d" % (name[: limits.MAX_NAME - 20], n) for n in count(1))
    return parent, next(each for each in names if not edit.child(parent, each))


@dataclass(frozen=True)
class _Lost:
    """A loss, given its paths once the tree is final. With no `place`, it is at its node's."""

    kind: ConflictKind
    version: Node
    place: Place | None = None
    other_place: Place | None = None
    token: bytes | None = None


class _Merger:
    def __init__(self, edit: Edit) -> None:
        self.edit = edit
        self.beliefs: dict[NodeId, NodeChange] = {}  # What the replica took each node to be.
        self.left: dict[NodeId, Place] = {}  # The name that each node last gave up.
        self.maybe_unnamed: list[NodeId] = []  # Nodes that may have no name.
        self.edited: set[NodeId] = set()
        self.new: set[NodeId] = set()
        self.beaten: dict[NodeId, NodeId] = {}  # Files that lost a name, and what took it.
        self.set_aside: list[Place] = []  # See `merge`.
        self.refused: set[NodeId] = set()  # Directories whose move would have made a cycle.
        self.lost: list[_Lost] = []

    def change_node(self, change: NodeChange) -> None:
        edit, changed = self.edit, change.changed
        if changed & STRAY:
            self.lost.append(_Lost("content", version_of(change), token=change.base))
            return
        if changed & NEW:
            edit.add(version_of(change))
            self.new.add(change.id)
            self.maybe_unnamed.append(change.id)
            return
        self.beliefs[resolve_alias(edit, change.id)] = change
        if not changed:
            return
        node = edit[self._alive(change.id)]
        if changed & CONTENT and digest(change.content) != change.base:
            if node.content != change.content:
                # A version that was deleted was given up knowingly, so it needs no keeping.
                if node.links and digest(node.content) != change.base:
                    self.lost.append(_Lost("content", node))
                edit.update(node.id, content=change.content, size=size_of(change.content))
            self.edited.add(node.id)
        if changed & MODE:
            edit.update(node.id, mode=change.mode)
        if changed & OWNER:
            edit.update(node.id, owner=change.owner, group=change.group)
        if changed & MTIME:
            edit.update(node.id, mtime_ns=change.mtime_ns)

    def leave(self, entries: Sequence[EntryChange]) -> None:
        edit = self.edit
        arrivals = Counter(entry.new for entry in entries if entry.new not in (0, entry.old))
        missed: dict[NodeId, list[Place]] = defaultdict(list)
        for entry in entries:
            if not entry.old:
                continue
            place = resolve_alias(edit, entry.parent), entry.name
            if edit.child(*place) == resolve_alias(edit, entry.old):
                self._unlink(place)
                arrivals[entry.old] -= 1
            else:
                missed[entry.old].append((entry.parent, entry.name))
        # A move of something that has since moved takes it from where it is now.
        for node_id, places in missed.items():
            for place in places[: max(0, arrivals[node_id])]:
                if successor := self._successor(node_id, place):
                    self._unlink(successor)
        for node_id in arrivals:
            node = edit.node(resolve_alias(edit, node_id))
            if arrivals[node_id] > 0 and node and node.kind is Kind.DIRECTORY:
                for place in edit.places(node.id):
                    self._unlink(place)

    def arrive(self, entry: EntryChange, yielding: bool) -> None:
        parent, node_id = self._alive(entry.parent), self._alive(entry.new)
        node = self.edit[node_id]
        if node.kind is Kind.DIRECTORY:
            for place in self.edit.places(node_id):  # An alias may have named it twice.
                self._unlink(place)
            if self._would_enclose(node_id, parent):
                self.refused.add(node_id)
                self.lost.append(_Lost("move", node, other_place=(parent, entry.name)))
                return
        self._place((parent, entry.name), node_id, yielding)

    def place_unnamed(self) -> None:
        edit = self.edit
        for node_id in self.maybe_unnamed:  # Putting one back appends its parent.
            node = edit.node(node_id)
            if node is None or self._has_name(node):
                continue
            if node.kind is Kind.DIRECTORY:
                if node_id in self.refused or edit.children(node_id):
                    self._put_back(node_id, yielding=True)
            elif node_id in self.beaten:
                continue
            elif node_id in self.edited:
                self._keep_file(node, yielding=False)
            elif node_id in self.left:
                belief = self.beliefs.get(node_id)
                if belief is None or digest(node.content) != belief.base:
                    self._keep_file(node, yielding=True)
                elif belief.links and not self._has_stand_in(node):
                    # Each side removed a name, and counted on the other name.
                    self.lost.append(_Lost("name", node, self.left[node_id]))
        for node_id in self.maybe_unnamed:
            node = edit.node(node_id)
            if node and not self._has_name(node):
                self._drop(node)

    def report(
        self, entries: Sequence[EntryChange], earlier: Callable[[NodeId, bytes], Node | None]
    ) -> None:
        # A file that was saved by renaming another over it started from what had its name.
        replaced = {(each.parent, each.name): each.old for each in entries} if self.lost else {}
        for lost in self.lost:
            origin = lost.version.id
            if lost.place:
                origin = replaced.get(lost.place) or self.edit.child(*lost.place)
            belief = self.beliefs.get(origin) if lost.kind in ("content", "name") else None
            base = earlier(origin, belief.base) if belief and not lost.token else None
            path = self._path(lost.place or self._whereabouts(lost.version.id))
            other_path = self._path(lost.other_place) if lost.other_place else None
            self.edit.conflicts.append(
                PendingConflict(lost.kind, lost.version, path, other_path, lost.token, base=base)
            )

    def _drop(self, node: Node) -> None:
        edit = self.edit
        if node.id in self.beaten and (node.id in self.new or node.id in self.edited):
            winner = edit.node(self.beaten[node.id])
            if not (winner and winner.links and _are_equal(node, winner)):
                parent, name = self.left[node.id]
                folder = edit.node(parent := resolve_alias(edit, parent))
                if not (folder and self._has_name(folder)):
                    parent = self._fixed_above(parent)
                place = free_name(edit, parent, name)
                edit.link(*place, node.id)
                self.set_aside.append(place)
                return
            if node.id in self.new:
                edit.aliases[node.id] = winner.id
        edit.drop(node.id)

    def _place(self, place: Place, node_id: NodeId, yielding: bool) -> None:
        """Give a node a name. If another holds it, `yielding` says that the other keeps it."""
        edit = self.edit
        todo = [(place, node_id)]
        while todo:
            place, node_id = todo.pop()
            holder = edit.child(*place)
            if not holder:
                edit.link(*place, node_id)
            elif holder == node_id:
                continue
            elif edit[holder].kind is edit[node_id].kind is Kind.DIRECTORY:
                for name in edit.children(node_id):
                    todo.append(((holder, name), edit.unlink(node_id, name)))
                if not yielding:
                    node = edit[node_id]
                    edit.update(holder, mode=node.mode, owner=node.owner, group=node.group)
                edit.aliases[node_id] = holder
                edit.drop(node_id)
            elif yielding or holder in FIXED:
                self._lose(place, loser=node_id, winner=holder)
            else:
                edit.unlink(*place)
                edit.link(*place, node_id)
                self._lose(place, loser=holder, winner=node_id)

    def _lose(self, place: Place, *, loser: NodeId, winner: NodeId) -> None:
        edit = self.edit
        version = edit[loser]
        if version.kind is Kind.DIRECTORY:  # It has no bytes to keep, so it moves aside whole.
            edit.link(*(aside := free_name(edit, *place)), loser)
            self.lost.append(_Lost("directory", version, place, aside))
            return
        if not _are_equal(version, edit[winner]):
            self.lost.append(_Lost("name", version, place))
        self.left.setdefault(loser, place)
        self.beaten[loser] = winner
        self.maybe_unnamed.append(loser)

    def _keep_file(self, node: Node, *, yielding: bool) -> None:
        """One side removed this file, and the other wrote to it."""
        place = self._whereabouts(node.id)
        if is_companion(place[1]):
            self.lost.append(_Lost("name", node, place))
            self.left[node.id], self.beaten[node.id] = (
                place,
                NO_NODE,
            )  # It lost its name to nothing.
        else:
            self._put_back(node.id, yielding=yielding)

    def _has_stand_in(self, node: Node) -> bool:
        """Whether an equal file has taken one of its names."""
        holders = (self.edit.child(*each.place) for each in self.edit.entry_versions(node.id))
        return any(_are_equal(node, self.edit[each]) for each in holders if each)

    def _put_back(self, node_id: NodeId, *, yielding: bool) -> None:
        parent, name = self._whereabouts(node_id)
        parent = self._alive(parent)
        if self._would_enclose(node_id, parent):
            parent = self._fixed_above(parent)
        self._place((parent, name), node_id, yielding)
        self.maybe_unnamed.append(parent)

    def _unlink(self, place: Place) -> None:
        node_id = self.edit.unlink(*place)
        self.left[node_id] = place
        self.maybe_unnamed.append(node_id)

    def _alive(self, node_id: NodeId) -> NodeId:
        """Resolve an id. If its node was removed, bring it back for `place_unnamed` to judge."""
        node_id = resolve_alias(self.edit, node_id)
        if self.edit.node(node_id) is None:
            last = self.edit.base.last_node(node_id)
            self.edit.revive(last or Node(node_id, Kind.DIRECTORY, 0o755, 0, 0, b"", 0))
            self.maybe_unnamed.append(node_id)
        return node_id

    def _has_name(self, node: Node) -> bool:
        if node.kind is Kind.DIRECTORY:
            return node.id in FIXED or bool(self.edit.places(node.id))
        return node.links > 0

    def _would_enclose(self, node_id: NodeId, parent: NodeId) -> bool:
        """Whether `parent` is at or under the node, or too deep to tell."""
        if node_id == parent:
            return True
        if self.edit[node_id].links <= 2:  # It has no subdirectory.
            return False
        above = [each for each, _ in islice(self.edit.ancestry(parent), limits.MAX_DEPTH)]
        return node_id in above or len(above) == limits.MAX_DEPTH

    def _successor(self, node_id: NodeId, place: Place) -> Place | None:
        """Where the moves that took a node from `place` have left it."""
        versions = self.edit.base.entry_versions(node_id)
        moves = set([each.died for each in versions if each.place == place][-1:])
        for version in versions:  # A name that began as another ended carries it on.
            if version.born in moves:
                if self.edit.child(*version.place) == node_id:
                    return version.place
                moves.add(version.died)
        return None

    def _whereabouts(self, node_id: NodeId) -> Place:
        """Where a node is, or last was."""
        if places := self.edit.places(node_id):
            return places[0]
        if node_id in self.left:
            return self.left[node_id]
        versions = self.edit.base.entry_versions(node_id)
        return versions[-1].place if versions else (WORKSPACE, b"recovered-%d" % node_id)

    def _trail(self, place: Place) -> list[Place]:
        """From a place up to the root. Directories that are gone count as where they last were."""
        trail = [place]
        while (parent := resolve_alias(self.edit, trail[-1][0])) != ROOT:
            is_too_deep = len(trail) > limits.MAX_DEPTH + len(FIXED)
            trail.append(self._whereabouts(WORKSPACE if is_too_deep else parent))
        return trail

    def _path(self, place: Place) -> bytes:
        return joined(name for _, name in reversed(self._trail(place)))

    def _fixed_above(self, directory: NodeId) -> NodeId:
        """Where to put what has nowhere else to go. So a file of the home stays in the home.

        The way up may run in a circle, and then a directory's earlier places show where it was.
        """
        todo, seen = [directory], set[NodeId]()
        while todo and len(seen) <= limits.MAX_DEPTH + len(FIXED):
            if (each := resolve_alias(self.edit, todo.pop())) in FIXED:
                return WORKSPACE if each == ROOT else each
            if each not in seen:
                seen.add(each)
                todo += [it.place[0] for it in self.edit.base.entry_versions(each)]
                todo.append(self._whereabouts(each)[0])
        return WORKSPACE


def _are_equal(one: Node, other: Node) -> bool:
    return one.kind is other.kind and one.content == other.content


def version_of(change: NodeChange) -> Node:
    size = size_of(change.content) if change.kind is Kind.FILE else len(change.content)
    return Node(
        change.id, change.kind, change.mode, change.mtime_ns, size, change.content,
        links=0, owner=change.owner, group=change.group,
    )  # fmt: skip
