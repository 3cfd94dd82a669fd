"""Keeps a merge from leaving a system's package database at odds with its files.

The *system* is all of the tree but /workspace and the home. It is merged as any files are, and its
shared lists by record. Then the result is checked:

- Each package is as one side has it, with all its files, and no file is of two packages.
- Each has what it needs beside it, and nothing that it rejects.
- Where both sides have used the package manager, nothing that its scripts wrote is in conflict.

If that fails, or one side has replaced a system that the other has changed, our system stays as it
is, and all of theirs is one overlap. Their changes to /workspace and the home apply either way.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Final, NamedTuple

from msgspec.structs import replace

from computer_protocol import units as rule
from computer_protocol.tree import HOME, ROOT, WORKSPACE, Kind, Node, NodeId, Place

from .._common.root import SYSTEM_FOLDER, WORKSPACE_DIR, is_within
from .._files.operations import remove_tree
from .._files.paths import Found, joined
from .._store.diff import Paths, access, differs
from .._store.edit import Edit, Touched, Tree
from . import records, trees, units
from .inputs import Contents, Descendant
from .packages import Inventory, in_system, is_incidental
from .records import ClashError, Format
from .text import Side
from .trees import Overlap
from .units import MANY, TOP, Members, Unit

_WHOLE: Final = Unit(TOP, rule.SYSTEM)
_LONGEST_REASON: Final = 500
_BOTH_CHANGED: Final = b"each side has its own %b"


class Round(NamedTuple):
    """One three-way merge. A step that others' work has cut into pieces is undone in several."""

    base: Tree
    ours: Descendant
    theirs: Descendant


def merge(
    rounds: Sequence[Round], into: Edit, contents: Contents, now_ns: int, prefer: Side | None = None
) -> list[Overlap]:
    """As `trees.merge`, for each round in turn."""

    def run(these: Sequence[Round]) -> list[Overlap]:
        """One round may leave several things out at a path. A later round's take their place."""
        kept: list[Overlap] = []
        for each in these:
            found = trees.merge(*each, into, contents, now_ns, prefer)
            again = {(it.path, it.reason == "move") for it in found}
            kept = [it for it in kept if (it.path, it.reason == "move") not in again] + found
        return kept

    involved = into, *(tree for each in rounds for tree in (each.base, each.theirs.tree))
    if not any(tree.child(ROOT, SYSTEM_FOLDER) for tree in involved):
        return run(rounds)
    rounds = [
        it._replace(theirs=it.theirs._replace(touched=cache(it.theirs.touched))) for it in rounds
    ]
    if not any(any(_changed(each.base, each.theirs)) for each in rounds):
        return run(rounds)
    system = _Merge(rounds, saved := into.saved(), into, contents)
    try:
        overlaps = system.combine(run)
    except ClashError as clash:
        into.roll_back(saved)
        why = clash.args[0][:_LONGEST_REASON]
        whole = Overlap("system", b"", MANY, why, members=members(system.theirs.tree))
        overlaps = [whole, *run(list(map(_outside, rounds)))]
    if system.is_replaced:
        kept = Inventory(into, contents).description
        winner, loser = sorted((system.ours, system.theirs), key=lambda it: it.description != kept)
        _hand_over(into, loser.tree.node(WORKSPACE), winner.tree.node(WORKSPACE))
    return overlaps


def members(tree: Tree) -> Members:
    """All of a system. /workspace is there only to say who its commands run as."""
    top = tree.node(WORKSPACE)
    assert top
    return units.members(tree, _WHOLE) | {WORKSPACE_DIR: top}


def put(edit: Edit, wanted: Members) -> None:
    """Make the system exactly what `members` gave for another."""
    units.put(edit, _WHOLE, wanted)
    _hand_over(edit, edit[WORKSPACE], wanted[WORKSPACE_DIR])


class _Merge:
    def __init__(self, rounds: Sequence[Round], ours: Edit, into: Edit, contents: Contents) -> None:
        self._rounds, self._into, self._contents = rounds, into, contents
        self._steps = [
            (Inventory(each.base, contents), Inventory(each.theirs.tree, contents))
            for each in rounds
        ]
        self.ours, self.base = Inventory(ours, contents), self._steps[0][0]
        self.theirs = self._steps[-1][1]
        self._we_replaced = self.ours.description != self.base.description
        self._they_replaced = any(one.description != two.description for one, two in self._steps)
        self.is_replaced = self._we_replaced or self._they_replaced

    def combine(self, run: Callable[[Sequence[Round]], list[Overlap]]) -> list[Overlap]:
        if self.is_replaced:
            return self._choose(run)
        overlaps = run(self._rounds)
        databases = self.ours.databases | self.theirs.databases | self.base.databases
        contested = {each.path for each in overlaps} & databases
        for path in contested:
            self._merge_database(path)
        for path, form in records.ELSEWHERE.items():
            self._merge_list(path, form)
        overlaps = [
            each
            for each in overlaps
            if not (each.path in contested or each.path in records.ELSEWHERE)
            if not (in_system(each.path) and is_incidental(each.path))
        ]
        owned = self._check_packages()
        for each in overlaps:
            if not in_system(each.path) or _is_leftover(each):
                continue
            # A package's settings are the user's to edit, and no manager minds whose version wins.
            is_setting = each.path in owned and each.path.startswith(b"/etc/")
            is_managed = each.path in owned or any(is_within(each.path, it) for it in databases)
            if (contested or is_managed) and not is_setting:
                raise ClashError(_BOTH_CHANGED % each.path)
        return overlaps

    def _choose(self, run: Callable[[Sequence[Round]], list[Overlap]]) -> list[Overlap]:
        """Two systems from different images have no file in common, whatever their paths."""
        ours = list(_changed(self.base.tree, self._rounds[0].ours))
        if all(map(is_incidental, ours)):
            overlaps = [each for each in run(self._rounds) if not in_system(each.path)]
            if ours or len(self._rounds) > 1:
                units.put(self._into, _WHOLE, members(self.theirs.tree))
            return overlaps
        theirs = (path for each in self._rounds for path in _changed(each.base, each.theirs))
        if not (all(map(is_incidental, theirs)) or self._are_alike()):
            raise ClashError(
                b"one side has installed, replaced or removed a system that the other changed"
            )
        return run(list(map(_outside, self._rounds)))

    def _are_alike(self) -> bool:
        if self.ours.description != self.theirs.description:
            return False
        one, other = (
            {path: it for path, it in members(side.tree).items() if not is_incidental(path)}
            for side in (self.ours, self.theirs)
        )
        return units.are_equal(one, other, self._contents) and all(
            access(one[path]) == access(other[path]) for path in one
        )

    def _merge_database(self, path: bytes) -> None:
        def read(side: Inventory) -> dict[bytes, Node]:
            if not ((found := side.find(path)) and found.node):
                raise ClashError(b"one side has no %b" % path)
            return units.members(side.tree, Unit(found.place, rule.PACKAGES))

        merged = read(self.ours)
        for was, now in (map(read, step) for step in self._steps):
            # The list of packages comes before their own files, as it gives the better reason.
            for key in sorted(was.keys() | now.keys(), key=lambda it: (it.count(b"/"), it)):
                forms = (
                    it
                    for end, it in records.IN_DATABASES.items()
                    if re.search(end + b"$", path + key)
                )
                if not is_incidental(path + key):
                    node = self._merged(
                        path + key,
                        next(forms, None),
                        was.get(key),
                        merged.pop(key, None),
                        now.get(key),
                    )
                    merged |= {key: node} if node else {}
        # dpkg was cut short, and has a journal to replay over a list that is no longer its own.
        if any(key.startswith(b"/updates/") for key in merged):
            raise ClashError(b"dpkg has not finished on one side")
        found = Inventory(self._into, self._contents).find(path)
        assert found
        units.put(self._into, Unit(found.place, rule.PACKAGES), merged)

    def _merge_list(self, path: bytes, form: Format) -> None:
        merged = self.ours.node(path)
        try:
            for was, now in self._steps:
                merged = self._merged(path, form, was.node(path), merged, now.node(path))
        except ClashError:
            if not is_incidental(path):
                raise
        edit, found = self._into, Inventory(self._into, self._contents).find(path)
        if not (found and found.has_parent) or self._is_same(found.node, merged):
            return
        if found.node:
            remove_tree(edit, *found.place)
        if merged:
            edit.link(*found.place, edit.copy(merged))

    def _merged(
        self,
        path: bytes,
        form: Format | None,
        was: Node | None,
        mine: Node | None,
        now: Node | None,
    ) -> Node | None:
        if self._is_same(was, now) or self._is_same(mine, now):
            return mine
        if self._is_same(was, mine):
            return now
        versions = [each for each in (mine, now, was) if each]
        if not form or any(each.kind is not Kind.FILE for each in versions):
            raise ClashError(_BOTH_CHANGED % path)
        data = form.merge(*map(self.ours.read, (was, mine, now)))
        if not (data or (mine and now)):
            return None
        # apt keeps a cache of this, which it trusts while the file has the same size and second.
        later = max(each.mtime_ns for each in versions) + 10**9
        return replace(
            versions[0], size=len(data), content=self._contents.add(data), mtime_ns=later
        )

    def _is_same(self, one: Node | None, other: Node | None) -> bool:
        if one and other:
            return access(one) == access(other) and self._contents.same(one, other)
        return one is other

    def _check_packages(self) -> set[bytes]:
        """Returns the paths of the files of those that they changed."""
        result, sides = Inventory(self._into, self._contents), (self.ours, self.theirs)
        if self.base.lists not in (self.ours.lists, self.theirs.lists):
            for key, package in result.packages.items():
                homes = [side for side in sides if side.packages.get(key) == package]
                if all(objections := [result.objection(package, side) for side in homes]):
                    raise ClashError(next(iter(objections), _BOTH_CHANGED % package.name))
        ours, theirs = (set(self._check_files(*pair, result)) for pair in (sides, sides[::-1]))
        if shared := ours & theirs:
            raise ClashError(b"two packages have %b" % min(shared))
        return theirs

    def _check_files(self, side: Inventory, other: Inventory, result: Inventory) -> Iterator[bytes]:
        """Gives the files of the packages that only this side changed."""
        for key, package in side.changed_since(self.base).items():
            if result.packages.get(key) != package or other.packages.get(key) == package:
                continue
            # If what the package had before is gone, a person has removed that.
            had = self.base.files_of(old) if (old := self.base.packages.get(key)) else {}
            for path, found in side.files_of(package).items():
                assert found.node
                if path not in had and not result.node(path):
                    if found.node.kind is not Kind.DIRECTORY:
                        raise ClashError(b"%b would lose %b" % (package.name, path))
                    self._keep_directory(side, found)
                # Many list /bin, which is a directory to them though it is a link.
                if not ((folder := side.node(path + b"/")) and folder.kind is Kind.DIRECTORY):
                    yield path

    def _keep_directory(self, side: Inventory, found: Found) -> None:
        """An empty one goes with the last package that has it, and one side knew of no other."""
        edit, parent = self._into, ROOT
        assert found.node
        for name, node_id in zip(found.names, [*found.directories, found.node.id][1:], strict=True):
            if not edit.child(parent, name):
                node = side.tree.node(node_id)
                assert node
                edit.link(parent, name, edit.bring_back(node))
            if edit[parent := edit.child(parent, name)].kind is not Kind.DIRECTORY:
                raise ClashError(_BOTH_CHANGED % joined(found.names))


def _is_leftover(overlap: Overlap) -> bool:
    """Whether they removed what we have changed, such as a server's data, which may stay."""
    return overlap.reason == "they removed" or (overlap.node is MANY and not overlap.members)


def _changed(base: Tree, side: Descendant) -> Iterator[bytes]:
    """The paths in the system at which a side differs from the base."""
    nodes, places = side.touched()
    for tree, other in (side.tree, base), (base, side.tree):
        paths = Paths(tree)
        for place in places.union(*(tree.places(each) for each in nodes if tree.node(each))):
            if tree.node(place[0]) and in_system(path := paths.of(place)):
                one, two = units.node_at(tree, place), units.node_at(other, place)
                if one and (not two or differs(one, two)):
                    yield path


def _outside(whole: Round) -> Round:
    """Only their changes to /workspace and the home, with what moved in or out."""
    spelled = [(tree, Paths(tree)) for tree in (whole.base, whole.theirs.tree)]

    @cache
    def is_outside(node_id: NodeId) -> bool:
        return any(
            not in_system(paths.of(place))
            for tree, paths in spelled
            if tree.node(node_id)
            for place in tree.places(node_id)
        )

    def holds_such(place: Place) -> bool:
        return any(is_outside(tree.child(*place)) for tree, _ in spelled)

    nodes, places = whole.theirs.touched()
    touched = Touched(set(filter(is_outside, nodes)), set(filter(holds_such, places)))
    return whole._replace(theirs=whole.theirs._replace(touched=lambda: touched))


def _hand_over(edit: Edit, old: Node | None, new: Node | None) -> None:
    """Installing gives the user's files to whoever commands run as, and so must taking a system."""
    if not (old and new) or (old.owner, old.group) == (new.owner, new.group):
        return
    todo = [WORKSPACE, HOME]
    for node in map(edit.__getitem__, todo):
        if node.kind is Kind.DIRECTORY:
            todo += edit.children(node.id).values()
        if node.owner == old.owner:
            group = new.group if node.group == old.group else node.group
            edit.update(node.id, owner=new.owner, group=group)
