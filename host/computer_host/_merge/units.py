"""Finds units in a tree, and reads, compares and replaces them whole.

`computer_protocol.units` says which files belong together. Here a unit's files are its *members*.
Each is keyed by what its path adds to the unit's own: `-wal` for a journal, `/base/1` in a folder,
and nothing for the main file or the folder itself.
"""

from collections.abc import Mapping
from typing import Final, NamedTuple, TypeAlias

from computer_protocol import units as rule
from computer_protocol.tree import FIXED, NO_NODE, ROOT, Kind, Node, NodeId, Place
from computer_protocol.units import FolderKind

from .._files.operations import remove_tree, touch
from .._store.edit import Edit, Tree
from .inputs import Contents

Members: TypeAlias = Mapping[bytes, Node]

TOP: Final[Place] = (
    NO_NODE,
    b"",
)  # The place of the root, which a data folder is when it is pulled.
# What a conflict's own row holds when its members say what lost.
MANY: Final = Node(NO_NODE, Kind.DIRECTORY, 0o755, 0, 0, b"", 2)
# A unit is not followed deeper than a program can name. This bounds the work on a hostile tree.
_LONGEST_KEY: Final = 4096


class Unit(NamedTuple):
    """`place` is the folder's, or with no `kind`, the main file's."""

    place: Place
    kind: FolderKind | None = None


class Locator:
    """Says which unit a name lies in. It remembers folders, so the tree must not change."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._folders: dict[NodeId, tuple[Unit, bytes] | None] = {}

    def unit(self, place: Place) -> Unit | None:
        """The unit that has a member at this place, or would have if something were put there."""
        if found := self.folder(place):
            return None if is_apart(found[0].kind, found[1]) else found[0]
        unit = Unit((place[0], rule.main_of(place[1])))
        main = node_at(self._tree, unit.place)
        if not (main and main.kind is Kind.FILE and rule.may_be_database(unit.place[1], main.size)):
            return None
        is_unit = place != unit.place or are_database(unit.place[1], members(self._tree, unit))
        return unit if is_unit else None

    def folder(self, place: Place, node: Node | None = None) -> tuple[Unit, bytes] | None:
        """The folder unit that a place is or lies in, and its key there. `node` saves a look-up."""
        if above := self._around(place[0]):
            return above[0], above[1] + b"/" + place[1]
        node = node or node_at(self._tree, place)
        return self._around(node.id) if node and node.kind is Kind.DIRECTORY else None

    def _around(self, directory: NodeId) -> tuple[Unit, bytes] | None:
        trail: list[tuple[NodeId, Place]] = []
        while directory and directory not in self._folders:
            self._folders[directory] = None  # A stale commit's directories may form a cycle.
            places = [] if directory == ROOT else self._tree.places(directory)
            trail.append((directory, places[0] if places else TOP))
            directory = trail[-1][1][0]
        found = self._folders.get(directory)
        for each, place in reversed(trail):
            if found:
                found = found[0], (found[1] + b"/" + place[1])[:_LONGEST_KEY]
            elif (place != TOP or each == ROOT) and (kind := self._kind(each, place[1])):
                found = Unit(place, kind), b""
            self._folders[each] = found
        return found

    def _kind(self, directory: NodeId, name: bytes) -> FolderKind | None:
        name = b"" if directory in FIXED else name  # To the rule, each of those is a root.
        return rule.folder_kind(name, lambda marker: bool(self._tree.child(directory, marker)))


def node_at(tree: Tree, place: Place) -> Node | None:
    node_id = ROOT if place == TOP else place[0] and tree.child(*place)
    return tree.node(node_id) if node_id else None


def is_apart(kind: FolderKind | None, key: bytes) -> bool:
    return bool(kind and kind.apart.fullmatch(key[1:]))


def members(tree: Tree, unit: Unit, *, apart: bool = False) -> dict[bytes, Node]:
    """A unit's members, each folder before what it holds. `apart` adds all else in its folder."""
    top = node_at(tree, unit.place)
    found = {b"": top} if top else {}
    if unit.kind is None:
        parent, name = unit.place
        for suffix in rule.companions(b""):
            if node := node_at(tree, (parent, name + suffix)):
                found[suffix] = node
    # If a directory has taken a database's name, what it holds must not be lost either.
    todo = [(key, node.id) for key, node in found.items() if node.kind is Kind.DIRECTORY]
    entered = set()
    for key, directory in todo:
        if directory in entered or len(key) > _LONGEST_KEY:
            continue
        entered.add(directory)
        for name, node_id in sorted(tree.children(directory).items()):
            inner = key + b"/" + name
            if (apart or not is_apart(unit.kind, inner)) and (node := tree.node(node_id)):
                found[inner] = node
                if node.kind is Kind.DIRECTORY:
                    todo.append((inner, node_id))
    return found


def are_database(name: bytes, *versions: Members) -> bool:
    """Whether these versions of a file and its would-be companions make a unit."""
    mains = [main for each in versions if (main := each.get(b"")) and main.kind is Kind.FILE]
    suffixes = rule.companions(b"")
    has_companion = any(
        key in each and each[key].kind is Kind.FILE for each in versions for key in suffixes
    )
    test = rule.may_be_database if has_companion else rule.is_database
    return any(test(name, main.size) for main in mains)


def data(unit: Unit, version: Members) -> dict[bytes, Node]:
    """The members that matter: a program that only reads leaves these as they are."""

    def matters(key: bytes, node: Node) -> bool:
        if unit.kind is None:
            return not key or (node.size > 0 and not rule.is_scratch(key))
        is_scratch = unit.kind.scratch.fullmatch(key[1:])
        return not (node.kind is Kind.DIRECTORY or is_scratch or is_apart(unit.kind, key))

    return {key: node for key, node in version.items() if matters(key, node)}


def are_equal(one: Members, other: Members, contents: Contents) -> bool:
    return one.keys() == other.keys() and all(contents.same(one[key], other[key]) for key in one)


def put(edit: Edit, unit: Unit, wanted: Members) -> None:
    """Make a unit's members exactly `wanted`, with their own times and, where free, their ids.

    What lies apart in its folder is added if it is missing, and otherwise left alone. So a
    repository gets back the objects that these refs need, and loses none.
    """
    present = members(edit, unit)
    places: dict[bytes, Place] = {}

    def place_of(key: bytes) -> Place:
        if b"/" not in key:
            return unit.place[0], unit.place[1] + key
        if key not in places:
            above, _, name = key.rpartition(b"/")
            folder = node_at(edit, place_of(above))
            places[key] = folder.id if folder and folder.kind is Kind.DIRECTORY else NO_NODE, name
        return places[key]

    for key, node in present.items():
        other = wanted.get(key)
        stays = other and other.kind is node.kind and _stands_for(edit, node, other)
        if not stays and node.id not in FIXED and node_at(edit, place := place_of(key)):
            remove_tree(edit, *place)
            touch(edit, place[0])
    places.clear()
    for key, node in sorted(wanted.items()):
        place = place_of(key)
        holder = node_at(edit, place)
        if (holder and is_apart(unit.kind, key)) or not (place[0] or holder):
            continue
        if holder and holder.kind is node.kind:
            edit.assign(holder.id, node)
            continue
        if holder:
            remove_tree(edit, *place)
        edit.link(*place, edit.bring_back(node) if node.id else edit.copy(node))
        if b"/" not in key:
            touch(edit, place[0])


def _stands_for(edit: Edit, node: Node, wanted: Node) -> bool:
    """Whether a member can be given the wanted one's state, and need not be replaced."""
    if node.kind is Kind.DIRECTORY:
        return True
    if node.content != wanted.content and (node.links > 1 or node.kind is Kind.SYMLINK):
        return False  # A write would reach its other names.
    is_free = wanted.id and not (edit.node(wanted.id) or edit.base.alias(wanted.id))
    return not is_free
