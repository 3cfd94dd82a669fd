"""Makes the workspace's system like another tree, by changing only what differs.

Files are matched by path. The work comes in pieces, one Edit each, so that a large system is never
in memory twice. All the pieces are published in one transaction.
"""

from collections.abc import Collection
from typing import Final, NamedTuple

from msgspec.structs import replace

from computer_protocol.tree import HOME, HOMES, NO_NODE, ROOT, WORKSPACE, Kind, Node, NodeId, Place

from .._files.operations import remove_tree
from .._store.changed import unshared
from .._store.edit import Base, Edit
from .._store.view import View
from .description import FOLDER

NAMES_AT_ONCE: Final = 50_000
USERS_OWN: Final = (WORKSPACE, HOME)
# The sandbox mounts its own over these. Each has its usual mode.
MOUNT_POINTS: Final = {b"dev": 0o755, b"proc": 0o555, b"run": 0o755, b"sys": 0o555, b"tmp": 0o1777}


class Differences(NamedTuple):
    """Where one revision differs from another: some places, and all the directories above them."""

    places: Collection[Place]
    directories: Collection[NodeId]

    @classmethod
    def between(cls, old: View, new: View) -> "Differences":
        nodes, places = unshared(new.db, new.revision, old.revision)
        todo = [parent for parent, _ in (*places, *unshared(new.db, old.revision, new.revision)[1])]
        todo += [parent for node in nodes for parent, _ in new.places(node.id)]
        directories = set()
        for directory in todo:
            if directory not in directories:
                directories.add(directory)
                todo += [parent for parent, _ in new.places(directory)]
        return cls(places, directories)


class Graft:
    """Of /workspace and the home, only those that are `given` are touched, and always compared.

    The mount points that are `emptied` are there, and empty, whatever the source has. With
    `differences`, the tree is already like the source everywhere else.
    """

    def __init__(
        self,
        source: Base,
        given: Collection[NodeId],
        emptied: Collection[bytes],
        differences: Differences | None = None,
    ) -> None:
        self._source, self._given, self._emptied = source, given, emptied
        self._differences = differences
        # A directory of the source's, ours, and whether all that is in it must be compared.
        self._todo = [(ROOT, ROOT, differences is None)]
        self._linked: dict[
            NodeId, NodeId
        ] = {}  # Our ids for the source's files that have many names.
        self._taken: set[NodeId] = set()  # Our files of many names that stand for one of those.

    def advance(self, edit: Edit) -> bool:
        """Returns whether there is more to do."""
        count = 0
        while self._todo and count < NAMES_AT_ONCE:
            theirs, ours, is_whole = self._todo.pop()
            wanted, present = self._wanted_in(theirs), edit.children(ours)
            count += len(wanted) + len(present)
            for name in present.keys() - wanted.keys():
                if (ours, name) != (ROOT, FOLDER):
                    remove_tree(edit, ours, name)
            for name, node in wanted.items():
                if node.id in USERS_OWN and node.id not in self._given:
                    continue
                old = edit[present[name]] if name in present else None
                if node.kind is not Kind.DIRECTORY:
                    self._put_file(edit, (ours, name), old, node)
                    continue
                directory = self._put_directory(edit, (ours, name), old, node)
                changed = self._differences
                is_new = not changed or (theirs, name) in changed.places or node.id in USERS_OWN
                if is_whole or is_new:
                    self._todo.append((node.id, directory, True))
                elif node.id == HOMES or (changed and node.id in changed.directories):
                    self._todo.append((node.id, directory, False))
        return bool(self._todo)

    def _wanted_in(self, directory: NodeId) -> dict[bytes, Node]:
        children = self._source.children(directory) if directory else {}
        wanted = {name: node for name, it in children.items() if (node := self._source.node(it))}
        if directory == ROOT:
            wanted.pop(FOLDER, None)
            for name in self._emptied:
                wanted[name] = Node(NO_NODE, Kind.DIRECTORY, MOUNT_POINTS[name], 0, 0, b"", 2)
        return wanted

    def _put_directory(self, edit: Edit, place: Place, old: Node | None, node: Node) -> NodeId:
        if not (old and old.kind is Kind.DIRECTORY):
            return _replace(edit, place, old, edit.copy(node))
        if node.id not in USERS_OWN:  # Those stay the user's, whatever is put in them.
            edit.assign(old.id, node)
        return old.id

    def _put_file(self, edit: Edit, place: Place, old: Node | None, node: Node) -> None:
        if twin := self._linked.get(node.id):
            if not (old and old.id == twin):
                _replace(edit, place, old, twin)
            return
        if old and old.id not in self._taken and old == replace(node, id=old.id, links=old.links):
            ours = old.id
        elif old and old.id not in self._taken and _is_lone_file(old) and node.kind is Kind.FILE:
            edit.assign(ours := old.id, node)
        else:
            ours = _replace(edit, place, old, edit.copy(node))
        if node.links > 1:
            self._linked[node.id] = ours
        if node.links > 1 or (old and old.links > 1):
            self._taken.add(ours)


def _replace(edit: Edit, place: Place, old: Node | None, new: NodeId) -> NodeId:
    if old:
        remove_tree(edit, *place)
    edit.link(*place, new)
    return new


def _is_lone_file(node: Node) -> bool:
    """One with other names must not change in place: they may be in /workspace."""
    return node.kind is Kind.FILE and node.links == 1
