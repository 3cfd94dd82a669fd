"""Applies to our tree what their tree changed since a common base.

To undo a step, the base is the tree after the step and theirs is the tree before it. To pull, the
base is the last state that both sides shared, and ours is the local folder.

What holds afterwards:
- A change that only one side made is in the result.
- Where changes cannot be combined, ours stays as it is, and theirs is returned as an `Overlap`.
- A database or a repository is never part ours and part theirs: see whole.py and git.py.
- No build from one side looks up to date with the other's sources: see times.py.
- A directory is removed only if it ends up empty, and comes back if they put something in it.

It costs what they changed. `_Planner` looks up each such thing in our tree and only reads. Then
`_Placer` frees all the names that are given up before it takes any, so that swaps work.
"""

from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from computer_protocol.tree import NO_NODE, ROOT, Kind, Node, NodeId, Place
from computer_protocol.units import GIT, FolderKind

from .._store.diff import differs
from .._store.edit import Edit, Tree
from . import git, times, units
from .git import Rule
from .inputs import Contents, Descendant
from .matching import Matching, Named, Pair
from .text import Side, merge_text
from .units import MANY, TOP, Members, Unit
from .whole import Databases

Reason: TypeAlias = Literal[
    "both changed",
    "both added",
    "we removed",
    "they removed",
    "move",
    "database",
    "repository",
    "system",
]


class Overlap(NamedTuple):
    """A change of theirs that was left out. Paths are absolute, and in the result.

    `node` is their version, or the base's if they removed it. A move's `target` is where to, and
    a system's says why it cannot be combined with ours.
    `base` is what both sides changed. Their version of a whole unit is in `members`, which is empty
    if they removed it. If that unit is a folder, it has a `unit_kind`.
    """

    reason: Reason
    path: bytes
    node: Node
    target: bytes | None = None
    base: Node | None = None
    members: Members = MappingProxyType({})
    unit_kind: FolderKind | None = None


def merge(
    base: Tree,
    ours: Descendant,
    theirs: Descendant,
    into: Edit,
    contents: Contents,
    now_ns: int,
    prefer: Side | None = None,
) -> list[Overlap]:
    """Put the result in `into`, an edit that starts out equal to our tree.

    `prefer` settles overlapping lines in text files, and no other kind of overlap.
    """
    planner = _Planner(
        Matching(base, ours, contents), Matching(base, theirs, contents), contents, prefer
    )
    plan = planner.plan()
    # A move that fails must keep its old name, which another may have taken by then. So moves are
    # tried on a scratch copy, without those that failed, until all the rest succeed.
    refused: list[_Arrival] = []
    while any(each.moved for each in plan.arrivals):
        trial = _Placer(Edit(into, into.next_id), plan, contents, now_ns).run()
        if not (failed := {each for each in trial if each.moved}):
            break
        refused += [each for each in plan.arrivals if each in failed]
        plan.arrivals = [each for each in plan.arrivals if each not in failed]
    placer = _Placer(into, plan, contents, now_ns)
    blocked = placer.run()
    overlaps = [each._replace(path=placer.path(where)) for where, each in plan.overlaps]
    overlaps += [Overlap("both added", placer.path(each.target), each.node) for each in blocked]
    for each in refused + plan.contested_moves:
        assert each.moved
        source, target = (
            placer.path(_Target(each.moved.place[0], (each.moved.place[1],))),
            each.target,
        )
        overlaps.append(Overlap("move", source, each.node, placer.path(target)))
    rivals = [each.path for each in overlaps if each.node.kind is Kind.FILE]
    times.after_merge(into, placer.written, rivals, ours, theirs, now_ns)
    return sorted(overlaps, key=lambda overlap: overlap.path)


class _Target(NamedTuple):
    """A path from one of our directories. `between` has the directories that it may need added."""

    start: NodeId
    names: tuple[bytes, ...]
    between: tuple[Node, ...] = ()


class _Arrival(NamedTuple):
    """A node that needs a name: one of ours that is `moved`, or else a new one."""

    target: _Target
    node: Node
    moved: Named | None = None


@dataclass
class _Plan:
    updates: dict[NodeId, Node] = field(default_factory=dict)
    removals: list[Named] = field(default_factory=list)
    arrivals: list[_Arrival] = field(default_factory=list)
    # Files with several names that are the same node on both sides. New names link to ours.
    shared: set[NodeId] = field(default_factory=set)
    units: list[tuple[Unit, Members]] = field(default_factory=list)  # To replace ours whole.
    overlaps: list[tuple[_Target, Overlap]] = field(default_factory=list)  # With no paths yet.
    contested_moves: list[_Arrival] = field(default_factory=list)

    def leave_out(
        self, reason: Reason, where: _Target, node: Node, base: Node | None = None
    ) -> None:
        self.overlaps.append((where, Overlap(reason, b"", node, base=base)))

    def leave_out_unit(self, where: _Target, kind: FolderKind | None, theirs: Members) -> None:
        reason = kind.label if kind else "database"
        self.overlaps.append((where, Overlap(reason, b"", MANY, members=theirs, unit_kind=kind)))


class _Planner:
    def __init__(
        self, ours: Matching, theirs: Matching, contents: Contents, prefer: Side | None
    ) -> None:
        self._ours, self._theirs = ours, theirs
        self._contents = contents
        self._prefer = prefer
        self._plan = _Plan()

    def plan(self) -> _Plan:
        plan = self._plan
        pairs, needed, contested = git.select(self._ours, self._theirs, self._contents)
        pairs = self._without_databases(pairs)
        renamed = set()
        for (old, new), rule in pairs:
            if old and not new and rule is Rule.BY_LINE and self._may_clash(old):
                new = self._theirs.find_renamed(old)
                renamed.add(new)
            if old and new:
                self._change(old, new, rule)
            elif old:
                self._remove(old, rule)
        for (old, new), _ in pairs:
            if new and not old and new not in renamed:
                self._add(new)
        for old in needed:
            plan.arrivals.append(_Arrival(self._target(old.place, in_base=True), old.node))
        for old, new in contested:
            top = old or new
            assert top
            folder = self._theirs.directory(top.node.id) if old else top.node.id
            theirs = Unit(self._theirs.tree.places(folder)[0], GIT) if folder else None
            members = units.members(self._theirs.tree, theirs, apart=True) if theirs else {}
            plan.leave_out_unit(self._target(top.place, bool(old)), GIT, members)
        # The root has no name, and so is in no pair.
        was, now = self._ours.base.node(ROOT), self._theirs.tree.node(ROOT)
        if was and now and differs(was, now) and (mine := self._ours.tree.node(ROOT)):
            plan.updates[ROOT] = _merge_access(mine, was, mine, now)
        linked = {each.node.id for each in plan.arrivals if _is_hard_link(each.node)}
        plan.shared = set(filter(self._is_shared, sorted(linked)))
        # Directories that move get their names first, or a new directory could take one.
        plan.arrivals.sort(key=lambda each: (len(each.target.names), not each.moved))
        return plan

    def _without_databases(self, pairs: list[tuple[Pair, Rule]]) -> list[tuple[Pair, Rule]]:
        """Plan for the databases that cannot be merged file by file, and return the rest."""
        plan, databases = self._plan, Databases(self._ours, self._theirs, self._contents)
        rest = [(left, rule) for pair, rule in pairs if (left := databases.admit(pair))]
        plan.units = databases.taken
        for (unit, in_base), place, theirs in databases.contested:
            where = _at(place) if place else self._target(unit.place, in_base)
            plan.leave_out_unit(where, unit.kind, theirs)
        for (parent, name), destination, mine in databases.moved:
            target = self._target(destination)
            for suffix, node in mine.items():
                names = (*target.names[:-1], target.names[-1] + suffix)
                source = Named((parent, name + suffix), node)
                plan.arrivals.append(_Arrival(target._replace(names=names), node, source))
        return rest

    def _may_clash(self, old: Named) -> bool:
        """Whether it matters if they renamed or removed it. Finding out means reading files."""
        return self._we_changed(old) or not self._ours.find(old)

    def _we_changed(self, old: Named) -> bool:
        if old.node.kind is Kind.DIRECTORY or not (mine := self._ours.find(old)):
            return False
        return (
            self._ours.has_moved(old, mine)
            or bool((old.node.mode ^ mine.node.mode) & 0o100)
            or not self._contents.same(old.node, mine.node)
        )

    def _add(self, new: Named) -> None:
        self._plan.arrivals.append(_Arrival(self._target(new.place), new.node))

    def _is_shared(self, node_id: NodeId) -> bool:
        """Whether a name of the base is still this node on both sides.

        Only through such a name does our node get their changes to it, and no other file's.
        """
        if not (node := self._ours.base.node(node_id)):
            return False
        return any(
            all(
                (now := side.find(Named(place, node))) and now.node.id == node_id
                for side in (self._ours, self._theirs)
            )
            for place in self._ours.base.places(node_id)
        )

    def _remove(self, old: Named, rule: Rule) -> None:
        if not (mine := self._ours.find(old)):
            return
        if rule is not Rule.TAKE_THEIRS and self._we_changed(old):
            self._plan.leave_out("they removed", _at(mine.place), old.node, old.node)
        else:
            self._plan.removals.append(mine)

    def _change(self, old: Named, new: Named, rule: Rule) -> None:
        plan, target = self._plan, self._target(new.place)
        they_moved = self._theirs.has_moved(old, new)
        if not (mine := self._find_ours(old, target, they_moved, rule)):
            if rule is Rule.TAKE_THEIRS:
                self._add(new)
            elif old.node.kind is not Kind.DIRECTORY and (
                they_moved or not self._contents.same(old.node, new.node)
            ):
                plan.leave_out("we removed", target, new.node, old.node)
            return
        if they_moved and target == _at(mine.place):
            they_moved = False  # We made the same move.
        elif they_moved and self._ours.has_moved(old, mine):
            if not self._leads_to(target, mine.place):
                plan.contested_moves.append(_Arrival(target, new.node, mine))
            they_moved = False
        if not (result := self._combine(old.node, mine.node, new.node, rule)):
            # The file stays where it is too, so that it is left exactly as we have it.
            plan.leave_out("both changed", _at(mine.place), new.node, old.node)
            return
        # Replacing one name of a hard-linked file must leave its other names as they are.
        relinked = new.node.id != old.node.id and max(mine.node.links, new.node.links) > 1
        if result.kind is not mine.node.kind or (relinked and result.kind is not Kind.DIRECTORY):
            plan.removals.append(mine)
            # With our changes in it, it no longer equals the file that they linked it to.
            links = new.node.links if self._contents.same(result, new.node) else 1
            fresh = replace(result, id=new.node.id, links=links)
            plan.arrivals.append(_Arrival(target if they_moved else _at(mine.place), fresh))
            return
        if result != mine.node and plan.updates.setdefault(result.id, result) != result:
            # Two files of theirs stand for one of ours, which has both names.
            plan.leave_out("both changed", _at(mine.place), new.node, old.node)
            return
        if they_moved:
            plan.arrivals.append(_Arrival(target, result, mine))

    def _find_ours(self, old: Named, target: _Target, they_moved: bool, rule: Rule) -> Named | None:
        mine = self._ours.find(old)
        if mine or old.node.kind is Kind.DIRECTORY or rule is not Rule.BY_LINE:
            return mine
        if they_moved and (there := self._occupant(target)):
            is_new = not self._ours.base.node(there.node.id)
            if is_new and there.node.kind is not Kind.DIRECTORY:
                return there
        return self._ours.find_renamed(old)

    def _combine(self, was: Node, mine: Node, now: Node, rule: Rule) -> Node | None:
        """Our node with their change to its content and access, or None if that overlaps ours."""
        if rule is not Rule.TAKE_THEIRS and _owners_clash(was, mine, now):
            return None
        same, result = self._contents.same, mine
        if rule is not Rule.TAKE_THEIRS and (same(was, now) or same(mine, now)):
            pass
        elif rule is Rule.TAKE_THEIRS or same(was, mine):
            if not same(mine, now):
                result = replace(now, id=mine.id, mode=mine.mode, links=mine.links)
        else:
            texts = [self._contents.text(each) for each in (was, mine, now) if rule is Rule.BY_LINE]
            match texts:
                case bytes(old), bytes(ours), bytes(theirs):
                    if (data := merge_text(old, ours, theirs, self._prefer)) is None:
                        return None
                    if data != ours:
                        content = self._contents.add(data)
                        older = min(mine.mtime_ns, now.mtime_ns)
                        result = replace(mine, size=len(data), content=content, mtime_ns=older)
                case _:
                    return None
        if was.kind is mine.kind is now.kind:
            return _merge_access(result, was, mine, now)
        return result if result.kind is mine.kind else replace(result, mode=now.mode)

    def _target(self, place: Place, in_base: bool = False) -> _Target:
        """Where a place of theirs, or of the base, is in our tree."""
        tree = self._ours.base if in_base else self._theirs.tree
        parent, name = place
        names = [name]
        between: list[Node] = []
        while True:
            origin = parent if in_base else self._theirs.origin(parent)
            if origin and (start := self._ours.directory(origin)):
                return _Target(start, tuple(reversed(names)), tuple(reversed(between)))
            node = tree.node(parent)
            assert node
            parent, name = tree.places(parent)[0]
            between.append(node)
            names.append(name)

    def _occupant(self, target: _Target) -> Named | None:
        tree, parent = self._ours.tree, target.start
        for name in target.names[:-1]:
            parent = parent and tree.child(parent, name)
        node = tree.node(tree.child(parent, target.names[-1])) if parent else None
        return Named((parent, target.names[-1]), node) if node else None

    def _leads_to(self, target: _Target, place: Place) -> bool:
        there = self._occupant(target)
        return there is not None and there.place == place


class _Placer:
    def __init__(self, edit: Edit, plan: _Plan, contents: Contents, now_ns: int) -> None:
        self._edit, self._plan = edit, plan
        self._contents = contents
        self._now_ns = now_ns
        self._hard_links = {each: each for each in plan.shared}  # Their id -> ours.
        self._vacated: dict[NodeId, Place] = {}
        self.written: set[NodeId] = (
            set()
        )  # What has new content or a new name, and is no directory.

    def run(self) -> list[_Arrival]:
        """Carry out the plan, and return the arrivals that could not have their names."""
        edit, plan = self._edit, self._plan
        for node in plan.updates.values():
            if edit[node.id].content != node.content:
                self.written.add(node.id)
            edit.assign(node.id, node)
        for unit, members in plan.units:
            units.put(edit, unit, members)
        files = [each for each in plan.removals if each.node.kind is not Kind.DIRECTORY]
        directories = [each for each in plan.removals if each.node.kind is Kind.DIRECTORY]
        directories.sort(key=lambda each: -len(list(edit.ancestry(each.node.id))))
        moving = [each.moved for each in plan.arrivals if each.moved]
        for each in files + moving:
            self._unlink(each.place)
        receiving = {each.target.start for each in plan.arrivals}
        for place, node in directories:
            if node.id not in receiving and not edit.children(node.id):
                self._vacated[node.id] = place
                edit.drop(self._unlink(place))
        failed = [each for each in plan.arrivals if not self._arrive(each)]
        for _, node in files + moving:
            if (left := edit.node(node.id)) and not left.links:
                edit.drop(node.id)
        return failed

    def path(self, target: _Target) -> bytes:
        if target == _at(TOP):
            return b""
        directory, names = target.start, list(target.names)
        while directory != ROOT:
            directory, name = self._vacated.get(directory) or self._edit.places(directory)[0]
            names.insert(0, name)
        return b"/".join([b"", *names])

    def _arrive(self, arrival: _Arrival) -> bool:
        edit, (parent, names, between), node = self._edit, arrival.target, arrival.node
        for name, directory in zip(names, between, strict=False):
            if not edit.child(parent, name):
                self._link((parent, name), self._create(directory))
            if edit[parent := edit.child(parent, name)].kind is not Kind.DIRECTORY:
                return False
        if taken := edit.child(parent, names[-1]):
            # Two new directories of one name become one, and so do two files that are the same.
            is_directory = node.kind is Kind.DIRECTORY
            return not (arrival.moved and is_directory) and self._contents.same(edit[taken], node)
        if arrival.moved:
            node_id = arrival.moved.node.id
            if node_id == parent or any(node_id == above for above, _ in edit.ancestry(parent)):
                return False
        elif not _is_hard_link(node):
            node_id = self._create(node)
        elif not (node_id := self._hard_links.get(node.id, NO_NODE)):
            node_id = self._hard_links[node.id] = self._create(node)
        self._link((parent, names[-1]), node_id)
        if node.kind is not Kind.DIRECTORY:
            self.written.add(node_id)
        return True

    def _create(self, node: Node) -> NodeId:
        is_directory = node.kind is Kind.DIRECTORY
        return self._edit.bring_back(replace(node, mtime_ns=self._now_ns) if is_directory else node)

    def _link(self, place: Place, node_id: NodeId) -> None:
        self._edit.link(*place, node_id)
        self._edit.update(place[0], mtime_ns=self._now_ns)

    def _unlink(self, place: Place) -> NodeId:
        self._edit.update(place[0], mtime_ns=self._now_ns)
        return self._edit.unlink(*place)


def _at(place: Place) -> _Target:
    return _Target(place[0], (place[1],))


def _is_hard_link(node: Node) -> bool:
    return node.kind is not Kind.DIRECTORY and node.links > 1


def _owners_clash(*versions: Node) -> bool:
    """Whether each side gave a file to someone else. A directory just stays with ours."""
    choices = {each.owner for each in versions}, {each.group for each in versions}
    return 3 in map(len, choices) and versions[0].kind is not Kind.DIRECTORY


def _merge_access(result: Node, was: Node, mine: Node, now: Node) -> Node:
    """Each bit that they changed is theirs. A bit has two values, so modes never conflict."""
    changed = was.mode ^ now.mode
    return replace(
        result,
        mode=mine.mode & ~changed | now.mode & changed,
        owner=now.owner if mine.owner == was.owner else mine.owner,
        group=now.group if mine.group == was.group else mine.group,
    )
